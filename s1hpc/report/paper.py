"""Numbers published in "s1: Simple test-time scaling" (Muennighoff et al., arXiv 2501.19393v3).

Accuracies are from its Tables 1, 4 and 5. Mean thinking tokens are from Table 14 or read from Figure 1, whose
points are given here only where their setting is certain.
"""

CREDIT = "Muennighoff et al., arXiv 2501.19393v3"
BASE = {"aime24": 26.7, "math500": 84.0, "gpqa": 49.0}
"""Qwen2.5-32B-Instruct, by plain generation."""

ACCURACY = {
    "s1": {
        "aime24": {"cap500": 0.0, "cap1000": 13.3, "cap2000": 30.0, "cap4000": 43.3, "cap8000": 50.0}
        | {"plain": 50.0, "wait0": 50.0, "wait1": 53.3, "wait2": 53.3, "wait4": 56.7, "wait6": 56.7},
        "math500": {"cap500": 64.0, "cap1000": 80.0, "cap2000": 85.6}
        | {"plain": 92.6, "wait0": 93.0, "wait1": 92.8, "wait2": 93.0, "wait4": 92.2},
        "gpqa": {"cap500": 37.9, "cap1000": 49.5, "cap2000": 51.0}
        | {"plain": 56.6, "wait0": 57.6, "wait1": 59.6, "wait2": 59.6, "wait4": 58.6},
        "aime25": {"plain": 26.7, "wait1": 30.0, "wait2": 33.3, "wait4": 36.7},
    },
    "s1.1": {
        "aime24": {"plain": 56.7, "wait1": 56.7, "wait2": 56.7},
        "math500": {"plain": 94.4, "wait1": 95.4, "wait2": 95.4},
        "gpqa": {"plain": 60.6, "wait1": 62.6, "wait2": 63.6},
        "aime25": {"plain": 50.0, "wait1": 50.0, "wait2": 50.0},
    },
}

THINKING_TOKENS = {
    "s1": {
        "aime24": {"cap500": 500, "cap1000": 1000, "cap2000": 2000, "cap4000": 3933, "cap8000": 5300}
        | {"wait0": 6109, "wait2": 6657, "wait4": 7320},
        "math500": {"cap500": 499, "cap1000": 984, "cap2000": 1814, "wait0": 3298},
        "gpqa": {"cap500": 500, "cap1000": 985, "cap2000": 1742, "wait0": 3510},
    }
}


def published(paper: str, model: str, benchmark: str, setting: str) -> float | None:
    """The paper's counterpart of a cell."""
    if model != "base":
        return ACCURACY[paper].get(benchmark, {}).get(setting)
    if setting == "plain":
        return BASE.get(benchmark)
    return None


def published_curve(paper: str, benchmark: str) -> list[tuple[int, float]]:
    """The mean thinking tokens and accuracy of each setting for which the paper gives both."""
    lengths = THINKING_TOKENS.get(paper, {}).get(benchmark, {})
    return [(tokens, ACCURACY[paper][benchmark][setting]) for setting, tokens in lengths.items()]
