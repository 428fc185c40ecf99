"""From an entry of `eval.methods` to a key, an estimate and a function with its arguments."""

import re
from pathlib import Path

import pytest

from s1hpc.errors import UserError
from s1hpc.evaluate.loading import bind
from s1hpc.plan import methods as planning
from s1hpc.plan.history import History
from s1hpc.plan.steps import plan_steps
from s1hpc.plan.work import WORK, Work
from s1hpc.settings.cluster import Cluster
from s1hpc.settings.files import parse_yaml
from s1hpc.settings.job import Job
from s1hpc.settings.layers import anchor, rebase
from s1hpc.settings.methods import MethodEntry
from s1hpc.settings.validation import validate
from s1hpc.store.steps import Role

MINE = """
from __future__ import annotations
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal
from pydantic import PositiveInt
import rules
if TYPE_CHECKING:
    from s1hpc.methods import Problem
    from torch import Tensor

@dataclass
class Note:
    text: str

async def settle(
    problem: Problem, k: PositiveInt, rate: float = 0.5, agree=3, sizes: tuple[int, ...] = (),
    mean: Literal["plain", "geometric"] = "plain", scorer: Callable[..., float] | None = None, bias: Tensor = None,
): ...
async def open_ended(problem, **options): ...
async def no_problem(*, k=1): ...
def score(question, text): return rules.SCORE
"""


@pytest.fixture
def mine(tmp_path):
    (tmp_path / "job").mkdir()
    (tmp_path / "job/mine.py").write_text(MINE)
    (tmp_path / "job/rules.py").write_text("SCORE = 1")
    return tmp_path / "job/mine.py"


def plan(methods, recorded=(), **section):
    section = {"benchmarks": {"hub": "some/problems", "rows": 30}, "temperature": 0.6, "methods": methods} | section
    job = validate(Job, {"model": "Qwen/Qwen2.5-7B-Instruct", "eval": section})
    return {step.name: step for step in plan_steps(job, Cluster(), History(steps=recorded))}


def key(methods, **options):
    return plan(methods, **options)["eval-base"].key


def bound(entry, folder):
    [setting] = validate(MethodEntry, anchor(parse_yaml(entry, "the test"), folder, "methods")).settings()
    return bind(setting).function


def test_only_functions_are_anchored_and_an_entry_is_replaced_whole():
    own = {"path": "a/b/c", "model": "./x", "data": "rows.csv", "name": "a.py:label", "words": ["a.py:f"]}
    entry = {"use": "m.py:f", "scorer": "../s.py:g", "grid": {"judge": ["a.py:f", 3], "path": "x"}, **own}
    anchored = {"use": "/j/m.py:f", "scorer": "/s.py:g", "grid": {"judge": ["/j/a.py:f", 3], "path": "x"}, **own}
    given = {"eval": {"methods": [entry, "vote", Path("n.py:f")]}}
    assert anchor(given, Path("/j")) == {"eval": {"methods": [anchored, "vote", "/j/n.py:f"]}}
    assert rebase({"methods": {"use": "vote", "k": 2}}, {}, {"methods": {"use": "plain"}})["methods"] == {
        "use": "plain"
    }


def test_the_key_covers_arguments_and_content_and_no_path(mine, tmp_path):
    def entries(file, **more):
        return [{"use": f"{file}:settle", "k": 2, **more}]

    first = plan(entries(mine))["eval-base"]
    others = [key(entries(mine, rate=1)), key(entries(mine, scorer=f"{mine}:score")), key([f"{mine}:open_ended"])]
    others.append(key([{"use": f"{mine}:open_ended", "k": 2, "name": "settle"}]))
    assert len({first.key, *others}) == 5

    moved = mine.parent.rename(tmp_path / "moved")
    assert key(entries(mine), recorded=[first]) == first.key, "finished work outlives the file"
    moved = (moved / "mine.py").rename(moved / "other.py")
    assert key(entries(moved)) == first.key
    (moved.parent / "unused.py").write_text("")
    assert key(entries(moved)) == first.key
    (moved.parent / "rules.py").write_text("SCORE = 2")
    assert key(entries(moved)) != first.key


def test_the_key_covers_the_file_of_an_argument(mine, tmp_path):
    entries = [{"use": f"{mine}:settle", "k": 2, "scorer": f"{tmp_path}/score.py:score"}]
    keys = set()
    for score in (1, 2):
        (tmp_path / "score.py").write_text(f"def score(question, text): return {score}")
        keys.add(key(entries))
    assert len(keys) == 2


