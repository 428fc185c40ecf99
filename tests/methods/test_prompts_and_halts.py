"""What a job can write around the thinking: `{budget}` in its prompt, several Waits, and text before a forced close."""

import json
import shutil
from functools import partial

import pytest
from safetensors.numpy import load_file
from transformers import AutoTokenizer

from s1hpc.errors import UserError
from s1hpc.generate import decoder
from s1hpc.generate.token_format import TokenFormat
from s1hpc.methods.budget_forcing import budget_forcing
from s1hpc.methods.plain import plain
from s1hpc.methods.prompted import prompted
from s1hpc.methods.vote import vote
from s1hpc.models.chat import Chat
from s1hpc.models.formats import Format
from s1hpc.store.transcripts import read_transcripts
from scripted import Reciter, ScriptedEngine, run_methods
from support import do_steps, write_rows

PROMPT = "{question}\n\nThink for up to {budget} tokens."


@pytest.fixture(scope="module")
def chat(smollm):
    return Chat.load(smollm, prompt=PROMPT, training=True)


@pytest.mark.parametrize(("tokens", "budget"), [(1, 1), (2, 2), (3, 4), (1024, 1024), (1025, 2048)])
def test_a_training_prompt_asks_for_the_traces_length_rounded_up(chat, smollm, tokens, budget):
    thinking = "So" + " so" * (tokens - 1)
    assert len(AutoTokenizer.from_pretrained(smollm).encode(thinking)) == tokens
    ids, first_target = chat.training_ids("What is {budget}?", f"\n{thinking}\n", "4")
    asked = f"user\nWhat is {{budget}}?\n\nThink for up to {budget} tokens.<|im_end|>\n<|im_start|>assistant\n"
    assert chat.decode(ids[:first_target]).endswith(asked)
    assert chat.prompt == PROMPT


def test_the_filter_counts_the_budget_as_training_does(tmp_path, smollm):
    rows = [
        {"question": f"Double {n}.", "thinking": "So" + " so" * (n - 1), "answer": "4", "solution": "4", "domain": "a"}
        for n in range(508, 516)
    ]
    written_out = Chat.load(smollm, prompt=PROMPT.replace("{budget}", "1024"), training=True)
    limit = len(written_out.training_ids(rows[5]["question"], rows[5]["thinking"], "4")[0])
    job = {
        "model": str(smollm),
        "curate": {"pool": write_rows(tmp_path / "pool.jsonl", rows), "size": 1, "selection": "full"},
        "train": {"prompt": PROMPT, "max_length": limit},
    }
    results = do_steps(tmp_path / "run", job, until="tokenize")
    lengths = load_file(results["tokenize"].folder / "samples.safetensors")["lengths"]
    # From 512 tokens to 513, the budget gains a digit.
    assert sorted(limit - lengths) == [0, 2, 3, 4, 5, 6]


def test_no_setting_shows_the_model_a_literal_budget(chat, smollm, tmp_path):
    chat.save(tmp_path)
    shutil.copy(smollm / "config.json", tmp_path)
    token_format = TokenFormat.of(Chat.load(tmp_path), max_answer=4)

    def budgets_shown(method):
        engine = ScriptedEngine(Reciter(chat.tokenizer, lambda text: " so<|im_end|>"))
        run_methods(engine, token_format, ["q"], {"m": method})
        texts = [chat.decode(request.prompt) for request in engine.requests]
        assert all(text.count("Think for up to") == 1 for text in texts)
        return {text.split("Think for up to ")[1].split()[0] for text in texts}

    assert budgets_shown(partial(prompted, budget=300)) == {"300"}
    assert budgets_shown(partial(prompted, control="long", budget=300)) == {"300"}
    for method in (plain, partial(vote, k=1), partial(budget_forcing, cap=1, waits=1)):
        assert budgets_shown(method) == {"8192"}, "the model's positions"


def test_a_job_uses_its_wait_strings_in_turn(tmp_path, smollm, chat, monkeypatch):
    engine = ScriptedEngine(Reciter(chat.tokenizer, lambda text: " so<|im_end|>"))
    monkeypatch.setattr(decoder, "open_engine", lambda *_, **__: engine)
    benchmark = write_rows(tmp_path / "sums.jsonl", [{"question": "1+1?", "answer": "2"}])
    section = {"benchmarks": benchmark, "waits": [1, 3], "minimums": 5, "wait_string": ["Wait", "Well"]}
    results = do_steps(tmp_path / "run", {"model": str(smollm), "eval": section}, until="eval-base")
    (transcript,) = read_transcripts(results["eval-base"].folder)
    assert {reply.setting: transcript.thinking(reply) for reply in transcript.replies} == {
        "wait1": " soWait so",
        "wait3": " soWait soWell soWait so",
        "min5": " soWait soWell so",
    }


def test_text_before_the_close_follows_only_a_cut(tmp_path, smollm):
    file = tmp_path / "hurried.yaml"
    file.write_text(r'{open: "<think>\n", close: "</think>", before_close: "\nTime is up.\n", gap: "\n\n", cue: ""}')
    chat = Chat.load(smollm, str(file))

    def script(text):
        return " a b c</think>" if text.endswith("<think>\n") else " 4<|im_end|>"

    engine = ScriptedEngine(Reciter(chat.tokenizer, script))
    methods = {"cut": partial(budget_forcing, cap=2), "whole": budget_forcing}
    outcomes = run_methods(engine, TokenFormat.of(chat, max_answer=4), ["q"], methods)
    shown = {chat.decode(request.prompt).partition("<think>\n")[2] for request in engine.requests}
    assert shown == {"", " a b\n\nTime is up.\n</think>\n\n", " a b c</think>"}
    assert outcomes["q", 0, "cut"].answer.trace.text == " a b"
    assert "Time is up" not in chat.decode(chat.training_ids("q", "t", "a")[0])

    chat.save(tmp_path)
    assert Chat.load(tmp_path).format == chat.format


def test_a_format_without_such_text_is_stored_without_the_key(chat, tmp_path):
    chat.save(tmp_path)
    stored = json.loads((tmp_path / "thinking.json").read_text())["format"]
    assert list(stored) == ["open", "close", "ends", "gap", "cue", "answer_prefix", "needs_tokens"]


def test_text_before_the_close_needs_a_close(tmp_path):
    (tmp_path / "mine.yaml").write_text(r"{open: '', close: '', cue: '\boxed{', before_close: So}")
    with pytest.raises(UserError, match="before_close needs a close"):
        Format.read(str(tmp_path / "mine.yaml"))
