"""Gives vLLM the memory that a batch needs. By itself it takes nearly all of a GPU's."""

import dataclasses
from typing import Any

MOST_SEQUENCES = 1024
CPU_CACHE_BYTES = 1 << 30
_MOST_OF_FREE_MEMORY = 0.25
_SPARE_TOKENS = 384  # vLLM keeps a block back and rounds a request up, in blocks of up to 128.
# Given the cache's size, vLLM only checks that this share is free as it starts. Its own is 0.92.
_LEAST_FREE_SHARE = 0.01


def with_memory_limits(
    model: str, options: dict[str, Any], sequences: int, usual_tokens: int
) -> dict[str, Any]:
    """`options` for `vllm.LLM`, sized to run so many sequences at once. The caller's own stand."""
    if options.get("gpu_memory_utilization") or options.get("num_gpu_blocks_override"):
        return options
    from vllm import EngineArgs

    known = {field.name for field in dataclasses.fields(EngineArgs)}
    arguments = {key: each for key, each in options.items() if key in known and each is not None}
    config = EngineArgs(model, **arguments).create_model_config()
    heads = config.get_total_num_hidden_layers() * config.get_total_num_kv_heads()
    token_bytes = 2 * heads * config.get_head_size() * config.dtype.itemsize

    sequences = min(options.get("max_num_seqs") or MOST_SEQUENCES, max(1, sequences))
    usual_tokens = min(usual_tokens, config.max_model_len)
    tokens = min(sequences * usual_tokens, _most_cache_bytes() // token_bytes)
    tokens = max(tokens, config.max_model_len) + _SPARE_TOKENS
    # Each sequence also takes a row of logits, so allow no more than the cache can hold. On
    # average, one that is running has half of its tokens.
    sequences = min(sequences, 2 * tokens // usual_tokens)
    ours = {
        "kv_cache_memory_bytes": tokens * token_bytes,
        "gpu_memory_utilization": _LEAST_FREE_SHARE,
        "max_num_seqs": min(sequences, options.get("max_num_batched_tokens") or sequences),
    }
    return options | {key: value for key, value in ours.items() if options.get(key) is None}


def _most_cache_bytes() -> int:
    import torch
    from vllm.platforms import current_platform

    if not current_platform.is_cuda_alike():
        return CPU_CACHE_BYTES
    return int(torch.cuda.mem_get_info()[0] * _MOST_OF_FREE_MEMORY)
