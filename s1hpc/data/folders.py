"""The data files of a user's folder: one from `save_to_disk`, a copy of a hub set, or just some files."""

from pathlib import Path
from typing import Any

from s1hpc.data.formats import data_file_names
from s1hpc.data.splits import (
    CARD,
    Splits,
    choose_splits,
    declares_configs,
    files_by_card,
    splits_by_card,
    splits_by_name,
)
from s1hpc.errors import UserError
from s1hpc.settings.sources import Source
from s1hpc.store.files import read_json

SAVED_SPLITS = "dataset_dict.json"
SAVED_FILES = "state.json"


def split_files(source: Source, folder: Path, usual_split: str) -> list[Path]:
    """The files of the split that the source means."""
    if (folder / SAVED_SPLITS).exists():
        (split,) = choose_splits(source, _saved_splits(folder), (usual_split,))
        folder = folder / split
    if _is_saved_dataset(folder):
        return _saved_files(folder)

    names = _names_in(folder)
    if declares_configs(folder / CARD):
        splits = splits_by_card(folder / CARD, names, source)
    else:
        splits = _splits_of_all(names, folder)
    if not any(splits.values()):
        raise UserError(f"{folder} holds no data files; name a file, or a folder saved by `datasets`")
    (split,) = choose_splits(source, splits, ())
    return [folder / name for name in splits[split]]


def data_folder_files(folder: Path) -> list[Path]:
    """Every file that reading this folder may load, under any split. Their content is the source's identity.

    A README counts only if its header says which files belong to which split.
    """
    if (folder / SAVED_SPLITS).exists():
        files = [folder / SAVED_SPLITS]
        for split in _saved_splits(folder):
            files += data_folder_files(folder / split)
        return files
    if _is_saved_dataset(folder):
        return _saved_files(folder)

    names = _names_in(folder)
    if declares_configs(folder / CARD):
        names = [CARD, *files_by_card(folder / CARD, names)]
    return [folder / name for name in names]


def _names_in(folder: Path) -> list[str]:
    files = (path for path in folder.rglob("*") if not path.is_dir())
    return data_file_names(path.relative_to(folder).as_posix() for path in files)


def _splits_of_all(names: list[str], folder: Path) -> Splits:
    """Unlike `datasets`, drop none of a user's files: `aime.jsonl` beside `math_train.jsonl` is also `train`.

    So the files that one round leaves out go through another. Letter case is ignored, for `Test.csv`.
    """
    members: dict[str, set[str]] = {}
    left = {name.lower() for name in names}
    while left:
        splits = splits_by_name(sorted(left), str(folder))
        if not any(splits.values()):
            raise UserError(f"cannot tell the split of {folder / min(left)}; rename it, or move it away")
        for split, found in splits.items():
            members.setdefault(split, set()).update(found)
            left.difference_update(found)

    splits = {}
    for split in sorted(members, key=lambda split: split != "train"):
        splits[split] = [name for name in names if name.lower() in members[split]]
    return splits


def _is_saved_dataset(folder: Path) -> bool:
    return (folder / "dataset_info.json").exists() and (folder / SAVED_FILES).exists()


def _saved_splits(folder: Path) -> list[str]:
    try:
        return [str(split) for split in read_json(folder / SAVED_SPLITS)["splits"]]
    except (LookupError, TypeError, ValueError) as error:
        raise _damaged(folder, error) from error


def _saved_files(folder: Path) -> list[Path]:
    try:
        entries: list[dict[str, Any]] = read_json(folder / SAVED_FILES)["_data_files"]
        return [folder / entry["filename"] for entry in entries]
    except (LookupError, TypeError, ValueError) as error:
        raise _damaged(folder, error) from error


def _damaged(folder: Path, error: Exception) -> UserError:
    return UserError(f"{folder} is damaged ({error}); save it again with `save_to_disk`")
