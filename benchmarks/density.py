"""How tightly a package is written: `python benchmarks/density.py [FOLDER]...`, by default for s1hpc."""

import ast
import sys
from collections import Counter
from pathlib import Path

KINDS = {
    "walrus operators": (ast.NamedExpr,),
    "conditional expressions": (ast.IfExp,),
    "comprehensions": (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp),
}


def count(folder: Path) -> Counter[str]:
    counts: Counter[str] = Counter()
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.stmt):
                counts["statements"] += 1
            counts.update(name for name, types in KINDS.items() if isinstance(node, types))
    return counts


if __name__ == "__main__":
    for name in sys.argv[1:] or [str(Path(__file__).parent.parent / "s1hpc")]:
        counts = count(Path(name))
        rates = ", ".join(f"{1000 * counts[kind] / counts['statements']:.1f} {kind}" for kind in KINDS)
        print(f"{name}: {counts['statements']:,} statements; for each 1,000: {rates}")
