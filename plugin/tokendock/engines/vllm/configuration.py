"""What our modes add to an engine as it is configured."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from vllm import ModelRegistry
from vllm.logger import init_logger
from vllm.renderers.registry import RENDERER_REGISTRY

from tokendock.engines.vllm import internals
from tokendock.engines.vllm.mitre import config as mitre
from tokendock.engines.wrapping import ChangedEngineError

DART_PROCESSOR = "tokendock.engines.vllm.processor:DartProcessor"
_RENDERERS = {
    "dart": ("dart_renderer", "DartRenderer"),
    "mitre": ("mitre.renderer", "MitreRenderer"),
}

logger = init_logger("vllm.tokendock")


def install(modes: Collection[str]) -> None:
    for mode in modes:
        module, renderer = _RENDERERS.get(mode, ("renderer", "Renderer"))
        RENDERER_REGISTRY.register(mode, f"tokendock.engines.vllm.{module}", renderer)
    # If vLLM has changed, other models must still start. Ours fail in `internals.check`.
    with suppress(ChangedEngineError):
        internals.after_model_config(_adjust)
        internals.around_tokenizer_loading(modes, _warn_if_dart)
        internals.register_config(mitre.MODEL_TYPE, mitre.MitreConfig)
        ModelRegistry.register_model(mitre.ARCHITECTURE, "tokendock.engines.vllm.mitre.model:Mitre")


def _adjust(model: Any) -> None:
    if model.hf_config.model_type == mitre.MODEL_TYPE:
        if model.tokenizer_mode not in ("auto", "mitre"):
            raise ValueError(f"MITRE needs --tokenizer-mode mitre, not {model.tokenizer_mode}.")
        model.tokenizer_mode = "mitre"
    # The mask is no entry point, since vLLM runs every model differently once it finds one.
    processors = model.logits_processors or []
    is_dart = model.tokenizer_mode == "dart" and model.runner_type == "generate"
    if is_dart and DART_PROCESSOR not in processors:
        model.logits_processors = [*processors, DART_PROCESSOR]


def _warn_if_dart(tokenizer: Any) -> None:
    model = getattr(getattr(tokenizer, "backend_tokenizer", None), "model", None)
    if type(model).__name__ == "WordLevel" and model.token_to_id("<general>") is not None:  # type: ignore[union-attr]
        logger.warning_once(
            "This is a Dart model. Without --tokenizer-mode dart its replies lose the commas "
            "between tags, and no rule or dart_* option holds."
        )
