"""MITRE at its 466M shape with random weights, against the tests' plain torch model."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from benchmarks.harness import Row
from tests.engine import engine_env
from tests.mitre.builders import config_of, random_weights
from tests.mitre.reference import EOS, Reference
from tests.tokenizers.builders import write_json, write_mitre

SHAPE = {"d_model": 1024, "decoder_ffn_dim": 4096, "decoder_layers": 24}
HEADS, VOCABULARY, SENTENCES = 16, 160_025, 256
BATCH_SIZES = (16, 32, 64)
BEAM, BEAM_SENTENCES, BEAM_BATCH_SIZES = 5, 48, (16, 48)


def sources() -> list[list[int]]:
    """Their median is 18 tokens. Random weights never end, so each target is as long."""
    rng = np.random.default_rng(0)
    lengths = rng.lognormal(np.log(18), 0.5, SENTENCES).clip(3, 100).astype(int)
    return [[VOCABULARY - 1, *rng.integers(4, 160_000, n - 2).tolist(), EOS] for n in lengths]


def beam_sources() -> list[list[int]]:
    return sorted(sources()[:BEAM_SENTENCES], key=len)


def seconds_of(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def rows() -> Iterator[Row]:
    yield from beam_rows()
    yield from greedy_rows()


def _ours(work: str) -> tuple[Any, Reference]:
    """What `work` of `_WORK` measured, and the same model in plain torch."""
    with tempfile.TemporaryDirectory() as name:
        folder = write_mitre(Path(name))
        config = config_of(VOCABULARY, 256, decoder_attention_heads=HEADS, **SHAPE)
        write_json(folder / "config.json", config)
        save_file(random_weights(config, spread=0.02), folder / "model.safetensors")
        # vLLM picks its platform on import, so it gets a process of its own.
        command = [sys.executable, "-m", __name__, folder, work]
        subprocess.run(command, env=engine_env(), check=True, capture_output=True)
        measured = json.loads((folder / "measured.json").read_text())
        reference = Reference(load_file(folder / "model.safetensors"), HEADS)
    reference.greedy(sources()[:2], 2)
    return measured, reference


@torch.inference_mode()
def plain_beams(reference: Reference, given: list[list[int]]) -> list[list[int]]:
    """The usual way: a row of cache for each beam, put in the beams' new order at each step."""
    lengths = torch.tensor([len(source) for source in given])
    cache, real = reference.start(given, int(lengths.max()))
    ids, totals = torch.tensor([source[:1] for source in given]), torch.zeros(len(given), 1)
    places, found = torch.arange(len(given)), {}
    for position in range(int(lengths.max())):
        logprobs = reference.step(cache, real, ids[:, -1], position).view(*totals.shape, -1)
        best = (totals[..., None] + logprobs).flatten(1).topk(BEAM)
        parents = best.indices // VOCABULARY + torch.arange(len(places))[:, None] * totals.shape[1]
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


def beam_rows() -> Iterator[Row]:
    (greedy, ours, targets), reference = _ours("beams")
    given, case = beam_sources(), f"MITRE 466M, {BEAM_SENTENCES} sentences"
    yield Row(f"Beam {BEAM}", case, "our greedy search", ours, [greedy / ours], 1 / 8)
    for size in BEAM_BATCH_SIZES:
        start = time.perf_counter()
        batches = [plain_beams(reference, given[i : i + size]) for i in range(0, len(given), size)]
        ratio = (time.perf_counter() - start) / ours
        # Random weights give near ties, which rounding can settle either way.
        assert sum(map(list.__eq__, chain(*batches), targets)) >= 0.9 * len(given)
        yield Row(
            f"Beam {BEAM}", case, f"plain torch, batches of {size} by length", ours, [ratio], 2
        )


def greedy_rows() -> Iterator[Row]:
    ours, reference = _ours("greedy")

    def in_batches(given: list[list[int]], size: int) -> None:
        for start in range(0, len(given), size):
            batch = given[start : start + size]
            reference.greedy(batch, max(map(len, batch)))

    for order, given, target in [
        ("as they come", sources(), 2),
        ("by length", sorted(sources(), key=len), None),
    ]:
        # A whole run takes minutes, so the size is chosen on the middle quarter.
        part = given[SENTENCES * 3 // 8 : SENTENCES * 5 // 8]
        times = {size: seconds_of(in_batches, part, size) for size in BATCH_SIZES}
        best = min(times, key=times.__getitem__)
        peer = f"plain torch, batches of {best} {order}"
        yield Row(
            "Translate",
            f"MITRE 466M, {SENTENCES} sentences",
            peer,
            ours,
            [seconds_of(in_batches, given, best) / ours],
            target,
        )


def _translate(engine: Any, given: list[list[int]]) -> None:
    from vllm import SamplingParams

    params = [SamplingParams(temperature=0, max_tokens=len(s), ignore_eos=True) for s in given]
    engine.llm.generate([{"prompt_token_ids": source} for source in given], params, use_tqdm=False)


def _beams(engine: Any) -> tuple[float, float, list[list[int]]]:
    given = beam_sources()
    greedy, start = seconds_of(_translate, engine, given), time.perf_counter()
    targets = engine.search(given, list(map(len, given)), BEAM)
    return greedy, time.perf_counter() - start, targets


_WORK: dict[str, Callable[[Any], Any]] = {
    "greedy": lambda engine: seconds_of(_translate, engine, sources()),
    "beams": _beams,
}


def _measure(folder: Path, work: str) -> None:
    from tokendock.offline.backends.mitre import MitreEngine

    engine = MitreEngine(str(folder), skip_tokenizer_init=True)
    _translate(engine, [[VOCABULARY - 2, 9, EOS]])
    (folder / "measured.json").write_text(json.dumps(_WORK[work](engine)))


if __name__ == "__main__":
    _measure(Path(sys.argv[1]), sys.argv[2])
