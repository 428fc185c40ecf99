"""Runs a user's file so that it can import the modules beside it, as a script could."""

import builtins
import importlib
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

SCRIPT_NAME = "<run_path>"


class Neighbours(Loader):
    """One file and its modules. They are its own, since two files may each have a `utils.py`.

    Given a `copy` of the folder, it runs the code that lies there, under the paths of the originals.
    """

    def __init__(self, folder: Path, copy: Path | None = None) -> None:
        self._folder = folder
        self._code_folder = copy or folder
        self._search_path = list(dict.fromkeys([str(self._code_folder), str(folder)]))
        self._names = {path.name for path in self._code_folder.glob("*")}
        self._modules: dict[str, ModuleType] = {}
        self._is_importable = False
        self._import_lock = threading.RLock()
        importlib.invalidate_caches()

    def run(self, file_name: str) -> ModuleType:
        """Run a file of the folder afresh."""
        script = module_from_spec(self._spec(SCRIPT_NAME, self._code_folder / file_name, None))
        sys.modules[SCRIPT_NAME] = script  # A dataclass looks for its module.
        try:
            with self.importable():
                self.exec_module(script)
        finally:
            del sys.modules[SCRIPT_NAME]
        return script

    @contextmanager
    def importable(self) -> Iterator[None]:
        """Makes the modules importable, and hides them again."""
        others = set(sys.modules)
        sys.path[:0] = self._search_path
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        for name, module in self._modules.items():
            sys.modules.setdefault(name, module)
        self._is_importable = True
        try:
            yield
        finally:
            self._is_importable = False
            new = sys.modules.keys() - others
            own_packages = {name for name in new if self._is_neighbour(name)}
            for name in new:
                if name.partition(".")[0] in own_packages:
                    self._modules[name] = sys.modules.pop(name)
            sys.meta_path.remove(self)
            for folder in self._search_path:
                sys.path.remove(folder)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """For Python's import system: claims the source files that it would find in the folder."""
        if not self._may_hold(name):
            return None
        found = PathFinder.find_spec(name, path)
        if found is None or found.origin is None:
            return None
        file = Path(found.origin)
        own = self._code_folder.joinpath(*name.split("."))
        if file not in (own.with_suffix(".py"), own / "__init__.py"):
            return None
        return self._spec(name, file, found.submodule_search_locations)

    def exec_module(self, module: ModuleType) -> None:
        """For Python's import system. No bytecode is used: it hides an edit that keeps a file's size and second."""
        assert module.__spec__
        assert module.__file__
        source = module.__spec__.loader_state.read_bytes()
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        exec(compile(source, module.__file__, "exec", dont_inherit=True), vars(module))

    def _spec(self, name: str, file: Path, package_folders: list[str] | None) -> ModuleSpec:
        original = self._folder / file.relative_to(self._code_folder)
        spec = spec_from_file_location(name, original, loader=self, submodule_search_locations=package_folders)
        assert spec
        spec.loader_state = file
        return spec

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        """The `import` statement of the user's code, which a coroutine or a thread may reach at any time."""
        if level == 0 and not self._may_hold(name):
            return builtins.__import__(name, globals, locals, fromlist, level)
        with self._import_lock, ExitStack() as stack:
            if not self._is_importable:
                stack.enter_context(self.importable())
            return builtins.__import__(name, globals, locals, fromlist, level)

    def _may_hold(self, name: str) -> bool:
        top = name.partition(".")[0]
        return top in self._names or f"{top}.py" in self._names

    def _is_neighbour(self, name: str) -> bool:
        """Whether this is a top-level module or package from the folder."""
        if name in self._modules:
            return True
        spec = getattr(sys.modules[name], "__spec__", None)
        if spec is None or "." in name:
            return False
        is_module = spec.origin == str(self._folder / f"{name}.py")
        package_folders = spec.submodule_search_locations or ()
        is_package = any(str(Path(folder, name)) in package_folders for folder in self._search_path)
        return is_module or is_package
