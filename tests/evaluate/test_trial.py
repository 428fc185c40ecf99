"""Methods on the scripted model: a faulty one is refused in one line, and a sound one never."""

import sys
import textwrap

import pytest

from commands import sh
from s1hpc.errors import UserError
from s1hpc.evaluate import trial
from s1hpc.evaluate.trial import ScoresUsed, try_methods
from s1hpc.generate.runner import Question
from s1hpc.methods import rebase
from s1hpc.settings.evaluate import Eval
from s1hpc.settings.methods import BUILT_IN_METHODS

HEAD = "import asyncio, itertools, sys, time\nfrom s1hpc.methods import majority, solve\nasync def mine(problem):\n"
SOUND = {
    "probes until they agree": """
        trace, keys = problem.start(), []
        while len(keys) < 3 or len(set(keys[-3:])) > 1:
            trace = await trace.think(64)
            answer = await trace.probe("So: \\\\boxed{")
            keys.append(int(answer.key))
        return answer""",
    "waits for a long trace": """
        trace = await problem.start().think()
        while trace.length < 12_000:
            trace = await (trace + "Wait").think()
        return await trace.answer()""",
    "draws until one is long": """
        for i in itertools.count():
            answer = await solve(problem.start(i))
            if answer.trace.length > 5000:
                return answer""",
    "draws until two differ": """
        first = await problem.reply()
        for i in itertools.count(1):
            if (await problem.reply(i)).key != first.key:
                return first""",
    "walks a branch to its end": """
        trace = problem.start()
        while not trace.ended:
            trace = await trace.branch(1).think(8, until="\\n\\n")
        return await trace.answer()""",
    "reads the text": """
        trace = await problem.start().think()
        first, second, *_ = trace.text.split("\\n\\n")
        print(trace.text.index("Wait"))
        return await trace.cut(3).answer()""",
    "awaits its own things": """
        await asyncio.sleep(0.01)
        await asyncio.to_thread(len, problem.question)
        return await problem.reply(prompt="Briefly: {question}")""",
}
FAULTY = {
    "return {}['k']": "KeyError: 'k' (mine.py, line 4)",
    "sys.exit(3)": "SystemExit: 3 (mine.py, line 4)",
    "async def quit(): sys.exit(3)\nawait asyncio.gather(quit())": "SystemExit: 3 (mine.py, line 4)",
    "return majority([])": "at least one answer (mine.py, line 4)",
    "return await problem.reply(prompt='Be brief.')": "does not ask the question; put {question} in it",
    "return await problem.start().think()": "it returned Trace(length=",
    "return problem.start().answer()": "it returned <coroutine object",
    "while True: pass": "it neither asked the model nor returned for 0.2 s",
    "await asyncio.Event().wait()": "it neither asked the model nor returned for 0.2 s",
    "while True: await problem.start().think()": "calls in a row that gave no new token",
    "for i in itertools.count(): await solve(problem.start(i))": "it had not ended after",
    "for i in itertools.count(): await problem.reply(i)": "it had not ended after",
}


def write_method(folder, body):
    (folder / "mine.py").write_text(HEAD + textwrap.indent(textwrap.dedent(body), "    "))
    return f"{folder}/mine.py:mine"


def tried(method, question=trial.MADE_UP_QUESTION, **section):
    settings = Eval.model_validate({"benchmarks": "sums", "temperature": 0.6, "methods": [method]} | section)
    return try_methods(settings.method_settings(), settings, question)


@pytest.fixture
def low_limits(monkeypatch):
    monkeypatch.setattr(trial, "MOST_REQUESTS", 500)
    monkeypatch.setattr("s1hpc.generate.calls.MOST_FRUITLESS_CALLS", 500)


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_method_passes_in_silence(tmp_path, capsys, name):
    assert tried(write_method(tmp_path, SOUND[name]), max_method_tokens=10) == ScoresUsed()
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("body", FAULTY)
def test_a_faulty_method_is_refused(tmp_path, low_limits, recwarn, body):
    with pytest.raises(UserError) as refusal:
        tried(write_method(tmp_path, body), method_timeout=0.2)
    assert str(refusal.value).startswith(f"method mine [{tmp_path}/mine.py] failed on a scripted model: ")
    assert FAULTY[body] in str(refusal.value)
    assert not recwarn


