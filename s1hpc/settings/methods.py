"""An entry of `eval.methods`: one curve of a test-time method."""

import json
import re
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field, JsonValue, model_validator

from s1hpc.settings.base import OneOrMany, Settings

BUILT_IN_METHODS = (
    *("budget-forcing", "plain", "vote", "rejection", "prompted", "rebase"),
    *("adaptive-consistency", "early-stopping-consistency", "shortest"),
    *("dynasor", "deer", "deepconf", "parallel-probe"),
)
"""Each is a file of `s1hpc/methods`, with a function of the same name."""
USERS_FUNCTION = re.compile(r"(?P<file>.+\.py):(?P<function>\w+)")


@dataclass(frozen=True, kw_only=True)
class MethodSetting:
    """One point of a curve: a method with all of its arguments."""

    name: str
    curve: str
    use: str
    parameters: dict[str, Any]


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
        if self.use not in BUILT_IN_METHODS and not USERS_FUNCTION.fullmatch(self.use):
            raise ValueError(f"there is no method {self.use}; give file.py:function, or {', '.join(BUILT_IN_METHODS)}")
        for argument in self.grid:
            if argument in self.arguments:
                raise ValueError(f"{argument} is both an argument and in the grid; remove one")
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


def without_folder(value: object) -> object:
    """A user's function as `file.py:function`. Where its file lies is part of no name and no key."""
    if isinstance(value, str) and USERS_FUNCTION.fullmatch(value):
        return Path(value).name
    return value


def _in_a_name(value: object) -> str:
    value = without_folder(value)
    if isinstance(value, str) and re.fullmatch(r"[A-Za-z][\w.:-]*", value):
        return value
    return json.dumps(value, ensure_ascii=False)
