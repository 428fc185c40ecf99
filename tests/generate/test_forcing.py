import contextlib
import tempfile
import threading
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import separate_loop
from s1hpc.engines.base import Sampling
from s1hpc.errors import Interrupted
from s1hpc.evaluate.ask import pieces
from s1hpc.evaluate.loading import bind
from s1hpc.generate import scheduling
from s1hpc.generate.cache import GenerationCache
from s1hpc.generate.driver import EngineDriver
from s1hpc.generate.requests import next_grid_point
from s1hpc.generate.token_format import TokenFormat
from s1hpc.models.chat import Chat
from s1hpc.settings.evaluate import Budget
from s1hpc.store.files import digest
from scripted import GREEDY, Rambler, Reciter, ScriptedEngine, generate_with, sweep

DELIMITERS = {"s1": separate_loop.S1, "think-tags": separate_loop.TAGS, "cot": separate_loop.COT}
SAMPLED = Sampling(temperature=1)

formats = st.sampled_from(list(DELIMITERS))
samplings = st.sampled_from([GREEDY, SAMPLED])
wait_strings = st.sampled_from(["Wait", "", "Hmm, let me see"])
questions = st.lists(st.integers(0, 999).map("What is {}?".format), min_size=2, max_size=3, unique=True)
budget = st.builds(
    lambda cap, waits, minimum: Budget(f"{cap}-{waits}-{minimum}", cap, waits, minimum),
    st.none() | st.integers(0, 70),
    st.integers(0, 4),
    st.just(0) | st.integers(0, 50),
)
budgets = st.lists(budget, min_size=2, max_size=6, unique=True)


@pytest.fixture(scope="module")
def chats(smollm):
    return {name: Chat.load(smollm, name) for name in DELIMITERS}


@pytest.fixture(scope="module")
def rambler(chats):
    return Rambler(chats["s1"].tokenizer)


@given(formats, questions, budgets, wait_strings)
def test_sharing_a_trunk_equals_the_separate_loop(chats, rambler, format, questions, budgets, wait):
    chat = chats[format]
    token_format = TokenFormat.of(chat, max_answer=6, context=130)
    outcomes = sweep(ScriptedEngine(rambler, context=130), chat, token_format, questions, budgets, wait=wait)
    for question in questions:
        halt = chat.tokenizer.encode("\n" + DELIMITERS[format].halt)
        room = 130 - len(chat.thinking_ids(question)) - len(halt) - 6
        for each in budgets:
            cap = room if each.cap is None else min(each.cap, room)
            arguments = DELIMITERS[format], question, cap, 6, each.waits, each.minimum, wait
            expected = separate_loop.force(generate_with(rambler), chat.tokenizer, *arguments)
            assert outcomes[question, 0, each.name] == expected


@settings(max_examples=50)
@given(formats, questions, budgets, wait_strings, samplings)
def test_a_result_depends_on_nothing_else_that_is_decoded(chats, rambler, format, questions, budgets, wait, sampling):
    chat, budgets = chats[format], [*budgets, Budget("plain", 20)]
    token_format = TokenFormat.of(chat, max_answer=6, context=130)
    together = sweep(
        ScriptedEngine(rambler, context=130), chat, token_format, questions, budgets, sampling, samples=2, wait=wait
    )
    alone = {}
    for order, each in enumerate(budgets, 1):
        for shard in (questions[:1], questions[1:]):
            alone |= sweep(
                ScriptedEngine(rambler, order), chat, token_format, shard, [each], sampling, samples=2, wait=wait
            )
    assert together == alone
    assert len(together) == 2 * len(questions) * len(budgets)
    for each in budgets:
        thinking, ended_by, answer, _ = together[questions[0], 1, each.name]
        assert len(thinking) <= (130 if each.cap is None else each.cap)
        assert len(thinking) >= each.minimum or ended_by == "cap"
        whole_reply = format == "cot" and not each.forced
        assert len(answer) <= (20 + 6 if whole_reply else 6)


@settings(max_examples=50)
@given(formats, questions, budgets, samplings, st.integers(1, 60))
def test_interruptions_and_added_settings_change_nothing(chats, rambler, format, questions, budgets, sampling, steps):
    chat, budgets = chats[format], [*budgets, Budget("plain", 20)]
    token_format = TokenFormat.of(chat, max_answer=6, context=130)
    expected = sweep(ScriptedEngine(rambler), chat, token_format, questions, budgets, sampling, samples=2)
    stop, countdown = threading.Event(), iter(range(steps))

    def progress(*_):
        if next(countdown, None) is None:
            stop.set()

    with tempfile.TemporaryDirectory() as folder:

        def resume(engine, token_format, budgets, **options):
            return sweep(engine, chat, token_format, questions, budgets, sampling, store=Path(folder), **options)

        resume(ScriptedEngine(rambler, 1), TokenFormat.of(chat, max_answer=3, context=90), budgets[::2])
        with contextlib.suppress(Interrupted):
            resume(ScriptedEngine(rambler, 2), token_format, budgets, samples=2, stop=stop, progress=progress)
        assert resume(ScriptedEngine(rambler, 3), token_format, budgets, samples=2) == expected
        assert resume(None, token_format, budgets, samples=2) == expected


