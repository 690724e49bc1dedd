"""The modes, and which one a model needs."""

import os
from importlib import import_module
from typing import Any

from tokendock.errors import LoadError
from tokendock.formats import families
from tokendock.formats.base import FormatTokenizer
from tokendock.formats.config import read_config
from tokendock.formats.files import ModelFiles, open_files
from tokendock.formats.vocabulary import BACKEND_FILE, read_backend

# In the order of detection: MITRE and Logos come before the formats that they specialise.
FORMATS = {
    "dart": "dart",
    "mitre": "sentencepiece.mitre",
    "logos": "tiktoken.logos",
    "tiktoken": "tiktoken.reader",
    "sentencepiece": "sentencepiece.reader",
}
MODES = ("auto", *FORMATS, "hf")


def format_class(mode: str) -> type[FormatTokenizer]:
    """`dart` is `DartTokenizer`, and so on. A mode imports only its own libraries."""
    if mode not in FORMATS:
        raise ValueError(f"Unknown mode {mode!r}. The modes are {', '.join(MODES)}.")
    module = import_module(f"tokendock.formats.{FORMATS[mode]}")
    return getattr(module, f"{mode.capitalize()}Tokenizer")


def detect_mode(files: ModelFiles) -> str:
    config = read_config(files)
    if family := families.identify(files, config):
        return family.mode
    mode = next((mode for mode in FORMATS if format_class(mode).detect(files, config)), "hf")
    if mode == "hf" and config.remote_classes():
        # Without its code, transformers may quietly take some other class.
        raise families.unknown_code(files, config)
    return mode


def load_files(source: str | os.PathLike[str], mode: str = "auto", **options: Any) -> Any:
    """Loads a folder or a hub id. Raises `UnknownCodeError` where only its class knows the ids."""
    settings = dict(options)
    files = open_files(source, settings)
    mode = detect_mode(files) if mode == "auto" else mode
    if mode == "hf":
        return _load_stock(files, options)
    return format_class(mode).from_pretrained(files, **settings)


def _load_stock(files: ModelFiles, options: dict[str, Any]) -> Any:
    from transformers import AutoTokenizer  # It imports every model's config.

    read_config(files)  # Our messages name the broken file, and transformers' do not.
    files.check_links()
    try:
        trust = {"trust_remote_code": options.get("trust_remote_code") is True}
        return AutoTokenizer.from_pretrained(files.source, **options | trust)
    except Exception as error:
        if BACKEND_FILE in files:
            read_backend(files)
        raise LoadError(f"{files.source}: found no tokenizer that loads: {error}") from error
