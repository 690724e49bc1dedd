"""The Dart mask in TensorRT-LLM's guided decoder, against the exported grammar in its place."""

import tempfile
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import xgrammar

from benchmarks.harness import Row, race, speedup
from tests.dart.builders import write_full_size
from tests.trtllm.stand_in import Engine, GuidedDecodingParams
from tests.trtllm.walks import xgrammar_allowed
from tokendock.dart import DartOptions
from tokendock.dart.grammar import export_grammar
from tokendock.engines.trtllm import Tokenizer

PEER = "the exported grammar"
NAMES = ("tokendock", PEER)
STEPS = 20


def measure(client: Tokenizer, factory: Any, max_tags: int | None) -> Iterator[Row]:
    rules, rng = client.rules, np.random.default_rng(0)
    case = f"{len(client):,} tokens, max_tags={max_tags}, xgrammar {version('xgrammar')}"
    general = np.flatnonzero(rules.listed[rules.key_of("general")])
    start = [client.bos_token_id, client.convert_tokens_to_ids("<general>")]
    bitmask = xgrammar.allocate_token_bitmask(1, len(client))

    def requests(_: int) -> dict[str, Any]:
        """A new prompt and new bans, so that neither side has a cached answer."""
        prompt, banned = rng.choice(general, (2, 5), replace=False).tolist()
        options = DartOptions(
            ban=[*client.convert_ids_to_tokens(banned), "* hat"], max_tags=max_tags
        )
        return {
            "tokendock": GuidedDecodingParams(client.dart_grammar(start + prompt, options)),
            PEER: GuidedDecodingParams(export_grammar(rules, start + prompt, options)),
        }

    def admit(name: str, given: dict[str, Any]) -> Any:
        """All that the engine's loop does before a request's first token."""
        matcher = factory.create(given[name])
        matcher.fill_next_token_bitmask(bitmask, 0)
        return matcher

    def admitted(round_: int) -> dict[str, Any]:
        given = requests(round_)
        matchers = {name: admit(name, given) for name in NAMES}
        open_tags = np.intersect1d(general, xgrammar_allowed(matchers[PEER], len(client)))
        return matchers | {"reply": rng.choice(open_tags, STEPS, replace=False).tolist()}

    def fill(name: str, given: dict[str, Any]) -> None:
        for _ in range(STEPS):
            given[name].fill_next_token_bitmask(bitmask, 0)

    def accept_and_fill(name: str, given: dict[str, Any]) -> None:
        """`DartMatcher` works out its bits as it accepts, which filling alone would not show."""
        for token in given["reply"]:
            if not given[name].accept_token(token):
                raise RuntimeError(f"{name} refused token {token}.")
            given[name].fill_next_token_bitmask(bitmask, 0)

    for work, task, fresh, calls, target in [
        ("Admit", admit, requests, 1, 100),
        ("Fill", fill, admitted, STEPS, 10),
        ("Accept and fill", accept_and_fill, admitted, STEPS, None),
    ]:
        times = race({name: partial(task, name) for name in NAMES}, fresh)
        each = {name: seconds / calls for name, seconds in times.items()}
        yield speedup(f"{work} in TensorRT-LLM", case, each, PEER, target=target)


def rows() -> Iterator[Row]:
    for size in (30_649, 67_996):
        with tempfile.TemporaryDirectory() as name:
            folder, engine = write_full_size(Path(name), size), Engine()
            client = Tokenizer.from_pretrained(folder)
            # The worker's rules are its own, so it gains nothing from the client's caches.
            with pytest.MonkeyPatch.context() as patch:
                engine.install(patch)
                factory = engine.factory(Tokenizer.from_pretrained(folder), size)
            for max_tags in (None, STEPS):
                yield from measure(client, factory, max_tags)