def test_the_key_covers_a_built_in_and_the_grader_only_where_there_are_methods(monkeypatch):
    def keys():
        return key(["vote"]), key([]), plan(["vote"], baseline=True, models="some/other")["eval-base"].key

    history = [keys()]
    for changed in ("vote.py", "voting.py"):
        monkeypatch.setattr(planning, "fingerprint", lambda file, changed=changed: str(file.name == changed))
        history.append(keys())
    monkeypatch.setitem(WORK, Role.GRADE, Work(function="", version=99))
    history.append(keys())
    assert [len(set(column)) for column in zip(*history, strict=True)] == [4, 1, 1]


def test_the_estimate_counts_shared_traces_once():
    def hours(methods, **section):
        return plan(methods, **section)["eval-base"].estimate["gpu_hours"]

    votes = hours([{"use": "vote", "k": 64}])
    assert votes == pytest.approx(hours([], samples=64), rel=0.01)
    assert hours(["vote"]) == votes
    assert votes < hours([{"use": "vote", "grid": {"k": [4, 16, 64]}}], caps=[500, 2000]) < 1.02 * votes
    assert hours(["/no/such.py:f"], temperature=0, samples=8) == pytest.approx(hours([]), rel=0.15)


def test_arguments_arrive_in_their_declared_types(mine):
    method = bound(
        "{use: mine.py:settle, k: 2, rate: 1e-5, sizes: [1, 2], scorer: mine.py:score, bias: x}", mine.parent
    )
    scorer = method.keywords.pop("scorer")
    assert method.keywords == {"k": 2, "rate": 0.00001, "sizes": (1, 2), "bias": "x"}
    assert scorer("", "") == 1
    assert scorer.__globals__ is method.func.__globals__
    assert bound("{use: mine.py:open_ended, any: [1]}", mine.parent).keywords == {"any": [1]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("k: 0", ": k is 0: should be greater than 0"),
        ("k: many", ": k is 'many': should be a valid integer"),
        ("k: true", ": k is True: should be a valid integer; write 1"),
        ("k: 1e3", ": k is 1000.0: should be a valid integer; write 1000"),
        ("k: 1, rate: '1e-5'", ": rate is '1e-5': should be a valid number; write 1e-05, without quotes"),
        ("k: 1, agree: few", ": agree is 'few': should be a valid integer, or should be a valid number"),
        ("k: 1, mean: geo", ": mean is 'geo': should be 'plain' or 'geometric'"),
        ("k: 1, scorer: score", ": scorer is 'score': should be a function of yours, as file.py:function"),
        ("k: 1, agre: 2", " has no argument agre; did you mean agree?"),
        ("gird: {k: [1]}", " has no argument gird; did you mean grid?"),
        ("problem: 1", " has no argument problem; it takes k, rate, agree, sizes, mean, scorer, bias"),
        ("rate: 1", " needs the argument k; give it a value"),
    ],
)
def test_wrong_arguments_are_refused_with_the_setting_and_its_file(mine, arguments, message):
    with pytest.raises(UserError) as refusal:
        bound(f"{{use: mine.py:settle, {arguments}}}", mine.parent)
    assert str(refusal.value) == f"method settle [{mine}]{message}"


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("mine.py:setle", "has no function setle; did you mean settle?"),
        ("mine.py:other", "has no function other; define `async def other(problem)`"),
        ("mine.py:score", "score is not async"),
        ("mine.py:no_problem", "its first parameter must be the problem"),
        ("gone.py:settle", "cannot load the file: FileNotFoundError"),
        ("{use: mine.py:settle, k: 1, scorer: mine.py:scor}", "did you mean score?"),
        ("{use: mine.py:settle, k: mine.py:score}", "should be a valid integer"),
        ("{use: mine.py:settle, k: 1, rate: .inf}", "finite"),
        ("{use: vote, grid: {k: [a/m.py:f, b/m.py:f]}}", "two values of k have the same file name and function"),
        ("adaptive_consistency", "did you mean adaptive-consistency?"),
        ("{use: vote, name: baseline vote of 2}", "keeps the name baseline vote of 2 for its own votes"),
        ("mine.py", "give file.py:function"),
    ],
)
def test_what_is_no_method_is_refused(mine, entry, message):
    with pytest.raises(UserError, match=re.escape(message)):
        bound(entry, mine.parent)


def test_a_built_in_is_checked_as_the_job_is_planned():
    with pytest.raises(UserError, match=r"^method vote\(k=many\): k is 'many'"):
        plan([{"use": "vote", "grid": {"k": [2, "many"]}}])
    with pytest.raises(UserError, match=r"^method vote draws several .* set eval\.temperature to 0\.6"):
        plan(["vote"], temperature=0)
    assert "eval-base" in plan([{"use": "vote", "k": 1}, "budget-forcing"], temperature=0)
