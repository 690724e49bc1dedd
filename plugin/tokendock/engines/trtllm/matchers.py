"""Gives the engine's guided decoder a `DartMatcher` for each request that asks for one."""

from typing import TYPE_CHECKING

from tokendock.dart.rules import DartRules
from tokendock.engines.trtllm import internals
from tokendock.engines.trtllm.mask_request import MARK, fingerprint, read_request

if TYPE_CHECKING:
    from tokendock.dart.mask.matcher import DartMatcher

# Kept for good, because a worker drops its tokenizer once the guided decoder is built.
_served: dict[str, DartRules] = {}


def serve(rules: DartRules) -> None:
    """Lets the requests to this process's engine ask for the mask of `rules`."""
    from tokendock.dart.mask.matcher import DartMatcher  # It imports numba.

    internals.match_through(DartMatcher, _matcher_for)
    if (name := fingerprint(rules)) not in _served:
        # Or the first request would build tables and compile kernels in the executor's loop.
        rules.states.warm_up()
        DartMatcher(rules).accept_token(rules.vocabulary.bos)
        _served[name] = rules


def _matcher_for(grammar: str) -> "DartMatcher | None":
    return read_request(grammar, _served) if grammar.startswith(MARK) else None
