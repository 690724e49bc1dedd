"""Random walks through grammars, whose decoded text must match the grammar."""

import json
import random
import re
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
import xgrammar

from tokendock.check.findings import Finding
from tokendock.check.subject import Subject
from tokendock.dart.mask.layout import unpack

WALKS = 6
_FREE_STEPS = 12
_MAX_STEPS = 400


class Grammar(NamedTuple):
    name: str
    schema: str | None
    regex: str | None
    example: str

    def matches(self, text: str) -> bool:
        if self.regex is not None:
            return re.fullmatch(self.regex, text) is not None
        try:
            value = json.loads(text)
        except ValueError:
            return False
        return isinstance(value, dict) and list(map(type, value.values())) == [str, bool]


_PROPERTIES = {"name": {"type": "string"}, "ok": {"type": "boolean"}}
_SCHEMA = {
    "type": "object",
    "properties": _PROPERTIES,
    "required": list(_PROPERTIES),
    "additionalProperties": False,
}
GRAMMARS = (
    Grammar("JSON", json.dumps(_SCHEMA), None, '{"name": "x", "ok": true}'),
    Grammar("regex", None, r"[a-z<>/]{2,12} [0-9]{1,3}( [a-zé]{1,5})?", "ab 12 é"),
    Grammar("choice", None, "(red apple|green pear|café)", "red café"),
)


class Matcher(NamedTuple):
    fill: Callable[[Any], object]
    """Fills row 0 of an xgrammar bitmask."""
    accept: Callable[[int], object]


class WalkError(Exception):
    pass


def allowed_ids(matcher: Matcher, width: int) -> np.ndarray:
    bitmask = xgrammar.allocate_token_bitmask(1, width)
    matcher.fill(bitmask)
    return np.flatnonzero(unpack(bitmask.numpy(), width))


def walk(
    matcher: Matcher, width: int, stop_ids: Collection[int], closers: np.ndarray, rng: random.Random
) -> list[int]:
    """Takes any allowed token at first, and later one of `closers` whenever it can."""
    ids: list[int] = []
    while len(ids) < _MAX_STEPS:
        allowed = allowed_ids(matcher, width)
        if not len(allowed):
            raise WalkError("no token is allowed")
        if len(ids) >= _FREE_STEPS and len(closing := np.intersect1d(allowed, closers)):
            allowed = closing
        token_id = int(allowed[rng.randrange(len(allowed))])
        if token_id in stop_ids:
            return ids
        if matcher.accept(token_id) is False:
            raise WalkError(f"the id {token_id} is allowed, and then rejected")
        ids.append(token_id)
    raise WalkError(f"no end after {_MAX_STEPS} tokens")


def walk_texts(subject: Subject, new_matcher: Callable[[], Matcher], count: int) -> list[str]:
    vocab = subject.tokenizer.get_vocab()
    stop_ids = set(subject.all_stop_ids)
    closers = np.array([*stop_ids, *(vocab[token] for token in '"}' if token in vocab)])
    rng = random.Random(0)
    walks = (walk(new_matcher(), subject.logits, stop_ids, closers, rng) for _ in range(count))
    return list(map(subject.continuation, walks))


Backend = Callable[[Grammar], Callable[[], Matcher]]


def xgrammar_backend(subject: Subject) -> Backend:
    if subject.is_ours:
        info = subject.tokenizer.xgrammar_tokenizer_info(subject.logits)
    else:  # As vLLM does: xgrammar's own reading, without the special tokens.
        info = xgrammar.TokenizerInfo.from_huggingface(subject.tokenizer, vocab_size=subject.logits)
        added = subject.tokenizer.added_tokens_decoder
        table = [
            b"" if i in added and added[i].special else t for i, t in enumerate(info.decoded_vocab)
        ]
        info = xgrammar.TokenizerInfo(
            table, vocab_size=subject.logits, stop_token_ids=info.stop_token_ids
        )
    compiler = xgrammar.GrammarCompiler(info)

    def compile_(grammar: Grammar) -> Callable[[], Matcher]:
        if grammar.schema:
            compiled = compiler.compile_json_schema(grammar.schema, any_whitespace=False)
        else:
            compiled = compiler.compile_regex(grammar.regex)

        def new() -> Matcher:
            matcher = xgrammar.GrammarMatcher(compiled)
            return Matcher(matcher.fill_next_token_bitmask, matcher.accept_token)

        return new

    return compile_


def llguidance_backend(subject: Subject) -> Backend:
    from llguidance import LLMatcher, hf

    from tokendock.engines.vllm.grammars import guidance_tokenizer

    build = guidance_tokenizer if subject.is_ours else hf.from_tokenizer
    tokenizer = build(subject.tokenizer, subject.logits)

    def compile_(grammar: Grammar) -> Callable[[], Matcher]:
        if grammar.schema:
            spec = LLMatcher.grammar_from_json_schema(
                grammar.schema, {"whitespace_flexible": False}
            )
        else:
            spec = LLMatcher.grammar_from_regex(str(grammar.regex))

        def new() -> Matcher:
            matcher = LLMatcher(tokenizer, spec, log_level=0)

            def fill(bits: Any) -> None:  # Its own row can be a word longer.
                bits.numpy()[0] = np.frombuffer(matcher.compute_bitmask(), np.int32)[: bits.numel()]

            return Matcher(fill, matcher.consume_token)

        return new

    return compile_


def outlines_backend(subject: Subject) -> Backend:
    import outlines_core

    from tokendock.engines.vllm.grammars import outlines_vocabulary

    vocabulary = outlines_vocabulary(subject.tokenizer).inner

    def compile_(grammar: Grammar) -> Callable[[], Matcher]:
        regex = grammar.regex or outlines_core.json_schema.build_regex_from_schema(grammar.schema)
        index = outlines_core.Index(regex, vocabulary)

        def new() -> Matcher:
            guide = outlines_core.Guide(index)
            return Matcher(
                lambda bits: guide.write_mask_into(bits.data_ptr(), bits.numel(), 4), guide.advance
            )

        return new

    return compile_


def grammar_walks(subject: Subject, backend_for: Callable[[Subject], Backend]) -> Finding:
    try:
        backend = backend_for(subject)
    except ImportError as error:
        return Finding("skip", f"{error.name} is not installed")
    unk_id = subject.tokenizer.unk_token_id
    unspellable = [
        grammar.name for grammar in GRAMMARS if unk_id in subject.encode(grammar.example)
    ]
    for grammar in GRAMMARS:
        if grammar.name in unspellable:
            continue
        try:
            texts = walk_texts(subject, backend(grammar), WALKS)
        except WalkError as error:
            return Finding("fail", f"{grammar.name}: {error}")
        if wrong := [text for text in texts if not grammar.matches(text)]:
            return Finding("fail", f"{grammar.name} gave {wrong[0]!r:.60}")
    if unspellable:
        return Finding("warn", f"the vocabulary lacks characters for {', '.join(unspellable)}")
    return Finding("ok", f"{WALKS * len(GRAMMARS)} walks match")
