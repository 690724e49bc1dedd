"""Runs the real vLLM for tests and benchmarks: on a GPU if there is one, else portably."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import httpx
import openai

START_TIMEOUT = 600
LOG_TAIL_LINES = 60


@cache
def has_gpu():
    import torch

    return torch.cuda.is_available()


def gpu_share():
    """The engine's arguments that let several start on one GPU."""
    return {"kv_cache_memory_bytes": 2 << 30, "gpu_memory_utilization": 0.01} if has_gpu() else {}


def engine_env(**overrides):
    """The whole environment for a process that runs vLLM: no usage reports, loopback only."""
    settings = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    if not has_gpu():
        settings["TOKENDOCK_PORTABLE_CPU"] = "1"
    # The platform must turn Triton's interpreter on by itself, as it does for users.
    inherited = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    return {**inherited, **settings, **overrides}


class EngineFailure(RuntimeError):
    """The engine did not start. The message ends with its log."""


@dataclass(frozen=True)
class Server:
    model: str
    url: str
    pid: int
    log: Path
    client: openai.OpenAI


@contextlib.contextmanager
def serve(model, *flags, env=None):
    """Runs `vllm serve MODEL FLAGS` until the block ends. `env` adds to `engine_env()`."""
    port = _free_port()
    url = f"http://127.0.0.1:{port}"
    vllm = Path(sys.executable).with_name("vllm")
    share = [f"--{name.replace('_', '-')}={each}" for name, each in gpu_share().items()]
    command = [vllm, "serve", model, "--host", "127.0.0.1", "--port", port, *share, *flags]
    with tempfile.TemporaryDirectory(prefix="vllm-") as folder:
        log = Path(folder, "serve.log")
        with _process_group(command, engine_env(**(env or {})), log) as process:
            _wait_until_healthy(process, url, log)
            try:
                with openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client:
                    yield Server(str(model), url, process.pid, log, client)
            except Exception as error:
                error.add_note(_tail(log))
                raise
            # A failed test does not reach a fixture as an exception, so report a dead engine here.
            if process.poll() is not None:
                raise EngineFailure(f"vllm serve ended early.\n{_tail(log)}")


@contextlib.contextmanager
def _process_group(command, env, log):
    with log.open("wb") as output:
        process = subprocess.Popen(
            [str(part) for part in command],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _wait_until_healthy(process, url, log):
    deadline = time.monotonic() + START_TIMEOUT
    with httpx.Client(trust_env=False) as http:
        while process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(httpx.TransportError):
                if http.get(f"{url}/health").is_success:
                    return
            time.sleep(0.2)
    raise EngineFailure(f"vllm serve did not start.\n{_tail(log)}")


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _tail(log):
    """The log's last lines, after any earlier ones that name an error, since the cause is first."""
    lines = log.read_text(errors="replace").splitlines()
    causes = [line for line in lines[:-LOG_TAIL_LINES] if "Error: " in line]
    return "\n".join(["The end of the engine's log:", *causes, *lines[-LOG_TAIL_LINES:]])
