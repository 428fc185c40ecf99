"""Counts the Claude calls and solver attempts of curation, against the reference's scheme. A simulation.

    S1HPC_TEST_DATA=... PYTHONPATH=tests python benchmarks/curation_cost.py

The steps, the rules and the Claude client are the real ones. The pool has the paper's funnel proportions, the solvers
are scripted with real MATH solutions, and Claude is a loopback server. The reference makes two attempts and four calls
(three grades and a domain) for each row.
"""

import argparse
import json
import os
import random
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

from claude_server import ClaudeServer, Request
from s1hpc.generate.replies import PlainReply
from s1hpc.models.download import model_folder
from support import SMOLLM, do_steps, write_rows

DATA = Path(os.environ["S1HPC_TEST_DATA"]).resolve() / "data"
POOL, COMPLETE, WELL_FORMED, HARD, AIME_AND_GPQA = 59_029, 54_116, 51_581, 24_496, 1238
SMALL_SOLVES = 0.4
SOLVES = {"paper/7B": SMALL_SOLVES, "paper/32B": 1 - HARD / WELL_FORMED / (1 - SMALL_SOLVES)}
PROOF = "The claim follows by induction on the number of terms.\nNo short answer stands for that argument."


def simulate(count: int, undecidable: float, folder: Path) -> None:
    rng = random.Random(0)
    problems = [json.loads(line) for line in (DATA / "pool/math_train.jsonl").open()]
    problems = [one for one in problems if one["answer"] and "[asy]" not in one["problem"]]
    rows = []
    right = {}
    wrong = {}
    attempts: list[str] = []
    for number in range(count):
        index = rng.randrange(len(problems))
        fate = rng.uniform(0, POOL)  # Where in the paper's funnel the row lies.
        problem = problems[index]
        question = f"{problem['problem']} (No. {number})"
        if WELL_FORMED < fate < COMPLETE:
            question += " ![Image](1.png)"
        right[question] = problem["solution"]
        others = (problems[index - back] for back in range(1, len(problems)))
        wrong[question] = next(other["solution"] for other in others if other["answer"] != problem["answer"])
        rows.append(
            {
                "question": question,
                "thinking": problem["solution"] if fate < COMPLETE else "",
                "answer": problem["solution"],
                "solution": PROOF if rng.random() < undecidable else rf"\boxed{{{problem['answer']}}}",
                "source": "AIME" if rng.uniform(0, POOL) < AIME_AND_GPQA else "other",
            }
        )

    def solver(model: str, questions: list[str], *_: Any, **__: Any) -> list[PlainReply]:
        attempts.extend(questions)
        replies = []
        for question in questions:
            solutions = right if rng.random() < SOLVES[model] else wrong
            # Equal texts would share one stored verdict, which two real models' attempts never do.
            answer = f"{model} writes:\n{solutions[question]}"
            replies.append(PlainReply(thinking="", answer=answer, ended_by="model"))
        return replies

    def claude(request: Request) -> dict[str, str]:
        if "code" in request.schema["properties"]:
            return {"code": "11"}
        return {"verdict": "correct" if request.case["response"].endswith(right[request.case["question"]]) else "wrong"}

    curate = {"pool": write_rows(folder / "pool.jsonl", rows), "size": count // 59, "solvers": list(SOLVES)}
    job = {
        "model": str(model_folder(SMOLLM, None, weights=False)),
        "claude": {"max_cost": None, "poll_seconds": 0.1},
        "curate": curate | {"judge": "claude", "domains": "claude"},
    }
    with ClaudeServer(claude) as server, mock.patch("s1hpc.curate.generating.plain_replies", solver):
        funnel = json.loads((do_steps(folder / "run", job, "select")["select"].folder / "funnel.json").read_text())
    calls = len(server.billed)
    batched = len([request for request in server.billed if request.batched])
    print(f"simulation, {count} rows, {undecidable:.0%} of the references undecidable; dropped: {funnel['dropped']}")
    print(f"  Claude calls    {calls} against {4 * count}: {4 * count / calls:.2f}x fewer (target at 30%: 3x)")
    print(f"  at batch prices {4 * count / (calls - batched / 2):.2f}x less, if all calls are of one size (6x)")
    print(f"  solver attempts {len(attempts)} against {2 * count}: {2 * count / len(attempts):.2f}x fewer (1.3x)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=POOL)
    parser.add_argument("--undecidable", type=float, nargs="+", default=[0.3, 0.6])
    options = parser.parse_args()
    for share in options.undecidable:
        with tempfile.TemporaryDirectory() as scratch:
            simulate(options.rows, share, Path(scratch))
