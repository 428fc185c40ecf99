"""Where the pool's rows went, in numbers."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import count

from s1hpc.curate.pool import Row, kept
from s1hpc.curate.selection import Candidate
from s1hpc.errors import UserError
from s1hpc.settings.curate import Curate

REASONS = ("contaminated", "incomplete", "format", "too_long", "duplicate", "too_easy", "not_correct", "not_drawn")
MOST_BINS = 25


def dropped(rows: Iterable[Row], settings: Curate) -> dict[str, int]:
    counts = Counter(row.reason for row in rows)
    return {reason: counts[reason] for reason in REASONS if reason != "not_correct" or settings.only_correct}


def require_enough(rows: Sequence[Row], settings: Curate) -> None:
    left = len(kept(rows))
    if left >= (1 if settings.selection == "full" else settings.size):
        return
    commonest = Counter(row.detail for row in rows if row.reason == "incomplete").most_common(1)
    notes = {"incomplete": f" ({commonest[0][1]} with {commonest[0][0]!r})"} if commonest else {}
    losses = [f" - {n} {reason}{notes.get(reason, '')}" for reason, n in dropped(rows, settings).items() if n]
    fix = f"set curate.size={left} or add rows" if left else "see how the pool is read with `s1hpc inspect`"
    raise UserError(
        f"too few rows for curate.size {settings.size}: pool {len(rows)}{''.join(losses)} = {left} left; {fix}"
    )


def domain_mix(candidates: Sequence[Candidate], chosen: Collection[str]) -> dict[str, dict[str, int]]:
    offered = Counter(candidate.domain for candidate in candidates)
    taken = Counter(candidate.domain for candidate in candidates if candidate.id in chosen)
    order = sorted(offered, key=lambda name: (-taken[name], -offered[name], name))
    return {name: {"candidates": offered[name], "selected": taken[name]} for name in order}


def length_histogram(candidates: Sequence[Candidate], chosen: Collection[str]) -> dict[str, list[int]]:
    """Bins of a round width; each holds its lower edge and not its upper one."""
    longest = max(candidate.tokens for candidate in candidates)
    widths = (digit * 10**power for power in count() for digit in (1, 2, 5))
    width = next(width for width in widths if longest < MOST_BINS * width)
    bins = range(longest // width + 1)
    offered = Counter(candidate.tokens // width for candidate in candidates)
    taken = Counter(candidate.tokens // width for candidate in candidates if candidate.id in chosen)
    return {
        "edges": [width * index for index in range(len(bins) + 1)],
        "candidates": [offered[index] for index in bins],
        "selected": [taken[index] for index in bins],
    }
