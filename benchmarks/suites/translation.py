"""MITRE at its 466M shape with random weights, against the tests' plain torch model."""

import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from benchmarks.harness import DEVICE, IS_SMALL, Row, sized
from benchmarks.remote import Remote
from tests.mitre.builders import config_of, random_weights
from tests.mitre.reference import EOS, Reference
from tests.tokenizers.builders import write_json, write_mitre

WIDTH, LAYERS, HEADS, VOCABULARY = (64, 2, 4, 2_025) if IS_SMALL else (1024, 24, 16, 160_025)
SENTENCES = sized(gpu=4096, cpu=256, small=16)
BATCH_SIZES = sized(gpu=(256, 1024), cpu=(16, 32, 64), small=(4,))
BEAM = 5
BEAM_SENTENCES = sized(gpu=512, cpu=48, small=8)
BEAM_BATCH_SIZES = sized(gpu=(64, 256), cpu=(16, 48), small=(4,))
DTYPE = torch.bfloat16 if DEVICE == "cuda" else torch.float32  # As vLLM chooses.


def sources() -> list[list[int]]:
    """Their median is 18 tokens. Random weights never end, so each target is as long."""
    rng = np.random.default_rng(0)
    lengths = rng.lognormal(np.log(18), 0.5, SENTENCES).clip(3, 100).astype(int)
    return [
        [VOCABULARY - 1, *rng.integers(4, VOCABULARY - 25, n - 2).tolist(), EOS] for n in lengths
    ]


def beam_sources() -> list[list[int]]:
    return sorted(sources()[:BEAM_SENTENCES], key=len)


def seconds_of(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = write_mitre(Path(name))
        shape = {"d_model": WIDTH, "decoder_ffn_dim": 4 * WIDTH, "decoder_layers": LAYERS}
        config = config_of(VOCABULARY, 256, decoder_attention_heads=HEADS, **shape)
        write_json(folder / "config.json", config)
        save_file(random_weights(config, spread=0.02), folder / "model.safetensors")
        with Remote(_Ours, folder) as ours:
            greedy, beams = ours.call("greedy", sources()), ours.call("beams", beam_sources())
        weights = load_file(folder / "model.safetensors")
    reference = Reference({name: each.to(DEVICE, DTYPE) for name, each in weights.items()}, HEADS)
    reference.greedy(sources()[:2], 2)
    yield from greedy_rows(greedy, reference)
    yield from beam_rows(*beams, reference)


@torch.inference_mode()
def plain_beams(reference: Reference, given: list[list[int]]) -> list[list[int]]:
    """The usual way: a row of cache for each beam, put in the beams' new order at each step."""
    lengths = reference.tensor([len(source) for source in given])
    cache, real = reference.start(given, int(lengths.max()))
    ids, totals = (
        reference.tensor([source[:1] for source in given]),
        reference.tensor([[0.0]] * len(given)),
    )
    places, found = reference.arange(len(given)), {}
    for position in range(int(lengths.max())):
        logprobs = reference.step(cache, real, ids[:, -1], position).view(*totals.shape, -1)
        best = (totals[..., None] + logprobs).flatten(1).topk(BEAM)
        parents = (
            best.indices // VOCABULARY + reference.arange(len(places))[:, None] * totals.shape[1]
        )
        longer = torch.cat([ids[parents], best.indices[..., None] % VOCABULARY], 2)
        going = lengths[places] > position + 1
        found |= zip(places[~going].tolist(), longer[~going, 0, 1:].tolist(), strict=True)
        rows, used = parents[going].flatten(), real.shape[1] + position + 1
        if position and going.all():  # Only the target's part differs between a source's beams.
            for each in (each for layer in cache for each in layer):
                each[:, :, real.shape[1] : used] = each[rows, :, real.shape[1] : used]
        else:
            cache = [[each[rows] for each in layer] for layer in cache]
        real, ids = real[rows], longer[going].flatten(0, 1)
        places, totals = places[going], best.values[going]
    return [found[place] for place in range(len(given))]


def beam_rows(
    greedy: float, ours: float, targets: list[list[int]], reference: Reference
) -> Iterator[Row]:
    given, case = beam_sources(), f"MITRE 466M, {BEAM_SENTENCES:,} sentences"
    yield Row(f"Beam {BEAM}", case, "our greedy search", ours, [greedy / ours], 1 / 8)
    times = {}
    for size in BEAM_BATCH_SIZES:
        start = time.perf_counter()
        batches = [plain_beams(reference, given[i : i + size]) for i in range(0, len(given), size)]
        times[size] = time.perf_counter() - start
        # Random weights give near ties. Rounding settles a few either way, and in 16 bits most.
        same = sum(map(list.__eq__, chain(*batches), targets))
        assert same >= 0.9 * len(given) or torch.float32 != DTYPE
    best = min(times, key=times.__getitem__)
    peer = f"plain torch, batches of {best} by length"
    yield Row(f"Beam {BEAM}", case, peer, ours, [times[best] / ours], 2)


def greedy_rows(ours: float, reference: Reference) -> Iterator[Row]:
    def in_batches(given: list[list[int]], size: int) -> None:
        for start in range(0, len(given), size):
            batch = given[start : start + size]
            reference.greedy(batch, max(map(len, batch)))

    for order, given in [("as they come", sources()), ("by length", sorted(sources(), key=len))]:
        # A whole run takes minutes on a CPU, so the size is chosen on the middle quarter.
        part = given[SENTENCES * 3 // 8 : SENTENCES * 5 // 8]
        times = {size: seconds_of(in_batches, part, size) for size in BATCH_SIZES}
        best = min(times, key=times.__getitem__)
        yield Row(
            "Translate",
            f"MITRE 466M, {SENTENCES:,} sentences",
            f"plain torch, batches of {best} {order}",
            ours,
            [seconds_of(in_batches, given, best) / ours],
            2 if DEVICE == "cuda" or order == "as they come" else None,
        )


class _Ours:
    def __init__(self, folder: Path) -> None:
        from tokendock.offline.backends.mitre import MitreEngine

        self._engine = MitreEngine(str(folder), skip_tokenizer_init=True)
        self.beams([[VOCABULARY - 2, 9, EOS]])

    def greedy(self, given: list[list[int]]) -> float:
        from vllm import SamplingParams

        params = [SamplingParams(temperature=0, max_tokens=len(s), ignore_eos=True) for s in given]
        prompts = [{"prompt_token_ids": source} for source in given]
        self._engine.llm.reset_prefix_cache()
        return seconds_of(lambda: self._engine.llm.generate(prompts, params, use_tqdm=False))

    def beams(self, given: list[list[int]]) -> tuple[float, float, list[list[int]]]:
        greedy, start = self.greedy(given), time.perf_counter()
        targets = self._engine.search(given, list(map(len, given)), BEAM)
        return greedy, time.perf_counter() - start, targets
