"""What runs the model for a batch: vLLM, a server, transformers, or our own loop on a CPU."""
