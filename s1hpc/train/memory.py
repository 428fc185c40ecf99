"""What training needs of one GPU's memory, by arithmetic alone. The planner and the trainer both ask here."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # The numerical core runs without pydantic.
    from s1hpc.models.shapes import Shape

GIB = 2**30
RESERVED_BYTES = 10.5e9
"""The CUDA context, NCCL's buffers and fragmentation."""
LOSS_CHUNK_TOKENS = 2048
EFFICIENT_PASS_TOKENS = 4096
"""Each pass gathers the weights and reduces the gradients again, and needs enough arithmetic to hide that."""


@dataclass(frozen=True)
class Recomputed:
    """How many layers are computed again in whole, and in how many more only the MLP is.

    The MLP comes first: it holds most of a layer's memory, and needs no attention, exchange or last matrix product.
    """

    whole: int = 0
    mlp: int = 0


def widest_group(ranks_per_node: int, shape: "Shape") -> int:
    """The most ranks of a node among which the query heads divide."""
    return max(
        size
        for size in range(1, ranks_per_node + 1)
        if not ranks_per_node % size and not shape.num_attention_heads % size
    )


def flops(shape: "Shape", length: int) -> int:
    """The useful work of one sample's forward and backward pass."""
    weights = shape.num_hidden_layers * shape.layer_parameters + shape.vocab_size * shape.hidden_size
    return 6 * length * (weights + length * shape.num_hidden_layers * shape.num_attention_heads * shape.head_dim)


@dataclass(frozen=True)
class Memory:
    shape: "Shape"
    capacity_bytes: float
    shards: int
    """Ranks over which weights, gradients and optimiser are divided."""
    offload: bool = False
    value_bytes: int = 2
    """Of the type of the arithmetic."""
    compiled: bool = True

    def kept_values(self, mlp_recomputed: bool = False) -> int:
        """What a layer keeps of one token for the backward pass. Compiled, it recomputes its norms and activation."""
        shape = self.shape
        attention = 2 * (shape.num_attention_heads + shape.num_key_value_heads) * shape.head_dim
        hidden, inner = (4, 2) if self.compiled else (8, 4)
        return attention + hidden * shape.hidden_size + (0 if mlp_recomputed else inner * shape.intermediate_size)

    def peak_bytes(self, tokens: int, recomputed: Recomputed, accumulating: bool = False) -> float:
        """For a pass over `tokens` on this rank. `accumulating`: an earlier pass has left its gradients."""
        shape, value = self.shape, self.value_bytes
        hidden, layers = shape.hidden_size, shape.num_hidden_layers
        kept = recomputed.whole * hidden + recomputed.mlp * self.kept_values(mlp_recomputed=True)
        kept += (layers - recomputed.whole - recomputed.mlp) * self.kept_values()
        working = (self.kept_values() + 4 * shape.intermediate_size) * tokens * value

        head = shape.vocab_size * hidden
        embeddings = shape.parameters - layers * shape.layer_parameters
        shard = 0 if self.offload else 4 * shape.parameters / self.shards
        gathered = value * (head + 2 * shape.layer_parameters)
        loss = (4 + value) * head + (8 + value) * shape.vocab_size * min(tokens, LOSS_CHUNK_TOKENS)
        # Activations peak where the backward pass begins, and gradients where it ends.
        beginning = accumulating * shard + kept * tokens * value + max(loss, value * head + working)
        end = shard + max((4 + value) * embeddings, value * head + working + 6 * shape.layer_parameters)
        return 3 * shard + gathered + max(beginning, end)

    def fits(self, tokens: int, recomputed: Recomputed | None = None, accumulating: bool = True) -> bool:
        """By default: whether the pass can be made at all."""
        recomputed = recomputed or Recomputed(whole=self.shape.num_hidden_layers)
        reserved = min(RESERVED_BYTES, 0.12 * self.capacity_bytes)
        return self.peak_bytes(tokens, recomputed, accumulating) + reserved <= self.capacity_bytes

    def least_recomputed(self, tokens: int, accumulating: bool) -> Recomputed:
        """The MLP of ever more layers, and only then whole layers."""
        layers = self.shape.num_hidden_layers
        choices = [Recomputed(mlp=count) for count in range(layers)]
        choices += [Recomputed(whole=count, mlp=layers - count) for count in range(layers + 1)]
        return next((choice for choice in choices if self.fits(tokens, choice, accumulating)), choices[-1])

    def pass_tokens(self) -> int:
        """The size of a pass. More passes cost less than recomputation, unless they are small."""
        layers = self.shape.num_hidden_layers
        for recomputed in (Recomputed(), Recomputed(mlp=layers), Recomputed(whole=layers)):
            tokens = 256
            while self.fits(tokens + 256, recomputed):
                tokens += 256
            if tokens >= EFFICIENT_PASS_TOKENS:
                break
        return tokens
