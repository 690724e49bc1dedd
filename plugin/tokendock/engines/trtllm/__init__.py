"""Adapters for TensorRT-LLM. They import without it."""

from tokendock.engines.trtllm.processors import (
    DartBatchedLogitsProcessor,
    DartLogitsProcessor,
    llm_settings,
)
from tokendock.engines.trtllm.tokenizer import Tokenizer, load_hf_tokenizer, tokenizer_factory

__all__ = [
    "DartBatchedLogitsProcessor",
    "DartLogitsProcessor",
    "Tokenizer",
    "llm_settings",
    "load_hf_tokenizer",
    "tokenizer_factory",
]
