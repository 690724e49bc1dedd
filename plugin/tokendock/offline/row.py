"""One row of the input, and what becomes of it."""

from dataclasses import dataclass, field
from typing import Any

from tokendock.offline.cues import Cue


@dataclass(slots=True)
class Row:
    """A reader makes it, a task adds its results, and a writer writes those."""

    line: int
    fields: dict[str, Any] = field(default_factory=dict)
    """The request."""
    id: Any = None
    others: dict[str, Any] = field(default_factory=dict)
    """What the output copies: every column but the main text and the id, under its own name."""
    file_name: str | None = None
    """For a caption, its path within the folder."""
    cue: Cue | None = None
    """For a subtitle, all that stands around its words."""

    results: list[dict[str, Any]] = field(default_factory=list)
    """Each has a `text`."""
    fault: str | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def place(self) -> str:
        return self.file_name or f"line {self.line}"

    def fingerprint(self) -> bytes:
        """What a resumed run must find unchanged."""
        return repr((self.line, self.fields, self.id, self.others, self.cue)).encode()
