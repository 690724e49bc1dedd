"""Finds and wraps an engine's private parts, and fails loudly where the engine has changed one."""

import inspect
from collections.abc import Callable
from functools import WRAPPER_ASSIGNMENTS, wraps
from pkgutil import resolve_name
from typing import Any

_OURS = "_from_tokendock"


class ChangedEngineError(RuntimeError):
    def __str__(self) -> str:
        return f"tokendock relies on {self.args[0]}, which this build of the engine has changed."


def part(name: str, *parameters: str) -> Any:
    """The object of a dotted name. If `parameters` are given, it must start with them."""
    try:
        found = resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise ChangedEngineError(name) from error
    if parameters and tuple(inspect.signature(found).parameters)[: len(parameters)] != parameters:
        raise ChangedEngineError(name)
    return found


def wrap(name: str, around: Callable[..., Any], *parameters: str) -> None:
    """Replaces a function, once. `around` gets the original, and then each call's arguments."""
    if hasattr(stock := part(name, *parameters), _OURS):
        return

    @wraps(stock, (*WRAPPER_ASSIGNMENTS, "cache_clear", "cache_info"))
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        return around(stock, *arguments, **keywords)

    setattr(wrapper, _OURS, True)
    owner, _, attribute = name.rpartition(".")
    is_static = isinstance(inspect.getattr_static(part(owner), attribute), staticmethod)
    setattr(part(owner), attribute, staticmethod(wrapper) if is_static else wrapper)
