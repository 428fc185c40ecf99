"""The shipped functions give the rows that Parallel-Probe's authors published for their recorded traces."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

BENCHMARK = Path(__file__).parents[2] / "benchmarks/methods_replay.py"
TREES = "data/trees/qwen3-8b_aime25.json"


@pytest.fixture(scope="module")
def benchmark():
    return SimpleNamespace(**runpy.run_path(BENCHMARK))


@pytest.mark.parametrize(
    "name",
    [
        "adaptive-consistency(k=64)",
        "early-stopping-consistency",
        pytest.param("vote(k=64)", marks=pytest.mark.slow),
        pytest.param("parallel-probe", marks=pytest.mark.slow),
    ],
)
def test_a_published_row_to_the_token(benchmark, shared, name):
    row = benchmark.ROWS[name]
    problems = benchmark.read_problems(shared / TREES, by_probes=name == "parallel-probe")
    result = benchmark.replay(problems, [row.method], shuffles=100)
    assert (round(result.accuracy, 2), int(result.tokens)) == (row.published.accuracy, row.published.tokens)


def test_parallel_probe_is_near_its_published_row_after_two_shuffles(benchmark, shared):
    row = benchmark.ROWS["parallel-probe"]
    result = benchmark.replay(benchmark.read_problems(shared / TREES), [row.method], shuffles=2)
    assert result.tokens == pytest.approx(row.published.tokens, rel=0.02)
    assert result.accuracy == pytest.approx(row.published.accuracy, abs=3)
