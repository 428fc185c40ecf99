"""What a run of job smollm2-gsm8k says of the forced box and of Wait.

    .venv/bin/python benchmarks/curve.py runs/smollm2-gsm8k

curve_reading.txt says of each reply at wait0 whether it ends in the gold answer. Its lines are model-labelled, and
name a reply by its digest, so one that another machine or dtype wrote differently counts as unread. --unread prints
those replies, each under the start of its line for that file; the line ends in `right` or `wrong`.
"""

import argparse
from collections import Counter
from pathlib import Path
from typing import Any

from s1hpc.grading.grader import Grader
from s1hpc.report.export import rows
from s1hpc.store.files import digest
from s1hpc.store.run import Run

READING = Path(__file__).with_name("curve_reading.txt")
Answers = dict[int, dict[str, Any]]
"""The exported rows of one setting, by problem."""


def read_labels() -> dict[str, str]:
    """By the digest of the reply."""
    labels = {}
    for line in READING.read_text().splitlines():
        _problem, reply, label = line.split()
        labels[reply] = label
    return labels


def print_unread(wait0: Answers, labels: dict[str, str]) -> None:
    for problem, row in wait0.items():
        reply = digest(row["thinking"])
        if reply not in labels:
            print(f"{problem} {reply}\nGold: {row['gold']}\n{row['thinking']}\n")


def compare_with_reading(wait0: Answers, labels: dict[str, str]) -> None:
    read = [row for row in wait0.values() if digest(row["thinking"]) in labels]
    by_reading = {row["problem"] for row in read if labels[digest(row["thinking"])] == "right"}
    by_box = {row["problem"] for row in read if row["correct"]}
    with Grader() as grader:
        by_rules = [row for row in read if grader.grade(row["gold"], row["thinking"]).verdict == "correct"]

    print(f"Of the {len(wait0)} replies at wait0, {len(read)} were read. Right are:")
    print(f"  {len(by_reading)} by reading the reply")
    print(f"  {len(by_rules)} by the grading rules on the reply")
    print(f"  {len(by_box)} by the forced box")
    print(f"Right only by reading: {sorted(by_reading - by_box)}. Only by the box: {sorted(by_box - by_reading)}.")


def count_changes(wait0: Answers, wait1: Answers) -> None:
    changes: Counter[str] = Counter()
    for problem, before in wait0.items():
        after = wait1[problem]
        if before["ended_by"] == "cap":
            changes["cut before any Wait"] += 1
        elif before["extracted"] == after["extracted"]:
            changes["the same answer"] += 1
        else:
            changes[f"another answer, {before['verdict']} to {after['verdict']}"] += 1

    print("After one Wait:")
    for change, count in changes.most_common():
        print(f"  {count} {change}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("--unread", action="store_true")
    arguments = parser.parse_args()
    exported = list(rows(Run(arguments.run.resolve())))
    wait0 = {row["problem"]: row for row in exported if row["setting"] == "wait0"}
    wait1 = {row["problem"]: row for row in exported if row["setting"] == "wait1"}
    if arguments.unread:
        print_unread(wait0, read_labels())
    else:
        compare_with_reading(wait0, read_labels())
        count_changes(wait0, wait1)


if __name__ == "__main__":
    main()
