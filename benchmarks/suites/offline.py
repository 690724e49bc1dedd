"""Offline generation on a CPU against dartrs, at v2's shapes with random weights."""

import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from benchmarks.harness import Row, race, speedup
from benchmarks.served_models import write_dart_tokenizer
from tests.shared import shared_path
from tokendock.offline import TagGenerator

PROMPTS = 256
SAMPLED = 4  # One in so many.
MIXTRAL = {"num_hidden_layers": 4, "num_local_experts": 4, "num_experts_per_tok": 2}
OURS = "tokendock"
Work = list[tuple[str, int]]
"""Each prompt, and how many tags to add. Random weights would never end by themselves."""

_random = random.Random(0)


class Model:
    """In a hub cache, which is the only place that dartrs loads from."""

    def __init__(self, home: Path, kind: str, stored: torch.dtype) -> None:
        source = shared_path("assets/dart/v2-sft")
        self.home, self.kind = home, kind
        repository = home / "hub/models--local--dart"
        self.folder = repository / "snapshots/0"
        settings = json.loads((source / "config.json").read_bytes())
        settings |= {"model_type": kind, **(MIXTRAL if kind == "mixtral" else {})}
        torch.manual_seed(0)
        config = AutoConfig.for_model(**settings)
        AutoModelForCausalLM.from_config(config, dtype=stored).save_pretrained(self.folder)
        write_dart_tokenizer(self.folder)
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text("0")

    def dartrs(self, dtype: str = "fp32", **env: str) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [sys.executable, "-m", "benchmarks.dartrs_peer", "local/dart", self.kind, dtype],
            env=os.environ | {"HF_HOME": str(self.home), **env},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def command(self, work: Work) -> None:
        program = [sys.executable, "-m", "tokendock.cli", "generate", self.folder]
        rows = "\n".join(map(json.dumps, _requests(work)))
        flags = ["--engine=transformers", "--input-format=jsonl"]
        subprocess.run([*program, *flags], input=rows.encode(), check=True, capture_output=True)


def rows() -> Iterator[Row]:
    pytest.importorskip("dartrs")
    with tempfile.TemporaryDirectory() as name:
        published = Model(Path(name, "published"), "mistral", torch.bfloat16)
        wide = Model(Path(name, "wide"), "mistral", torch.float32)
        mixture = Model(Path(name, "mixture"), "mixtral", torch.bfloat16)
        yield from _one_prompt(published, "Mistral", 1)
        yield from _one_prompt(mixture, "Mixtral", 1)
        yield from _one_prompt(wide, "Mistral, float32 file", 1)
        yield from _one_prompt(wide, "Mistral, float32 file, --dtype bfloat16", 2, dtype="bfloat16")
        yield from _cold_start(published)
        yield from _batch(published)


def _fresh(count: int) -> Work:
    """Up to 12 general tags, of which the frequent ones recur, and then 8 to 50 new ones."""
    file = shared_path("assets/dart/v2-sft/tokenizer.json")
    general = list(json.loads(file.read_bytes())["model"]["vocab"])[103:13494]
    weights = [1 / rank for rank in range(1, len(general) + 1)]
    prompts = (_random.choices(general, weights, k=_random.randint(1, 12)) for _ in range(count))
    return [(", ".join(dict.fromkeys(tags)), _random.randint(8, 50)) for tags in prompts]


def _requests(work: Work) -> list[dict]:
    return [{"general": prompt, "min_tags": tags, "max_tags": tags} for prompt, tags in work]


def _tags(work: Work) -> int:
    return sum(tags for _, tags in work)


def _sample(work: Work) -> Work:
    """dartrs has no batches, so a share of the prompts gives its tags a second."""
    return sorted(work, key=lambda each: each[1])[SAMPLED // 2 :: SAMPLED]


def _share(work: Work, *runners: subprocess.Popen[str]) -> None:
    """Each prompt goes to the runner with the least work, so that they end together."""
    shares: list[Work] = [[] for _ in runners]
    for each in sorted(work, key=lambda each: -each[1]):
        min(shares, key=_tags).append(each)
    for share, runner in zip(shares, runners, strict=True):
        print(json.dumps(share), file=runner.stdin, flush=True)
    made = sum(int(runner.stdout.readline()) for runner in runners)
    assert made <= _tags(work)  # Fewer if it drew EOS, which is to its good.


def _one_prompt(model: Model, case: str, target: float, **options: str) -> Iterator[Row]:
    generator = TagGenerator(model.folder, engine="transformers", **options)
    with model.dartrs() as full, model.dartrs("fp16") as half:
        contenders = {
            OURS: lambda work: list(generator.generate(_requests(work))),
            "dartrs": lambda work: _share(work, full),
            "dartrs in float16": lambda work: _share(work, half),
        }
        times = race(contenders, lambda _: _fresh(1), rounds=15)
    yield speedup("One prompt, warm", case, times, "dartrs", target=target)
    yield speedup("One prompt, warm", case, times, "dartrs in float16", target=None)


def _cold_start(model: Model) -> Iterator[Row]:
    def dartrs(work: Work) -> None:
        with model.dartrs() as runner:
            _share(work, runner)

    # With the collector off, as ours is.
    imports = "import gc, os; gc.disable(); from transformers import MistralModel; os._exit(0)"
    contenders = {
        OURS: model.command,
        "dartrs": dartrs,
        "importing the model's class": lambda _: subprocess.check_call(
            [sys.executable, "-c", imports]
        ),
    }
    times = race(contenders, lambda _: _fresh(1), rounds=5)
    for peer in list(contenders)[1:]:
        yield speedup("One prompt, cold", "Mistral", times, peer, target=None)


def _batch(model: Model) -> Iterator[Row]:
    generator = TagGenerator(model.folder, engine="transformers")
    with ExitStack() as stack:
        alone = stack.enter_context(model.dartrs())
        cores = range(len(os.sched_getaffinity(0)))
        full, half = (
            [stack.enter_context(model.dartrs(dtype, RAYON_NUM_THREADS="1")) for _ in cores]
            for dtype in ("fp32", "fp16")
        )
        contenders = {
            OURS: lambda work: list(generator.generate(_requests(work))),
            "the command": model.command,
            "dartrs": lambda work: _share(_sample(work), alone),
            "a dartrs for each core": lambda work: _share(_sample(work), *full),
            "a float16 dartrs for each core": lambda work: _share(_sample(work), *half),
        }
        rounds = [_fresh(2 * SAMPLED), *(_fresh(PROMPTS) for _ in range(5))]
        times = dict(race(contenders, rounds.__getitem__, rounds=5))
    for peer in list(contenders)[2:]:
        times[peer] *= [_tags(work) / _tags(_sample(work)) for work in rounds[1:]]
    for ours, case in [(OURS, "warm"), ("the command", "the command, with its start")]:
        for peer in list(contenders)[2:]:
            target = None if "float16" in peer else 10
            yield speedup(f"{PROMPTS} prompts", case, times, peer, target=target, ours=ours)