@settings(max_examples=50)
@given(formats, budget, wait_strings, samplings, st.integers(0, 999))
def test_streamed_pieces_are_the_sweeps_text(chats, rambler, format, budget, wait, sampling, number):
    chat, question = chats[format], f"Why {number}?"
    token_format = TokenFormat.of(chat, max_answer=6, context=130)
    [(thinking, ended_by, answer, _)] = sweep(
        ScriptedEngine(rambler), chat, token_format, [question], [budget], sampling, wait=wait
    ).values()
    driver = EngineDriver(lambda: ScriptedEngine(rambler, 1), sampling, 0, None)
    shown = list(pieces(driver, token_format, question, bind(budget.method_setting(wait))))
    *before, closing = [piece.text for piece in shown if piece.kind != "answer"]
    assert "".join(before) == chat.decode(thinking)
    if ended_by == "model" and format != "cot":
        assert closing == DELIMITERS[format].close
    else:
        assert closing.lstrip() == DELIMITERS[format].halt.lstrip()
    assert "".join(piece.text for piece in shown if piece.kind == "answer") == chat.decode(answer)


def endless(chat):
    return ScriptedEngine(lambda ids, banned, noise: chat.tokenizer.encode(" so")[0])


def trunk_requests(engine):
    return [request.max_tokens for request in engine.requests if request.priority % 2]


def test_the_grid():
    points = [0]
    while points[-1] < 4000:
        points.append(next_grid_point(points[-1]))
    assert points[1:] == [16, 32, 64, 128, 256, 512, 1024, 2048, 3072, 4096]
    assert [next_grid_point(position) for position in (15, 17, 1023, 1025)] == [16, 32, 1024, 2048]


@pytest.mark.parametrize(("sampling", "lengths"), [(GREEDY, [16, 16, 8]), (SAMPLED, [16, 16, 32])])
def test_only_a_sampled_trunk_runs_on_to_the_grid(chats, sampling, lengths):
    chat, engine = chats["s1"], endless(chats["s1"])
    sweep(engine, chat, TokenFormat.of(chat, 2), ["?"], [Budget("a", 5), Budget("b", 40)], sampling)
    assert trunk_requests(engine) == lengths


def test_a_larger_cap_decodes_only_what_is_new(chats, tmp_path):
    chat, engine = chats["s1"], endless(chats["s1"])
    sweep(endless(chat), chat, TokenFormat.of(chat, 2), ["?"], [Budget("a", 40)], store=tmp_path)
    sweep(engine, chat, TokenFormat.of(chat, 2), ["?"], [Budget("a", 40), Budget("b", 50)], store=tmp_path)
    assert engine.decoded == 10 + 2


@pytest.mark.parametrize(("format", "released"), [("s1", "3af744b20de81a5b"), ("think-tags", "2fd17478b55f3975")])
def test_requests_are_stored_under_the_keys_of_the_first_release(chats, tmp_path, format, released):
    chat, problem = chats[format], digest("?")
    sweep(endless(chat), chat, TokenFormat.of(chat, 2), ["?"], [Budget("a", 20), Budget("plain", 20)], store=tmp_path)
    keys = GenerationCache(tmp_path).read({problem})[problem].sample(0).generations
    assert digest(sorted(keys)) == released


def test_equal_forks_are_answered_once_and_earlier_problems_go_first(chats, monkeypatch):
    monkeypatch.setattr(scheduling, "MOST_PROBLEMS", 2)
    chat = chats["s1"]
    script = Reciter(chat.tokenizer, lambda text: " hm<|im_start|>" if text.endswith("think") else " 4<|im_end|>")
    engine = ScriptedEngine(script)
    outcomes = sweep(engine, chat, TokenFormat.of(chat, 9), "abc", [Budget("a", 50), Budget("b", 90), Budget("c")])
    assert len(outcomes) == 9
    assert sorted(request.priority for request in engine.requests) == [0, 1, 2, 3, 4, 5]
    assert [request.priority for request in engine.requests[:2]] == [1, 3]


def test_samples_and_seeds_differ(chats, rambler):
    chat = chats["s1"]
    arguments = chat, TokenFormat.of(chat, 9), ["?"], [Budget("a", 50, minimum=40)], SAMPLED, 3
    thoughts = [each[0] for seed in (0, 1) for each in sweep(ScriptedEngine(rambler), *arguments, seed).values()]
    assert len(set(map(tuple, thoughts))) == 6


@pytest.mark.parametrize(
    ("format", "written", "cap", "expected"),
    [
        ("s1", "It is 4", 9, ("", "model", "It is 4", "model")),
        ("s1", "a b c d e f g h", 9, ("", "model", "a b c d e f", "cap")),
        ("s1", "<|im_start|>think\nhm\n<|im_start|>answer\n4", 9, ("\nhm\n", "model", "\n4", "model")),
        ("think-tags", "<think> a b</think> c d e f g h i", 9, (" a b", "model", " c d e f g h", "cap")),
        ("think-tags", "<think> a b c d</think> e", 3, (" a b c", "cap", "", "cap")),
        ("think-tags", "<think> a b", 9, (" a b", "model", "", "model")),
        ("think-tags", "No <think>", 9, ("", "model", "No <think>", "model")),
        ("cot", "a b c d e f g h", 9, ("", "model", "a b c d e f g h", "model")),
        ("cot", "a b c d e f g h", 1, ("", "model", "a b c d e f g", "cap")),
        ("cot", "{a}} b", 9, ("", "model", "{a}} b", "model")),
    ],
)
def test_plain_is_split_only_if_the_model_opens_its_thinking(chats, format, written, cap, expected):
    chat = chats[format]
    engine = ScriptedEngine(Reciter(chat.tokenizer, lambda text: written + "<|im_end|>"))
    [(thinking, ended_by, answer, end)] = sweep(
        engine, chat, TokenFormat.of(chat, 6), "?", [Budget("plain", cap)]
    ).values()
    assert (chat.decode(thinking), ended_by, chat.decode(answer), end) == expected
    assert chat.decode(engine.requests[0].prompt).endswith("assistant\n")
