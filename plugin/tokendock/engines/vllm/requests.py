"""What a vLLM request means for the mask, and which requests it cannot hold for."""

import json
import math
import re
from collections.abc import Iterator, Sequence

import numpy as np
from vllm import SamplingParams

from tokendock.dart import DartOptions, DartRules
from tokendock.dart.mask import layout
from tokendock.dart.options import MASK_KEY, PREFIX, OptionError

_LITERAL = r'"(?:[^"\\\x00-\x1f]|\\["\\nrt]|\\u[0-9a-f]{4})*+"'
# What vLLM turns a `choice` into, before any plugin sees it.
_CHOICE_GRAMMAR = re.compile(rf"root ::= {_LITERAL}(?: \| {_LITERAL})*+")
_OR_UNMASK = f"or turn the rules off with {MASK_KEY}=0"


def first_state(rules: DartRules, params: SamplingParams, prompt_length: int) -> np.ndarray | None:
    """The request's state before any token, or None if it is not masked."""
    options = DartOptions.from_xargs(params.extra_args)
    try:
        if params.structured_outputs is not None:
            return rules.states.choosing(_choice(rules, params), options, prompt_length)
        return None if options is None else rules.states.new(options, prompt_length)
    except OptionError as error:
        raise ValueError(PREFIX + str(error)) from None


def check(rules: DartRules, params: SamplingParams, prompt_ids: Sequence[int] | None) -> None:
    """Raises ValueError unless every step of the request is sure to have a legal token."""
    state = first_state(rules, params, len(prompt_ids or ()))
    if state is None:
        return
    if prompt_ids is None:
        raise ValueError(
            f"The Dart rules cannot read prompt_embeds. Send text or ids, {_OR_UNMASK}."
        )
    for name, advice in _conflicts(params):
        raise ValueError(f"{name} cannot be combined with the Dart mask. {advice}")
    if params.structured_outputs is not None:
        if state[layout.MIN_TAGS] > 1:
            raise ValueError(f"A choice is one tag, so it cannot meet {PREFIX}min_tags.")
        rules.states.advance(state, prompt_ids[state[layout.LENGTH] :])
        if not rules.states.allowed(state)[_choice(rules, params)].any():
            raise ValueError(
                "None of the choices can follow this prompt: each is in it already, is excluded by "
                f"an option, or belongs to another section. Change the choices, {_OR_UNMASK}."
            )


def _conflicts(params: SamplingParams) -> Iterator[tuple[str, str]]:
    """Settings that could forbid all that the rules allow, or that go around the sampler."""
    if params.min_tokens:
        yield "min_tokens", f"Use {PREFIX}min_tags in vllm_xargs, {_OR_UNMASK}."
    if params.allowed_token_ids:
        yield "allowed_token_ids", f"Use {PREFIX}allow in vllm_xargs, {_OR_UNMASK}."
    if params.bad_words:
        yield "bad_words", f"Use {PREFIX}ban in vllm_xargs, {_OR_UNMASK}."
    if not all(
        math.isfinite(bias) and abs(bias) < 1e30 for bias in (params.logit_bias or {}).values()
    ):
        yield "An infinite logit_bias", f"Use {PREFIX}ban in vllm_xargs, {_OR_UNMASK}."
    if params.trace_decode_token_ids:
        yield "trace_decode_token_ids", f"Drop it, {_OR_UNMASK}."
    if params.thinking_token_budget is not None:
        yield "thinking_token_budget", f"Drop it, {_OR_UNMASK}."
    if params.structured_outputs is not None and params.ignore_eos:
        yield "ignore_eos with a choice", "Drop it: a choice ends after one tag."
    if _is_beam_step(params):
        yield "Beam search", "vLLM ranks beams before the mask. Use n with a temperature instead."


def _is_beam_step(params: SamplingParams) -> bool:
    """vLLM runs a beam search as one-token requests, which only these settings give away."""
    return (
        params.max_tokens == 1
        and not params.detokenize
        and params.watermarking is False
        and params.num_logprobs is not None
    )


def _choice(rules: DartRules, params: SamplingParams) -> list[int]:
    constraint = params.structured_outputs
    if constraint.choice:
        raise ValueError("On a Dart model, a choice needs the xgrammar structured-output backend.")
    if not _CHOICE_GRAMMAR.fullmatch(constraint.grammar or ""):
        raise ValueError(
            "A Dart model writes whole tags, so its only structured output is a choice of tags, "
            f"and not JSON, a regex or a grammar. To limit a list of tags, use {PREFIX}allow."
        )
    ids = []
    for tag in map(json.loads, re.findall(_LITERAL, constraint.grammar)):
        if tag not in rules.spellings.exact:
            near = rules.spellings.find(tag)
            hint = "" if near is None else f" Spell it {rules.vocabulary.tokens[near]!r}."
            raise ValueError(f"The choice {tag!r:.80} is not one tag of this model.{hint}")
        ids.append(rules.spellings.exact[tag])
    return ids
