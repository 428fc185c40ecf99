"""What a run holds so far, finished or not. Nothing here writes to it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from s1hpc.data.rows import Problem, stored_problems
from s1hpc.errors import UserError, WorkError
from s1hpc.settings.evaluate import Eval
from s1hpc.settings.methods import MethodSetting
from s1hpc.settings.secrets import hide
from s1hpc.store.files import read_json, read_lines
from s1hpc.store.run import Run
from s1hpc.store.steps import Result, Role, Step, find_result
from s1hpc.store.transcripts import Grade, Reply, Transcript, read_transcripts, stored_grades


@dataclass(frozen=True, kw_only=True)
class ModelResults:
    """What a run holds of one of the models that it evaluates."""

    label: str
    settings: list[str]
    decoding: Result | None
    """The result of its decoding step; `None` until the steps before that one are done."""
    overlap: dict[str, list[int]] | None
    """The problems of each benchmark that it was trained on; `None` where its training data is unknown."""

    def transcripts(self) -> Iterator[Transcript]:
        if self.decoding:
            yield from read_transcripts(self.decoding.folder)

    def replies(self, transcript: Transcript) -> list[Reply]:
        """Those of its settings, in their order. The votes that are stored only for comparison are left out."""
        by_setting = {reply.setting: reply for reply in transcript.replies}
        return [by_setting[setting] for setting in self.settings]

    def engine_records(self) -> list[dict[str, Any]]:
        """What each shard noted of its engine. Unfinished shards and earlier splits count, as their answers do."""
        if not self.decoding:
            return []
        return [hide(read_json(path)) for path in sorted(self.decoding.folder.glob("*/engine.json"))]


class TranscriptKey(NamedTuple):
    model: str
    benchmark: str
    problem: int
    sample: int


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
        self.models = [self._model_results(step) for step in self.steps if step.plays(Role.DECODE)]

    def _model_results(self, decode: Step) -> ModelResults:
        label = decode.arguments["model"]
        return ModelResults(
            label=label,
            settings=decode.arguments["settings"],
            decoding=self.results.get(decode.name),
            overlap=self.json(Role.PROMPTS, "overlap.json", model=label),
        )

    def _result(self, role: Role, **arguments: object) -> Result | None:
        return find_result(self.results.values(), role, **arguments)

    def json(self, role: Role, name: str, **arguments: object) -> Any:
        """A JSON file of the step with this role and these arguments, or `None` if the file is not there."""
        result = self._result(role, **arguments)
        if result and (result.folder / name).is_file():
            return read_json(result.folder / name)
        return None

    @cached_property
    def steps_to_do(self) -> list[Step]:
        """Those before the report that have not finished. A step whose files were removed afterwards has finished."""
        finished = {name for name, result in self.results.items() if result.finished}
        return [step for step in self.steps if step.name not in finished and not step.plays(Role.REPORT)]

    @cached_property
    def eval_settings(self) -> Eval:
        return Eval.model_validate(self.job["eval"])

    @cached_property
    def methods(self) -> dict[str, MethodSetting]:
        """The settings of `eval.methods`, by name."""
        return {setting.name: setting for setting in self.eval_settings.method_settings()}

    @cached_property
    def training_metrics(self) -> list[dict[str, Any]]:
        """A row for each optimiser step."""
        train = self._result(Role.TRAIN)
        if train and (train.folder / "metrics.jsonl").is_file():
            return list(read_lines(train.folder / "metrics.jsonl"))
        return []

    @cached_property
    def benchmarks(self) -> dict[str, dict[int, Problem]]:
        """Problems by position, in the job's order."""
        benchmarks: dict[str, dict[int, Problem]] = {}
        result = self._result(Role.BENCHMARKS)
        if result and result.done:
            for problem in stored_problems(result.folder):
                benchmarks.setdefault(problem.benchmark, {})[problem.position] = problem
        return benchmarks

    def problem_of(self, transcript: Transcript) -> Problem:
        return self.benchmarks[transcript.benchmark][transcript.problem]

    @property
    def has_graded_answers(self) -> bool:
        return bool(self._grades)

    def graded(self, model: ModelResults) -> Iterator[tuple[Transcript, dict[str, Grade]]]:
        """Each transcript of a model, with its grades by setting, in no particular order."""
        unseen = {key for key in self._grades if key.model == model.label}
        for transcript in model.transcripts():
            key = TranscriptKey(model.label, transcript.benchmark, transcript.problem, transcript.sample)
            if key in self._grades:
                unseen.remove(key)
                yield transcript, self._grades[key]
        if unseen:
            assert model.decoding
            raise WorkError(
                f"{model.decoding.folder} is damaged: it has lost {len(unseen):,} graded transcripts; "
                "delete that folder and run again, which rebuilds them from the cache"
            )

    @cached_property
    def _grades(self) -> dict[TranscriptKey, dict[str, Grade]]:
        result = self._result(Role.GRADE)
        grades = stored_grades(result.folder) if result and result.done else self._grade_now()
        by_transcript: dict[TranscriptKey, dict[str, Grade]] = defaultdict(dict)
        for grade in grades:
            key = TranscriptKey(grade.model, grade.benchmark, grade.problem, grade.sample)
            by_transcript[key][grade.setting] = grade
        return by_transcript

    def _grade_now(self) -> Iterator[Grade]:
        """A benchmark's own grader is never run: the run may be someone else's, and reading it must be harmless."""
        from s1hpc.grading.transcripts import cued_transcripts, grade_transcripts

        sources = [source for source in self.eval_settings.sources() if not source.grader]
        gradable = {source.name for source in sources}
        problems: list[Problem] = []
        for benchmark in self.benchmarks.values():
            problems += benchmark.values()
        for model in self.models:
            prompts = self._result(Role.PROMPTS, model=model.label)
            if model.decoding and prompts:
                cued = cued_transcripts(model.decoding.folder, prompts.folder)
                transcripts = (transcript for transcript in cued if transcript.benchmark in gradable)
                yield from grade_transcripts(model.label, transcripts, problems, sources)

    def warnings(self) -> Iterator[str]:
        """Why its numbers may still change."""
        if self.steps_to_do:
            names = ", ".join(step.name for step in self.steps_to_do)
            yield f"Run {self.name} is unfinished. Steps still to do: {names}."
        grading_to_do = any(step.plays(Role.GRADE) for step in self.steps_to_do)
        if not grading_to_do or not self.benchmarks:
            return
        if self.eval_settings.judge == "claude":
            yield "Until step grade is done, answers are graded by rules alone, without Claude."
        for source in self.eval_settings.sources():
            if source.grader:
                yield (
                    f"The answers to {source.name} are not graded yet: "
                    "only step grade runs that benchmark's own grader."
                )
