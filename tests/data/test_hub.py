"""The real hub client against a loopback server that speaks the hub's download protocol."""

import io
import json
import shutil

import pyarrow
import pyarrow.parquet
import pytest
from huggingface_hub import constants

from hub_server import hub  # noqa: F401
from s1hpc.data.hub import Repository, fetch_data
from s1hpc.data.problems import read_problems
from s1hpc.data.traces import read_traces
from s1hpc.errors import UserError
from s1hpc.models.download import model_folder
from s1hpc.models.identity import TOKENIZER_PATTERNS, tokenizer_files
from s1hpc.settings.sources import Source
from s1hpc.store.run import Run
from support import SMOLLM

# ruff: noqa: F811 (imported fixtures)


def parquet(rows):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file)
    return file.getvalue()


def card(**configs):
    entries = [{"config_name": name, "data_files": files} for name, files in configs.items()]
    return f"---\nconfigs: {json.dumps(entries)}\n---\n# A data set\n".encode()


def splits(folder, *names):
    return [{"split": name, "path": f"{folder}/{name}-*"} for name in names]


TOKENIZER = {"config.json": b"{}", "tokenizer.json": b"{ }", "chat_template.jinja": b"t", "thinking.json": b"{  }"}
WEIGHTS = {
    "model.safetensors.index.json": b'{"weight_map": {"a": "model-1.safetensors", "b": "model-2.safetensors"}}',
    "model-1.safetensors": b"1",
    "model-2.safetensors": b"2",
}
COPIES = {"pytorch_model.bin": b"3", "onnx/model.onnx": b"4", "consolidated.safetensors": b"5"}


def test_a_model_downloads_only_what_is_needed_and_then_needs_no_network(hub):
    hub.push("me/model", TOKENIZER | WEIGHTS | COPIES)
    assert {path.name for path in model_folder("me/model", None, weights=False).iterdir()} == set(TOKENIZER)
    folder = model_folder("me/model", None)
    assert {path.name for path in folder.iterdir()} == set(TOKENIZER | WEIGHTS)
    hub.requests.clear()
    assert model_folder("me/model", None) == folder
    assert not hub.requests
    hub.go_offline()
    assert model_folder("me/model", None) == folder
    (folder / "model-2.safetensors").unlink()
    with pytest.raises(UserError, match="not wholly in the cache"):
        model_folder("me/model", None)


def test_a_model_without_safetensors_gets_its_other_weights(hub):
    hub.push("me/old", TOKENIZER | COPIES)
    assert (model_folder("me/old", None) / "pytorch_model.bin").exists()
    hub.push("me/none", TOKENIZER)
    with pytest.raises(UserError, match="no whole set of weights"):
        model_folder("me/none", None)


def test_a_run_keeps_the_revision_of_first_use(hub, tmp_path):
    from huggingface_hub import snapshot_download

    run = Run(tmp_path / "run")
    run.path.mkdir()
    first = hub.push("me/model", TOKENIZER | WEIGHTS)
    model_folder("me/model", run, weights=False)
    second = hub.push("me/model", TOKENIZER | {"model.safetensors": b"new"})
    snapshot_download("me/model")
    assert model_folder("me/model", run).name == first
    assert run.record()["revisions"] == {"me/model": first}
    assert model_folder("me/model", None).name == second
    assert model_folder(f"me/model@{first}", None).name == first


def test_the_cached_smollm_is_found_offline(smollm):
    assert model_folder(SMOLLM, None) == smollm


GPQA = "Question,Correct Answer,Incorrect Answer 1,Incorrect Answer 2,Incorrect Answer 3,Record ID\n"
NAMED = {
    "aime24": {
        "README.md": card(default=splits("data", "train")),
        "data/train-00000-of-00001.parquet": parquet([{"problem": "Q", "solution": "S", "answer": "025"}] * 30),
    },
    "aime25": {"data/train-00000-of-00001.parquet": parquet([{"problem_idx": 1, "problem": "Q", "answer": 25}] * 30)},
    "math500": {"train.jsonl": b"unread", "test.jsonl": b'{"problem": "Q", "answer": "25"}\n' * 500},
    "gsm8k": {
        "README.md": card(main=splits("main", "train", "test"), socratic=splits("socratic", "train", "test")),
        "main/test-00000-of-00001.parquet": parquet([{"question": "Q", "answer": "So.\n#### 25"}] * 1319),
        "main/train-00000-of-00001.parquet": b"unread",
        "socratic/test-00000-of-00001.parquet": b"unread either",
    },
    "gpqa": {
        "README.md": card(gpqa_main="gpqa_main.csv", gpqa_diamond="gpqa_diamond.csv"),
        "gpqa_diamond.csv": (GPQA + "Q,25,1,2,3,rec\n" * 198).encode(),
        "gpqa_main.csv": b"unread",
    },
}


