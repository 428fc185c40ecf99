"""Grades every reply of an evaluation by rules, and groups equivalent answers for voting."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from s1hpc.data.rows import Problem
from s1hpc.grading.checkpoint import Checkpoint
from s1hpc.grading.custom import load_grader
from s1hpc.grading.extract import answer_section, extract
from s1hpc.grading.grader import Graded, Grader
from s1hpc.settings.sources import Source
from s1hpc.store.files import parse_stored
from s1hpc.store.transcripts import Grade, Transcript, Verdict, read_transcripts

_CALCULATION = re.compile(r"[\d)}](?:[-+*]|\\times|\\cdot|\\div)[\d(]")


def cued_transcripts(result: Path, prompts: Path) -> Iterator[Transcript]:
    """The transcripts to grade: each answer that continues a cue has that cue in front."""
    format_file = prompts / "format.json"
    format = parse_stored(format_file.read_bytes(), format_file)
    if not format["close"]:  # Its answers are stored with their cue.
        yield from read_transcripts(result)
        return
    for transcript in read_transcripts(result):
        replies = []
        for reply in transcript.replies:
            if reply.ended_by == "cap" and reply.setting != "plain":
                replies.append(replace(reply, answer_text=format["cue"] + reply.answer_text))
            else:
                replies.append(reply)
        yield replace(transcript, replies=replies)


def grade_transcripts(
    model: str,
    transcripts: Iterable[Transcript],
    problems: Sequence[Problem],
    sources: Sequence[Source],
    checkpoint: Checkpoint | None = None,
) -> list[Grade]:
    """Grades in the order of problem, setting and sample, whatever the order of the transcripts.

    A `checkpoint` gets one item for each transcript, and one for the votes on each problem.
    """

    def once(key: str, work: Callable[[], Any]) -> Any:
        if checkpoint is None:
            return work()
        return checkpoint.once(key, work)

    by_place = {(problem.benchmark, problem.position): problem for problem in problems}
    tolerances = {source.name: source.tolerance for source in sources}
    custom = {source.name: load_grader(source.grader) for source in sources if source.grader}
    ballots: dict[tuple[str, int], dict[str, list[Grade]]] = {place: defaultdict(list) for place in by_place}
    with Grader() as grader:

        def grade(problem: Problem, text: str) -> Graded:
            if own := custom.get(problem.benchmark):
                extracted = extract(text, problem.type)
                return Graded(extracted, own(problem, answer_section(text), extracted))
            graded = grader.grade(
                problem.answer, text, problem.type, tolerances.get(problem.benchmark), problem.choices
            )
            return Graded(None, "wrong") if _restates(problem, graded.extracted or "") else graded

        def grade_replies(transcript: Transcript) -> list[tuple[str | None, Verdict]]:
            problem = by_place[transcript.benchmark, transcript.problem]
            texts = [reply.answer_text for reply in transcript.replies]
            graded = {text: grade(problem, text) for text in set(texts)}
            return [(graded[text].extracted, graded[text].verdict) for text in texts]

        for transcript in transcripts:
            place = transcript.benchmark, transcript.problem
            key = f"answers {model} {place} {transcript.sample}"
            outcomes = once(key, partial(grade_replies, transcript))
            for reply, (extracted, verdict) in zip(transcript.replies, outcomes, strict=True):
                result = Grade(model, *place, transcript.sample, reply.setting, extracted, verdict, vote=None)
                ballots[place][reply.setting].append(result)

        grades = []
        for place, by_setting in ballots.items():
            for ballot in by_setting.values():
                ballot.sort(key=lambda each: each.sample)
            votes = once(f"votes {model} {place}", partial(_votes_by_setting, by_setting, grader))
            for setting, ballot in by_setting.items():
                grades += [replace(each, vote=vote) for each, vote in zip(ballot, votes[setting], strict=True)]
        return grades


def _restates(problem: Problem, answer: str) -> bool:
    """Whether the answer only copies a calculation from the question, and leaves it undone."""
    answer, gold, question = ("".join(text.split()) for text in (answer, problem.answer, problem.question))
    return bool(_CALCULATION.search(answer)) and answer in question and not _CALCULATION.search(gold)


def _votes_by_setting(ballots: dict[str, list[Grade]], grader: Grader) -> dict[str, list[int | None]]:
    return {setting: list(_votes(ballot, grader)) for setting, ballot in ballots.items()}


def _votes(ballot: list[Grade], grader: Grader) -> Iterator[int | None]:
    """Number the distinct answers in the order of their first sample. A group never mixes verdicts."""
    leaders: list[tuple[str, str]] = []
    for grade in ballot:
        if grade.extracted is None:
            yield None
            continue
        same = (
            index
            for index, (answer, verdict) in enumerate(leaders)
            if verdict == grade.verdict and grader.equivalent(answer, grade.extracted)
        )
        vote = next(same, len(leaders))
        if vote == len(leaders):
            leaders.append((grade.extracted, grade.verdict))
        yield vote
