"""What all formats share: the tokenizer, token bytes, grammar vocabularies and streaming."""
