"""The placeholders that vLLM writes into a message's text for its images, videos and sounds.

They hold control tokens, which no user typed. The same text in any other message stays text.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from tokendock.engines.vllm import internals
from tokendock.tokenizer.chat import Placeholders

_MODALITIES = ("image", "video", "audio")
_MERGED_ROLES = ("system", "developer")  # vLLM may join such messages, and move them to the front.


def with_listed_parts(messages: list[Any]) -> list[Any]:
    """pydantic can give a message's parts as an iterator, which vLLM's own parsing would use up."""
    return [
        message | {"content": list(content)}
        if isinstance(content := message.get("content"), Iterator)
        else message
        for message in messages
    ]


def placeholders(model: Any, requested: list[Any], parsed: list[Any]) -> Placeholders:
    """`parsed` is what vLLM made of the `requested` messages."""
    if not model.is_multimodal_model or not any(counts := list(map(_media_count, requested))):
        return {}
    strings = set()
    for modality in _MODALITIES:
        with suppress(ValueError):  # The model has no such modality.
            numbers = range(1, sum(counts) + 1)
            strings |= {internals.media_placeholder(model, modality, n) for n in numbers}
    by_role = list(zip(requested, counts, strict=True))
    in_turns = (count for message, count in by_role if message["role"] not in _MERGED_ROLES)
    in_system = any(count for message, count in by_role if message["role"] in _MERGED_ROLES)
    return {
        place: [text for text in strings if text]
        for place, message in enumerate(parsed)
        if (in_system if message["role"] in _MERGED_ROLES else next(in_turns))
    }


def _media_count(message: Any) -> int:
    parts = message.get("content")
    return sum(map(_is_media, parts)) if isinstance(parts, list | tuple) else 0


def _is_media(part: Any) -> bool:
    names = " ".join([*part, str(part.get("type"))]) if isinstance(part, dict) else ""
    return any(modality in names for modality in _MODALITIES)
