"""Times the CPU steps of curation against a plain, single-process version of the reference's rules.

    S1HPC_TEST_DATA=... python benchmarks/curation_speed.py

Rules against rules: the baseline parses each row and applies string 8-grams, exact duplicates and the pattern loop,
and writes nothing; steps `filter` and `dedupe` apply all of their rules and write their files. With lengths: the
baseline also tokenizes each trace that it has not dropped as a leak or duplicate, and step `select` is added.

The pool is made of real questions and stretches of real traces. There are too few real traces to fill it, so each row
gets its own digits and variable names; the last line times traces that are all distinct.
"""

import argparse
import json
import os
import random
import re
import resource
import shutil
import string
import tempfile
import time
from collections.abc import Callable
from multiprocessing import Pool
from pathlib import Path
from typing import Any, NamedTuple

from tokenizers import Tokenizer

from s1hpc.curate.lengths import TokenCounter
from s1hpc.models.download import model_folder
from s1hpc.plan.steps import plan_steps
from s1hpc.settings.cluster import Cluster
from s1hpc.settings.job import Job
from s1hpc.store.run import Run
from s1hpc.worker.calling import call, task_of

os.environ["TOKENIZERS_PARALLELISM"] = "false"
DATA = Path(os.environ["S1HPC_TEST_DATA"]).resolve() / "data"
TESTS = DATA / "benchmarks/math500.jsonl"
MEAN_CHARACTERS = 10_500
TOKENIZED_ROWS = 1500
VARIABLE = re.compile(r"\b([b-z])\b")


class Usage(NamedTuple):
    cpu: float
    wall: float
    peak_mb: int


def real_traces() -> list[str]:
    """The longest text of each row."""
    traces = []
    for path in sorted((DATA / "traces").iterdir()):
        rows = json.load(path.open()) if path.suffix == ".json" else map(json.loads, path.open())
        for row in rows:
            texts = [value for value in row.values() if isinstance(value, str)]
            traces.append(max(texts, key=len))
    return traces


def write_pool(path: Path, count: int, metadata_kb: int) -> None:
    rng = random.Random(0)
    text = "\n".join(real_traces())
    problems = [json.loads(line) for line in (DATA / "pool/math_train.jsonl").open()]
    with path.open("w") as file:
        for number in range(count):
            problem = rng.choice(problems)
            length = 1 + round(rng.triangular(0, 2 * MEAN_CHARACTERS))
            start = rng.randrange(len(text) - length)
            letters = rng.sample(string.ascii_lowercase, 26)
            digits = str.maketrans(string.digits, "".join(rng.sample(string.digits, 10)))
            parts = VARIABLE.split(text[start : start + length].translate(digits))
            parts[1::2] = [letters[ord(letter) - ord("a")] for letter in parts[1::2]]
            row = {
                "question": f"{problem['problem']} (No. {number})",
                "thinking_trajectories": ["".join(parts).replace("think>", "")],
                "attempt": problem["solution"],
                "solution": problem["solution"],
                "source_type": "generated",
                "domain": str(int(rng.expovariate(0.15))),
                "metadata": "x" * (1000 * metadata_kb),
            }
            file.write(json.dumps(row) + "\n")


def eight_grams(text: str) -> set[str]:
    words = text.lower().split()
    return {" ".join(words[start : start + 8]) for start in range(len(words) - 7)}


def reference_rules(pool: Path, sample_every: int = 0) -> list[str]:
    """Returns a sample of the traces that the reference would tokenize, which it does before its format filter."""
    protected = set[str]().union(*(eight_grams(json.loads(line)["problem"]) for line in TESTS.open()))
    seen, survivors, sample = set(), [], []
    for row in map(json.loads, pool.open()):
        question = row["question"]
        if eight_grams(question) & protected or question in seen:
            continue
        seen.add(question)
        if sample_every and len(seen) % sample_every == 0:
            sample.append(row["thinking_trajectories"][0])
        listed = any(f"p{number}." in question for number in range(1, 1000))
        bold = re.search(r"\*\*(?=.*\d)[^\s\]]*\*\*", question)
        if not (listed or bold or "[asy]" in question or "![Image]" in question):
            survivors.append(question)
    return sample


def reference_lengths(traces: list[str], model: Path) -> tuple[float, list[int]]:
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    tokenizer.encode_special_tokens = True
    started = time.process_time()
    counts = [len(tokenizer.encode(trace, add_special_tokens=False)) for trace in traces]
    return time.process_time() - started, counts


def do_task(run: Run, job: Job, name: str, shard: int) -> None:
    steps = plan_steps(job, Cluster())
    step = next(step for step in steps if step.name == name)
    call(step, job, task_of(run, job, steps, step, shard))
    run.results(steps)[name].finish(shard, step.shards)


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[Usage, Any]:
    cpu, wall = time.process_time(), time.perf_counter()
    result = function(*arguments)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    return Usage(time.process_time() - cpu, time.perf_counter() - wall, peak_mb), result


