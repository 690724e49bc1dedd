"""The errors that users are meant to read."""


class LoadError(ValueError):
    """A tokenizer, rank or rule file is missing or unusable. The message names it."""
