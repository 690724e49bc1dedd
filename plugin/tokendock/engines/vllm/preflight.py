"""Asks vLLM whether it would start a model, in a process of its own and with no weights loaded."""

import json
import os
import subprocess
import sys
import textwrap
from typing import Any

from tokendock.engines.vllm import installation, internals


def start_problems(architectures: list[str], **engine_args: Any) -> list[str]:
    """Why `vllm serve` would refuse these arguments on this machine."""
    try:
        installation.require_vllm()
    except ValueError as error:
        return [str(error)]
    environment = os.environ | platform_variables() | {"VLLM_NO_USAGE_STATS": "1"}
    command = [sys.executable, "-P", "-m", __name__, json.dumps([architectures, engine_args])]
    done = subprocess.run(command, env=environment, input="", capture_output=True, text=True)
    if done.returncode:
        return [f"vLLM does not import: {done.stderr.strip().splitlines()[-1:]}"]
    return json.loads(done.stdout.splitlines()[-1])


def platform_variables() -> dict[str, str]:
    return {} if installation.has_real_kernels() else {"TOKENDOCK_PORTABLE_CPU": "1"}


def _problems(architectures: list[str], engine_args: dict[str, Any]) -> list[str]:
    from vllm import EngineArgs, ModelRegistry

    try:
        EngineArgs(**engine_args).create_engine_config()
        internals.check()
    except Exception as error:  # vLLM, pydantic and transformers each raise their own.
        reason = error.errors()[0]["msg"] if hasattr(error, "errors") else str(error)
    else:
        return []

    problems = []
    if architectures and ModelRegistry.get_supported_archs().isdisjoint(architectures):
        problems.append(f"vLLM lacks the architecture {architectures[0]}.")
    if "trust_remote_code" in reason and not engine_args["trust_remote_code"]:
        problems.append(
            "The model's config.json still needs remote code, though its tokenizer does not. "
            "If you trust that code, check again with --trust-remote-code."
        )
    return problems or [f"vLLM refuses it: {textwrap.shorten(reason, 300, placeholder=' ...')}"]


if __name__ == "__main__":
    print("\n" + json.dumps(_problems(*json.loads(sys.argv[1]))))
