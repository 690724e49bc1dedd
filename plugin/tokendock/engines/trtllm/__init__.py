"""Adapters for TensorRT-LLM. They import without it."""

from tokendock.engines.trtllm.tokenizer import Tokenizer, load_hf_tokenizer, tokenizer_factory

__all__ = ["Tokenizer", "load_hf_tokenizer", "tokenizer_factory"]
