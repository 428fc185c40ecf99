"""The rule of each built-in method, on a model whose traces are written out in the test."""

import ast
import asyncio
import inspect
import re
import runpy
import sys
from functools import partial
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

import pytest
import yaml
from scipy.stats import beta

from s1hpc.engines.base import Sampling
from s1hpc.generate.token_format import TokenFormat
from s1hpc.methods.adaptive_consistency import adaptive_consistency, chance_of_lead
from s1hpc.methods.budget_forcing import budget_forcing
from s1hpc.methods.deepconf import deepconf
from s1hpc.methods.deer import deer
from s1hpc.methods.dynasor import dynasor
from s1hpc.methods.early_stopping_consistency import early_stopping_consistency
from s1hpc.methods.parallel_probe import parallel_probe
from s1hpc.methods.prompted import prompted
from s1hpc.methods.rebase import rebase
from s1hpc.methods.rejection import rejection
from s1hpc.methods.shortest import shortest
from s1hpc.models.chat import Chat
from s1hpc.settings.methods import BUILT_IN_METHODS
from scripted import Reciter, ScriptedEngine, run_methods

SAMPLED = Sampling(temperature=1)
BELIEFS = {" a": "1}", " b": "2}", " c": "3}", " x": "}", " h": "1} Hmm"}
"""Each word of a trace is one token. It says what a probe or an answer straight after it would give."""


@pytest.fixture(scope="module")
def chat(smollm):
    return Chat.load(smollm, "s1")


class Numbered:
    """A problem whose trace i has i in its prompt, so that the model can tell which to recite."""

    def __init__(self, problem):
        self.problem = problem

    def start(self, i=0):
        return self.problem.start(i, prompt=f"#{i}# {{question}}")


@pytest.fixture(scope="module")
def play(chat):
    """Runs a method on traces such as `aab`. Gives its answer, and how far it read each trace that it looked at."""

    def play(method, traces, max_thinking=None, **arguments):
        def script(text):
            whole = "".join(f" {letter}" for letter in traces[int(text.split("#")[1])])
            written = text.partition("<|im_start|>think")[2]
            if whole.startswith(written):
                return whole.removeprefix(written) + "<|im_start|>"
            belief = BELIEFS[re.match(r"( \w)+", written)[1]]
            return ("" if written.endswith("{") else " \\boxed{") + belief + "<|im_end|>"

        engine = ScriptedEngine(Reciter(chat.tokenizer, script))
        token_format = TokenFormat.of(chat, max_answer=12, context=400, max_thinking=max_thinking)
        methods = {"m": lambda problem: method(Numbered(problem), **arguments)}
        outcome = run_methods(engine, token_format, ["q"], methods, SAMPLED)["q", 0, "m"]
        spent = outcome.run.calls.spent
        read = {stream.sample.number: tokens for stream, tokens in spent.items() if stream.parent is None}
        return outcome.answer, [read[number] for number in sorted(read)]

    return play


def run(chat, model, method, max_thinking=None):
    engine = ScriptedEngine(model)
    token_format = TokenFormat.of(chat, max_answer=8, context=400, max_thinking=max_thinking)
    return run_methods(engine, token_format, ["q"], {"m": method}, SAMPLED)["q", 0, "m"], engine


@pytest.mark.parametrize("name", BUILT_IN_METHODS)
def test_a_built_in_can_be_copied_out_of_the_package(name):
    module = import_module(f"s1hpc.methods.{name.replace('-', '_')}")
    assert asyncio.iscoroutinefunction(getattr(module, name.replace("-", "_")))
    imported = set()
    for node in ast.walk(ast.parse(Path(module.__file__).read_text())):
        if isinstance(node, ast.Import):
            imported |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            imported.add(node.module)
    assert {each for each in imported if each.split(".")[0] not in sys.stdlib_module_names} == {"s1hpc.methods"}


def test_rejection_takes_the_first_trace_that_ends_in_time(play):
    answer, read = play(rejection, ["aaaaaa", "aaaaa", "ccb", "c"], limit=4)
    assert (answer.key, read) == ("2", [4, 4, 3])


def test_rejection_cuts_the_first_trace_when_its_tries_run_out(play):
    answer, read = play(rejection, ["aaacaa", "bbbbb", "b"], limit=4, k=2)
    assert (answer.key, answer.trace.length, read) == ("3", 4, [4, 4])


