"""How fast one of the profile's GPUs trains and decodes a model: as measured there, or else scaled by the card."""

from dataclasses import asdict, dataclass
from pathlib import Path

from s1hpc.cards import H100, Card, find_card
from s1hpc.errors import UserError
from s1hpc.models.shapes import Shape
from s1hpc.settings.cluster import Cluster
from s1hpc.settings.curate import Curate
from s1hpc.settings.evaluate import Eval
from s1hpc.settings.layers import expanded
from s1hpc.settings.train import Train
from s1hpc.store.files import digest, read_json, write_json

# Assumptions, not measurements.
TRAINING_SHARE_OF_PEAK = 0.4
H100_PARAMETER_TOKENS_PER_SECOND = 32e9 * 500
H100_MOST_TOKENS_PER_SECOND = 15000


Stage = Curate | Train | Eval
"""The settings of a stage that uses GPUs."""


@dataclass(frozen=True, kw_only=True)
class Rate:
    per_second: float
    """Of one GPU: useful FLOPs in training, without the cost of offloading, and tokens in decoding."""
    basis: str
    """Where the figure comes from, in words that complete "Times are ..."."""


def save_rate(cluster: Cluster, shape: Shape, settings: Stage, rate: Rate) -> Path:
    """Keep a measured rate for later plans of the same work on the same GPUs."""
    path = _rate_file(cluster, shape, settings)
    write_json(path, asdict(rate))
    return path


def training_rate(cluster: Cluster, shape: Shape, settings: Train) -> Rate:
    measured = _measured_rate(cluster, shape, settings)
    if measured:
        return measured
    card, basis = _profile_card(cluster)
    peak_flops = card.peak_flops
    if settings.dtype == "float32" or not card.has_bfloat16:
        peak_flops = card.float32_flops
    return Rate(per_second=TRAINING_SHARE_OF_PEAK * peak_flops, basis=basis)


def decoding_rate(cluster: Cluster, shape: Shape, settings: Curate | Eval) -> Rate:
    """Decoding waits for memory, so it scales with the bandwidth and the size of a value."""
    measured = _measured_rate(cluster, shape, settings)
    if measured:
        return measured
    card, basis = _profile_card(cluster)
    tokens = min(H100_PARAMETER_TOKENS_PER_SECOND / shape.parameters, H100_MOST_TOKENS_PER_SECOND)
    tokens *= card.bytes_per_second / H100.bytes_per_second
    if settings.dtype == "float32":
        tokens /= 2
    return Rate(per_second=tokens, basis=basis)


def _profile_card(cluster: Cluster) -> tuple[Card, str]:
    card = find_card(cluster.gpu.card_name or "")
    if card is None:
        return H100, "projected for an assumed H100"
    return card, f"projected for the {card.name}"


def _rate_file(cluster: Cluster, shape: Shape, settings: Stage) -> Path:
    """Named by all that could change a rate several times over."""
    gpu, resources = cluster.gpu, settings.resources
    cards = [resources.partition or gpu.partition, gpu.type, float(gpu.memory_gb), cluster.device]
    work = [shape.key_fields(), settings.dtype == "float32", resources.gpus_per_node]
    if isinstance(settings, Train):
        work += ["training", resources.nodes]
    else:
        work += ["decoding", "vllm" if settings.engine == "auto" else settings.engine]
    return expanded(cluster.runs) / ".rates" / f"{digest([cards, work])}.json"


def _measured_rate(cluster: Cluster, shape: Shape, settings: Stage) -> Rate | None:
    path = _rate_file(cluster, shape, settings)
    if not path.exists():
        return None
    try:
        return Rate(**read_json(path))
    except (OSError, TypeError, ValueError) as error:
        raise UserError(f"cannot read the measured rate in {path}; delete the file") from error
