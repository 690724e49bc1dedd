"""The command that serves a model, if one would start."""

import shlex
from typing import Any

from tokendock.engines.vllm import ANY_MODE, preflight
from tokendock.formats.config import read_model_config
from tokendock.formats.files import ModelFiles

_WEIGHTS = (".safetensors", ".bin", ".pt", ".gguf")


def serve_command(files: ModelFiles, **engine_args: Any) -> tuple[str | None, list[str]]:
    """The command, or else what stands in its way. Remote code is asked for only if needed."""
    if "config.json" not in files:
        return None, ["There is no config.json. Name the model, and give this with --tokenizer."]
    architectures = read_model_config(files, "config.json").architectures or []
    arguments = {key: value for key, value in engine_args.items() if value not in (None, "hf")}
    is_trusted = arguments["trust_remote_code"]
    runs_class = arguments.get("tokenizer_mode") == ANY_MODE
    for trust in dict.fromkeys([runs_class, is_trusted]):
        arguments["trust_remote_code"] = trust
        problems = preflight.start_problems(architectures, model=files.source, **arguments)
        if not any("remote code" in problem for problem in problems):
            break
    if not any(name.endswith(_WEIGHTS) for name in files.sizes):
        problems.append("The model has no weights.")
    if problems:
        return None, problems

    words = ["vllm", "serve", files.source]
    for key, value in arguments.items():
        flag = "--" + key.replace("_", "-")
        words += [] if value is False else [flag] if value is True else [flag, value]
    variables = [f"{name}={value}" for name, value in preflight.platform_variables().items()]
    return " ".join([*variables, shlex.join(words)]), []
