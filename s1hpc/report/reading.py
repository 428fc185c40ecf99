"""What a run holds so far, finished or not. Nothing here writes to it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from s1hpc.data.rows import Problem, stored_problems
from s1hpc.errors import UserError, WorkError
from s1hpc.settings.evaluate import Eval
from s1hpc.settings.secrets import hide
from s1hpc.store.files import read_json, read_lines
from s1hpc.store.run import Run
from s1hpc.store.transcripts import Grade, Transcript, read_transcripts, stored_grades


@dataclass(frozen=True)
class Model:
    label: str
    settings: list[str]
    step: str
    overlap: dict[str, list[int]] | None
    """The problems of each benchmark that it was trained on; `None` where its training data is unknown."""


class Snapshot:
    """A run as it was when first asked. Transcripts that arrive later are left out, so all outputs agree."""

    def __init__(self, run: Run, name: str | None = None) -> None:
        if not run.started:
            raise UserError(f"run {run.name} has no results yet; start it with `s1hpc submit` or `s1hpc run`")
        self.run = run
        self.name = name or run.name
        self.record = run.record()
        self.job: dict[str, Any] = hide(self.record["job"])
        self.steps = run.steps()
        self.results = run.results(self.steps)
        self.models = [
            Model(
                step.arguments["model"],
                step.arguments["settings"],
                step.name,
                self.json(step.name.replace("eval-", "prompts-", 1), "overlap.json"),
            )
            for step in self.steps
            if step.name.startswith("eval-")
        ]

    def done(self, step: str) -> bool:
        return step in self.results and self.results[step].done

    def file(self, step: str, name: str) -> Path | None:
        return path if step in self.results and (path := self.results[step].folder / name).is_file() else None

    def json(self, step: str, name: str) -> Any:
        return read_json(path) if (path := self.file(step, name)) else None

    @cached_property
    def evaluation(self) -> Eval:
        return Eval.model_validate(self.job["eval"])

    @cached_property
    def training(self) -> list[dict[str, Any]]:
        return list(read_lines(path)) if (path := self.file("train", "metrics.jsonl")) else []

    @cached_property
    def benchmarks(self) -> dict[str, dict[int, Problem]]:
        """Problems by position, in the job's order."""
        benchmarks: dict[str, dict[int, Problem]] = {}
        for problem in stored_problems(self.results["benchmarks"].folder) if self.done("benchmarks") else []:
            benchmarks.setdefault(problem.benchmark, {})[problem.position] = problem
        return benchmarks

    def graded(self, model: Model) -> Iterator[tuple[Transcript, dict[str, Grade]]]:
        """Each transcript of a model, with its grades by setting, in no particular order."""
        grades = self._grades
        unseen = {key for key in grades if key[0] == model.label}
        for transcript in self._transcripts(model):
            key = model.label, transcript.benchmark, transcript.problem, transcript.sample
            if key in grades:
                unseen.remove(key)
                yield transcript, grades[key]
        if unseen:
            raise WorkError(
                f"{self.results[model.step].folder} is damaged: it has lost {len(unseen):,} graded transcripts; "
                "delete that folder and run again, which rebuilds them from the cache"
            )

    def _transcripts(self, model: Model) -> Iterator[Transcript]:
        return read_transcripts(self.results[model.step].folder) if model.step in self.results else iter(())

    @cached_property
    def _grades(self) -> dict[tuple[str, str, int, int], dict[str, Grade]]:
        grades: dict[tuple[str, str, int, int], dict[str, Grade]] = defaultdict(dict)
        for grade in stored_grades(self.results["grade"].folder) if self.done("grade") else self._grade_now():
            grades[grade.model, grade.benchmark, grade.problem, grade.sample][grade.setting] = grade
        return grades

    def _grade_now(self) -> Iterator[Grade]:
        """A benchmark's own grader is never run: the run may be someone else's, and reading it must be harmless."""
        from s1hpc.grading.transcripts import cued_transcripts, grade_transcripts

        sources = {source.name: source for source in self.evaluation.sources() if not source.grader}
        problems = [problem for benchmark in self.benchmarks.values() for problem in benchmark.values()]
        for model in (model for model in self.models if model.step in self.results):
            result = self.results[model.step]
            cued = cued_transcripts(result.folder, self.results[result.step.needs[0]].folder)
            transcripts = (transcript for transcript in cued if transcript.benchmark in sources)
            yield from grade_transcripts(model.label, transcripts, problems, list(sources.values()))

    def warnings(self) -> Iterator[str]:
        """Why its numbers may still change."""
        if left := [step.name for step in self.steps if step.stage != "report" and not self.done(step.name)]:
            yield f"Run {self.name} is unfinished. Steps still to do: {', '.join(left)}."
        if "grade" in left and self.benchmarks:
            if self.evaluation.judge == "claude":
                yield "Until step grade is done, answers are graded by rules alone, without Claude."
            for name in (source.name for source in self.evaluation.sources() if source.grader):
                yield f"The answers to {name} are not graded yet: only step grade runs that benchmark's own grader."
