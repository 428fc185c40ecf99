"""How long the paper's training should take on 2 x 8 H100s. A model: nothing is timed, and no GPU is needed.

    python benchmarks/training_model.py

The useful FLOPs of each step's busier node, dealt out as the trainer deals them, are divided by a share of the GPUs'
bfloat16 peak. That share (MFU) has to pay for recomputation, communication and the optimiser. Its range is what others
publish for dense models on H100s: 33% for torchtitan's FSDP without compilation, and 43% at best for Llama 3. Loading,
compiling and saving are left out.
"""

import sys
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from paper_lengths import COUNTS, paper_steps  # type: ignore[import-not-found, unused-ignore]
from s1hpc.cards import H100
from s1hpc.models.shapes import known_shape
from s1hpc.train.batches import balance
from s1hpc.train.memory import GIB, Memory, flops

NODES, GPUS_PER_NODE = 2, 8
BEST_MFU, WORST_MFU = 0.43, 0.33
PUBLISHED_MINUTES = {"s1K": 26}


def busier_node_flops(lengths: list[int], memory: Memory) -> int:
    """The nodes wait for each other in every pass."""
    sample_flops = partial(flops, memory.shape)
    samples = [range(length) for length in lengths]  # Only their lengths are looked at.
    passes = balance(samples, NODES, memory.pass_tokens() * GPUS_PER_NODE, sample_flops)  # type: ignore[arg-type]
    total = 0
    for packs in passes:
        busier_pack = packs[0]
        total += sum(sample_flops(len(sample)) for sample in busier_pack)
    return total


def main() -> None:
    shape = known_shape("Qwen/Qwen2.5-32B-Instruct")
    assert shape
    memory = Memory(shape, 80 * GIB, shards=NODES * GPUS_PER_NODE)
    for name in COUNTS:
        work = sum(busier_node_flops(lengths, memory) for lengths in paper_steps(name))
        minutes_at_peak = work / (GPUS_PER_NODE * H100.peak_flops) / 60
        best, worst = minutes_at_peak / BEST_MFU, minutes_at_peak / WORST_MFU
        print(f"{name}: {best:.1f} to {worst:.1f} minutes (a model)")
        if name in PUBLISHED_MINUTES:
            published = PUBLISHED_MINUTES[name]
            print(f"  {published / worst:.2f}x to {published / best:.2f}x the speed of the paper's {published} minutes")
            print(f"  twice that speed would take an MFU of {minutes_at_peak / (published / 2):.0%}")


if __name__ == "__main__":
    main()