@pytest.mark.parametrize(
    ("template", "arguments", "prompt", "length"),
    [
        ("Do {question}!", {"budget": 4}, "Do q!\n\nThink for up to 4 tokens.", 6),
        ("Do {question}!", {"budget": 4, "capped": True}, "Do q!\n\nThink for up to 4 tokens.", 4),
        ("In {budget}: {question}", {"budget": 4}, "In 4: q", 6),
        ("{question}", {"budget": 4, "instruction": "At most {budget}."}, "q\n\nAt most 4.", 6),
        ("{question}", {"control": "short"}, "q\n\nKeep your thinking brief, and do not go back over your work.", 6),
    ],
)
def test_prompted_builds_on_the_jobs_prompt(chat, template, arguments, prompt, length):
    model = Reciter(chat.tokenizer, lambda text: " a b c a b c<|im_end|>")
    outcome, engine = run(chat.with_prompt(template), model, partial(prompted, **arguments))
    assert f"user\n{prompt}<|im_end|>" in chat.decode(engine.requests[0].prompt)
    assert outcome.answer.trace.length == length


def test_the_chance_of_a_lead_is_the_beta_distributions():
    for leader in range(0, 70, 3):
        for runner_up in range(leader + 1):
            assert chance_of_lead(leader, runner_up) == pytest.approx(beta.sf(0.5, leader + 1, runner_up + 1))


@pytest.mark.parametrize(
    ("traces", "key", "drawn"),
    [("aaaaaaaaa", "1", 4), ("baaaaaaaa", "1", 7), ("xaxaaaaaa", "1", 6), ("ababababb", "2", 9)],
)
def test_adaptive_consistency_stops_at_a_clear_lead(play, traces, key, drawn):
    answer, read = play(adaptive_consistency, traces, k=9)
    assert (answer.key, len(read)) == (key, drawn)


@pytest.mark.parametrize(
    ("traces", "key", "drawn"),
    [("aaabbbb", "1", 3), ("aabcccb", "3", 6), ("xxxbbba", "2", 6), ("aabaabc", "1", 7)],
)
def test_early_stopping_takes_the_first_unanimous_window(play, traces, key, drawn):
    answer, read = play(early_stopping_consistency, traces, k=7, window=3)
    assert (answer.key, len(read)) == (key, drawn)


def test_the_shortest_vote_and_a_tie_goes_to_the_shortest_of_them(play):
    traces = ["aaaaaaaaa", "aaaaa", "ccc", "bb", "aaaaaaaa"]
    answer, read = play(shortest, traces, k=5, m=3, every=2)
    assert (answer.key, read) == ("2", [6, 5, 3, 2, 6])
    answer, read = play(shortest, traces, k=5, m=9, every=2)
    assert (answer.key, read) == ("1", [9, 5, 3, 2, 8])


@pytest.mark.parametrize(
    ("trace", "key", "length"),
    [("aabbbcc", "2", 5), ("aahaaacc", "1", 6), ("xxxxaaac", "1", 7), ("ababac", "3", 6)],
)
def test_dynasor_stops_at_equal_probes_that_do_not_hesitate(play, trace, key, length):
    answer, read = play(dynasor, [trace], every=1)
    assert (answer.key, read) == (key, [length])


def test_dynasor_votes_among_traces_that_each_stop_alone(play):
    answer, read = play(dynasor, ["aaaaa", "abbbb", "acbbb"], k=3, every=1, agree=2)
    assert (answer.key, read) == ("2", [2, 3, 4])


def test_parallel_probe_drops_a_dissenter_and_stops_at_a_stable_leader(play):
    traces = ["aaaaaaaaaaaa", "aaaaaaaaaaaa", "bbbbbbbbbbbb", "bbbabababbbb", "ccc", "aaaaaaaaaaaa"]
    answer, read = play(parallel_probe, traces, k=6, every=1, warm_up=1, patience=2, stable=6)
    assert (answer.key, read) == ("1", [8, 8, 4, 8, 3, 8])


def test_parallel_probe_does_not_settle_on_no_answer(play):
    answer, read = play(parallel_probe, ["xxxxxxb", "xxxxxxb"], k=2, every=1, warm_up=0, patience=1, stable=2)
    assert (answer.key, read) == ("2", [7, 7])


def test_parallel_probe_keeps_the_vote_of_a_trace_that_has_ended(play):
    traces = ["bb", "bb", "aaaaaaa", "aaaaaaa", "aaaaaab"]
    answer, _ = play(parallel_probe, traces, k=5, every=1, warm_up=0, patience=2)
    assert answer.key == "2"


def stepping(chat):
    """Three steps of one random word each, and then the last word for an answer."""
    words = [chat.encode(word)[0] for word in (" a", " b", " c")]
    (stop,), (end,) = chat.encode("."), chat.encode("<|im_end|>")

    def model(ids, banned, noise):
        thinking = chat.decode(ids).partition("<|im_start|>think")[2]
        if "answer" in thinking or len(thinking) == len(" a. b. c"):
            return end
        return stop if ids[-1] in words else words[hash((noise, 0)) % 3]

    return model


