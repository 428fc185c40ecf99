import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from s1hpc.errors import WorkError
from s1hpc.grading.grader import Grader

# No size check sees inside a sum, so sympy sets to work on this for good.
ENDLESS = "\\boxed{\\sum_{k=1}^{2} 9^{9^{9^{9}}}}"
HUNGRY = "\\boxed{\\sum_{k=1}^{2} 2^{10^{10}}}"


def pid_of(grader):
    return grader._child._process.pid


def running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_plain_answers_need_no_process_and_no_sympy():
    script = r"""
import subprocess, sys
from s1hpc.grading.grader import Grader
subprocess.Popen = None
with Grader() as grader:
    for gold, answer in [("025", "25"), ("0.75", r"\dfrac34"), ("(1, x^2)", r"\left(1,x^{2}\right)"), ("7", "8 cm")]:
        print(grader.grade(gold, "Answer: " + answer).verdict)
print("sympy" in sys.modules or "pydantic" in sys.modules)
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert output.split() == ["correct", "correct", "correct", "wrong", "False"]


def test_a_time_out_is_undecided_and_grading_goes_on():
    with Grader(cpu_seconds=0.7) as grader:
        assert grader.grade("17", ENDLESS).verdict == "undecided"
        assert grader._child._process is None
        assert grader.grade("17", ENDLESS).verdict == "undecided"
        assert grader._child._process is None, "the verdict is remembered"
        assert grader.grade("6", "\\boxed{3!}").verdict == "correct"


def test_threads_signals_and_limits():
    with Grader(memory_mb=300) as grader:
        with ThreadPoolExecutor(4) as pool:
            graded = pool.map(lambda n: grader.grade(str(n * n + n % 2), f"\\boxed{{|{n}^2|}}").verdict, range(20))
            assert list(graded) == ["correct", "wrong"] * 10
        pid = pid_of(grader)
        for number in (signal.SIGUSR2, signal.SIGTERM, signal.SIGINT):
            os.kill(pid, number)
        assert grader.grade("24", "\\boxed{4!}").verdict == "correct"
        assert pid_of(grader) == pid, "it outlasts both the signals and the thread that started it"
        assert f"Max data size {300 << 20}" in " ".join(Path(f"/proc/{pid}/limits").read_text().split())
    assert not running(pid)


def test_a_busy_child_dies_with_its_parent():
    script = f"""
from s1hpc.grading.grader import Grader
grader = Grader(cpu_seconds=30)
grader.grade("6", "Answer: 3!")
print(grader._child._process.pid, flush=True)
grader.grade("17", {ENDLESS!r})
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        pid = int(parent.stdout.readline())
        time.sleep(0.5)
        assert running(pid)
        parent.kill()
    deadline = time.monotonic() + 10
    while running(pid) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not running(pid)


def test_a_child_that_cannot_start_is_an_error_not_a_verdict(tmp_path, monkeypatch):
    (tmp_path / "sympy.py").write_text("raise SystemExit")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with Grader() as grader, pytest.raises(WorkError, match="did not start"):
        grader.grade("6", "\\boxed{3!}")


@pytest.mark.slow
def test_the_memory_limit_holds_beside_torch():
    import torch

    torch.ones(64, 64) @ torch.ones(64, 64)
    with Grader(cpu_seconds=20, memory_mb=200) as grader:
        assert grader.grade("17", HUNGRY).verdict == "undecided"
        assert grader.grade("6", "\\boxed{3!}").verdict == "correct"
