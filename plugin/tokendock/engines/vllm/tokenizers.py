"""The classes behind `--tokenizer-mode`: `Dart`, `Mitre`, `Logos`, `Tiktoken`, `Sentencepiece`."""

from functools import cache
from pathlib import Path
from typing import Any

from vllm.tokenizers.hf import ThreadSafeHFTokenizerMixin

from tokendock.formats import FORMATS, format_class


class _ForVllm(ThreadSafeHFTokenizerMixin):
    """The mixin tells vLLM not to keep a pool of deep copies, which ours do not need."""

    @classmethod
    def from_pretrained(
        cls, source: str | Path, *, download_dir: str | None = None, **options: Any
    ) -> Any:
        return super().from_pretrained(source, **{"cache_dir": download_dir, **options})


@cache
def __getattr__(name: str) -> type:
    """Makes each class on first use, so that a mode imports only its own format."""
    if name not in map(str.capitalize, FORMATS):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    base = format_class(name.lower())
    return type(base.__name__, (_ForVllm, base), {"__module__": __name__, "__qualname__": name})
