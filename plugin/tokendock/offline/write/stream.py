"""Results on stdout."""

import re
from collections.abc import Iterator, Sequence
from typing import TextIO

from tokendock.offline.row import Row
from tokendock.offline.write.formats import Formatter

_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)")


class Stream:
    def __init__(self, stdout: TextIO) -> None:
        self._stdout, self._is_first = stdout, True

    def due(self, rows: Iterator[Row]) -> Iterator[tuple[int, Row]]:
        return enumerate(rows)

    def begin(self, formatter: Formatter) -> None:
        self._formatter = formatter
        self._print(formatter.head)

    def write(self, rows: Sequence[Row]) -> None:
        text = self._formatter.text(rows, is_first=self._is_first)
        self._is_first = self._is_first and not text
        self._print(text)

    def finish(self) -> None:
        self._print(self._formatter.tail)

    def _print(self, text: str) -> None:
        if self._stdout.isatty():  # A file's control characters would act on the terminal.
            text = _CONTROL.sub(lambda control: ascii(control[0])[1:-1], text)
        print(text, end="", file=self._stdout, flush=True)
