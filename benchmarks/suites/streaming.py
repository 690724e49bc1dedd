"""Streamed tokens a second from `vllm serve` on Kimi's real vocabulary, with many clients."""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks.clients import send_all
from benchmarks.harness import Row, race, sized, speedup
from benchmarks.texts import PROMPT_PIECES, fresh_texts
from tests.engine import Server, serve
from tests.kimi.models import write_model

CLIENTS = sized(gpu=256, cpu=32, small=4)
TOKENS = sized(gpu=128, cpu=96, small=4)
OWN = "its own class"
FLAGS = {"tokendock": "--tokenizer-mode=tokendock", OWN: "--trust-remote-code"}


def rows() -> Iterator[Row]:
    def stream(server: Server, prompts: list[str]) -> None:
        settings = {"max_tokens": TOKENS, "ignore_eos": True, "stream": True}
        send_all(server, [{"prompt": each, **settings} for each in prompts], CLIENTS)

    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder = write_model(Path(name), "kimi-k26")
        starts = [serve(folder, flag, f"--max-num-seqs={CLIENTS}") for flag in FLAGS.values()]
        with ThreadPoolExecutor() as side_by_side:
            servers = list(side_by_side.map(stack.enter_context, starts))
        times = race(
            {name: partial(stream, server) for name, server in zip(FLAGS, servers, strict=True)},
            lambda _: fresh_texts("Latin", CLIENTS, PROMPT_PIECES),
            rounds=sized(gpu=5, cpu=5, small=1),
        )
    yield speedup("Streamed tokens", f"Kimi K2.6, {CLIENTS} clients", times, OWN, target=1)
