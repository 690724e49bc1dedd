"""What our modes add to an engine as it is configured."""

import os
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any

from vllm import ModelRegistry
from vllm.logger import init_logger
from vllm.renderers.registry import RENDERER_REGISTRY

from tokendock.engines.vllm import internals
from tokendock.engines.vllm.mitre import config as mitre
from tokendock.engines.wrapping import ChangedEngineError

DART_PROCESSOR = "tokendock.engines.vllm.processor:DartProcessor"
BANS_VARIABLE = "TOKENDOCK_BAN_FILE"

logger = init_logger("vllm.tokendock")


def install(modes: Collection[str], any_mode: str) -> None:
    for mode in modes:
        RENDERER_REGISTRY.register(mode, "tokendock.engines.vllm.renderers", "renderer_for")
    # If vLLM has changed, other models must still start. Ours fail in `internals.check`.
    with suppress(ChangedEngineError):
        internals.around_model_config(partial(_configure, any_mode))
        internals.around_tokenizer_loading(modes, _check_for_dart)
        internals.register_config(mitre.MODEL_TYPE, mitre.MitreConfig)
        ModelRegistry.register_model(mitre.ARCHITECTURE, "tokendock.engines.vllm.mitre.model:Mitre")


def _configure(any_mode: str, arguments: Any, create: Callable[[], Any]) -> Any:
    """Gives the `ModelConfig` of an engine's `arguments`, which `create` makes as they stand."""
    if arguments.tokenizer_mode.lower() != any_mode:
        return _adjusted(create())
    from tokendock.engines.vllm.any_mode import model_config  # Other models need none of it.

    return _adjusted(model_config(arguments, create))


def _adjusted(model: Any) -> Any:
    if model.hf_config.model_type == mitre.MODEL_TYPE:
        if model.tokenizer_mode not in ("auto", "mitre"):
            raise ValueError(f"MITRE needs --tokenizer-mode mitre, not {model.tokenizer_mode}.")
        model.tokenizer_mode = "mitre"
        mitre.translate_by_default(model)
    # Not an entry point, since any logits processor there changes how vLLM runs every model.
    processors = model.logits_processors or []
    is_dart = model.tokenizer_mode == "dart" and model.runner_type == "generate"
    if is_dart and DART_PROCESSOR not in processors:
        model.logits_processors = [*processors, DART_PROCESSOR]
    return model


def _check_for_dart(tokenizer: Any) -> None:
    model = getattr(getattr(tokenizer, "backend_tokenizer", None), "model", None)
    if type(model).__name__ == "WordLevel" and model.token_to_id("<general>") is not None:  # type: ignore[union-attr]
        if os.environ.get(BANS_VARIABLE):
            raise ValueError(f"The bans of {BANS_VARIABLE} need --tokenizer-mode dart.")
        logger.warning_once(
            "This is a Dart model. Without --tokenizer-mode dart its replies lose the commas "
            "between tags, and no rule or dart_* option holds."
        )
