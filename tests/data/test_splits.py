"""Which files a split is read from, with `datasets.load_dataset` as the oracle."""

import json
import subprocess
import sys

import pytest

from hub_server import hub  # noqa: F401
from s1hpc.data.hub import fetch_data
from s1hpc.data.records import data_folder_files, read_records
from s1hpc.errors import UserError
from s1hpc.settings.sources import Source

# ruff: noqa: F811 (imported fixtures)


def data_set(*names, configs=None):
    """Each file holds one row, whose question is the file's name."""
    files = {name: json.dumps({"question": name}).encode() for name in names}
    header = f"---\nconfigs: {json.dumps(configs)}\n---\n" if configs else ""
    return files | {"README.md": f"{header}# A data set\n".encode()}


def written(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def questions(**source):
    return [record.fields["question"] for record in read_records(Source(**source), None)]


HARD_SPLITS = [{"split": "test", "path": "./test.jsonl"}, {"split": "test_hard", "path": ["test_hard*"]}]
LAYOUTS = {
    "shards": data_set(
        "data/train-00000-of-00002.jsonl",
        "data/train-00001-of-00002.jsonl",
        "data/test-00000-of-00001.jsonl",
        "data/test_hard-00000-of-00001.jsonl",
    ),
    "card": data_set(
        "test.jsonl",
        "test_hard.jsonl",
        "test_hard/unread.jsonl",
        configs=[{"config_name": "default", "data_files": HARD_SPLITS}],
    ),
    "data_dir": data_set(
        *("a/train.jsonl", "a/test.jsonl", "b/train.jsonl", "b/test.jsonl"),
        configs=[{"config_name": "a", "data_dir": "a"}, {"config_name": "b", "data_dir": "b", "default": True}],
    ),
    "folders": data_set("train/test_like.jsonl", "test/a [1].jsonl", "test/b.jsonl", "test/.hidden.jsonl"),
    "names": data_set("math_train.jsonl", "dev.jsonl", "math-eval.jsonl"),
    "no splits": data_set("a.jsonl", "latest.jsonl", "__MACOSX/a.jsonl", "config.json"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_split_has_the_rows_that_datasets_gives_it(hub, tmp_path, monkeypatch, layout):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    folder = written(tmp_path / "set", LAYOUTS[layout])
    hub.push("me/set", LAYOUTS[layout])
    oracle = datasets.load_dataset(str(folder), streaming=True, cache_dir=str(tmp_path / "oracle"))
    assert oracle
    for split, rows in oracle.items():
        expected = [row["question"] for row in rows]
        assert questions(path=str(folder), split=str(split)) == expected
        assert questions(hub="me/set", split=str(split)) == expected


def test_only_the_wanted_split_is_downloaded_and_then_needs_no_network(hub):
    hub.push("me/set", LAYOUTS["shards"])
    fetch_data(Source(hub="me/set"), None, ("test",))
    downloaded = {path.rpartition("/")[2] for path in hub.requests if "/resolve/" in path}
    assert downloaded == {"README.md", "test-00000-of-00001.jsonl"}
    hub.requests.clear()
    assert questions(hub="me/set", split="test") == ["data/test-00000-of-00001.jsonl"]
    assert not hub.requests


def test_without_a_card_a_config_is_a_folder_and_copies_in_another_format_are_left(hub):
    hub.push("me/set", data_set("algebra/test.jsonl", "algebra/test.csv", "prealgebra/test.jsonl"))
    assert questions(hub="me/set", config="algebra") == ["algebra/test.jsonl"]
    with pytest.raises(UserError, match="has no data files"):
        questions(hub="me/set", config="geometry")


def test_no_file_of_a_users_folder_is_dropped_or_moved_to_another_split(tmp_path):
    folder = written(tmp_path / "pool [v2]", data_set("aime.jsonl", "Test.jsonl", "train/math.jsonl"))
    assert questions(path=str(folder), split="train") == ["aime.jsonl", "train/math.jsonl"]
    assert questions(path=str(folder), split="test") == ["Test.jsonl"]


@pytest.mark.parametrize(
    ("configs", "message"),
    [
        (["old", "style"], "cannot read the `configs`"),
        ([{"config_name": "a", "data_files": ["a.jsonl", "gone.jsonl"]}], "names gone.jsonl, which is missing"),
        ([{"config_name": "a", "data_files": "http://127.0.0.1:1/a.jsonl"}], "points outside it"),
        ([{"config_name": "a"}, {"config_name": "b"}], "needs `config` set to one of a, b"),
    ],
)
def test_a_card_that_cannot_be_followed_gets_one_line(tmp_path, configs, message):
    written(tmp_path, data_set("a.jsonl", configs=configs))
    with pytest.raises(UserError, match=message) as caught:
        questions(path=str(tmp_path))
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("layout", "loaded"),
    [("no splits", ["a.jsonl", "latest.jsonl"]), ("card", ["README.md", "test.jsonl", "test_hard.jsonl"])],
)
def test_a_folder_is_known_by_the_files_that_may_be_loaded(tmp_path, layout, loaded):
    written(tmp_path, LAYOUTS[layout] | {"notes.txt": b"A note", ".cache/a.json": b"{}"})
    assert data_folder_files(tmp_path) == [tmp_path / name for name in loaded]


def test_listing_a_folders_files_imports_no_heavy_library(tmp_path):
    script = (
        "import sys, pathlib; from s1hpc.data.records import data_folder_files; "
        "print(len(data_folder_files(pathlib.Path(sys.argv[1]))), {'datasets', 'pyarrow'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, written(tmp_path, LAYOUTS["names"])]
    assert subprocess.check_output(command, text=True) == "3 set()\n"
