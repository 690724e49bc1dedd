"""Whole and streaming decoding, from one table of bytes."""

from codecs import utf_8_decode
from collections.abc import Sequence
from typing import Protocol

from tokendock.tokenizer.codec import Codec


class StreamDecoder(Protocol):
    """Decodes one sequence piece by piece. The pieces add up to the whole decoding.

    To continue a prompt, step through it first and drop that text.
    """

    def step(self, ids: Sequence[int]) -> str:
        """The text that `ids` complete."""

    def flush(self) -> str:
        """What is still held back, once the sequence has ended."""


class ByteStream:
    """A `StreamDecoder` that holds back only the first bytes of an unfinished character."""

    def __init__(self, codec: Codec, skip_special_tokens: bool) -> None:
        self._table = codec.text_bytes if skip_special_tokens else codec.token_bytes
        self._unfinished = b""
        self._at_start = codec.strips_leading_space
        self._literal_spaces = codec.literal_spaces

    def step(self, ids: Sequence[int]) -> str:
        table, size = self._table, len(self._table)
        if len(ids) and min(ids) < 0:
            raise ValueError(f"Token ids cannot be negative, but got {min(ids)}.")
        # Ids past the end, where a model pads its width, have no bytes.
        data = b"".join([table[i] for i in ids if i < size])
        if self._at_start and data:  # Drops the space that encoding put before the text.
            self._at_start = False
            if next(i for i in ids if i < size and table[i]) not in self._literal_spaces:
                data = data.removeprefix(b" ")
        text, used = utf_8_decode(data := self._unfinished + data, "replace", False)
        self._unfinished = data[used:]
        return text

    def flush(self) -> str:
        unfinished, self._unfinished = self._unfinished, b""
        return unfinished.decode(errors="replace")
