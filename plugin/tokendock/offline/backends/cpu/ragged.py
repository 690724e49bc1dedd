"""Runs Dart's architectures on a CPU, computing only what some sequence needs.

Nothing is padded, and a finished sequence leaves the batch. A start that several prompts share is
computed once. A token that the rules force takes no pass, and closed tags get no logit.
"""

import math
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numba
import numpy as np
import torch
from transformers import AttentionInterface

from tokendock.dart.mask.matcher import DartMatcher
from tokendock.dart.rules import DartRules
from tokendock.offline.backends.base import Job, Sampling
from tokendock.offline.backends.cpu.attention import attend, cache_shape
from tokendock.offline.backends.cpu.linear import PanelLinear, use_panels
from tokendock.offline.backends.cpu.matmul import PANEL
from tokendock.offline.backends.cpu.sequences import Sequences
from tokendock.offline.backends.sampler import draws_of, pick

# These have plain attention, and logits that are one product with no bias.
MODEL_TYPES = ("opt", "mistral", "mixtral", "llama")
WINDOWED_TYPES = ("mistral", "mixtral")
# The other kinds change with the length of the batch's longest sequence.
ROPE_TYPES = ("default", "linear", "llama3", "yarn")
CACHE_BYTES = 2 << 30
_ATTENTION = "tokendock_ragged"
_ONE_RUN = threading.Lock()  # A run uses every core, and not all of numba's pools take two callers.


def supports(model: Any, rules: DartRules) -> bool:
    """Not quantised layers or adapters, which come from other packages."""
    packages = ("torch.nn.", "transformers.models.", "transformers.activations")
    return (
        _implements(model.config)
        and model.config.vocab_size >= rules.vocab_size
        and model.device.type == "cpu"
        and model.dtype != torch.float64
        and all(type(each).__module__.startswith(packages) for each in model.modules())
    )


def _implements(config: Any) -> bool:
    """transformers' masks and caches heed some keys on any model, and ours stand in for both."""
    rope = getattr(config, "rope_parameters", None) or getattr(config, "rope_scaling", None) or {}
    has_window = getattr(config, "sliding_window", None) is not None
    return (
        config.model_type in MODEL_TYPES
        and rope.get("rope_type", rope.get("type", "default")) in ROPE_TYPES
        and (config.model_type in WINDOWED_TYPES or not has_window)
        and getattr(config, "attention_chunk_size", None) is None
        and getattr(config, "layer_types", None) is None
        and getattr(config, "is_causal", True)
    )


class RaggedEngine:
    batch_size = 256

    def __init__(self, model: Any, rules: DartRules) -> None:
        """It takes `model` over."""
        AttentionInterface.register(_ATTENTION, attend)
        model.set_attn_implementation(_ATTENTION)
        self._head = PanelLinear(model.get_output_embeddings().weight)
        use_panels(model.base_model)
        self._body, self._rules = model.base_model.float(), rules
        self.context = model.config.max_position_embeddings

    def run(self, jobs: Sequence[Job], sampling: Sampling) -> list[list[int]]:
        with _ONE_RUN, torch.inference_mode():
            _use_torchs_threads()
            groups = self._groups(jobs, sampling.max_tokens)
            return [output for group in groups for output in self._generate(group, sampling)]

    def _groups(self, jobs: Sequence[Job], max_tokens: int) -> Iterator[Sequence[Job]]:
        """Runs of jobs whose cache is sure to fit."""
        room = CACHE_BYTES // (4 * math.prod(cache_shape(self._body.config, 1)))
        first = used = 0
        for index, job in enumerate(jobs):
            needed = len(job.prompt_ids) + max_tokens
            if used and used + needed > room:
                yield jobs[first:index]
                first, used = index, 0
            used += needed
        yield jobs[first:]

    def _generate(self, jobs: Sequence[Job], sampling: Sampling) -> list[list[int]]:
        replies = [_Reply(self._rules, job, sampling.max_tokens) for job in jobs]
        most_tokens = [len(job.prompt_ids) + sampling.max_tokens for job in jobs]
        sequences = Sequences(self._body, most_tokens)
        draws = draws_of(jobs, sampling)
        bits = np.empty((len(jobs), self._rules.compiled.words), np.int32)
        while live := [index for index, reply in enumerate(replies) if not reply.is_done]:
            texts = {index: jobs[index].prompt_ids + replies[index].tokens for index in live}
            for row, index in enumerate(live):
                replies[index].matcher.fill_next_token_bitmask(bits, row)
            scores, tokens = self._open_logits(sequences.last_states(texts), bits[: len(live)])
            places = [len(replies[index].tokens) for index in live]
            columns = pick(scores, draws[live, places], sampling).numpy()
            for index, token in zip(live, tokens[columns].tolist(), strict=True):
                replies[index].extend(token)
        return [reply.tokens for reply in replies]

    def _open_logits(
        self, states: torch.Tensor, bits: np.ndarray
    ) -> tuple[torch.Tensor, np.ndarray]:
        """The masked logits of the panels where any row has an open token, and their ids."""
        by_panel = bits.view(f"u{PANEL // 8}")
        panels = np.flatnonzero(np.bitwise_or.reduce(by_panel))
        closed = np.unpackbits(~by_panel.take(panels, 1).view(np.uint8), 1, bitorder="little")
        scores = self._head.product(states, panels)
        scores.masked_fill_(torch.from_numpy(closed.view(bool)), -torch.inf)
        return scores, (panels[:, None] * PANEL + np.arange(PANEL)).ravel()


def _use_torchs_threads() -> None:
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    # numba overwrites OpenMP's setting as it starts. Setting torch's needlessly slows MKL's sine.
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)


class _Reply:
    def __init__(self, rules: DartRules, job: Job, max_tokens: int) -> None:
        self.matcher = DartMatcher(rules, job.prompt_ids, job.options)
        self.tokens: list[int] = []
        self.is_done = False
        self._eos, self._max_tokens = rules.vocabulary.eos, max_tokens
        self.extend(self.matcher.only_token())

    def extend(self, token: int | None) -> None:
        """With `token`, and then with whatever the rules force."""
        while token is not None and not self.is_done:
            self.matcher.accept_token(token)
            self.tokens.append(token)
            self.is_done = token == self._eos or len(self.tokens) == self._max_tokens
            token = self.matcher.only_token()
