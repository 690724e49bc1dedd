"""Custom tokenizers for vLLM and TensorRT-LLM."""
