"""Whole and streaming decoding, from one table of bytes."""

from codecs import utf_8_decode
from collections.abc import Iterable, Sequence
from typing import Protocol


class StreamDecoder(Protocol):
    """Decodes one sequence piece by piece. The pieces add up to the whole decoding.

    To continue a prompt, step through it first and drop that text.
    """

    def step(self, ids: Sequence[int]) -> str:
        """The text that `ids` complete."""

    def flush(self) -> str:
        """What is still held back, once the sequence has ended."""


class ByteTable:
    """The bytes of each id. Ids past its end, where a model pads its width, have none."""

    def __init__(
        self, token_bytes: Sequence[bytes], skipped: Iterable[int], strips_leading_space: bool
    ) -> None:
        self.token_bytes = list(token_bytes)
        for token_id in skipped:
            self.token_bytes[token_id] = b""
        self.strips_leading_space = strips_leading_space

    def join(self, ids: Sequence[int]) -> bytes:
        if (lowest := min(ids, default=0)) < 0:
            raise ValueError(f"Token ids cannot be negative, but got {lowest}.")
        table = self.token_bytes
        return b"".join([table[token_id] for token_id in ids if token_id < len(table)])

    def decode(self, ids: Sequence[int]) -> str:
        text = self.join(ids).decode(errors="replace")
        return text.removeprefix(" ") if self.strips_leading_space else text


class ByteStream:
    """A `StreamDecoder` that holds back only the first bytes of an unfinished character."""

    __slots__ = ("_at_start", "_table", "_unfinished")

    def __init__(self, table: ByteTable) -> None:
        self._table = table
        self._unfinished = b""
        self._at_start = table.strips_leading_space

    def step(self, ids: Sequence[int]) -> str:
        data = self._unfinished + self._table.join(ids)
        text, used = utf_8_decode(data, "replace", False)
        self._unfinished = data[used:]
        if self._at_start and data:
            self._at_start = False
            return text.removeprefix(" ")
        return text

    def flush(self) -> str:
        unfinished, self._unfinished = self._unfinished, b""
        return unfinished.decode(errors="replace")
