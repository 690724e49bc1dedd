"""Beam search as fairseq ends and scores it, run inside a worker on the model that vLLM loaded.

vLLM's own makes a request of each step of each beam, and always runs to the limit.
"""

from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from tokendock.engines.vllm.mitre.registers import passes, register_states

CACHE_BYTES = 2**31
_MOST_BEAMS = 512  # In one step. Each has a row of logits.
_STEPS_OF_ROOM = 6


class Job(NamedTuple):
    number: int
    source: Sequence[int]
    steps: int
    """The most tokens that its target may have."""


class Worker:
    """vLLM mixes this into its workers, and so lets the engine call these by name."""

    get_model: Any

    def mitre_spare_bytes(self) -> int:
        device = self.get_model().lm_head.weight.device
        # Others may share the GPU, and a step needs about as much again as the cache.
        free = torch.cuda.mem_get_info(device)[0] // 3 if device.type == "cuda" else CACHE_BYTES
        return min(free, CACHE_BYTES)

    def mitre_beams(
        self, sources: list[list[int]], steps: list[int], beam: int, cache_bytes: int
    ) -> list[list[int]]:
        return search(self.get_model(), sources, steps, beam, cache_bytes)


@torch.inference_mode()
def search(
    model: Any, sources: Sequence[Sequence[int]], steps: Sequence[int], beam: int, cache_bytes: int
) -> list[list[int]]:
    """Each source's best target. It ends in EOS, unless its `steps` ran out."""
    slot_bytes = 2 * len(model.decoder.layers) * model.config.d_model
    most_slots = cache_bytes // (slot_bytes * model.lm_head.weight.element_size())
    jobs = map(Job, range(len(sources)), sources, steps)
    waiting = deque(sorted(jobs, key=lambda job: -len(job.source)))
    targets: dict[int, list[int]] = {}
    while waiting:
        # A target is about as long as its source, and its beams share most of their slots.
        expected_slots = 3 * len(waiting[0].source) + _STEPS_OF_ROOM * beam
        count = max(1, min(most_slots // expected_slots, _MOST_BEAMS // beam, len(waiting)))
        batch = _Batch(model, [waiting.popleft() for _ in range(count)], beam)
        while batch.jobs:
            waiting.extendleft(batch.make_room(most_slots))
            targets |= batch.step()
    return [targets[index] for index in range(len(sources))]


class _Batch:
    """A source's beams share one row of cache slots, and each sees only its own ancestors there.

    So the registers are stored once, and no key or value moves when the beams change places.
    """

    def __init__(self, model: Any, jobs: list[Job], beam: int) -> None:
        self._model, self.jobs, self._beam = model, jobs, beam
        self._upload = partial(torch.as_tensor, device=model.lm_head.weight.device)
        sources = [job.source for job in jobs]
        lengths = np.array([len(source) for source in sources])
        is_real = np.arange(lengths.max()) < lengths[:, None]
        self._cache = self._registers(sources, is_real)
        """For each layer: [key or value, row, head, slot, width]"""
        self._visible = self._upload(is_real[:, None])
        """[job, beam, slot]"""
        self._rows = list(range(len(jobs)))
        """Each job's row of the cache. A finished job's row stays until room is next made."""
        self._ids = self._upload([[source[:1]] for source in sources])
        """[job, beam, position], from the start tag on."""
        self._totals = self._upload([[0.0]] * len(jobs))
        self._ended: dict[int, list[tuple[float, list[int]]]] = {job.number: [] for job in jobs}

    def _registers(self, sources: list[Sequence[int]], is_real: np.ndarray) -> list[Tensor]:
        decoder = self._model.decoder
        cache: list[Tensor] = []
        for run in passes(sources):
            some = sources[run.start : run.stop]
            rows, slots = map(self._upload, is_real[run.start : run.stop].nonzero())
            wanted = [range(len(source)) for source in some]
            for layer, pair in enumerate(register_states(decoder, some, wanted, self._upload)):
                if layer == len(cache):
                    _, heads, width = pair[0].shape
                    cache.append(pair[0].new_zeros(2, len(sources), heads, is_real.shape[1], width))
                cache[layer][:, run.start + rows, :, slots] = torch.stack(pair, 1)
        return cache

    def make_room(self, most_slots: int) -> list[Job]:
        """Drops the slots that no beam sees any more. Gives the jobs that must start again."""
        if self._visible.shape[2] + self._beam <= self._cache[0].shape[3]:
            return []
        is_seen = self._visible.any(1)
        used = int(is_seen.sum(1).max())
        room = _STEPS_OF_ROOM * self._beam
        count = max(1, most_slots // (used + room))
        dropped = self.jobs[count:]
        self._keep(list(range(min(count, len(self.jobs)))))

        slots = is_seen[:count].byte().argsort(dim=1, descending=True, stable=True)[:, :used]
        self._visible = self._visible.take_along_dim(slots[:, None], 2)
        rows = self._upload(self._rows)[:, None]
        for layer, old in enumerate(self._cache):
            kept = old.transpose(2, 3)[:, rows, slots].transpose(2, 3)
            self._cache[layer] = pad(kept, (0, 0, 0, room)).contiguous()
        self._rows = list(range(len(self.jobs)))
        return dropped

    def step(self) -> dict[int, list[int]]:
        """Gives the target of each job that this step finishes."""
        beam, eos = self._beam, self._model.config.eos_token_id
        # One more than the beam, since one may be EOS.
        logprobs, tokens = self._next_logprobs().topk(beam + 1)
        totals, ranked = (self._totals[..., None] + logprobs).flatten(1).sort(descending=True)
        tokens, parents = tokens.flatten(1).gather(1, ranked), ranked // (beam + 1)
        ends = tokens == eos
        for job, rank in ends[:, :beam].nonzero().tolist():
            target = [*self._ids[job, parents[job, rank], 1:].tolist(), eos]
            self._ended[self.jobs[job].number].append((float(totals[job, rank]), target))

        going = ends.byte().argsort(dim=1, stable=True)[:, :beam]
        parents = parents.gather(1, going)[..., None]
        self._totals = totals.gather(1, going)
        self._visible = self._visible.take_along_dim(parents, 1)
        new = tokens.gather(1, going)[..., None]
        self._ids = torch.cat([self._ids.take_along_dim(parents, 1), new], 2)

        finished = {}
        for place, job in enumerate(self.jobs):
            ended = self._ended[job.number]
            if len(ended) >= beam or self._ids.shape[2] > job.steps:
                best = max(ended, key=lambda each: each[0] / len(each[1]), default=None)
                finished[job.number] = best[1] if best else self._ids[place, 0, 1:].tolist()
        self._keep([place for place, job in enumerate(self.jobs) if job.number not in finished])
        return finished

    def _keep(self, places: list[int]) -> None:
        self.jobs = [self.jobs[place] for place in places]
        self._rows = [self._rows[place] for place in places]
        self._visible, self._ids = self._visible[places], self._ids[places]
        self._totals = self._totals[places]

    def _next_logprobs(self) -> Tensor:
        decoder, (jobs, beams, start) = self._model.decoder, self._visible.shape
        itself = torch.eye(beams, dtype=torch.bool, device=self._ids.device).expand(jobs, -1, -1)
        self._visible = torch.cat([self._visible, itself], 2)
        rows, end = self._upload(self._rows), start + beams
        # Attending to a finished job's row too is cheaper than copying the others around it.
        visible = self._visible.new_ones(self._cache[0].shape[1], 1, beams, end)
        visible[rows, 0] = self._visible

        tokens = self._ids[..., -1].flatten()
        hidden = decoder.embed(tokens, torch.full_like(tokens, self._ids.shape[2] - 1))
        for layer, cache in zip(decoder.layers, self._cache, strict=True):
            shape = jobs, beams, layer.self_attn.heads, -1
            query, key, value = (each.view(shape).transpose(1, 2) for each in layer.project(hidden))
            cache[0, rows, :, start:end], cache[1, rows, :, start:end] = key, value
            queries = query.new_zeros(len(visible), *query.shape[1:]).index_copy_(0, rows, query)
            keys, values = cache[..., :end, :]
            attended = scaled_dot_product_attention(queries, keys, values, visible)[rows]
            hidden = layer.finish(hidden, attended.transpose(1, 2).reshape(jobs * beams, -1))
        logits = self._model.compute_logits(decoder.layer_norm(hidden))
        return logits.log_softmax(-1, dtype=torch.float32).view(jobs, beams, -1)
