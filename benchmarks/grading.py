"""`s1hpc grade` beside plain math-verify: agreement with the labels, and CPU time.

    S1HPC_TEST_DATA=... python benchmarks/grading.py

Rows with `label_doubt` are left out. Each grader reads each set in a fresh process, so that nothing is cached. Its time
includes its start, its imports and its children.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

HARD = "hardverify-math"
TARGETS = "Targets: 99.5% on ordinary rows, 90% on hard ones, no more wrong answers accepted, and 2x the speed."
PLAIN = """
import json, sys
from math_verify import parse, verify
for row in map(json.loads, open(sys.argv[1])):
    gold = row["gold"] if "$" in row["gold"] else f"${row['gold']}$"
    print(json.dumps({"verdict": "correct" if verify(parse(gold), parse(row["response"])) else "wrong"}))
"""
COMMANDS = {"s1hpc": [sys.executable, "-m", "s1hpc", "grade"], "math-verify": [sys.executable, "-c", PLAIN]}

Row = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Measurement:
    accepted: list[bool]
    cpu_seconds: float
    wall_seconds: float


def written_pairs() -> list[Row]:
    """The rows of grading_pairs.txt, whose first lines explain its labels."""
    rows = []
    for line in Path(__file__).with_name("grading_pairs.txt").read_text(encoding="utf-8").splitlines():
        if line.startswith("#"):
            continue
        label, gold, text = line.split(" ;; ")
        kind = "choice" if label in ("C", "D") else "math"
        rows.append({"gold": gold, "response": as_response(text), "type": kind, "correct": label in ("Y", "C")})
    return rows


def as_response(text: str) -> str:
    is_whole_response = text.startswith(">>")
    if is_whole_response:
        return text.removeprefix(">>").replace("~~", "\n")
    return f"So $\\boxed{{{text}}}$."


def cpu_seconds_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


def measure(grader: str, file: str) -> Measurement:
    cpu_before = cpu_seconds_of_children()
    start = time.monotonic()
    output = subprocess.run([*COMMANDS[grader], file], stdout=subprocess.PIPE, check=True).stdout
    return Measurement(
        wall_seconds=time.monotonic() - start,
        cpu_seconds=cpu_seconds_of_children() - cpu_before,
        accepted=[json.loads(line)["verdict"] == "correct" for line in output.splitlines()],
    )


def compare(name: str, rows: list[Row], repeats: int) -> None:
    runs: dict[str, list[Measurement]] = {grader: [] for grader in COMMANDS}
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
        print(*map(json.dumps, rows), sep="\n", file=file, flush=True)
        for _ in range(repeats):
            for grader in COMMANDS:
                runs[grader].append(measure(grader, file.name))

    labels = [row["correct"] for row in rows]
    baseline_cpu = median(run.cpu_seconds for run in runs["math-verify"])
    for grader, measurements in runs.items():
        outcomes = Counter(zip(measurements[0].accepted, labels, strict=True))  # by (accepted, correct)
        agreement = (outcomes[True, True] + outcomes[False, False]) / len(rows)
        wrong_accepted = outcomes[True, False]
        cpu = median(run.cpu_seconds for run in measurements)
        wall = median(run.wall_seconds for run in measurements)
        print(
            f"| {name} | {len(rows)} | {grader} | {agreement:.1%} | {wrong_accepted} "
            f"| {cpu:.2f} | {wall:.2f} | {baseline_cpu / cpu:.1f}x |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    lines = Path(os.environ["S1HPC_TEST_DATA"], "data/grading/real.jsonl").read_bytes().splitlines()
    trusted = [row for row in map(json.loads, lines) if not row.get("label_doubt")]
    print("| Set | Rows | Grader | Agreement | Wrong accepted | CPU seconds | Wall seconds | Speed |")
    print("|---|--:|---|--:|--:|--:|--:|--:|")
    compare("ordinary", [row for row in trusted if row["source"] != HARD], repeats)
    compare("hard", [row for row in trusted if row["source"] == HARD], repeats)
    compare("written", written_pairs(), repeats)
    print(f"\n{TARGETS} Load: {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
