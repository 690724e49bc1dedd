"""An object in a process of its own, since vLLM picks its platform as it is imported."""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, Self

from tests.engine import engine_env

_held: list[Any] = []


class Remote:
    """It is made in the background, so that several can start side by side."""

    def __init__(self, make: Callable[..., Any], *arguments: Any) -> None:
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._made = self._process.submit(_make, engine_env(), make, *arguments)

    def call(self, method: str, *arguments: Any) -> Any:
        self._made.result()
        return self._process.submit(_call, method, *arguments).result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.submit(_end)
        self._process.shutdown()


def _make(environment: dict[str, str], make: Callable[..., Any], *arguments: Any) -> None:
    os.environ.update(environment)
    os.dup2(2, 1)  # Keeps an engine's log out of the table.
    _held.append(make(*arguments))


def _call(method: str, *arguments: Any) -> Any:
    return getattr(_held[0], method)(*arguments)


def _end() -> None:
    """Or this process would wait for an engine's for ever."""
    for child in multiprocessing.active_children():
        child.kill()