@pytest.mark.parametrize("name", NAMED)
def test_named_benchmarks_on_invented_rows_with_the_hubs_columns(hub, tmp_path, name):
    source, run = Source.model_validate(name), Run(tmp_path)
    commit = hub.push(source.hub, NAMED[name])
    fetch_data(source, run)
    hub.go_offline()
    problems = read_problems(source, run)
    assert len(problems) == source.rows
    first = problems[0]
    gold = first.choices["ABCD".index(first.answer)] if first.choices else first.answer
    assert (first.benchmark, first.stem, gold) == (name, "Q", "25")
    assert run.record()["revisions"] == {f"datasets/{source.hub}": commit}


def test_a_pool_in_several_files_is_read_whole_or_not_at_all(hub, tmp_path, monkeypatch):
    files = {
        f"data/train-0000{n}-of-00003.parquet": parquet([{"question": f"Q{n}", "thinking_trajectories": ["T"]}])
        for n in range(3)
    }
    hub.push("me/pool", {"README.md": card(default=splits("data", "train")), **files})
    source = Source(hub="me/pool")
    fetch_data(source, None)
    hub.go_offline()
    assert sorted(t.question for shard in (0, 1) for t in read_traces(source, None, shard, 2)) == ["Q0", "Q1", "Q2"]
    next(tmp_path.glob("cache/*/snapshots/*/data/train-00001-*")).unlink()
    with pytest.raises(UserError, match="not wholly in the cache"):
        list(read_traces(source, None))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    assert len(list(read_traces(source, None))) == 3


def test_a_cache_without_a_listing_is_not_trusted_until_the_hub_has_given_one(hub, tmp_path, monkeypatch):
    """Such a cache is what `load_dataset` leaves. Nothing in it tells that `b.jsonl` is missing."""
    commit = hub.push("me/pool", {"a.jsonl": b'{"question": "A"}', "b.jsonl": b'{"question": "B"}'})
    source = Source(hub="me/pool")
    fetch_data(source, None)
    shutil.copytree(tmp_path / "cache", tmp_path / "other", ignore=shutil.ignore_patterns("trees", "b.jsonl"))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "other"))
    hub.go_offline()
    with pytest.raises(UserError, match="no list of its files in the cache"):
        list(read_traces(source, None))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    assert Repository.named("dataset", "me/pool").refresh() == commit
    hub.go_offline()
    with pytest.raises(UserError, match="not wholly in the cache"):
        list(read_traces(source, None))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    assert [trace.question for trace in read_traces(source, None)] == ["A", "B"]


def test_all_that_counts_for_a_models_identity_is_downloaded_except_code(hub):
    counted = {pattern.replace("*", "x"): pattern.encode() for pattern in TOKENIZER_PATTERNS}
    hub.push("me/model", counted | {"original/tokenizer.model": b"a copy"})
    folder = model_folder("me/model", None, weights=False)
    assert set(tokenizer_files(folder)) == {name for name in counted if not name.endswith(".py")}
    assert not (folder / "original").exists()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("gpqa", "is gated: accept its terms at https://huggingface.co/datasets/Idavidrein/gpqa"),
        ("me/absent", "the hub has no dataset me/absent"),
        ("openai/gsm8k@v9", "has no revision v9"),
        ("openai/gsm8k", "`config` set to one of main, socratic"),
        ({"name": "gsm8k", "split": "dev"}, "no split dev; set `split` to one of train, test"),
        ({"name": "gsm8k", "rows": 1000}, "has 1319 rows, not 1000"),
    ],
)
def test_what_cannot_be_had_gets_one_line(hub, source, message):
    hub.push("Idavidrein/gpqa", NAMED["gpqa"])
    hub.push("openai/gsm8k", NAMED["gsm8k"])
    hub.gated.add("Idavidrein/gpqa")
    with pytest.raises(UserError, match=message) as caught:
        read_problems(Source.model_validate(source), None)
    assert "\n" not in str(caught.value)


def test_offline_with_an_empty_cache(hub):
    hub.go_offline()
    with pytest.raises(UserError, match="network access and HF_HUB_OFFLINE unset"):
        model_folder("me/model", None)
    assert not hub.requests
