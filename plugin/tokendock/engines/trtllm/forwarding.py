"""Lets a wrapper pass a type check that only a transformers tokenizer passes."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, TypeVar

Wrapper = TypeVar("Wrapper", bound=type)


def forwards_to(attribute: str) -> Callable[[Wrapper], Wrapper]:
    """Sends every public member that the class does not define itself to the wrapped tokenizer.

    That includes inherited members, which would run on a base that was never initialised.
    """

    def missing(self: Any, name: str) -> Any:
        if name.startswith("_") or name == attribute:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(getattr(self, attribute), name)

    def decorate(cls: Wrapper) -> Wrapper:
        public = {name for name in dir(cls) if not name.startswith("_")}
        for name in (public | {"__call__", "__len__"}) - vars(cls).keys():
            setattr(cls, name, property(attrgetter(f"{attribute}.{name}")))
        cls.__getattr__ = missing  # type: ignore[attr-defined]
        cls.__setattr__ = object.__setattr__  # type: ignore[method-assign, assignment]
        cls.__repr__ = lambda self: f"{cls.__name__}({getattr(self, attribute).name_or_path!r})"  # type: ignore[method-assign, assignment, misc]
        return cls

    return decorate
