"""From a setting of the job to the function that carries it out."""

from functools import partial
from pkgutil import resolve_name

from s1hpc.generate.runner import BoundMethod
from s1hpc.settings.methods import MethodSetting


def bind(setting: MethodSetting, max_tokens: int | None = None) -> BoundMethod:
    name = setting.use.replace("-", "_")
    function = resolve_name(f"s1hpc.methods.{name}:{name}")
    return BoundMethod(label=setting.name, function=partial(function, **setting.parameters), max_tokens=max_tokens)
