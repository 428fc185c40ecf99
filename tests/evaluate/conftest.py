import shutil

import pytest

from adding import adder, load_tokenizer
from s1hpc.generate import decoder
from s1hpc.models import chat
from scripted import Reciter, ScriptedEngine
from support import do_steps, write_rows


@pytest.fixture
def engines(monkeypatch, smollm):
    """Every engine that was opened."""
    opened = []

    def open_engine(name, folder, **options):
        opened.append(ScriptedEngine(Reciter(load_tokenizer(smollm), adder)))
        return opened[-1]

    monkeypatch.setattr(decoder, "open_engine", open_engine)
    monkeypatch.setattr(chat, "_load_tokenizer", lambda folder: load_tokenizer(smollm))
    return opened


@pytest.fixture
def model(tmp_path, smollm):
    (tmp_path / "model").mkdir()
    shutil.copy(smollm / "config.json", tmp_path / "model")
    (tmp_path / "model/model.safetensors").touch()
    return tmp_path / "model"


@pytest.fixture
def evaluate(tmp_path, model, engines):
    rows = [{"question": f"What is {n}+2?", "answer": str(n + 2)} for n in (1, 2, 3, 1)]
    section = {"benchmarks": write_rows(tmp_path / "sums.jsonl", rows), "caps": [0, 8], "max_answer": 20}

    def evaluate(run="run", until="eval-base", task=None, job=None, **changes):
        settings = {"model": str(model), "eval": section | changes} | (job or {})
        return do_steps(tmp_path / run, settings, until, **task or {})

    return evaluate
