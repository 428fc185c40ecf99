"""Lets a user's grader import the modules beside it, as a script could."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType


class Neighbours:
    """One grader's modules. They are its own, since two graders may each have a `utils.py`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._modules: dict[str, ModuleType] = {}
        importlib.invalidate_caches()

    @contextmanager
    def importable(self) -> Iterator[None]:
        """Makes the modules importable, and hides them again. Each call needs it, since a function may import too."""
        others = set(sys.modules)
        wrote_no_bytecode = sys.dont_write_bytecode
        sys.dont_write_bytecode = True  # Bytecode hides an edit that keeps a file's size and second.
        sys.path.insert(0, str(self._folder))
        for name, module in self._modules.items():
            sys.modules.setdefault(name, module)
        try:
            yield
        finally:
            new = sys.modules.keys() - others
            own_packages = {name for name in new if self._is_neighbour(name)}
            for name in new:
                if name.partition(".")[0] in own_packages:
                    self._modules[name] = sys.modules.pop(name)
            sys.path.remove(str(self._folder))
            sys.dont_write_bytecode = wrote_no_bytecode

    def _is_neighbour(self, name: str) -> bool:
        """Whether this is a top-level module or package from the grader's folder."""
        if name in self._modules:
            return True
        spec = getattr(sys.modules[name], "__spec__", None)
        if spec is None or "." in name:
            return False
        is_module = spec.origin == str(self._folder / f"{name}.py")
        package_folders = spec.submodule_search_locations
        is_package = package_folders is not None and str(self._folder / name) in package_folders
        return is_module or is_package
