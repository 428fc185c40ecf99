"""What the trial calls in place of a function that is a method's argument. A scorer may need a GPU, or a server."""

import ast
from collections.abc import Callable
from typing import Any


class StandIn:
    """Checks the arguments of its first call, and then ends the trial, since it cannot know what to return."""

    def __init__(self, name: str, source: str) -> None:
        self.was_reached = False
        self._check_arguments = _without_body(name, source)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        self._check_arguments(*arguments, **keywords)
        self.was_reached = True
        raise NotImplementedError


def _without_body(name: str, source: str) -> Callable[..., None]:
    """A function with the parameters of the one in `source`, which is not run. If they are unclear, it takes any."""
    functions = [node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    definitions = [function for function in functions if function.name == name]
    if len(definitions) != 1 or definitions[0].decorator_list:
        return lambda *arguments, **keywords: None

    parameters = definitions[0].args
    for node in ast.walk(parameters):
        if isinstance(node, ast.arg):
            node.annotation = None
    parameters.defaults = [ast.Constant(None) for _ in parameters.defaults]
    parameters.kw_defaults = [ast.Constant(None) if default else None for default in parameters.kw_defaults]
    empty: Callable[..., None] = eval(f"lambda {ast.unparse(parameters)}: None")
    empty.__qualname__ = name
    return empty
