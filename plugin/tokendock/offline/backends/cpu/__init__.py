"""transformers' own model on a CPU, with its attention and its linear layers exchanged."""
