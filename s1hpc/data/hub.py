"""Models and data sets of the Hugging Face hub as plain files, at the revision that a run has pinned.

Only `refresh` asks the hub what is new. All else tries the cache first, so that a compute node neither waits for the
network nor takes a file lock.
"""

import glob
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from s1hpc.data.formats import data_file_names
from s1hpc.data.splits import (
    CARD,
    Splits,
    choose_splits,
    declares_configs,
    in_commonest_format,
    splits_by_card,
    splits_by_name,
)
from s1hpc.errors import UserError
from s1hpc.settings.sources import Source
from s1hpc.store.files import write_text
from s1hpc.store.run import Run

PLANNING_FILES = ["config.json", "thinking.json", "chat_template.jinja", "tokenizer_config.json"]
ANSWER_SECONDS = 5

RepositoryKind = Literal["model", "dataset"]


class Unavailable(UserError):
    """Neither the cache nor the hub provided a file, as when there is no network."""


@dataclass(frozen=True, kw_only=True)
class Repository:
    kind: RepositoryKind
    name: str
    revision: str | None
    cache: Path | None = None
    """By default the one that the environment names."""

    @classmethod
    def named(cls, kind: RepositoryKind, reference: str, cache: Path | None = None) -> Self:
        """From `owner/name` or `owner/name@revision`."""
        name, _, revision = reference.partition("@")
        return cls(kind=kind, name=name, revision=revision or None, cache=cache)

    @classmethod
    def pinned(cls, kind: RepositoryKind, reference: str, run: Run | None) -> Self:
        """At the commit that the run has pinned, or else at the cache's, which the run then pins."""
        repository = cls.named(kind, reference)
        if run is None:
            commit = repository._commit_at_hand()
        else:
            commit = run.pin(repository.pin_name, repository._commit_at_hand)
        return replace(repository, revision=commit)

    def _commit_at_hand(self) -> str:
        small_file = "config.json" if self.kind == "model" else CARD
        return self.snapshot([small_file]).name

    @property
    def pin_name(self) -> str:
        """Its entry in a run's `revisions`."""
        if self.revision:
            return f"{self._path_on_hub}@{self.revision}"
        return self._path_on_hub

    @property
    def _path_on_hub(self) -> str:
        if self.kind == "dataset":
            return f"datasets/{self.name}"
        return self.name

    @property
    def is_at_commit(self) -> bool:
        return re.fullmatch(r"[0-9a-f]{40}", self.revision or "") is not None

    @property
    def snapshots_folder(self) -> Path:
        """Where the cache keeps one folder for each commit."""
        return self._cache_folder() / "snapshots"

    def _cache_folder(self) -> Path:
        cache = self.cache
        if cache is None:
            from huggingface_hub import constants

            cache = Path(constants.HF_HUB_CACHE)
        return cache / f"{self.kind}s--{self.name.replace('/', '--')}"

    def _ref_file(self) -> Path:
        """Where the cache notes the commit of this branch or tag."""
        return self._cache_folder() / "refs" / (self.revision or "main")

    def cached_snapshot(self) -> Path | None:
        """The folder of the commit that the cache has for this branch or tag."""
        ref_file = self._ref_file()
        if not ref_file.is_file():
            return None
        return self.snapshots_folder / ref_file.read_text().strip()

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
        latest = replace(self, revision=commit)
        cached = self.cached_snapshot()
        is_new = cached is None or cached.name != commit

        with disable_progress_bars():  # So that the cache's note leads to a folder that planning can read.
            if self.kind == "dataset":
                latest.file_names()
            elif is_new:
                latest.snapshot(PLANNING_FILES)
        if is_new:
            with suppress(OSError):  # The cache may be someone else's.
                write_text(self._ref_file(), commit)
        return commit

    def file_names(self) -> list[str]:
        """Of all its files, downloaded or not. The hub's client caches this listing with any download."""
        from huggingface_hub import errors, get_cached_repo_tree

        def cached_names() -> list[str]:
            files = get_cached_repo_tree(self.name, repo_type=self.kind, revision=self.revision, cache_dir=self.cache)
            return [file.path for file in files]

        with suppress(errors.CachedRepoTreeNotFoundError):
            return cached_names()
        self.snapshot([CARD], enough=lambda _: False)
        try:
            return cached_names()
        except errors.CachedRepoTreeNotFoundError as error:
            raise self.unavailable("list of its files") from error

    def snapshot(
        self, patterns: list[str], enough: Callable[[Path], bool] = Path.exists, ignore: list[str] | None = None
    ) -> Path:
        """The folder with the files that match, downloaded unless the cache holds `enough` of them."""
        from huggingface_hub import errors, snapshot_download

        def download(only_from_cache: bool) -> Path:
            folder = snapshot_download(
                self.name,
                repo_type=self.kind,
                revision=self.revision,
                cache_dir=self.cache,
                allow_patterns=patterns,
                ignore_patterns=ignore,
                local_files_only=only_from_cache,
            )
            return Path(folder)

        with self._explaining_errors():
            with suppress(errors.LocalEntryNotFoundError):
                folder = download(only_from_cache=True)
                if enough(folder):
                    return folder
            return download(only_from_cache=False)

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        from huggingface_hub import errors

        try:
            yield
        except errors.GatedRepoError as error:
            page = f"https://huggingface.co/{self._path_on_hub}"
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


def fetch_data(source: Source, run: Run | None, usual_splits: tuple[str, ...] = ("train", "test")) -> None:
    """Download what later reads of a hub set need; by default both as a pool and as a benchmark."""
    if source.hub:
        hub_files(source, run, usual_splits)


def hub_files(source: Source, run: Run | None, usual_splits: tuple[str, ...]) -> list[Path]:
    """The files of a hub set's split, every one of them: those that the cache lacks are downloaded."""
    repository = Repository.pinned("dataset", str(source.hub), run)
    listing = repository.file_names()
    folder = repository.snapshots_folder / str(repository.revision)
    if CARD in listing:
        _download(repository, [CARD])
    splits = _splits(source, folder / CARD, data_file_names(listing))
    if not any(splits.values()):
        raise UserError(f"{source.place} has no data files in a known format; check its name and `config`")

    names = []
    for split in choose_splits(source, splits, usual_splits):
        names += splits[split]
    _download(repository, names)
    return [folder / name for name in names]


def _splits(source: Source, card: Path, names: list[str]) -> Splits:
    if declares_configs(card):
        return splits_by_card(card, names, source)
    if source.config and source.config != "default":
        splits = splits_by_name(names, source.place, folder=source.config)
    else:
        splits = splits_by_name(names, source.place)
    return {split: in_commonest_format(files) for split, files in splits.items()}


def _download(repository: Repository, names: list[str]) -> None:
    """A file appears in the cache only once it is whole, so an interrupted download leaves some missing."""
    folder = repository.snapshots_folder / str(repository.revision)
    missing = [name for name in names if not (folder / name).exists()]
    if not missing:
        return
    repository.snapshot([glob.escape(name) for name in missing], enough=lambda _: False)
    if not all((folder / name).exists() for name in missing):
        raise repository.unavailable()
