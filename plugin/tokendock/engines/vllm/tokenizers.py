"""What is behind each `--tokenizer-mode`: `Dart`, `Tiktoken` and so on, and `Tokendock`."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from tokendock.engines.vllm import grammars, internals
from tokendock.formats.trusted import load_source
from tokendock.tokenizer.base import BaseTokenizer


@dataclass(frozen=True)
class _Factory:
    mode: str

    def from_pretrained(
        self, source: str | Path, *, download_dir: str | None = None, **options: Any
    ) -> Any:
        internals.check()
        tokenizer = load_source(source, self.mode, **{"cache_dir": download_dir, **options})
        if not isinstance(tokenizer, BaseTokenizer):
            return internals.as_stock_tokenizer(tokenizer)
        tokenizer.placeholders = frozenset([internals.embeddings_placeholder()])
        return _for_vllm(tokenizer)


Dart, Mitre, Logos = _Factory("dart"), _Factory("mitre"), _Factory("logos")
Tiktoken, Sentencepiece = _Factory("tiktoken"), _Factory("sentencepiece")
Tokendock = _Factory("auto")


class _ForVllm:
    def encode(self: Any, text: Any, *others: Any, **options: Any) -> Any:
        """vLLM finds a placeholder's id by encoding it, even where special tokens stay text."""
        if isinstance(text, str) and text in self.placeholders and text in self.codec.added_vocab:
            return [self.codec.added_vocab[text]]
        return super().encode(text, *others, **options)  # type: ignore[misc]

    def get_vocab(self: Any) -> dict[str, int]:
        """Not a copy, as with vLLM's own tokenizers, since its parsers ask for each request."""
        return self.codec.vocab

    def apply_chat_template(
        self,
        conversation: Any,
        *others: Any,
        rendered_by: Callable[..., Any] | None = None,
        **options: Any,
    ) -> Any:
        """vLLM picks the template and its options, and our renderer gives `rendered_by`."""
        apply = rendered_by or super().apply_chat_template  # type: ignore[misc]
        return apply(conversation, *others, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        plain = copy.copy(self)
        plain.__class__ = type(self).__bases__[-1]
        return _for_vllm, (plain,)


def _for_vllm(tokenizer: Any) -> Any:
    grammars.install()
    tokenizer.__class__ = _class_for_vllm(tokenizer.__class__)
    return tokenizer


@cache
def _class_for_vllm(base: type) -> type:
    members = {internals.OUTLINES_CACHE: cached_property(grammars.outlines_vocabulary)}
    return type(base.__name__, (_ForVllm, internals.thread_safe_mixin(), base), members)
