"""`--tokenizer-mode tokendock`, which becomes the mode that a model's files need."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tokendock.engines.vllm import internals
from tokendock.errors import LoadError
from tokendock.formats import families
from tokendock.formats.config import read_config
from tokendock.formats.files import ModelFiles
from tokendock.formats.modes import detect_mode

# vLLM picks these modes by itself, and ours do all that they do.
_REPLACEABLE = ("auto", "kimi_k3")


def model_config(arguments: Any, create: Callable[[], Any]) -> Any:
    """`create` makes the `ModelConfig` of an engine's `arguments`, as they stand.

    It may load the tokenizer, so the mode cannot be changed afterwards.
    """
    asked = arguments.tokenizer_mode.lower()

    def created_with(mode: str) -> Any:
        arguments.tokenizer_mode = mode
        try:
            return create()
        finally:
            arguments.tokenizer_mode = asked

    def files_of(holder: Any) -> ModelFiles:
        revision = holder.tokenizer_revision or holder.revision
        source = internals.tokenizer_source(holder.tokenizer or holder.model, asked, revision)
        return ModelFiles(source, revision=revision)

    family = None
    with suppress(LoadError):  # Only vLLM can open some places, such as a bucket.
        family = families.identify(files := files_of(arguments), read_config(files))
    if family:
        return created_with(family.mode)

    model = created_with("auto")
    if model.tokenizer_mode not in _REPLACEABLE:
        return model
    try:
        mode = detect_mode(files_of(model))
    except families.UnknownCodeError:  # Loading runs the class, or says how to allow that.
        mode = asked
    return model if mode == "hf" else created_with(mode)
