"""Groups the equivalent answers to a problem, for majority voting."""

from collections.abc import Sequence

from s1hpc.grading.grader import Grader
from s1hpc.store.transcripts import Grade, Verdict


def number_votes(grades: Sequence[Grade], grader: Grader) -> list[int | None]:
    """Number the distinct answers in the order in which they first come. A vote never mixes verdicts."""
    distinct: list[tuple[str, Verdict]] = []
    votes: list[int | None] = []
    for grade in grades:
        if grade.extracted is None:
            votes.append(None)
            continue
        for vote, (answer, verdict) in enumerate(distinct):
            if verdict == grade.verdict and grader.equivalent(answer, grade.extracted):
                votes.append(vote)
                break
        else:
            votes.append(len(distinct))
            distinct.append((grade.extracted, grade.verdict))
    return votes
