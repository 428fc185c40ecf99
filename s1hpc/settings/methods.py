"""An entry of `eval.methods`: one curve of a test-time method."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import product
from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field, JsonValue, model_validator

from s1hpc.settings.base import OneOrMany, Settings
from s1hpc.settings.functions import is_users_function, without_folder
from s1hpc.store.transcripts import BASELINE_PREFIX

BUILT_IN_METHODS = (
    *("budget-forcing", "plain", "vote", "rejection", "prompted", "rebase"),
    *("adaptive-consistency", "early-stopping-consistency", "shortest"),
    *("dynasor", "deer", "deepconf", "parallel-probe"),
)
"""Each is a file of `s1hpc/methods`, with a function of the same name."""


@dataclass(frozen=True, kw_only=True)
class MethodSetting:
    """One point of a curve: a method with all of its arguments."""

    name: str
    curve: str
    use: str
    parameters: dict[str, Any]

    @property
    def is_built_in(self) -> bool:
        return self.use in BUILT_IN_METHODS

    @property
    def users_functions(self) -> list[str]:
        """Each `file.py:function` that it names, as the method or as an argument."""
        return [value for value in (self.use, *self.parameters.values()) if is_users_function(value)]

    @property
    def label(self) -> str:
        """For messages: its name, and the user's files."""
        if not self.users_functions:
            return self.name
        return f"{self.name} [{', '.join(users_files([self]))}]"


class MethodEntry(Settings):
    """Every other key is an argument of the function. A plain string stands for `use`."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue]

    use: str
    """A built-in method, or your own as `file.py:function`."""
    name: Annotated[str, Field(min_length=1)] | None = None
    """The curve's label. By default the built-in's or the function's name."""
    grid: dict[str, Annotated[list[JsonValue], OneOrMany, Field(min_length=1)]] = {}
    """Arguments with several values. Each combination is a setting."""

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, value: Any) -> Any:
        return {"use": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.use not in BUILT_IN_METHODS and not is_users_function(self.use):
            close = get_close_matches(self.use, BUILT_IN_METHODS, n=1)
            if close and ".py" not in self.use:
                raise ValueError(f"there is no method {self.use}; did you mean {close[0]}?")
            raise ValueError(f"there is no method {self.use}; give file.py:function, or {', '.join(BUILT_IN_METHODS)}")
        if self.curve.startswith(BASELINE_PREFIX):
            raise ValueError(f"the report keeps the name {self.curve} for its own votes; give another name")
        for argument in self.grid:
            if argument in self.arguments:
                raise ValueError(f"{argument} is both an argument and in the grid; remove one")
        for argument, values in self.grid.items():
            distinct = {json.dumps(value) for value in values}
            if len({_in_a_name(value) for value in values}) < len(distinct):
                raise ValueError(f"two values of {argument} have the same file name and function; rename one")
        return self

    @property
    def arguments(self) -> dict[str, JsonValue]:
        return self.__pydantic_extra__

    @property
    def curve(self) -> str:
        return self.name or self.use.rpartition(":")[2]

    def settings(self) -> list[MethodSetting]:
        """Each is named by the curve and its values of the grid, as in `vote(k=16)`."""
        by_name = {}
        for values in product(*self.grid.values()):
            point = dict(zip(self.grid, values, strict=True))
            name = self.curve
            if point:
                name += f"({', '.join(f'{key}={_in_a_name(value)}' for key, value in point.items())})"
            by_name[name] = MethodSetting(name=name, curve=self.curve, use=self.use, parameters=self.arguments | point)
        return list(by_name.values())


def users_files(settings: Iterable[MethodSetting]) -> list[str]:
    """Each file once."""
    functions = [function for setting in settings for function in setting.users_functions]
    return list(dict.fromkeys(function.rpartition(":")[0] for function in functions))


def _in_a_name(value: object) -> str:
    value = without_folder(value)
    if isinstance(value, str) and re.fullmatch(r"[A-Za-z][\w.:-]*", value):
        return value
    return json.dumps(value, ensure_ascii=False)
