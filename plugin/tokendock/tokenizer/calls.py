"""What one call to a tokenizer has to itself, so that no call changes shared state."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from tokenizers import Encoding
from transformers import BatchEncoding

from tokendock.tokenizer.codec import Codec
from tokendock.tokenizer.framing import Frame, finisher
from tokendock.tokenizer.rendered import Chat


class CallBackend:
    """The backend for one call into transformers.

    transformers sets truncation and padding on its backend before it encodes. On a shared
    backend that races between threads, and the ids would not be the codec's.
    """

    def __init__(
        self, codec: Codec, frame_of: Callable[[str], tuple[Frame, str]], chats: Sequence[Chat]
    ) -> None:
        """`chats`, if there are any, are the rows that the call will bring as text."""
        self.encode_special_tokens = False
        self._codec = codec
        self._frame_of = frame_of
        self._chats = chats
        self._finisher = finisher(None)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._finisher, name)

    def encode_batch(
        self, inputs: Sequence[Any], add_special_tokens: bool, is_pretokenized: bool
    ) -> list[Encoding]:
        rows = [
            self._encode(row, add_special_tokens, is_pretokenized) for row in self._chats or inputs
        ]
        if (padding := self._finisher.padding) and padding["length"] is None:
            longest = max(map(len, rows), default=0)
            options = ("direction", "pad_id", "pad_type_id", "pad_token")
            for row in rows:
                row.pad(longest, **{option: padding[option] for option in options})
        return rows

    def _encode(self, row: Any, add_special_tokens: bool, is_pretokenized: bool) -> Encoding:
        is_words = is_pretokenized and all(isinstance(word, str) for word in row)
        first, *second = [row] if isinstance(row, str | Chat) or is_words else row
        if add_special_tokens and isinstance(first, str):
            frame, first = self._frame_of(first)
        else:
            frame, _ = self._frame_of("")
        self._finisher.post_processor = frame.processor
        texts = [text if isinstance(text, str | Chat) else list(text) for text in (first, *second)]
        parts = [self._codec.encode_with_offsets(t, self.encode_special_tokens) for t in texts]
        return self._finisher.post_process(*parts, add_special_tokens=add_special_tokens)


def unpadded(rows: list[list[int]], is_batch: bool) -> dict[str, Any]:
    data = {"input_ids": rows, "attention_mask": [[1] * len(ids) for ids in rows]}
    return data if is_batch else {key: value[0] for key, value in data.items()}


class QuickEncoding(BatchEncoding):
    """Holds ids alone, and works out tokens, words and offsets only if somebody asks."""

    _n_sequences = 1

    def __init__(
        self, data: dict[str, Any], in_full: Callable[[], BatchEncoding] = BatchEncoding
    ) -> None:
        self.data = data
        self._in_full = in_full

    @cached_property
    def _encodings(self) -> list[Encoding]:
        return self._in_full().encodings

    def __reduce__(self) -> tuple[Any, ...]:
        return BatchEncoding, (self.data, self._encodings)
