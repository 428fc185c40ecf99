"""Peak memory and time of reading a Parquet table in which a column that is not in use holds 11 MB a row.

    python benchmarks/wide_table.py

The table is generated, with the columns of the authors' table of grades. Each reader runs in a process of its own.
"""

import argparse
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from s1hpc.curate.features import join_features
from s1hpc.data.inspection import inspect
from s1hpc.data.problems import read_problems
from s1hpc.data.traces import read_traces
from s1hpc.settings.sources import Source
from s1hpc.store.run import Run

ROW_BYTES = 11_000_000
GROUP_ROWS = 128
TARGET_MIB = 512

READERS: dict[str, Callable[[Source, Run], Any]] = {
    "Grades": lambda source, run: join_features([], source, run),
    "Pool": lambda source, run: list(read_traces(source, run)),
    "Benchmark": read_problems,
    "`inspect`": lambda source, run: list(inspect(source).rows),
}


def row(number: int) -> dict[str, Any]:
    return {
        "question": f"What is twice {number}?",
        "solution": str(2 * number),
        "thinking_trajectories": ["Add it to itself. " * 1000],
        "attempt": f"It is {2 * number}.",
        "metadata": f"{number:0{ROW_BYTES}}",
        "domain": "Arithmetic",
        "isgeminicorrect": True,
        "isqwen7bcorrect": False,
        "isqwen32bcorrect": False,
    }


def write_table(path: Path, groups: int) -> None:
    schema = pyarrow.Table.from_pylist([row(0)]).schema
    with pyarrow.parquet.ParquetWriter(path, schema, compression="zstd") as writer:
        for start in range(0, groups * GROUP_ROWS, GROUP_ROWS):
            writer.write_table(pyarrow.Table.from_pylist([row(start + n) for n in range(GROUP_ROWS)], schema))


def measure(name: str, path: Path) -> tuple[int, float, float]:
    """The rows read, the process's peak in MiB, and the seconds."""
    start = time.perf_counter()
    rows = READERS[name](Source(path=str(path)), Run(path.parent / "run"))
    seconds = time.perf_counter() - start
    return len(rows), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--groups", type=int, default=4, help=f"row groups of {GROUP_ROWS} rows; 4 make 5.6 GB")
    groups = parser.parse_args().groups
    peaks = []
    processes = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as folder, processes:
        path = Path(folder, "wide.parquet")
        processes.submit(write_table, path, groups).result()
        print("| Read as | Rows | Peak MiB | Seconds |\n|---|--:|--:|--:|")
        for name in READERS:
            rows, peak, seconds = processes.submit(measure, name, path).result()
            print(f"| {name} | {rows} | {peak:,.0f} | {seconds:.2f} |", flush=True)
            peaks.append(peak)
    print(f"at most {max(peaks):,.0f} MiB (target {TARGET_MIB})")
    raise SystemExit(max(peaks) > TARGET_MIB)


if __name__ == "__main__":
    main()
