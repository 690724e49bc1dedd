"""Which renderer a model gets."""

from typing import Any

from vllm.config import VllmConfig
from vllm.renderers.hf import HfRenderer

from tokendock.engines.vllm import internals
from tokendock.engines.vllm.renderer import Renderer
from tokendock.engines.vllm.template_renderer import TemplateRenderer
from tokendock.tokenizer.base import BaseTokenizer


def renderer_for(config: VllmConfig, tokenizer: Any) -> Any:
    mode = getattr(tokenizer, "mode", config.model_config.tokenizer_mode)
    if mode == "dart":
        from tokendock.engines.vllm.dart_renderer import DartRenderer

        return DartRenderer(config, tokenizer)
    if mode == "mitre":
        from tokendock.engines.vllm.mitre.renderer import MitreRenderer

        return MitreRenderer(config, tokenizer)
    if not isinstance(tokenizer, BaseTokenizer):
        return (TemplateRenderer if tokenizer is None else HfRenderer)(config, tokenizer)
    if tokenizer.chat_format.uses_template:
        return TemplateRenderer(config, tokenizer)

    class KimiK3Renderer(Renderer, internals.kimi_k3_renderer()):  # type: ignore[misc]
        """vLLM's own orders tool results, and passes on the thinking options and the formats."""

    return KimiK3Renderer(config, tokenizer)
