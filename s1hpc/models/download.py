"""A model as a folder: the user's own, or the hub's at the revision that a run has pinned."""

from pathlib import Path

from s1hpc.data.hub import PLANNING_FILES, Repository
from s1hpc.errors import UserError
from s1hpc.store.files import read_json
from s1hpc.store.run import Run

TOKENIZER_FILES = [
    *("config.json", "generation_config.json", "thinking.json", "chat_template.*"),
    *("tokenizer*", "special_tokens_map.json", "added_tokens.json", "vocab.*", "merges.txt"),
    "*processor_config.json",  # vLLM does not start a multimodal model without it, even for text alone.
]
WEIGHT_FILES = [("model", "safetensors"), ("pytorch_model", "bin")]


def model_folder(model: str, run: Run | None, weights: bool = True) -> Path:
    """A folder as it is, or a hub model's tokenizer, configuration and one copy of its weights."""
    if Path(model).is_absolute():
        if not Path(model).is_dir():
            raise UserError(f"the model {model} is not a folder; check the path")
        if weights and not has_weights(Path(model)):
            raise UserError(f"the model {model} has no whole set of weights; name a folder from `save_pretrained`")
        return Path(model)
    repository = Repository.pinned("model", model, run)
    folder = repository.snapshot(TOKENIZER_FILES, _has_tokenizer)
    if not _has_tokenizer(folder):
        raise repository.unavailable("config.json or tokenizer")
    if weights:
        for stem, suffix in WEIGHT_FILES:
            if not has_weights(folder):
                repository.snapshot([f"{stem}*.{suffix}", f"{stem}.{suffix}.index.json"], has_weights)
        if not has_weights(folder):
            raise repository.unavailable("whole set of weights")
    return folder


def fetch_config(model: str, cache: Path) -> None:
    """Download the few small files that tell a hub model's size and thinking format."""
    from huggingface_hub.utils.tqdm import disable_progress_bars

    name, _, revision = model.partition("@")
    repository = Repository("model", name, revision or None, cache)
    with disable_progress_bars():
        folder = repository.snapshot(PLANNING_FILES, lambda folder: (folder / "config.json").exists())
    if not (folder / "config.json").exists():
        raise repository.unavailable("config.json")


def _has_tokenizer(folder: Path) -> bool:
    return (folder / "config.json").exists() and any([*folder.glob("tokenizer.*"), *folder.glob("vocab.*")])


def has_weights(folder: Path) -> bool:
    for stem, suffix in WEIGHT_FILES:
        index = folder / f"{stem}.{suffix}.index.json"
        names = read_json(index)["weight_map"].values() if index.exists() else [f"{stem}.{suffix}"]
        if all((folder / name).exists() for name in set(names)):
            return True
    return False
