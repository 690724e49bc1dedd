"""What a vLLM request means for the mask, and which requests it cannot hold for."""

import copy
import zlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from vllm import SamplingParams
from vllm.exceptions import VLLMValidationError

from tokendock.dart import DartOptions, DartRules
from tokendock.dart.mask import layout
from tokendock.dart.options import (
    MASK_KEY,
    MAX_GROUPS,
    MAX_PATTERNS,
    PREFIX,
    OptionError,
    dart_keys,
    meant_option,
    own_xargs,
)
from tokendock.dart.prompts import PROMPT_FIELDS
from tokendock.engines.vllm import bodies, internals

STATE_KEY = f"{PREFIX}state"
"""In the `extra_args` that the worker gets. From a client it is an unknown option."""

# Within these, no allowed logit can overflow to the -inf of a forbidden one.
MAX_BIAS = 1e30
MAX_FACTOR = 1000
_OR_UNMASK = f"or turn the rules off with {MASK_KEY}=0"

_Resolved = tuple[bytes | None, np.ndarray | None]
"""The options' packed state, and the ids of a choice."""
_decompressed = lru_cache(8)(zlib.decompress)


class Resolver:
    """Works out the mask's first state for each request, in the frontend."""

    def __init__(self, rules: DartRules, unbanned: np.ndarray | None = None) -> None:
        self._rules = rules
        # The tags that the server's own bans leave. They are matched once, at start-up.
        self._unbanned = unbanned
        # A request with many prompts comes once for each, and must not be resolved as often.
        self._last: tuple[Any, _Resolved | str] = (None, "")

    def first_state(
        self, params: SamplingParams, prompt_ids: Sequence[int] | None, excluded: Sequence[str] = ()
    ) -> bytes | None:
        """The packed state before any token, or None if the request is not masked.

        Raises ValueError unless every step of the request is sure to have a legal token.
        """
        packed, choices = self._resolved(params, excluded)
        if packed is None and choices is None:
            return None
        if prompt_ids is None:
            raise ValueError(
                f"The Dart rules cannot read prompt_embeds. Send text or ids, {_OR_UNMASK}."
            )
        for name, advice in _conflicts(params):
            raise ValueError(f"{name} cannot be combined with the Dart mask. {advice}")
        if choices is None:
            return packed

        states = self._rules.states
        if packed is not None:
            state = unpack_state(packed, len(prompt_ids))
            states.advance(state, prompt_ids)
            choices = choices[states.allowed(state)[choices].view(bool)]
        if not len(choices):
            raise ValueError(
                "None of the choices can follow this prompt: each is in it already, is excluded by "
                f"an option, or belongs to another section. Change the choices, {_OR_UNMASK}."
            )
        return pack_state(states.choosing(choices, len(prompt_ids)))

    def _resolved(self, params: SamplingParams, excluded: Sequence[str]) -> _Resolved:
        constraint = params.structured_outputs
        xargs, choice = own_xargs(params.extra_args), constraint and (constraint.choice or [])
        # The types count too: min_tags=5.0 is refused, though it equals a valid 5.
        given = [xargs, choice, excluded, {key: type(value) for key, value in xargs.items()}]
        last_given, found = self._last
        if given != last_given:
            try:
                found = self._resolve(xargs, choice, excluded)
            except OptionError as error:
                found = PREFIX + str(error)
            except ValueError as error:
                found = str(error)
            self._last = _snapshot(given), found
        if isinstance(found, str):
            raise ValueError(found)
        return found

    def _resolve(self, xargs: Any, choice: Any, excluded: Any) -> _Resolved:
        options = DartOptions.from_xargs(xargs)
        choices = None if choice is None else _choices(self._rules, choice)
        if options is None:
            if self._unbanned is not None:
                raise ValueError(f"This server bans some tags, so it refuses {MASK_KEY}=0.")
            return None, choices
        if choices is not None and (options.min_tags or 0) > 1:
            raise ValueError(f"A choice is one tag, so it cannot meet {PREFIX}min_tags.")
        state = self._rules.states.for_request(options.banning(excluded))
        if self._unbanned is not None:
            self._rules.states.plane(state, layout.OPEN)[:] &= self._unbanned
        return pack_state(state), choices


