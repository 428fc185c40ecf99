"""The modules beside a Python file that it imports, found without running any of them."""

import ast
from collections.abc import Iterator
from pathlib import Path

IMPORTING_FUNCTIONS = {"import_module", "__import__"}


def local_modules(script: Path) -> set[Path]:
    """Every file in or below the script's folder that it may import, directly or through others."""
    found = {script}
    unread = [script]
    while unread:
        for folder, name in _imports(unread.pop(), script.parent):
            new = set(_files(folder, name)) - found
            found |= new
            unread += new
    return found - {script}


def _imports(file: Path, root: Path) -> Iterator[tuple[Path, str]]:
    """Each dotted name that the file imports, after the folder in which the search for it starts."""
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):  # Whoever imports the file reports that.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((root, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            folder = root
            if node.level:
                folder = file.parents[min(node.level, len(file.parents)) - 1]
            for alias in node.names:  # A name may be a submodule.
                yield folder, f"{node.module or ''}.{alias.name}"
        elif isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] in IMPORTING_FUNCTIONS:
            names = [argument.value for argument in node.args[:1] if isinstance(argument, ast.Constant)]
            yield from ((root, str(name)) for name in names)


def _files(folder: Path, name: str) -> Iterator[Path]:
    """The module of this dotted name, and the packages on the way to it."""
    if name.partition(".")[0] == "s1hpc":  # A script may lie in a checkout.
        return
    for part in filter(None, name.split(".")):
        if part == "*":
            yield from folder.glob("*.py")
            return
        candidates = [folder / f"{part}.py", folder / part / "__init__.py"]
        yield from (file for file in candidates if file.is_file())
        folder /= part
