"""A coding agent's chat of 200 turns and 30 tools, on Kimi's real tokenizers."""

import http.client
import json
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import transformers
import xgrammar

import tokendock
from benchmarks.agent_chats import TURNS, Json, fresh_chat, turn
from benchmarks.harness import Row, race, speedup
from tests.engine import Server, serve
from tests.kimi.models import WIDTH, write_model
from tests.renderers import parsed, render, renderer_of

OURS, CLASS, RUST = "tokendock", "its own class", "vLLM's Rust frontend"
MODELS = {"Kimi K3": ("kimi-k3", "kimi_k3"), "Kimi K2.6": ("kimi-k26", "hf")}
ROUNDS = 15
CLIENTS = 8
_SHORT = {"messages": [{"role": "user", "content": "Hello!"}]}


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as home:
        folders = {
            case: write_model(Path(home, name), name, positions=2**18)
            for case, (name, _) in MODELS.items()
        }
        for case, folder in folders.items():
            yield in_the_renderer(case, folder)
        yield tokenizer_info(folders["Kimi K3"])
        yield from through_the_server("Kimi K3", folders["Kimi K3"])


def in_the_renderer(case: str, folder: Path) -> Row:
    renderers = {
        OURS: renderer_of(folder, tokenizer_mode="tokendock"),
        CLASS: renderer_of(folder, tokenizer_mode=MODELS[case][1], trust_remote_code=True),
    }
    ids = {}

    def fresh(_: int) -> Json:
        assert ids.get(OURS) == ids.get(CLASS)
        text = json.dumps(fresh_chat())  # vLLM changes a request as it renders it.
        return {name: parsed(json.loads(text)) for name in renderers}

    def to_ids(name: str, requests: Json) -> None:
        ids[name] = render(renderers[name], requests[name])["prompt_token_ids"]

    times = race({name: partial(to_ids, name) for name in renderers}, fresh, rounds=ROUNDS)
    return speedup("Messages to ids in vLLM's renderer", case, times, CLASS, target=10)


def tokenizer_info(folder: Path) -> Row:
    """Ours is loaded anew for each round, so its table of bytes is not yet built."""
    theirs = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    contenders = {
        OURS: lambda ours: tokendock.tokenizer_info(ours, WIDTH),
        "xgrammar's own": lambda _: xgrammar.TokenizerInfo.from_huggingface(
            theirs, vocab_size=WIDTH
        ),
    }
    times = race(contenders, lambda _: tokendock.load(folder))
    return speedup("tokenizer_info", "Kimi", times, "xgrammar's own", target=1)


def through_the_server(case: str, folder: Path) -> Iterator[Row]:
    """`/tokenize` does all that a chat's request does before the engine, and returns the ids."""
    stock = ("--tokenizer-mode", MODELS[case][1], "--trust-remote-code", "--language-model-only")
    with ExitStack() as stack:
        servers = {
            OURS: stack.enter_context(serve(folder, "--tokenizer-mode", "tokendock")),
            CLASS: stack.enter_context(serve(folder, *stock)),
            RUST: stack.enter_context(serve(folder, *stock, env={"VLLM_USE_RUST_FRONTEND": "1"})),
        }
        senders = {name: partial(_tokenize, server) for name, server in servers.items()}
        body = _encoded(fresh_chat())
        tokens = {name: json.loads(send(body))["tokens"] for name, send in senders.items()}
        assert tokens[OURS] == tokens[CLASS]

        def next_turn(_: int) -> bytes:
            chat = fresh_chat()
            for send in senders.values():
                send(_encoded(chat))
            return _encoded(chat | {"messages": chat["messages"] + turn(TURNS)[1:]})

        for work, fresh in [
            ("A new chat", lambda _: _encoded(fresh_chat())),
            ("Its next turn", next_turn),
        ]:
            times = race(senders, fresh, rounds=ROUNDS)
            yield speedup(f"{work} through vllm serve", case, times, RUST, target=1)
            yield speedup(f"{work} through vllm serve", case, times, CLASS, target=None)

        delays = {name: _delays(servers[name]) for name in servers}
        for peer in (CLASS, RUST):
            work = f"A short request beside {CLIENTS} such chats"
            yield speedup(work, case, delays, peer, target=None)


def _encoded(body: Json) -> bytes:
    return json.dumps(body).encode()


def _tokenize(server: Server, body: bytes) -> bytes:
    # The lightest client, since it shares the cores with the server.
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"))
    connection.request("POST", "/tokenize", body, {"Content-Type": "application/json"})
    response = connection.getresponse()
    reply = response.read()
    connection.close()
    assert response.status == 200, reply[:500]
    return reply


def _delays(server: Server) -> Any:
    """How long a short request takes, while each other client sends long chats without a pause."""
    bodies, done = [_encoded(fresh_chat()) for _ in range(CLIENTS)], threading.Event()

    def keep_sending(body: bytes) -> None:
        while not done.is_set():
            _tokenize(server, body)

    seconds = np.zeros(ROUNDS)
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(keep_sending, body) for body in bodies]
        try:
            for round_ in range(ROUNDS):
                time.sleep(0.3)
                start = time.perf_counter()
                _tokenize(server, _encoded(_SHORT))
                seconds[round_] = time.perf_counter() - start
        finally:
            done.set()
    for client in clients:
        client.result()
    return seconds
