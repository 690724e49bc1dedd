"""Keeps a command's results apart from whatever an engine prints."""

import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO


def printable(text: str) -> str:
    """Shows control characters as escapes, so that a file's text cannot act on the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


@contextmanager
def reserved_stdout() -> Iterator[TextIO]:
    """Yields the real stdout, and meanwhile sends all else, child processes too, to stderr."""
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
    os.environ.setdefault("VLLM_LOGGING_STREAM", "ext://sys.stderr")
    sys.stdout.flush()
    with os.fdopen(os.dup(1), "w", encoding="utf-8", newline="") as results:
        os.dup2(2, 1)
        try:
            yield results
        finally:
            sys.stdout.flush()
            os.dup2(results.fileno(), 1)


@contextmanager
def progress_bar(total: int | None, *, is_shown: bool) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes how much is done."""
    if not is_shown:
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Working", total=total)
        yield lambda done: bar.update(task, completed=done)


class WarningHandler(logging.Handler):
    """Looks up stderr each time, since a progress bar replaces it to keep text off its line."""

    def emit(self, record: logging.LogRecord) -> None:
        print(f"warning: {printable(record.getMessage())}", file=sys.stderr)


def end_cleanly_on_signals() -> None:
    """Has `kill` and a closed terminal do as Ctrl-C does, so that no temporary folder is left."""
    for name in ("SIGTERM", "SIGHUP"):
        if (
            hasattr(signal, name)
            and signal.getsignal(number := getattr(signal, name)) == signal.SIG_DFL
        ):
            signal.signal(number, signal.default_int_handler)
