"""The vocabulary that each of vLLM's structured-output backends gets from our tokenizers."""

from collections.abc import Collection
from functools import cached_property
from typing import Any

from tokendock.engines.vllm import internals
from tokendock.tokenizer import structural_tags
from tokendock.tokenizer.base import BaseTokenizer
from tokendock.tokenizer.grammar import NEVER_TEXT, cut_to_width, grammar_info


def install() -> None:
    internals.compile_xgrammar_through(BaseTokenizer, Compilers)
    internals.build_guidance_through(BaseTokenizer, guidance_tokenizer)


class Compilers:
    """xgrammar's compilers for one model. Each has its own spelling of the control tokens."""

    def __init__(self, tokenizer: BaseTokenizer, width: int) -> None:
        self._tokenizer, self._width = tokenizer, width
        named = tokenizer.codec.named
        self._controls = {named[i].content: i for i in tokenizer.control_ids & named.keys()}

    def choose(self, kind: str, spec: str, stop_ids: Collection[int]) -> tuple[Any, str]:
        """The compiler for a grammar, and the grammar as that compiler must get it."""
        if kind == "lark":
            return self._spelled, spec
        if kind != "structural tag":
            return self._text, spec
        markers = [name for name, token_id in self._markers.items() if token_id not in stop_ids]
        marked = structural_tags.with_markers_prefixed(spec, markers)
        return (self._prefixed, marked) if marked else (self._spelled, spec)

    @cached_property
    def _markers(self) -> dict[str, int]:
        tokenizer = self._tokenizer
        # Where a tag spells one of these, as "<s>" or ChatGLM's "sop", it is likely to mean text.
        roles = {tokenizer.bos_token_id, tokenizer.unk_token_id, *tokenizer.stop_token_ids}
        return {n: i for n, i in self._controls.items() if i not in roles and not n[0].isalnum()}

    @cached_property
    def _text(self) -> Any:
        return self._compiler(self._tokenizer.grammar_bytes())

    @cached_property
    def _spelled(self) -> Any:
        return self._compiler(self._tokenizer.grammar_bytes(self._controls))

    @cached_property
    def _prefixed(self) -> Any:
        table = self._tokenizer.grammar_bytes()
        return self._compiler(structural_tags.prefixed_table(table, self._markers))

    def _compiler(self, table: list[bytes]) -> Any:
        tokenizer = self._tokenizer
        stops, strips_space = tokenizer.stop_token_ids, tokenizer.codec.strips_leading_space
        return internals.xgrammar_compiler(grammar_info(table, self._width, stops, strips_space))


def guidance_tokenizer(tokenizer: BaseTokenizer, width: int) -> Any:
    """llguidance refuses a tokenizer that is wider than the model, as Kimi K2's is."""
    from llguidance import LLTokenizer

    backend = cut_to_width(tokenizer.backend_tokenizer, width, tokenizer.control_ids)
    stops = [token_id for token_id in tokenizer.stop_token_ids if token_id < width]
    return LLTokenizer(backend, n_vocab=width, eos_token=stops or None)


def outlines_vocabulary(tokenizer: Any) -> Any:
    """What vLLM's outlines backend matches with.

    vLLM works it out from decoded strings, and so mistakes tokens that hold part of a character.
    """
    from outlines_core import Vocabulary

    if not isinstance(tokenizer, BaseTokenizer):
        return internals.stock_outlines_vocabulary(tokenizer)
    ids_by_bytes: dict[bytes, list[int]] = {}
    for token_id, data in enumerate(tokenizer.grammar_bytes()):
        if data and not data.startswith(NEVER_TEXT):
            ids_by_bytes.setdefault(data, []).append(token_id)
    return internals.outlines_vocabulary(Vocabulary(tokenizer.eos_token_id, ids_by_bytes))
