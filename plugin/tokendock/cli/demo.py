"""`tokendock demo`"""

import os
import tempfile
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from tokendock.cli.terminal import reserved_stdout
from tokendock.errors import InputError


def demo(
    keep: Annotated[Path | None, Option(help="A new folder to keep the model in.")] = None,
) -> None:
    """Train a tiny Dart model, and run it on vLLM with and without the mask."""
    if keep and keep.exists() and any(keep.iterdir()):
        raise InputError(f"{keep} is not empty.")
    # The demo is local: no usage report, and nothing that listens beyond loopback.
    for name, value in [
        ("VLLM_NO_USAGE_STATS", "1"),
        ("VLLM_HOST_IP", "127.0.0.1"),
        ("VLLM_LOGGING_LEVEL", "ERROR"),
        ("GLOO_SOCKET_IFNAME", "lo"),
    ]:
        os.environ.setdefault(name, value)

    with tempfile.TemporaryDirectory() as scratch, reserved_stdout() as stdout:
        from tokendock.demo.show import show

        held = show(keep or Path(scratch), lambda line: print(line, file=stdout, flush=True))
    raise Exit(int(not held))
