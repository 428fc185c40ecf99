"""Time and memory of `s1hpc report` on a synthetic run of the paper's size, and on one ten times as large.

    S1HPC_TEST_DATA=DIR python benchmarks/report.py [--times 1 10] [--keep DIR]

The paper's size is 728 problems, 11 settings and 2 models. The thinking is cut from DeepSeek-R1's AIME24 traces, so it
has real length and formulas, and compresses as real text does. The page is timed in headless Chromium, from the
request until a click has opened the transcript that is stored last.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

SETTINGS = [*(f"cap{500 * 2**power}" for power in range(6)), *(f"wait{count}" for count in (0, 1, 2, 4, 6))]
SIZES = {"aime24": 30, "math500": 500, "gpqa": 198}
TARGETS = "at 728 problems, under 15 s and 1,024 MB, and a page usable within 2 s; growth no faster than linear"


def make_run(folder: Path, times: int) -> None:
    from fake_run import fake_run, sums, thinker

    traces = Path(os.environ["S1HPC_TEST_DATA"], "data/traces/aime24_deepseek-r1.jsonl")
    thinking = [json.loads(line)["response"] for line in traces.read_bytes().splitlines()]
    problems = []
    for name, size in SIZES.items():
        problems += sums(name, size * times)
    models = {"trained": SETTINGS, "base": SETTINGS}
    fake_run(folder, models=models, problems=problems, write=thinker(thinking, width=3), trained=True)


def time_command(run: Path) -> str:
    command = [sys.executable, "-m", "s1hpc", "report", str(run)]
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"s1hpc report {run} failed")
    wall = time.perf_counter() - started
    cpu = usage.ru_utime + usage.ru_stime
    return f"{wall:.1f} s wall, {cpu:.1f} s CPU, {usage.ru_maxrss / 1024:.0f} MB at peak"


def time_page(path: Path) -> str:
    from chromium import chromium

    seconds = []
    with chromium() as browser:
        for _ in range(3):
            page = browser.new_page()
            started = time.perf_counter()
            page.goto(path.resolve().as_uri(), wait_until="commit")
            page.select_option("#curve", "aime24 / base")
            page.click('[data-problem="0"][data-setting="wait6"]')
            page.wait_for_selector(".thinking .wait")
            seconds.append(time.perf_counter() - started)
            page.close()
    return f"page of {path.stat().st_size / 2**20:.0f} MB usable in {min(seconds):.1f} to {max(seconds):.1f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--times", type=int, nargs="+", default=[1, 10], help="multiples of the paper's problems")
    parser.add_argument("--keep", type=Path, help="keep the runs and their reports here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        for times in options.times:
            run = (options.keep or Path(temporary)) / f"times{times}"
            # A child inherits its parent's peak memory, so this process must stay small.
            with multiprocessing.Pool(1) as pool:
                pool.apply(make_run, (run, times))
            figures = time_command(run), time_page(run / "report/index.html"), f"load {os.getloadavg()[0]:.1f}"
            print(f"{sum(SIZES.values()) * times:,} problems: {'; '.join(figures)}", flush=True)
    print(f"Targets: {TARGETS}.")


if __name__ == "__main__":
    main()
