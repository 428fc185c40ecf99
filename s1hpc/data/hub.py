"""Models and data sets of the Hugging Face hub as plain files, at the revision that a run has pinned.

Only `refresh` asks the hub what is new. All else tries the cache first, so that a compute node neither waits for the
network nor takes a file lock.
"""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

from s1hpc.data.formats import SUFFIXES, files_in, format_of
from s1hpc.errors import UserError
from s1hpc.settings.files import parse_yaml
from s1hpc.settings.sources import Source
from s1hpc.store.files import write_text
from s1hpc.store.run import Run

PLANNING_FILES = ["config.json", "thinking.json", "chat_template.jinja", "tokenizer_config.json"]
ANSWER_SECONDS = 5
SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["test", "testing", "eval", "evaluation"], "test"),
    **dict.fromkeys(["validation", "valid", "val", "dev"], "validation"),
}


class Unavailable(UserError):
    """Neither the cache nor the hub provided a file, as when there is no network."""


@dataclass(frozen=True)
class Repository:
    kind: Literal["model", "dataset"]
    name: str
    revision: str | None
    cache: Path | None = None
    """By default the one that the environment names."""

    @classmethod
    def pinned(cls, kind: Literal["model", "dataset"], reference: str, run: Run | None) -> "Repository":
        repository = cls.named(kind, reference)

        def commit() -> str:
            return repository.snapshot(["config.json" if kind == "model" else "README.md"]).name

        return replace(repository, revision=run.pin(repository.pin_name, commit) if run else commit())

    @classmethod
    def named(cls, kind: Literal["model", "dataset"], reference: str) -> "Repository":
        """From `owner/name` or `owner/name@revision`."""
        name, _, revision = reference.partition("@")
        return cls(kind, name, revision or None)

    @property
    def pin_name(self) -> str:
        """Its entry in a run's `revisions`."""
        reference = f"{self.name}@{self.revision}" if self.revision else self.name
        return reference if self.kind == "model" else f"datasets/{reference}"

    @property
    def is_at_commit(self) -> bool:
        return re.fullmatch(r"[0-9a-f]{40}", self.revision or "") is not None

    def _ref_file(self) -> Path:
        """Where the cache notes the commit of this branch or tag."""
        from huggingface_hub import constants

        folder = f"{self.kind}s--{self.name.replace('/', '--')}"
        return Path(self.cache or constants.HF_HUB_CACHE, folder, "refs", self.revision or "main")

    def cached_snapshot(self) -> Path | None:
        """The folder of the commit that the cache has for this branch or tag."""
        ref_file = self._ref_file()
        if not ref_file.is_file():
            return None
        refs = ref_file.parents[(self.revision or "main").count("/")]
        return refs.parent / "snapshots" / ref_file.read_text().strip()

    def refresh(self) -> str:
        """The commit that the hub has for this branch or tag now. The cache notes it, for later use offline."""
        from huggingface_hub import HfApi, errors
        from huggingface_hub.utils.tqdm import disable_progress_bars

        try:
            info = HfApi().repo_info(self.name, repo_type=self.kind, revision=self.revision, timeout=ANSWER_SECONDS)
        except (errors.HfHubHTTPError, errors.HFValidationError) as error:
            raise UserError(f"the hub does not tell the commit of {self.name}") from error
        except (OSError, errors.HTTPError) as error:  # type: ignore[attr-defined]
            raise self.unavailable() from error
        commit = str(info.sha)
        cached = self.cached_snapshot()
        if cached is None or cached.name != commit:
            with disable_progress_bars():  # So that the cache's note leads to a folder that planning can read.
                replace(self, revision=commit).snapshot(PLANNING_FILES if self.kind == "model" else ["README.md"])
            with suppress(OSError):  # The cache may be someone else's.
                write_text(self._ref_file(), commit)
        return commit

    def snapshot(self, patterns: list[str], enough: Callable[[Path], object] = Path.exists) -> Path:
        """The folder with the files that match, downloaded unless the cache holds `enough` of them."""
        from huggingface_hub import errors, snapshot_download

        def download(cached: bool) -> Path:
            options: dict[str, Any] = {"allow_patterns": patterns, "local_files_only": cached, "cache_dir": self.cache}
            return Path(snapshot_download(self.name, repo_type=self.kind, revision=self.revision, **options))

        try:
            with suppress(errors.LocalEntryNotFoundError):
                if enough(folder := download(cached=True)):
                    return folder
            return download(cached=False)
        except errors.GatedRepoError as error:
            page = f"https://huggingface.co/{'datasets/' * (self.kind == 'dataset')}{self.name}"
            raise UserError(f"{self.name} is gated: accept its terms at {page}, then run `hf auth login`") from error
        except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
            raise UserError(
                f"the hub has no {self.kind} {self.name}; check the name, or run `hf auth login` if it is private"
            ) from error
        except errors.RevisionNotFoundError as error:
            raise UserError(f"{self.name} has no revision {self.revision}; give a branch, tag or commit") from error
        except (errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled) as error:
            raise self.unavailable() from error
        except (OSError, errors.HTTPError) as error:  # type: ignore[attr-defined]
            raise UserError(f"cannot download {self.name}: {' '.join(str(error).split())}") from error

    def unavailable(self, lacking: str = "") -> Unavailable:
        state = f"has no {lacking}" if lacking else "is not wholly"
        return Unavailable(
            f"{self.kind} {self.name} {state} in the cache, and the hub did not provide it; check the name, "
            "and download it on a machine with network access and HF_HUB_OFFLINE unset"
        )