@pytest.mark.parametrize("is_async", [False, True])
def test_rebase_gives_the_width_to_the_best_steps(chat, is_async):
    scored = []

    def scorer(question, thinking):
        assert question == "q"
        scored.append(thinking)
        return 1000 * thinking.count("b")

    async def slow_scorer(question, thinking):
        await asyncio.sleep(0.001)
        return scorer(question, thinking)

    method = partial(rebase, scorer=slow_scorer if is_async else scorer, k=12, separator=".")
    outcome, _ = run(chat, stepping(chat), method)
    first_steps, second_steps = scored[:12], scored[12:]
    assert set(first_steps) == {" a", " b", " c"}
    assert len(second_steps) == 12 and set(second_steps) == {" b. a", " b. b", " b. c"}
    assert outcome.answer.trace.text.startswith(" b. b.") and outcome.answer.trace.ended_by == "model"


def test_rebase_answers_at_its_depth(chat):
    outcome, _ = run(chat, stepping(chat), partial(rebase, scorer=lambda *_: 0, k=3, separator=".", depth=2))
    assert len(outcome.answer.trace.text) == len(" a. b")


def test_rebase_shares_out_the_width_by_the_softmax():
    class Step(str):
        def branch(self, i):
            return f"{self}{i}"

    share_out = import_module("s1hpc.methods.rebase").share_out
    # The weights are e^1, e^4, e^3 and e^0. Of 8, ceil(8 * 0.696) = 6; of the other 2, ceil(2 * 0.844) = 2.
    children = share_out(8, [*map(Step, "wxyz")], [0.2, 0.8, 0.6, 0], 0.2)
    assert children == ["x0", "x1", "x2", "x3", "x4", "x5", "y0", "y1"]


STEPPING = {
    "shortest": partial(shortest, k=3, every=7),
    "dynasor": partial(dynasor, every=7),
    "parallel-probe": partial(parallel_probe, k=3, every=7),
    "deer": partial(deer, before=" so", threshold=1),
    "deepconf": partial(deepconf, k=6, online=True, warm_up=2, keep=1, window=4, every=7),
    "rebase": partial(rebase, scorer=lambda *_: 0, k=3, step_tokens=7),
}


@pytest.mark.parametrize("name", STEPPING)
def test_a_method_that_thinks_in_steps_stops_at_max_thinking(chat, name):
    words = [chat.encode(word)[0] for word in (" so", " we", " add", " then")]
    outcome, _ = run(chat, lambda ids, banned, noise: words[hash((len(ids), noise)) % 4], STEPPING[name], 30)
    traces = [getattr(seen, "trace", seen) for seen in outcome.run.seen.values()]
    assert max(trace.length for trace in traces) == 30
    assert outcome.answer.trace.ended_by == "cap"


@pytest.mark.parametrize("name", STEPPING)
@pytest.mark.parametrize("format", ["s1", "think-tags", "cot"])
def test_a_model_that_ends_at_once_still_gets_its_answer(smollm, name, format):
    chat = Chat.load(smollm, format)
    (end,) = chat.encode("<|im_end|>")
    outcome, _ = run(chat, lambda ids, banned, noise: end, STEPPING[name])
    assert (outcome.answer.trace.length, outcome.answer.trace.ended_by) == (0, "model")


def test_wait_strings_are_used_in_turn(chat):
    model = Reciter(chat.tokenizer, lambda text: " so<|im_end|>")
    outcome, _ = run(chat, model, partial(budget_forcing, waits=3, wait=["Wait", "Hmm"]))
    assert outcome.answer.trace.text == " soWait soHmm soWait so"


def test_without_wait_strings_an_end_is_only_suppressed(chat):
    (word,), (end,) = chat.encode(" so"), chat.encode("<|im_end|>")
    outcome, _ = run(
        chat, lambda ids, banned, noise: word if banned else end, partial(budget_forcing, waits=2, wait=[])
    )
    assert outcome.answer.trace.text == " so so"


def manual():
    return (Path(__file__).parents[2] / "docs/methods.md").read_text()


def test_the_manuals_example_works(play, tmp_path):
    (tmp_path / "mine.py").write_text(re.search(r"```python\n(.*?)```", manual(), re.S)[1])
    settle = runpy.run_path(tmp_path / "mine.py")["settle"]
    answer, read = play(settle, ["abbcccccaaaa"], every=2)
    assert (answer.key, read) == ("3", [8])
    answer, read = play(settle, ["abcabcabc"], max_thinking=5, every=2)
    assert (answer.key, read) == ("2", [5])


@pytest.mark.parametrize("name", BUILT_IN_METHODS)
def test_the_manual_gives_each_argument_and_its_default(name):
    function = resolve_name(f"s1hpc.methods.{name}:{name}".replace("-", "_"))
    _, *parameters = inspect.signature(function).parameters.values()
    cells = re.findall(rf"^\| `{name}`[^|]*\|([^|]*)\|", manual(), re.M)
    listed = yaml.safe_load("{" + ", ".join(re.findall(r"`(.*?)`", "".join(cells))) + "}")
    assert cells and listed.keys() == {parameter.name for parameter in parameters}
    for parameter in parameters:
        assert listed[parameter.name] in (None, parameter.default)
