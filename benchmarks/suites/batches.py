"""`tokendock generate` against stock vLLM and `model.generate`, which both run with no mask.

A time with start-up runs from the start of a new process. Random weights would never end by
themselves, so each prompt says how many tags it gets.
"""

import json
import os
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from benchmarks.dart_model import write_v2
from benchmarks.harness import DEVICE, IS_SMALL, Row, sized
from benchmarks.remote import Remote

PROMPTS = sized(gpu=20_000, cpu=256, small=16)
PADDED_BATCH = sized(gpu=2048, cpu=64, small=8)
Work = list[tuple[list[str], int]]
"""Each prompt's tags, and how many to add."""


def rows() -> Iterator[Row]:
    import tokendock

    with tempfile.TemporaryDirectory() as name:
        folder = write_v2(Path(name))
        tokenizer, rng = tokendock.load(folder), random.Random(0)
        rules = tokenizer.rules
        ids = rules.listed[rules.key_of("general")].nonzero()[0]
        tags = [rules.vocabulary.tokens[id_] for id_ in ids]

        def fresh(count: int) -> Work:
            return [
                (rng.sample(tags, rng.randint(1, 12)), rng.randint(8, 50)) for _ in range(count)
            ]

        cold_one, cold_many, one, many = fresh(1), fresh(PROMPTS), fresh(1), fresh(PROMPTS)
        times: dict[str, dict[str, float]] = {}
        # The longer run comes first, so that what it compiles is cached for the short one.
        for case, cold, warm in [("many", cold_many, many), ("one", cold_one, one)]:
            start = time.time()
            with Remote(_Command, folder, cold) as command:
                seconds = command.call("ended_at") - start, command.call("seconds", warm)
            times[f"cold {case}"], times[f"warm {case}"] = ({"ours": each} for each in seconds)

        def as_ids(work: Work) -> list[tuple[list[int], int]]:
            return [(tokenizer.build_prompt(tags).token_ids, count) for tags, count in work]

        for peer, kind in [("stock vLLM", _StockVllm), ("model.generate", _Transformers)]:
            start = time.time()
            with Remote(kind, folder) as engine:
                start_up = engine.call("ready_at") - start
                # One start serves both, and the long run is spared what the first call warms up.
                for case, work in [("cold one", cold_one), ("warm one", one), ("warm many", many)]:
                    times[case][peer] = engine.call("seconds", as_ids(work))
            times["cold one"][peer] += start_up
            times["cold many"][peer] = start_up + times["warm many"][peer]

    for key in ("warm one", "cold one", "warm many", "cold many"):
        ours = times[key].pop("ours")
        best = min(times[key], key=times[key].__getitem__)
        case = "one prompt" if "one" in key else f"{PROMPTS:,} prompts"
        case += ", with start-up" * ("cold" in key)
        yield Row("tokendock generate", case, best, ours, [times[key][best] / ours], 5)


def _requests(work: Work) -> list[dict[str, Any]]:
    return [{"prompt": ", ".join(tags), "min_tags": n, "max_tags": n} for tags, n in work]


class _Command:
    """Runs the command once, and keeps its generator for the times without start-up."""

    def __init__(self, folder: Path, work: Work) -> None:
        from tokendock import cli, offline

        self._folder, load = folder, offline.TagGenerator

        def load_once(*arguments: Any, **options: Any) -> Any:
            generator = load(*arguments, **options)
            offline.TagGenerator = lambda *_, **__: generator
            return generator

        offline.TagGenerator, self._main = load_once, cli.main
        self.seconds(work)
        self._ended_at = time.time()

    def ended_at(self) -> float:
        return self._ended_at

    def seconds(self, work: Work) -> float:
        source, output = (self._folder / f"{name}{os.getpid()}.jsonl" for name in ("in", "out"))
        source.write_text("\n".join(map(json.dumps, _requests(work))))
        flags = ["-i", source, "-o", output, "--overwrite", "--format=text"]
        flags += ["--engine=vllm"] * IS_SMALL  # As on a GPU.
        sys.argv, start = ["tokendock", "generate", *map(str, [self._folder, *flags])], time.time()
        with suppress(SystemExit):
            self._main()
        seconds = time.time() - start
        made = [line.count(", ") + 1 for line in output.read_text().splitlines()]
        assert made == [len(tags) + count for tags, count in work]
        return seconds


class _Peer:
    _ready_at: float

    def ready_at(self) -> float:
        return self._ready_at

    def seconds(self, work: list[tuple[list[int], int]]) -> float:
        start = time.time()
        assert list(map(len, self.generate(work))) == [count for _, count in work]
        return time.time() - start

    def generate(self, work: list[tuple[list[int], int]]) -> list[list[int]]:
        raise NotImplementedError


class _StockVllm(_Peer):
    def __init__(self, folder: Path) -> None:
        from vllm import LLM

        self._llm = LLM(str(folder), skip_tokenizer_init=True, max_num_seqs=PADDED_BATCH)
        self._ready_at = time.time()

    def generate(self, work: list[tuple[list[int], int]]) -> list[list[int]]:
        from vllm import SamplingParams

        settings = {"top_k": 100, "ignore_eos": True, "detokenize": False}
        params = [SamplingParams(max_tokens=count, **settings) for _, count in work]
        prompts = [{"prompt_token_ids": ids} for ids, _ in work]
        results = self._llm.generate(prompts, params, use_tqdm=False)
        return [result.outputs[0].token_ids for result in results]


class _Transformers(_Peer):
    def __init__(self, folder: Path) -> None:
        from transformers import AutoModelForCausalLM

        dtype = "bfloat16" if DEVICE == "cuda" else "float32"
        self._model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).to(DEVICE)
        self._model.generation_config.eos_token_id = None
        self._ready_at = time.time()

    def generate(self, work: list[tuple[list[int], int]]) -> list[list[int]]:
        """Its batches are sorted by the length of the output, which a user would not know."""
        import torch

        order, found = sorted(range(len(work)), key=lambda index: work[index][1]), {}
        for first in range(0, len(order), PADDED_BATCH):
            batch = order[first : first + PADDED_BATCH]
            longest = max(len(work[index][0]) for index in batch)
            padded = [[-1] * (longest - len(work[index][0])) + work[index][0] for index in batch]
            ids = torch.tensor(padded, device=DEVICE)
            outputs = self._model.generate(
                input_ids=ids.clamp(0),
                attention_mask=(ids >= 0).long(),
                max_new_tokens=work[batch[-1]][1],
                do_sample=True,
                top_k=100,
            )
            found |= zip(batch, outputs[:, longest:].tolist(), strict=True)
        return [found[index][:count] for index, (_, count) in enumerate(work)]
