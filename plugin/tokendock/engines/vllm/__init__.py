"""vLLM's entry point. It registers classes by name, so nothing heavy loads until it is used."""

from contextlib import suppress
from functools import cache

from tokendock.engines.vllm.installation import is_tested

_PACKAGE = "tokendock.engines.vllm"
ANY_MODE = "tokendock"
"""The mode that picks one of the others from the model's files."""
MODES = ("dart", "mitre", "logos", "tiktoken", "sentencepiece", ANY_MODE)


@cache
def register() -> None:
    """Changes nothing for a model that uses none of our modes, on any version of vLLM."""
    from vllm.version import __version__

    # On an untested version, these say which one they need as they load a tokenizer.
    with suppress(ImportError, AttributeError, TypeError):  # It may have no such registry.
        from vllm.tokenizers import TokenizerRegistry

        for mode in MODES:
            TokenizerRegistry.register(mode, f"{_PACKAGE}.tokenizers", mode.capitalize())
    if is_tested(__version__):
        from tokendock.engines.vllm import configuration

        configuration.install(MODES, ANY_MODE)
