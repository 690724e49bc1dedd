"""Follows each request's histories, and masks its logits.

States live on the host, where the engine keeps the histories. A device holds one copy of the
tables, and gets a state just before it masks a row.
"""

from collections import OrderedDict
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import lru_cache
from threading import Lock

import numpy as np
import torch

from tokendock.dart.mask import cpu, layout
from tokendock.dart.mask.batch import MaskBatch
from tokendock.dart.options import DartOptions
from tokendock.dart.rules import DartRules

Beams = Sequence[list[int]]
"""One history for each beam, prompt included."""

MAX_BATCH = 2048
MAX_PROMPTS = 65_536

_ADVICE = "Pass **tokendock.engines.trtllm.llm_settings() to LLM."
_one_row_at_a_time = Lock()


@lru_cache(maxsize=16)
def _one_row(rules: DartRules, device: torch.device, stream_ptr: int | None) -> MaskBatch:
    return MaskBatch(rules, 1, device)


@dataclass(slots=True)
class _Beam:
    history: list[int]
    state: np.ndarray

    def leads_to(self, history: list[int], new: list[int]) -> bool:
        """Reads `history` once. Slicing or joining would copy it as well."""
        known = len(self.history)
        self.history += new
        equal = self.history == history
        del self.history[known:]
        return equal


class Requests:
    """Nothing says when a request ends, so one that misses a step loses its states.

    That is harmless, because they follow from its history and the length of its prompt.
    """

    def __init__(self, rules: DartRules, options: DartOptions | None) -> None:
        self._rules, self._options = rules, options
        self._this_step: dict[int, list[_Beam]] = {}
        self._last_step: dict[int, list[_Beam]] = {}
        self._prompts: OrderedDict[int, tuple[int, int]] = OrderedDict()

    def mask(
        self,
        request_ids: Sequence[int],
        logits: Sequence[torch.Tensor],
        histories: Sequence[Beams],
        stream_ptr: int | None,
    ) -> None:
        on_stream = (
            nullcontext()
            if stream_ptr is None
            else torch.cuda.stream(torch.cuda.ExternalStream(stream_ptr))
        )
        with _one_row_at_a_time, on_stream:
            for request_id, scores, beams in zip(request_ids, logits, histories, strict=True):
                rows = _rows(scores, len(beams))
                batch = _one_row(self._rules, scores.device, stream_ptr)
                for row, beam in zip(rows, self._follow(request_id, beams), strict=True):
                    batch.set_state(0, beam.state)
                    batch.apply(row)

    def _follow(self, request_id: int, beams: Beams) -> list[_Beam]:
        if request_id in self._this_step or len(self._this_step) >= MAX_BATCH:
            self._last_step, self._this_step = self._this_step, {}
        parents = self._last_step.pop(request_id, None)
        followed = parents and self._continued(parents, beams)
        if not followed:
            prompt_length = self._prompt_length(request_id, beams[0])
            after = self._rules.states.after
            followed = [_Beam(list(ids), after(ids, self._options, prompt_length)) for ids in beams]
        self._this_step[request_id] = followed
        return followed

    def _continued(self, parents: list[_Beam], beams: Beams) -> list[_Beam] | None:
        """None, unless each history extends one of the last step's."""
        known, followed = len(parents[0].history), []
        for history in beams:
            new = history[known:]
            parent = next((each for each in parents if each.leads_to(history, new)), None)
            if parent is None:
                return None
            if not new:
                raise RuntimeError(f"The engine's token history lags behind its logits. {_ADVICE}")
            beam = parent if len(beams) == 1 else _Beam(parent.history.copy(), parent.state.copy())
            beam.history += new
            for token in new:
                if not self._accept(beam.state, token):
                    beam.state = self._after_forbidden(token, beam.state, parents, len(beams))
                    break
            followed.append(beam)
        return followed

    def _accept(self, state: np.ndarray, token: int) -> bool:
        compiled = self._rules.compiled
        if not 0 <= token < self._rules.vocab_size:
            return False
        allowed = np.empty(compiled.words, np.int32)
        cpu.fill(compiled.tables, state, allowed)
        return cpu.accept_if_set(compiled.tables, state, allowed, token)

    def _after_forbidden(
        self, token: int, state: np.ndarray, parents: list[_Beam], beams: int
    ) -> np.ndarray:
        """The engine pads ended beams, and fills its width with hopeless ones. Both just end."""
        factory = self._rules.states
        ended = state[layout.POSITION] in (layout.FINISH, self._rules.compiled.ended)
        choices = sum(np.count_nonzero(factory.allowed(each.state)) for each in parents)
        if ended or (beams > 1 and choices < 2 * beams):
            return factory.fixed(layout.FINISH)
        raise RuntimeError(
            f"The history holds token {token}, which the Dart mask forbade. Either the engine "
            f"sampled without the mask, or it mixed up its beams. {_ADVICE}"
        )

    def _prompt_length(self, request_id: int, history: list[int]) -> int:
        length, digest = self._prompts.get(request_id, (0, None))
        if digest != hash(tuple(history[:length])):
            length = len(history)
            self._prompts[request_id] = length, hash(tuple(history))
            if len(self._prompts) > MAX_PROMPTS:
                self._prompts.popitem(last=False)
        return length


def _rows(logits: torch.Tensor, beams: int) -> Sequence[torch.Tensor]:
    """Views of shape [1, width]. The legacy backend puts the beams second."""
    if logits.shape[:-1] == (beams, 1):
        return logits.unbind()
    if logits.shape[:-1] == (1, beams):
        return logits.unbind(1)
    raise RuntimeError(
        f"Got logits of shape {list(logits.shape)} for {beams} histories. "
        f"The Dart mask cannot see draft tokens. {_ADVICE}"
    )
