"""Loads the user's own functions, each named as `file.py:function`."""

import symtable
from collections.abc import Callable, Collection, Mapping
from difflib import get_close_matches
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any

from s1hpc.errors import UserError
from s1hpc.store.neighbours import Neighbours


class UserCode:
    """Runs each file once, however many of its functions are wanted."""

    def __init__(self, copies: Mapping[str, str] | None = None) -> None:
        """`copies` are run in place of the files whose paths they are listed under."""
        self._copies = copies or {}
        self._neighbours: dict[Path, Neighbours] = {}
        self._modules: dict[Path, ModuleType] = {}

    def function(self, name: str, purpose: str, example: str) -> Callable[..., Any]:
        """`purpose` starts each message, and `example` is the first line of such a function."""
        file, attribute = _split(name, purpose)
        if file not in self._modules:
            try:
                self._modules[file] = self.neighbours(name).run(file.name)
            except (Exception, SystemExit) as error:
                raise _unloadable(purpose, error) from error
        members = vars(self._modules[file])
        function: Callable[..., Any] | None = members.get(attribute)
        if not callable(function):
            functions = [key for key, member in members.items() if callable(member)]
            raise _no_such_function(purpose, attribute, functions, example)
        return function

    def source(self, name: str, purpose: str, example: str) -> str:
        """Of the function's file, with as much of what `function` checks as can be told without running it."""
        file, attribute = _split(name, purpose)
        try:
            source = decode_source(self._code_file(file).read_bytes())
            defined = symtable.symtable(source, str(file), "exec").get_identifiers()
        except (OSError, SyntaxError, ValueError) as error:
            raise _unloadable(purpose, error) from error
        if attribute not in defined and "import *" not in source:
            raise _no_such_function(purpose, attribute, list(defined), example)
        return source

    def neighbours(self, name: str) -> Neighbours:
        """Those of a function's file."""
        file, _ = _split(name, name)
        if file not in self._neighbours:
            self._neighbours[file] = Neighbours(file.parent, copy=self._code_file(file).parent)
        return self._neighbours[file]

    def _code_file(self, file: Path) -> Path:
        return Path(self._copies.get(str(file), file))


def one_line(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())


def _split(name: str, purpose: str) -> tuple[Path, str]:
    path, _, attribute = name.rpartition(":")
    if not path.endswith(".py") or not attribute.isidentifier():
        raise UserError(f"{purpose}: write it as file.py:function")
    return Path(path).absolute(), attribute


def _unloadable(purpose: str, error: BaseException) -> UserError:
    return UserError(f"{purpose}: cannot load the file: {one_line(error)}")


def _no_such_function(purpose: str, attribute: str, defined: Collection[str], example: str) -> UserError:
    close = get_close_matches(attribute, set(defined) - {attribute}, n=1, cutoff=0.8)
    fix = f"did you mean {close[0]}?" if close else f"define `{example}`"
    return UserError(f"{purpose}: the file has no function {attribute}; {fix}")
