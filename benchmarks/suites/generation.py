"""What the mask costs a v2-sized model in the real vLLM, and what a grammar costs stock vLLM."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import tokendock
from benchmarks.dart_model import write_v2
from benchmarks.harness import DEVICE, Row, sized
from benchmarks.remote import Remote
from tests.engine import gpu_share
from tokendock.dart import DartOptions
from tokendock.dart.grammar import export_grammar

BATCHES = sized(gpu=(1, 256, 2048), cpu=(64,), small=(1, 8))
TOKENS = sized(gpu=32, cpu=16, small=4)
ROUNDS = sized(gpu=7, cpu=21, small=1)
UNMASKED, MASK, BANS, GRAMMAR = "dart_mask=0", "mask", "20,000 bans", "stock vLLM with a grammar"


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = write_v2(Path(name))
        with Remote(_Engine, folder, "dart") as ours, Remote(_Engine, folder, "auto") as stock:
            yield from _compare(tokendock.load(folder), ours, stock)


def _compare(tokenizer: Any, ours: Remote, stock: Remote) -> Iterator[Row]:
    rules, rng = tokenizer.rules, np.random.default_rng()
    general = np.flatnonzero(rules.listed[rules.key_of("general")])
    opener, options = tokenizer.encode("<|bos|><general>"), DartOptions(min_tags=TOKENS)
    tags = list(rules.spellings.exact)
    bans = ", ".join(rng.choice(tags, min(20_000, len(tags) * 2 // 3), False))
    # One grammar for every prompt, so that it is compiled once. It lets tags repeat.
    contenders = {
        UNMASKED: (ours, {"dart_mask": 0}, None),
        MASK: (ours, options.to_xargs(), None),
        BANS: (ours, options.to_xargs() | {"dart_ban": bans}, None),
        GRAMMAR: (stock, None, export_grammar(rules, opener, options)),
    }
    if DEVICE == "cuda":
        del contenders[BANS]
    for batch in BATCHES:
        found: dict[str, list[float]] = {name: [] for name in contenders}
        for round_ in range(ROUNDS + 1):  # The first warms up.
            prompts = [[*opener, int(tag)] for tag in rng.choice(general, batch)]
            for name in np.roll(list(contenders), round_):
                engine, xargs, grammar = contenders[name]
                if name != GRAMMAR or round_ <= 2:  # It can take many times as long.
                    found[name].append(engine.call("seconds", prompts, xargs, grammar))
        times = {name: np.array(seconds[1:]) for name, seconds in found.items()}
        case = f"batch {batch:,}, {TOKENS} tokens"
        for name, against, target in [(MASK, UNMASKED, 2), (BANS, MASK, 10)]:
            if name in times:
                lost, seconds = 100 * (1 - times[against] / times[name]), np.median(times[name])
                work = f"Tokens a second lost, {name}"
                yield Row(work, case, against, seconds, lost, target, True, "%")
        ratios = times[GRAMMAR] / times[MASK][: len(times[GRAMMAR])]
        yield Row("Tokens a second", case, GRAMMAR, np.median(times[MASK]), ratios)


class _Engine:
    def __init__(self, folder: Path, mode: str) -> None:
        from vllm import LLM

        self._llm = LLM(str(folder), tokenizer_mode=mode, max_num_seqs=max(BATCHES), **gpu_share())

    def seconds(self, prompts: list[list[int]], xargs: dict | None, grammar: str | None) -> float:
        from vllm.sampling_params import SamplingParams, StructuredOutputsParams

        params = SamplingParams(
            top_k=100,
            max_tokens=TOKENS,
            ignore_eos=grammar is None,
            extra_args=xargs,
            structured_outputs=grammar and StructuredOutputsParams(grammar=grammar),
        )
        given, start = [{"prompt_token_ids": ids} for ids in prompts], time.perf_counter()
        results = self._llm.generate(given, params, use_tqdm=False)
        seconds = time.perf_counter() - start
        assert all(len(result.outputs[0].token_ids) == TOKENS for result in results)
        return seconds
