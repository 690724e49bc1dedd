"""What per-request options cost: at admission, and in each step."""

import random
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from benchmarks.harness import Row, overhead, race
from benchmarks.mask_peers import Section, section
from tokendock.dart import DartOptions, MaskBatch

SIZE = 67_996


def rows() -> Iterator[Row]:
    torch.set_num_threads(1)
    yield from _admission(section(SIZE, "general"))
    for name, shuffled in [("general", True), ("character", False), ("general", False)]:
        yield _bans(section(SIZE, name, shuffled))


def _admission(where: Section) -> Iterator[Row]:
    batch, rng = MaskBatch(where.rules, 1), random.Random()
    words = [word for tag in where.rules.spellings.exact for word in tag.split()]
    prompt = where.prompts(1)[0].tolist()

    def fresh(_: int) -> dict:
        shapes = ["*{0}", "{0} *", "*{0}*", "{1}*{2}", "*{1}*{2}*"] * 4
        picks = rng.sample(words, len(shapes))
        return {
            "dart_ban": [s.format(w, w[:2], w[-2:]) for s, w in zip(shapes, picks, strict=True)]
        }

    def admit(xargs: dict) -> None:
        batch.start(0, prompt, DartOptions.from_xargs(xargs))

    for case, before, limit in [("new", None, 5), ("cached", admit, 0.2)]:
        seconds = race({"tokendock": admit}, fresh, rounds=51, before=before)["tokendock"]
        case = f"{SIZE:,} tokens, 20 wildcard patterns, {case}"
        yield Row("Admission", case, "", np.median(seconds), seconds * 1e3, limit, True, " ms")


def _bans(where: Section) -> Row:
    general = section(SIZE, "general", where.shuffled).tags
    banned = [
        where.rules.vocabulary.tokens[id_] for id_ in where.rng.choice(general, 20_000, False)
    ]
    model_output = torch.randn(256, SIZE)
    logits = model_output.clone()

    def step(batch: MaskBatch, tokens: torch.Tensor) -> None:
        batch.accept(tokens)
        batch.apply(logits)

    contenders = {
        "tokendock": partial(step, where.batch(256, DartOptions(ban=banned))),
        "no bans": partial(step, where.batch(256)),
    }
    times = race(
        contenders,
        lambda _: torch.from_numpy(where.draw(256)),
        rounds=21,
        before=lambda _: logits.copy_(model_output),
    )
    return overhead(
        "Mask step with 20,000 bans", f"{where}, batch 256", times, "no bans", target=1.1
    )
