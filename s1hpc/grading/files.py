"""Grades a user's file of gold answers and responses."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from s1hpc.data.responses import read_responses
from s1hpc.grading.grader import Grader


def grade_file(path: Path) -> Iterator[dict[str, Any]]:
    """Each row as it is, with `extracted` and `verdict` added."""
    with Grader() as grader:
        for response in read_responses(path):
            graded = grader.grade(response.gold, response.text, response.type)
            yield {**response.fields, "extracted": graded.extracted, "verdict": graded.verdict}
