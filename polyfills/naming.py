"""Names callables and classes in messages and reports."""

import sys
from typing import Any

_IMMUTABLE_TYPE_FLAG = 1 << 8


def type_name(cls: type) -> str:
    """The name that C messages use, which includes the module for types written in C. It can be traced."""
    if cls.__flags__ & _IMMUTABLE_TYPE_FLAG and cls.__module__ != "builtins":
        return f"{cls.__module__}.{cls.__name__}"
    return cls.__name__


def qualified_name(cls: type) -> str:
    """The name that C messages give with `%T`. It can be traced."""
    return cls.__qualname__ if cls.__module__ in ("builtins", "__main__") else f"{cls.__module__}.{cls.__qualname__}"


def wrong_result(owner: type, method: str, expected: str, result: object) -> TypeError:
    return TypeError(f"{qualified_name(owner)}.{method}() must return {expected}, not {qualified_name(type(result))}")


def name_of(function: Any) -> str:
    """The name by which a user would import `function`."""
    module = getattr(function, "__module__", None)
    name = getattr(function, "__qualname__", None) or repr(function)
    if name.startswith("pybind11_"):
        name = _pybind_name(function)
    return name if module in (None, "builtins") else f"{module}.{name}"


def _pybind_name(function: Any) -> str:
    """pybind11 does not say which class a method belongs to, so look among its module's."""
    name: str = function.__name__
    for cls in getattr(sys.modules.get(getattr(function, "__module__", "")), "__dict__", {}).values():
        if isinstance(cls, type) and getattr(vars(cls).get(name), "__func__", None) is function:
            return f"{cls.__name__}.{name}"
    return name
