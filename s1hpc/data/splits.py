"""Which files make up each split of a data set, by the rules of `datasets`.

A file is known by its name: its path within the data set, as in `data/train-00000-of-00002.parquet`. Only names are
needed, so a hub set's splits are known before any of them is downloaded.
"""

import posixpath
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from s1hpc.errors import UserError
from s1hpc.settings.sources import Source
from s1hpc.store.files import unique_id

CARD = "README.md"
CARD_HEADER = re.compile(r"\s*---\s*\n(.*?)\n---", re.DOTALL)

Splits = dict[str, list[str]]
"""The names of each split's files."""


def choose_splits(source: Source, splits: Collection[str], usual: tuple[str, ...]) -> list[str]:
    """The split that the source names, else the only one, else those of the `usual` ones that there are."""
    if source.split:
        wanted = [source.split]
    elif len(splits) == 1:
        wanted = list(splits)
    else:
        wanted = list(usual)
    chosen = [split for split in wanted if split in splits]
    if not chosen:
        cause = f"no split {wanted[0]}" if wanted else "several splits"
        raise UserError(f"{source.place} has {cause}; set `split` to one of {', '.join(splits)}")
    return chosen


def declares_configs(card: Path) -> bool:
    """Whether a README's header says which files belong to which split. Telling this needs no heavy import."""
    if not card.is_file():
        return False
    header = CARD_HEADER.match(card.read_text(encoding="utf-8-sig", errors="replace"))
    if header is None:
        return False
    return re.search(r"^configs *:", header[1], re.MULTILINE) is not None


def splits_by_card(card: Path, names: list[str], source: Source) -> Splits:
    """The splits of the configuration that the source names, or else of the card's default one."""
    configs, default = _read_card(card)
    config = source.config or default
    if config is None or config not in configs:
        raise UserError(f"{source.place} needs `config` set to one of {', '.join(configs)}")
    return _splits_of_config(configs[config], names, source.place)


def files_by_card(card: Path, names: list[str]) -> list[str]:
    """The files of every split of every configuration."""
    configs, _ = _read_card(card)
    used: set[str] = set()
    for config in configs.values():
        splits = _splits_of_config(config, names, str(card.parent), allow_missing=True)
        used.update(*splits.values())
    return [name for name in names if name in used]


def splits_by_name(names: list[str], place: str, folder: str = "") -> Splits:
    """The splits that the names in a `folder` show. If any name shows one, those that show none are left out."""
    return _splits_of_config({"data_dir": folder}, names, place)


def in_commonest_format(names: list[str]) -> list[str]:
    """Like `datasets`, take files in any other format for copies or notes."""
    from datasets.load import infer_module_for_data_files_list as reader_of

    commonest = reader_of(names)
    return [name for name in names if reader_of([name]) == commonest]


def _read_card(card: Path) -> tuple[dict[str, Any], str | None]:
    """The configurations by name, and the default one's name."""
    from datasets.utils.metadata import MetadataConfigs
    from huggingface_hub import DatasetCard

    try:
        configs = MetadataConfigs.from_dataset_card_data(DatasetCard.load(card, ignore_metadata_errors=True).data)
        default = configs.get_default_config_name()
    except Exception as error:  # The header may hold anything, and `datasets` has no one error for that.
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"cannot read the `configs` of {card}: {cause}; correct them, or name one file") from error
    if not configs:
        raise UserError(f"the `configs` of {card} are empty; fill them in or remove them, or name one file")
    by_name = {str(name): config for name, config in configs.items()}
    return by_name, None if default is None else str(default)


def _splits_of_config(config: dict[str, Any], names: list[str], place: str, allow_missing: bool = False) -> Splits:
    """`config` is an entry of a card's `configs`. Each split keeps the order of `names`."""
    from datasets.data_files import EmptyDatasetError, contains_wildcards, get_data_patterns, sanitize_patterns

    data_dir = _inside(config.get("data_dir") or ".", place)
    with _empty_files(names) as root:
        try:
            if config.get("data_files") is None:
                patterns = get_data_patterns(posixpath.join(root, data_dir).removesuffix("/."))
            else:
                patterns = sanitize_patterns(config["data_files"])
        except EmptyDatasetError:
            return {}
        except ValueError as error:
            raise UserError(f"cannot tell the splits of {place}: {error}") from error

        splits = {}
        for split, split_patterns in patterns.items():
            matched: set[str] = set()
            for pattern in split_patterns:
                path = _inside(posixpath.join(data_dir, str(pattern)), place)
                found = _matching(path, root)
                if not (found or contains_wildcards(path) or allow_missing):
                    raise UserError(f"the card of {place} names {path}, which is missing or in an unknown format")
                matched.update(found)
            splits[str(split)] = [name for name in names if name in matched]
    return splits


def _inside(path: str, place: str) -> str:
    """`datasets` would follow an address to another host. A run can vouch only for the data set's own files."""
    if "://" in path or "::" in path:
        raise UserError(f"the card of {place} points outside it, to {path}; download that, and name it as a `path`")
    return posixpath.normpath(path)


def _matching(pattern: str, root: str) -> list[str]:
    from datasets.data_files import resolve_pattern

    with suppress(FileNotFoundError):
        addresses = resolve_pattern(f"{root}/{pattern}", root)
        root_name = posixpath.basename(root)
        return [address.partition(f"{root_name}/")[2] for address in addresses]
    return []


@contextmanager
def _empty_files(names: list[str]) -> Iterator[str]:
    """The address of a folder in memory with empty files of these names, since `datasets` searches only folders."""
    import fsspec  # type: ignore[import-untyped]

    memory = fsspec.filesystem("memory")
    root = f"memory://{unique_id()}"
    memory.mkdir(root)
    for name in names:
        memory.pipe_file(f"{root}/{name}", b"")
    try:
        yield root
    finally:
        memory.rm(root, recursive=True)
