"""Keeps a command's results apart from whatever an engine prints."""

import os
import sys
from collections.abc import Iterator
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