def test_a_method_may_be_declared_long(tmp_path, low_limits):
    method = write_method(tmp_path, "return majority([await solve(problem.start(i)) for i in range(1000)])")
    with pytest.raises(UserError, match=r"say how much in eval\.max_method_tokens"):
        tried(method)
    assert tried(method, max_method_tokens=10**8) == ScoresUsed()


def test_a_choice_is_answered_with_its_letter(tmp_path):
    method = write_method(tmp_path, "answer = await solve(problem.start())\n'AB'.index(answer.key)\nreturn answer")
    assert tried(method, Question(text="Which?", type="choice", choices=("up", "down"))) == ScoresUsed()


@pytest.mark.parametrize("limits", [{}, {"context": 48, "max_answer": 8}, {"max_thinking": 1, "samples": 3}])
def test_built_ins_pass_and_tell_which_scores_they_use(limits):
    used = {use: tried(use, **limits) for use in BUILT_IN_METHODS if use != "rebase"}
    assert [use for use, scores in used.items() if scores.thinking] == ["deepconf"]
    if not limits:
        assert [use for use, scores in used.items() if scores.answers] == ["deer"]


@pytest.mark.parametrize("use", ["rebase", f"{rebase.__file__}:rebase"])
def test_a_scorer_is_looked_at_and_not_run(tmp_path, use):
    (tmp_path / "reward.py").write_text(
        "raise RuntimeError('no GPU')\ndef score(question: Missing, text, model=load()): ...\ndef short(text): ..."
    )
    assert tried({"use": use, "scorer": f"{tmp_path}/reward.py:score"}) == ScoresUsed()
    with pytest.raises(UserError, match=r"scorer of method rebase \[.*reward\.py\]: .* did you mean score\?"):
        tried({"use": use, "scorer": f"{tmp_path}/reward.py:scores"})
    with pytest.raises(UserError, match=r"short\(\) takes 1 positional argument but 2 were given"):
        tried({"use": use, "scorer": f"{tmp_path}/reward.py:short"})


@pytest.mark.parametrize("second", ["problem.start(1)", "problem.start().branch(1)"])
def test_several_greedy_traces_are_refused_unless_their_prompts_differ(tmp_path, second):
    body = "return majority([await solve(problem.start(0)), await solve({})])"
    with pytest.raises(UserError, match="at temperature 0 they are all alike"):
        tried(write_method(tmp_path, body.format(second)), temperature=0)
    assert tried(write_method(tmp_path, body.format("problem.start(1, 'So: {question}')")), temperature=0)


def test_repetitions_that_each_take_their_time_are_not_one_that_is_stuck(tmp_path, monkeypatch):
    monkeypatch.setattr("s1hpc.generate.failures.CHECK_SECONDS", 0.02)
    body = """
        async def score():
            time.sleep(0.1)
        await asyncio.gather(score())
        return await problem.reply()"""
    assert tried(write_method(tmp_path, body), samples=12, method_timeout=0.8) == ScoresUsed()


def test_each_file_has_its_own_modules_whenever_it_imports_them(tmp_path):
    uses = []
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "rules.py").write_text(f"NAME = '{name}'")
        body = f"""
            async def later():
                await problem.reply()
                from rules import NAME
                assert NAME == '{name}'
            await asyncio.gather(later(), later())
            return await problem.reply()"""
        uses.append({"use": write_method(tmp_path / name, body), "name": name})
    assert tried("plain", methods=uses) == ScoresUsed()
    assert "rules" not in sys.modules


def test_the_trial_imports_nothing_heavy():
    script = """
from s1hpc.evaluate.trial import *
import sys
settings = Eval.model_validate({"benchmarks": "sums", "temperature": 1, "methods": ["vote", "deer", "deepconf"]})
try_methods(settings.method_settings(), settings)
print(*sys.modules)"""
    assert not {"torch", "transformers", "sympy"} & set(sh(sys.executable, "-c", script).split())
