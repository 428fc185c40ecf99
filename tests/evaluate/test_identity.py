"""Sharing changes nothing: the eval step on real engines against `model.generate`, one setting at a time."""

import re
from functools import cache

import pytest

import separate_loop
from s1hpc.evaluate.ask import ask
from s1hpc.generate.token_format import TokenFormat
from s1hpc.models.chat import Chat
from s1hpc.settings.evaluate import Eval
from s1hpc.store.files import read_json
from s1hpc.store.transcripts import read_transcripts
from scripted import sweep
from support import do_steps, write_rows
from vllm_support import need_vllm

QUESTIONS = [
    "What is the capital of France?",
    "Why is the sky blue?",
    "What is 2+2?",
    "Tom has 3 hats and buys 9. How many?",
]
QUICK = QUESTIONS[:2], {"caps": [0, 5, 12], "waits": [1], "max_thinking": 12, "max_answer": 3}
LONG = (
    QUESTIONS,
    {"caps": [0, 8, 16, 40], "waits": [0, 1, 3], "minimums": [[20, 36]], "max_thinking": 48, "max_answer": 6},
)


@pytest.fixture(scope="module")
def unopened(tmp_path_factory):
    """With no opening delimiter SmolLM2 writes its usual reply, which serves as thinking."""
    path = tmp_path_factory.mktemp("formats") / "unopened.yaml"
    path.write_text('{open: "", close: "<|im_start|>answer", ends: "<|im_start|>"}')
    return str(path)


@pytest.fixture(scope="module")
def separately(smollm):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    generate = separate_loop.with_transformers(AutoModelForCausalLM.from_pretrained(smollm, dtype="float32"))
    tokenizer = AutoTokenizer.from_pretrained(smollm)
    once = cache(generate)

    def remembered(ids, most, stop, least):
        return list(once(tuple(ids), most, frozenset(stop), least))

    return lambda *arguments: separate_loop.force(remembered, tokenizer, separate_loop.UNOPENED, *arguments)


@pytest.mark.parametrize(
    ("engine", "questions", "settings"),
    [
        pytest.param("transformers", *QUICK, id="embedded"),
        pytest.param("transformers", *LONG, id="embedded-long", marks=pytest.mark.slow),
        pytest.param("vllm", *LONG, id="vllm", marks=pytest.mark.vllm),
    ],
)
def test_every_setting_has_the_tokens_of_a_separate_run(
    tmp_path, smollm, unopened, separately, engine, questions, settings
):
    if engine == "vllm":
        need_vllm()
        settings = settings | {"engine_arguments": {"kv_cache_memory_bytes": 2**28}}
    rows = write_rows(tmp_path / "set.jsonl", [{"question": question, "answer": "4"} for question in questions])
    section = settings | {"benchmarks": rows, "engine": engine, "dtype": "float32", "context": 256}
    job = {"model": str(smollm), "format": unopened, "eval": section}
    result = do_steps(tmp_path / "run", job, until="eval-base")["eval-base"]

    # Transcripts hold text, so the ids are replayed from the store, with no engine.
    chat, budgets, most = Chat.load(smollm, unopened), Eval(**section).budgets(), settings["max_answer"]
    [store] = (tmp_path / "run/cache/generations").iterdir()
    ids = sweep(None, chat, TokenFormat.of(chat, most, 256), questions, budgets, store=store)
    transcripts = list(read_transcripts(result.folder))
    assert len(transcripts) == len(questions)
    for transcript in transcripts:
        question = questions[transcript.problem]
        for budget, reply in zip(budgets, transcript.replies, strict=True):
            expected = separately(question, budget.cap, most, budget.waits, budget.minimum)
            assert ids[question, 0, budget.name] == expected
            thinking, ended_by, answer, answer_ended_by = expected
            assert transcript.thinking(reply) == chat.tokenizer.decode(thinking)
            assert (reply.setting, reply.thinking_tokens, reply.ended_by) == (budget.name, len(thinking), ended_by)
            assert (reply.answer_text, reply.answer_ended_by) == (chat.tokenizer.decode(answer), answer_ended_by)

    replies = [reply for transcript in transcripts for reply in transcript.replies]
    assert {reply.ended_by for reply in replies if reply.thinking_tokens > 5} == {"model", "cap"}
    assert {each.trunk[start:end] for each in transcripts for start, end in each.waits} == {"Wait"}
    record = read_json(result.parts("engine.json")[0])
    assert (record["engine"], record["dtype"]) == (engine, "float32")
    assert record["version"]
    assert 0 < record["decoded"] < sum(reply.thinking_tokens + reply.answer_tokens for reply in replies)


def test_a_real_model_closes_the_box_of_format_cot(smollm):
    shown = list(ask("What is 2+2?", str(smollm), cap=24, format="cot", max_answer=20, dtype="float32"))
    assert [piece.text for piece in shown if piece.kind == "inserted"] == ["\n\nThe final answer is $\\boxed{"]
    assert re.fullmatch(r"\d+\}[$.]*", "".join(piece.text for piece in shown if piece.kind == "answer"))


def test_ask_writes_what_the_separate_loop_does(smollm, unopened, separately):
    shown = list(ask(QUESTIONS[0], str(smollm), cap=12, waits=1, format=unopened, max_answer=3, dtype="float32"))
    thinking, _, answer, _ = separately(QUESTIONS[0], 12, 3, 1, 0)
    decode = Chat.load(smollm).tokenizer.decode
    assert "".join(piece.text for piece in shown).startswith(decode(thinking))
    assert "".join(piece.text for piece in shown if piece.kind == "answer") == decode(answer)
    assert next(piece.text for piece in shown if piece.kind == "inserted") == "Wait"
    assert len(shown) > len(thinking) / 2
