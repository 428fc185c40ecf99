"""How long it takes to try each method on the scripted model: `python benchmarks/method_trial.py`."""

import sys
import time

from s1hpc.evaluate.trial import try_methods
from s1hpc.settings.evaluate import Eval
from s1hpc.settings.methods import BUILT_IN_METHODS


def main(uses: list[str]) -> None:
    print("| Method, with its defaults | CPU-seconds | Scores of thinking | Of answers |\n|---|--:|---|---|")
    for use in uses:
        settings = Eval.model_validate({"benchmarks": "sums", "temperature": 0.6, "methods": use})
        start = time.process_time()
        scores = try_methods(settings.method_settings(), settings)
        print(f"| {use} | {time.process_time() - start:.3f} | {scores.thinking} | {scores.answers} |")


if __name__ == "__main__":
    main(sys.argv[1:] or [use for use in BUILT_IN_METHODS if use != "rebase"])
