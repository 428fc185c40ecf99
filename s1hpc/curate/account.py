"""Where the pool's rows went, in numbers."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from s1hpc.curate.pool import PoolRow, kept
from s1hpc.curate.selection import Candidate
from s1hpc.errors import UserError
from s1hpc.settings.curate import Curate

REASONS = ("contaminated", "incomplete", "format", "too_long", "duplicate", "too_easy", "not_correct", "not_drawn")
MOST_BINS = 25


def dropped(rows: Iterable[PoolRow], settings: Curate) -> dict[str, int]:
    counts = Counter(row.reason for row in rows)
    reasons = list(REASONS)
    if not settings.only_correct:
        reasons.remove("not_correct")
    return {reason: counts[reason] for reason in reasons}


def require_enough(rows: Sequence[PoolRow], settings: Curate) -> None:
    left = len(kept(rows))
    needed = 1 if settings.selection == "full" else settings.size
    if left >= needed:
        return
    funnel = f"pool {len(rows)}"
    for reason, count in dropped(rows, settings).items():
        if not count:
            continue
        funnel += f" - {count} {reason}"
        if reason == "incomplete":
            details = Counter(row.detail for row in rows if row.reason == "incomplete")
            commonest, times = details.most_common(1)[0]
            funnel += f" ({times} with {commonest!r})"
    fix = f"set curate.size={left} or add rows" if left else "see how the pool is read with `s1hpc inspect`"
    raise UserError(f"too few rows for curate.size {settings.size}: {funnel} = {left} left; {fix}")


def domain_mix(candidates: Sequence[Candidate], chosen: Collection[str]) -> dict[str, dict[str, int]]:
    offered = Counter(candidate.domain for candidate in candidates)
    taken = Counter(candidate.domain for candidate in candidates if candidate.id in chosen)
    order = sorted(offered, key=lambda name: (-taken[name], -offered[name], name))
    return {name: {"candidates": offered[name], "selected": taken[name]} for name in order}


def length_histogram(candidates: Sequence[Candidate], chosen: Collection[str]) -> dict[str, list[int]]:
    """Bins of a round width; each holds its lower edge and not its upper one."""
    longest = max(candidate.tokens for candidate in candidates)
    width = _bin_width(longest)
    bins = range(longest // width + 1)
    offered = Counter(candidate.tokens // width for candidate in candidates)
    taken = Counter(candidate.tokens // width for candidate in candidates if candidate.id in chosen)
    return {
        "edges": [width * index for index in range(len(bins) + 1)],
        "candidates": [offered[index] for index in bins],
        "selected": [taken[index] for index in bins],
    }


def _bin_width(longest: int) -> int:
    """The first of 1, 2, 5, 10, 20, 50 ... at which `MOST_BINS` hold all lengths."""
    power_of_ten = 1
    while True:
        for digit in (1, 2, 5):
            width = digit * power_of_ten
            if longest < MOST_BINS * width:
                return width
        power_of_ten *= 10
