"""Grades every reply of an evaluation by rules, and groups equivalent answers for voting."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from s1hpc.data.rows import Problem
from s1hpc.data.transcripts import Grade, Transcript, read_transcripts
from s1hpc.grading.custom import load_grader
from s1hpc.grading.extract import answer_section, extract
from s1hpc.grading.grader import Graded, Grader
from s1hpc.settings.sources import Source
from s1hpc.store.files import parse_stored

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
    model: str, transcripts: Iterable[Transcript], problems: Sequence[Problem], sources: Sequence[Source]
) -> list[Grade]:
    """Grades in the order of problem, setting and sample, whatever the order of the transcripts."""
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

        for transcript in transcripts:
            place = transcript.benchmark, transcript.problem
            texts = {reply.answer_text for reply in transcript.replies}
            graded = {text: grade(by_place[place], text) for text in texts}
            for reply in transcript.replies:
                result = Grade(model, *place, transcript.sample, reply.setting, *graded[reply.answer_text], vote=None)
                ballots[place][reply.setting].append(result)
        return [
            result for settings in ballots.values() for ballot in settings.values() for result in _voted(ballot, grader)
        ]


def _restates(problem: Problem, answer: str) -> bool:
    """Whether the answer only copies a calculation from the question, and leaves it undone."""
    answer, gold, question = ("".join(text.split()) for text in (answer, problem.answer, problem.question))
    return bool(_CALCULATION.search(answer)) and answer in question and not _CALCULATION.search(gold)


def _voted(ballot: list[Grade], grader: Grader) -> Iterable[Grade]:
    """Number the distinct answers in the order of their first sample. A group never mixes verdicts."""
    leaders: list[tuple[str, str]] = []
    for grade in sorted(ballot, key=lambda grade: grade.sample):
        if grade.extracted is None:
            yield grade
            continue
        same = (
            index
            for index, (answer, verdict) in enumerate(leaders)
            if verdict == grade.verdict and grader.equivalent(answer, grade.extracted)
        )
        vote = next(same, len(leaders))
        if vote == len(leaders):
            leaders.append((grade.extracted, grade.verdict))
        yield replace(grade, vote=vote)
