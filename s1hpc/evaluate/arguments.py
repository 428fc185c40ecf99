"""Checks a setting's arguments against the signature of its method."""

import inspect
import json
from collections.abc import Callable
from difflib import get_close_matches
from inspect import Parameter
from types import SimpleNamespace
from typing import Any, get_type_hints

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from s1hpc.errors import UserError
from s1hpc.settings.functions import is_users_function
from s1hpc.settings.methods import MethodSetting

BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD, Parameter.VAR_POSITIONAL)
BY_NAME = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
TYPE_BY_DEFAULT: dict[type, Any] = {int: int | float | None, float: int | float | None, bool: bool | None}
"""For a parameter without an annotation."""


def checked_arguments(function: Callable[..., Any], setting: MethodSetting) -> dict[str, Any]:
    """The arguments in the types that the function declares. A user's function is still its name."""
    about = f"method {setting.label}"
    parameters = list(inspect.signature(function).parameters.values())
    if not parameters or parameters[0].kind not in BY_POSITION:
        raise UserError(f"{about}: its first parameter must be the problem")
    declared = {parameter.name: parameter for parameter in parameters[1:] if parameter.kind in BY_NAME}
    takes_any = parameters[-1].kind is Parameter.VAR_KEYWORD

    for name in setting.parameters:
        if name not in declared and not takes_any:
            raise UserError(f"{about} has no argument {name}; {_instead_of(name, list(declared))}")
    arguments = dict(setting.parameters)
    for name, parameter in declared.items():
        if name in arguments:
            arguments[name] = _typed(arguments[name], _adapter(function, parameter), f"{about}: {name}")
        elif parameter.default is Parameter.empty:
            raise UserError(f"{about} needs the argument {name}; give it a value")
    return arguments


def _instead_of(name: str, declared: list[str]) -> str:
    close = get_close_matches(name, [*declared, "grid", "name"], n=1)
    if close:
        return f"did you mean {close[0]}?"
    if not declared:
        return "it takes none"
    return f"it takes {', '.join(declared)}"


def _adapter(function: Callable[..., Any], parameter: Parameter) -> TypeAdapter[Any]:
    """An annotation that cannot be resolved or checked allows any value."""
    if parameter.annotation is Parameter.empty:
        return TypeAdapter(TYPE_BY_DEFAULT.get(type(parameter.default), Any))
    # Alone, since another parameter's annotation may name what only a type checker imports.
    annotated = SimpleNamespace(__annotations__={"value": parameter.annotation})
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    try:
        annotation = get_type_hints(annotated, namespace, include_extras=True)["value"]
        if parameter.default is None:
            annotation |= None
        adapter: TypeAdapter[Any] = TypeAdapter(annotation)
        adapter.rebuild()
    except (NameError, AttributeError, SyntaxError, TypeError, PydanticUserError):
        return TypeAdapter(Any)
    return adapter


def _typed(value: Any, adapter: TypeAdapter[Any], about: str) -> Any:
    """Strictly, as JSON: a whole number is a float and a list a tuple, but text is never a number."""
    try:
        if is_users_function(value):
            adapter.validate_python(lambda: None, strict=True)
            return value
        return adapter.validate_json(json.dumps(value), strict=True)
    except ValidationError as failure:
        raise UserError(f"{about} is {value!r}: {_demand(value, adapter, failure)}") from None


def _demand(value: Any, adapter: TypeAdapter[Any], failure: ValidationError) -> str:
    errors = failure.errors()
    if any(error["type"] == "callable_type" for error in errors):
        return "should be a function of yours, as file.py:function"
    demands = [error["msg"].removeprefix("Value error, ").removeprefix("Input ") for error in errors]
    demand = ", or ".join(dict.fromkeys(demands))
    try:
        meant = adapter.validate_python(value)
    except ValidationError:
        return demand
    if not isinstance(meant, int | float):
        return demand
    if isinstance(value, str):
        return f"{demand}; write {json.dumps(meant)}, without quotes"
    return f"{demand}; write {json.dumps(meant)}"