def alone(function: Callable[..., Any], *arguments: Any) -> tuple[Usage, Any]:
    """Time a function in a forked process of its own."""
    with Pool(1) as worker:
        return worker.apply(timed, (function, *arguments))


def our_step(pool: Path, model: Path, name: str, shards: int = 1, processes: int = 1) -> Usage:
    """The CPU seconds and memory of the step's longest task, and the wall time of all."""
    curate = {"pool": str(pool), "protect": str(TESTS), "size": 100, "shards": shards}
    job = Job.model_validate({"model": str(model), "train": {"max_length": 32768}, "curate": curate})
    run = Run(pool.with_name("run"))
    if name == "filter":
        shutil.rmtree(run.path, ignore_errors=True)
    started = time.perf_counter()
    with Pool(processes, maxtasksperchild=1) as workers:
        tasks = [(do_task, run, job, name, shard) for shard in range(shards if name == "filter" else 1)]
        longest: Usage = max(usage for usage, _ in workers.starmap(timed, tasks, chunksize=1))
    return longest._replace(wall=time.perf_counter() - started)


def compare(pool: Path, count: int, model: Path, options: argparse.Namespace) -> tuple[float, float]:
    """Returns our CPU seconds without and with lengths."""
    every = max(count // TOKENIZED_ROWS, 1)
    theirs = []
    ours = []
    for _ in range(options.repeats):
        theirs.append(alone(reference_rules, pool, every))
        ours.append([our_step(pool, model, name) for name in ("filter", "dedupe")])
    rules, sample = min(theirs)
    filtering, dedupe = min(ours)
    select = our_step(pool, model, "select")
    sample_seconds, _ = reference_lengths(sample, model)
    lengths = sample_seconds * every
    own_rules = filtering.cpu + dedupe.cpu
    print(
        f"{count} rows, {pool.stat().st_size / 1e9:.2f} GB; CPU seconds of one process; load {os.getloadavg()[0]:.1f}"
    )
    print(f"  baseline's rules {rules.cpu:.2f} (wall {rules.wall:.1f})", end=", ")
    print(f"lengths {lengths:.1f} (scaled up from {len(sample)} rows)")
    for name, usage in {"filter": filtering, "dedupe": dedupe, "select": select}.items():
        print(f"  {name} {usage.cpu:.2f} (wall {usage.wall:.1f}), peak {usage.peak_mb} MB (target: under 2000)")
    print(f"  rules against rules  {rules.cpu / own_rules:.2f}x faster (target: 3x)")
    print(f"  with lengths         {(rules.cpu + lengths) / (own_rules + select.cpu):.2f}x faster (target: 3x)")
    for shards in options.arrays:
        array, last = (our_step(pool, model, name, shards, options.processes) for name in ("filter", "dedupe"))
        path = array.cpu + last.cpu
        wall = array.wall + last.wall
        print(
            f"  rules in {shards} shards: wall {wall:.1f} on {options.processes} processes, {rules.wall / wall:.1f}x;"
        )
        print(f"    projected with a core each: longest task and dedupe {path:.2f}, {rules.cpu / path:.1f}x faster")
    return own_rules, own_rules + select.cpu


def distinct_traces(model: Path) -> None:
    traces = real_traces()
    count = TokenCounter(model)
    seconds, plain = reference_lengths(traces, model)
    usage, counts = timed(lambda: list(map(count, traces)))
    print(f"{len(traces)} distinct real traces: counted {seconds / usage.cpu:.1f}x faster, equal: {counts == plain}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[6000, 60000])
    parser.add_argument("--metadata-kb", type=int, default=140, help="unused text in each row; 140 makes 59K rows 9 GB")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="whose tokenizer counts")
    parser.add_argument("--repeats", type=int, default=3, help="of the rules on both sides; the fastest counts")
    parser.add_argument("--arrays", type=int, nargs="*", default=[2, 15], help="further shard counts of `filter`")
    parser.add_argument("--processes", type=int, default=1, help="tasks of those arrays that run at once")
    options = parser.parse_args()
    model = model_folder(options.model, None, weights=False)
    seconds = []
    for count in options.rows:
        with tempfile.TemporaryDirectory() as folder:
            pool = Path(folder, "pool.jsonl")
            alone(write_pool, pool, count, options.metadata_kb)
            seconds.append(compare(pool, count, model, options))
    rules, whole = (last / first for first, last in zip(seconds[0], seconds[-1], strict=True))
    print(f"{options.rows[0]} to {options.rows[-1]} rows: rules grow {rules:.1f}x, all steps {whole:.1f}x", end=" ")
    print("(target: 11x for ten times the rows)")
    distinct_traces(model)


if __name__ == "__main__":
    main()