def fetch_data(source: Source, run: Run | None) -> None:
    """Download what later reads of a hub set need, whether as a pool or as a benchmark."""
    if source.hub:
        data_files(source, run, "train", "test")


def data_files(source: Source, run: Run | None, *usual: str) -> list[Path]:
    """The files of a hub set's split: the one that the source names, else its only one, else the `usual` ones."""
    repository = Repository.pinned("dataset", str(source.hub), run)
    declared = _declared_splits(repository, source.config)
    if declared is None:
        config = "" if source.config in (None, "default") else source.config
        everything = [f"*{config}*{suffix}{packed}" for suffix in SUFFIXES for packed in ("", ".gz")]
        folder = repository.snapshot(everything, lambda folder: _matching(folder, everything))
        files = _matching(folder, everything)
        # Like the hub, read only the commonest format: the others are copies or notes.
        commonest = max(["Parquet", *SUFFIXES.values()], key=[format_of(path) for path in files].count)
        declared = splits_by_name(folder, [path for path in files if format_of(path) == commonest])
        if not declared:
            raise repository.unavailable(f"data files{f' for {source.config}' if source.config else ''}")
    patterns = [pattern for split in choose_splits(source, list(declared), usual) for pattern in declared[split]]
    files = _matching(repository.snapshot(patterns, lambda folder: _whole(_matching(folder, patterns))), patterns)
    if not _whole(files):
        raise repository.unavailable("whole set of data files")
    return files


def choose_splits(source: Source, splits: list[str], usual: tuple[str, ...]) -> list[str]:
    wanted = [source.split] if source.split else splits if len(splits) == 1 else usual
    if chosen := [split for split in wanted if split in splits]:
        return chosen
    cause = f"no split {wanted[0]}" if wanted else "several splits"
    raise UserError(f"{source.place} has {cause}; set `split` to one of {', '.join(splits)}")


def _declared_splits(repository: Repository, config: str | None) -> dict[str, list[str]] | None:
    """Each split's file patterns, where the data set's card lists them."""
    card = repository.snapshot(["README.md"]) / "README.md"
    header = re.match(rb"\s*---\s*\n(.*?)\n---", card.read_bytes(), re.DOTALL) if card.exists() else None
    metadata = parse_yaml(header[1], str(card)) if header else None
    entries = _listed(metadata.get("configs")) if isinstance(metadata, dict) else []
    configs = {entry.get("config_name", "default"): entry for entry in entries if isinstance(entry, dict)}
    if not configs:
        return None
    defaults = [name for name, entry in configs.items() if entry.get("default") or len(configs) == 1]
    entry = configs.get(config or (defaults[0] if defaults else "default"))
    if entry is None:
        raise UserError(f"{repository.name} needs `config` set to one of {', '.join(configs)}")
    splits: dict[str, list[str]] = {}
    for files in _listed(entry.get("data_files") or []):
        split, paths = (files["split"], files["path"]) if isinstance(files, dict) else ("train", files)
        splits.setdefault(split, []).extend(path.replace("**/", "*").removeprefix("./") for path in _listed(paths))
    return splits or None


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def splits_by_name(folder: Path, files: list[Path]) -> dict[str, list[str]]:
    """The files' paths in the folder, under the split that the hub would read from each."""
    splits: dict[str, list[str]] = {}
    for path in files:
        name = path.relative_to(folder).as_posix()
        named = (SPLIT_WORDS[word] for word in re.split(r"[^a-z]+", name.lower()) if word in SPLIT_WORDS)
        splits.setdefault(next(named, "train"), []).append(name)
    return splits


def _matching(folder: Path, patterns: list[str]) -> list[Path]:
    names = ((path, path.relative_to(folder).as_posix()) for path in files_in(folder))
    return [path for path, name in names if any(fnmatchcase(name, pattern) for pattern in patterns)]


def _whole(files: list[Path]) -> bool:
    """An interrupted download leaves only some of `train-00000-of-00012.parquet` and its fellows."""
    numbered = ((path.parent, re.match(r"(.*)-\d+-of-(\d+)", path.name)) for path in files)
    series = Counter((folder, found[1], int(found[2])) for folder, found in numbered if found)
    return bool(files) and all(count >= total for (_, _, total), count in series.items())
