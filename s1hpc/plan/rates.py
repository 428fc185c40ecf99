"""How fast one of the profile's GPUs trains and decodes a model: as measured there, or else scaled by the card."""

from dataclasses import asdict, dataclass
from pathlib import Path

from s1hpc.cards import H100, Card, find_card
from s1hpc.errors import UserError
from s1hpc.settings.cluster import Cluster
from s1hpc.settings.layers import expanded
from s1hpc.settings.shapes import Shape, known_shape
from s1hpc.store.files import digest, read_json, write_json

# Assumptions, not measurements.
TRAINING_SHARE_OF_PEAK = 0.4
H100_PARAMETER_TOKENS_PER_SECOND = 32e9 * 500
H100_MOST_TOKENS_PER_SECOND = 15000


@dataclass(frozen=True, kw_only=True)
class MeasuredRates:
    """Of one GPU, with the weights in its own memory: a plan adds the cost of offloading."""

    card: str
    """The name of the device that was measured."""
    training_flops_per_second: float | None
    """Useful FLOPs, as `train.memory.flops` counts them."""
    decoding_parameter_tokens_per_second: float | None
    """Decoded tokens a second, times the parameters of the model that decoded them."""


@dataclass(frozen=True, kw_only=True)
class Rate:
    per_second: float
    basis: str
    """Where the figure comes from, in words that complete "Times are ..."."""


def save_rates(cluster: Cluster, model: str, rates: MeasuredRates, *, float32: bool = False) -> Path:
    """Keep the rates for later plans of this model's shape on this kind of GPU. `None` leaves an earlier figure.

    `float32`: the job that was measured sets `dtype: float32`. Such rates serve only jobs that do so too.
    """
    shape = known_shape(model, cluster.env)
    if shape is None:
        raise UserError(f"the size of {model} is unknown, so its rates cannot be kept; first do `s1hpc fetch`")
    path = _rates_file(cluster, shape, float32)
    figures = asdict(rates)
    earlier = _read_rates(path)
    if earlier is not None:
        figures = asdict(earlier) | {name: value for name, value in figures.items() if value is not None}
    write_json(path, figures)
    return path


def training_rate(cluster: Cluster, shape: Shape, dtype: str) -> Rate:
    """Useful FLOPs a second."""
    measured = _read_rates(_rates_file(cluster, shape, dtype == "float32"))
    if measured and measured.training_flops_per_second:
        return Rate(per_second=measured.training_flops_per_second, basis=f"measured on {measured.card}")
    card, basis = _profile_card(cluster)
    peak_flops = card.peak_flops
    if dtype == "float32" or not card.has_bfloat16:
        peak_flops = card.float32_flops
    return Rate(per_second=TRAINING_SHARE_OF_PEAK * peak_flops, basis=basis)


def decoding_rate(cluster: Cluster, shape: Shape, dtype: str) -> Rate:
    """Tokens a second. Decoding waits for memory, so it scales with the bandwidth and the size of a value."""
    measured = _read_rates(_rates_file(cluster, shape, dtype == "float32"))
    if measured and measured.decoding_parameter_tokens_per_second:
        tokens = measured.decoding_parameter_tokens_per_second / shape.parameters
        return Rate(per_second=tokens, basis=f"measured on {measured.card}")
    card, basis = _profile_card(cluster)
    tokens = min(H100_PARAMETER_TOKENS_PER_SECOND / shape.parameters, H100_MOST_TOKENS_PER_SECOND)
    tokens *= card.bytes_per_second / H100.bytes_per_second
    if dtype == "float32":
        tokens /= 2
    return Rate(per_second=tokens, basis=basis)


def _profile_card(cluster: Cluster) -> tuple[Card, str]:
    card = find_card(cluster.gpu.type or "")
    if card is None:
        return H100, "projected for an assumed H100"
    return card, f"projected for the {card.name}"


def _rates_file(cluster: Cluster, shape: Shape, float32: bool) -> Path:
    gpu = cluster.gpu
    key = digest([gpu.partition, gpu.type, float(gpu.memory_gb), cluster.device, shape.shaping(), float32])
    return expanded(cluster.runs) / ".rates" / f"{key}.json"


def _read_rates(path: Path) -> MeasuredRates | None:
    if not path.exists():
        return None
    try:
        return MeasuredRates(**read_json(path))
    except (OSError, TypeError, ValueError) as error:
        raise UserError(f"cannot read the measured rates in {path}; delete the file") from error
