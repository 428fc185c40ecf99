"""The demo's rows: sums of single digits, with a trace that adds one digit a line."""

import random
from collections.abc import Callable
from itertools import cycle

LENGTHS = range(3, 12)
TESTS_PER_LENGTH = 10
SOUND_PER_LENGTH = 74
SPARE_PER_LENGTH = 2
"""Further sums, from which the incomplete and ill-formed rows are made."""
PLANTED = {"duplicate": 15, "contaminated": 12, "incomplete": 10, "format": 5}
"""The pool's faulty rows, by the reason for which curation should drop them."""


def sums_test() -> list[dict[str, str]]:
    """Any first few problems cover the lengths evenly."""
    sums = _draw(random.Random(0), TESTS_PER_LENGTH, lambda _: True)
    return [{"question": question, "answer": _trace(question)["answer"]} for question in sums]


def sums_pool() -> list[dict[str, str]]:
    rng = random.Random(1)
    tests = [row["question"] for row in sums_test()]
    # Sharing no four digits in a row keeps the sums apart even for a rule that counts each symbol as a word.
    runs: set[str] = set()
    for test in tests:
        runs.update(_runs_of_four(test))

    def unseen(question: str) -> bool:
        return not any(run in question or question in run for run in runs)

    drawn = [_trace(question) for question in _draw(rng, SOUND_PER_LENGTH + SPARE_PER_LENGTH, unseen)]
    sound_count = SOUND_PER_LENGTH * len(LENGTHS)
    sound, spare = drawn[:sound_count], drawn[sound_count:]

    rows = list(sound)
    for row in rng.sample(sound, PLANTED["duplicate"]):
        rows.append(dict(row))
    for test in rng.sample(tests, PLANTED["contaminated"]):
        rows.append(_trace(test))
    for row, emptied in zip(spare[: PLANTED["incomplete"]], cycle(["thinking", "answer"])):
        rows.append(row | {emptied: ""})
    for row in spare[-PLANTED["format"] :]:
        rows.append(row | {"question": f"![Image](sum.png) {row['question']}"})
    rng.shuffle(rows)
    return rows


def _runs_of_four(question: str) -> list[str]:
    """Each four terms in a row, or the whole of a shorter sum."""
    terms = question.split("+")
    last_start = max(len(terms) - 4, 0)
    return ["+".join(terms[start : start + 4]) for start in range(last_start + 1)]


def _draw(rng: random.Random, per_length: int, allowed: Callable[[str], bool]) -> list[str]:
    sums: list[str] = []
    while len(sums) < per_length * len(LENGTHS):
        length = LENGTHS[len(sums) % len(LENGTHS)]
        question = "+".join(rng.choices("123456789", k=length))
        if question not in sums and allowed(question):
            sums.append(question)
    return sums


def _trace(question: str) -> dict[str, str]:
    digits = [int(digit) for digit in question.split("+")]
    total = digits[0]
    steps = []
    for digit in digits[1:]:
        steps.append(f"{total}+{digit}={total + digit}")
        total += digit
    return {
        "question": question,
        "thinking": "\n".join(steps),
        "answer": str(total),
        "solution": str(total),
        "domain": f"{len(digits)} terms",
    }


GENERATORS = {"sums-pool": sums_pool, "sums-test": sums_test}
