"""Settings at a place in a request's body where vLLM would pass over them."""

from collections.abc import Iterator
from typing import Any


def top_level_keys(body: dict[str, Any]) -> Iterator[str]:
    """With those of `extra_body`, which only the OpenAI client unpacks, and curl sends as it is."""
    yield from body
    if isinstance(extra := body.get("extra_body"), dict):
        yield from keys_in(extra, "vllm_xargs", "chat_template_kwargs")
        yield from extra


def keys_in(body: dict[str, Any], *fields: str) -> Iterator[str]:
    for field in fields:
        if isinstance(value := body.get(field), dict):
            yield from value
