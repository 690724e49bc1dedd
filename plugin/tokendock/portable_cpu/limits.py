"""What the portable platform does not implement. It refuses these at start-up."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vllm.config import VllmConfig


def refuse(features: Mapping[str, object]) -> None:
    """Raises if any of the named features is in use."""
    if used := [name for name, in_use in features.items() if in_use]:
        raise ValueError(
            f"The portable CPU platform does not implement {', '.join(used)}. "
            "Use a GPU or vLLM's own CPU build, and unset TOKENDOCK_PORTABLE_CPU."
        )


def check_config(config: VllmConfig) -> None:
    parallel = config.parallel_config
    refuse(
        {
            "LoRA": config.lora_config,
            "KV transfer": config.kv_transfer_config,
            "watermarking": config.watermark_config,
            "a quantized KV cache": config.cache_config.cache_dtype != "auto",
            "pipeline parallelism": parallel.pipeline_parallel_size > 1,
            "context parallelism": parallel.decode_context_parallel_size > 1
            or parallel.prefill_context_parallel_size > 1,
            "dual-batch overlap": parallel.enable_dbo,
        }
    )
    if model := config.model_config:
        refuse(
            {
                f"quantization ({model.quantization})": model.quantization,
                "mixture-of-experts models": model.is_moe,
                "state-space models": model.has_inner_state or model.is_hybrid,
                "multimodal models": model.is_multimodal_model,
                "encoder-decoder models": model.is_encoder_decoder,
                "latent attention (MLA)": model.use_mla,
                "chunked local attention": model.attention_chunk_size,
            }
        )
    if speculation := config.speculative_config:
        method, rejection = speculation.method, speculation.rejection_sample_method
        refuse(
            {
                f"{method} speculation (ngram works)": method not in ("ngram", "ngram_gpu"),
                f"{rejection} rejection sampling": rejection != "standard",
            }
        )