def refuse_stray_keys(body: dict[str, Any], path: str) -> None:
    """vLLM ignores a key that it does not know, so a ban in the wrong place would not hold."""
    keys, place = list(bodies.top_level_keys(body)), "vllm_xargs"
    if path.endswith("/generate"):
        keys += bodies.keys_in(body, "vllm_xargs", "sampling_params")
        place = "sampling_params.extra_args"
    ours = set(dart_keys(dict.fromkeys(keys)))
    for key in keys:
        if key in ours or meant_option(key):
            name = key if key in ours else f"{PREFIX}{meant_option(key)}"
            raise VLLMValidationError(f"{key!r:.64} is a mask option. Send {name:.64} in {place}.")
        if key in PROMPT_FIELDS:
            raise VLLMValidationError(
                f"{key!r} is a prompt field. Send it in chat_template_kwargs."
            )


def _snapshot(value: Any) -> Any:
    """A copy that the caller cannot change. Only `one_of`, which is short, nests its lists."""
    if isinstance(value, dict):
        return {key: _snapshot(item) for key, item in value.items()}
    if isinstance(value, list) and len(value) <= MAX_GROUPS:
        return list(map(_snapshot, value))
    return copy.copy(value)


def pack_state(state: np.ndarray) -> bytes:
    """vLLM sends a copy for each of `n`, and most of a state is runs of one bit."""
    return zlib.compress(state.tobytes(), 1)


def unpack_state(packed: bytes, prompt_length: int) -> np.ndarray:
    state = np.frombuffer(_decompressed(packed), np.int32).copy()
    state[layout.PROMPT_LENGTH] = prompt_length
    return state


def _conflicts(params: SamplingParams) -> Iterator[tuple[str, str]]:
    """Settings that could forbid all that the rules allow, or that go around the sampler."""
    if params.min_tokens:
        yield "min_tokens", f"Use {PREFIX}min_tags in vllm_xargs, {_OR_UNMASK}."
    if params.allowed_token_ids:
        yield "allowed_token_ids", f"Use {PREFIX}allow in vllm_xargs, {_OR_UNMASK}."
    if params.bad_words:
        yield "bad_words", f"Use {PREFIX}ban in vllm_xargs, {_OR_UNMASK}."
    if not all(abs(bias) < MAX_BIAS for bias in (params.logit_bias or {}).values()):
        yield "An infinite logit_bias", f"Use {PREFIX}ban in vllm_xargs, {_OR_UNMASK}."
    if not 1 / MAX_FACTOR <= params.repetition_penalty <= MAX_FACTOR:
        yield "Such a repetition_penalty", f"Keep it from {1 / MAX_FACTOR} to {MAX_FACTOR}."
    if not params.temperature <= MAX_FACTOR:
        yield "Such a temperature", f"Keep it up to {MAX_FACTOR}."
    if params.trace_decode_token_ids:
        yield "trace_decode_token_ids", f"Drop it, {_OR_UNMASK}."
    if params.thinking_token_budget is not None:
        yield "thinking_token_budget", f"Drop it, {_OR_UNMASK}."
    if params.structured_outputs is not None and params.ignore_eos:
        yield "ignore_eos with a choice", "Drop it: a choice ends after one tag."
    if internals.is_beam_step(params):
        yield "Beam search", "vLLM ranks beams before the mask. Use n with a temperature instead."


def _choices(rules: DartRules, tags: list[str]) -> np.ndarray:
    exact = rules.spellings.exact
    if not tags:
        raise ValueError(
            "A Dart model writes whole tags, so its only structured output is a choice of tags, "
            f"and not JSON, a regex or a grammar. To limit a list of tags, use {PREFIX}allow."
        )
    if len(tags) > MAX_PATTERNS:
        raise ValueError(f"The choice is past the limit of {MAX_PATTERNS:,} tags.")
    try:
        return np.array([exact[tag] for tag in tags])
    except KeyError as error:
        near = rules.spellings.find(unknown := error.args[0])
        hint = "" if near is None else f" Spell it {rules.vocabulary.tokens[near]!r}."
        raise ValueError(
            f"The choice {unknown!r:.80} is not one tag of this model.{hint}"
        ) from None
