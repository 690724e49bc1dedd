"""`vllm serve` with a one-layer model, under each tokenizer that a user could pick."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.clients import send_all
from benchmarks.harness import Row, race, speedup
from benchmarks.served_models import ServedModel
from benchmarks.texts import PROMPT_PIECES, fresh_texts
from tests.engine import Server

CLIENTS = 32
LONG_PIECES = 6_000
STREAMED_TOKENS = 96
OURS, OWN, STOCK, FASTOKENS = "tokendock", "its own class", "stock", "stock with fastokens"
IDS = "ids, with no tokenizer"


def rows() -> Iterator[Row]:
    for mode in ("logos", "tiktoken"):
        with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
            model = ServedModel(mode, Path(name))
            starts = {
                OURS: model.ours(),
                OWN: model.own_class(),
                STOCK: model.stock(),
                FASTOKENS: model.stock_with_fastokens(),
                IDS: model.without_tokenizer(),
            }
            yield from _compare(model, {key: stack.enter_context(starts[key]) for key in starts})


def _compare(model: ServedModel, servers: dict[str, Server]) -> Iterator[Row]:
    def as_prompts(texts: list[str]) -> dict[str, list[Any]]:
        return dict.fromkeys(servers, texts) | {IDS: model.tokenizer(texts)["input_ids"]}

    def fresh(before: str, count: int, pieces: int, _: int) -> dict[str, list[Any]]:
        return as_prompts([before + text for text in fresh_texts("Latin", count, pieces)])

    def send(name: str, settings: dict[str, Any], prompts: dict[str, list[Any]]) -> None:
        bodies = [{"prompt": each, **settings} for each in prompts[name]]
        send_all(servers[name], bodies, CLIENTS)

    [document] = fresh_texts("Latin", 1, LONG_PIECES)
    one = {"max_tokens": 1}
    for name in servers:  # A windowed model's cache keeps only the end of a prompt.
        send(name, one, as_prompts([document]))
    streamed = {"max_tokens": STREAMED_TOKENS, "ignore_eos": True, "stream": True}
    for work, settings, prompts in [
        ("Long prompts, cached", one, partial(fresh, f"{document}\n", 96, PROMPT_PIECES)),
        ("Long prompts, all new", one, partial(fresh, "", 8, LONG_PIECES)),
        ("Streamed tokens", streamed, partial(fresh, "", CLIENTS, PROMPT_PIECES)),
    ]:
        times = race({name: partial(send, name, settings) for name in servers}, prompts)
        for peer, target in [(OWN, 3), (STOCK, 1), (FASTOKENS, 1), (IDS, None)]:
            yield speedup(work, model.name, times, peer, target=target)
