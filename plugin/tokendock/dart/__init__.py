"""Dart tag models: their rules, request options, prompts and mask."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tokendock.dart.mask.batch import MaskBatch
    from tokendock.dart.mask.matcher import DartMatcher
    from tokendock.dart.options import DartOptions
    from tokendock.dart.prompts import DartPrompt
    from tokendock.dart.rules import DartRules

__all__ = ["DartMatcher", "DartOptions", "DartPrompt", "DartRules", "MaskBatch"]

# Loaded on first use, so that a model that is not Dart never pays for numba or torch.
_HOMES = {
    "DartMatcher": "mask.matcher",
    "DartOptions": "options",
    "DartPrompt": "prompts",
    "DartRules": "rules",
    "MaskBatch": "mask.batch",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
