"""Models whose tokenizer lives in code. A known class has a record, and others must run."""

import shlex
from collections.abc import Mapping
from typing import Any

import transformers

from tokendock.errors import LoadError
from tokendock.formats.config import (
    CONFIG_FILE,
    FORMAT_VERSION,
    ROLES_FILE,
    SAVED_CLASSES,
    FormatKeys,
    TokenizerConfig,
    read_config,
)
from tokendock.formats.families.coverage import uncovered_key
from tokendock.formats.families.fingerprint import fingerprint
from tokendock.formats.families.kimi import CHAT_FORMATS
from tokendock.formats.families.records import FAMILIES, STOCK_FAMILIES, Family
from tokendock.formats.files import ModelFiles
from tokendock.formats.vocabulary import ADDED_FILE, BACKEND_FILE, declared_tokens
from tokendock.tokenizer.chat_formats import ChatFormat, SortedTools

# With these a config says all that a class's code would.
_STATED_KEYS = {
    "tiktoken": ("pat_str", "normalization", "prefix_tokens"),
    "sentencepiece": ("normalization", "prefix_tokens"),
}
# transformers' classes that have no behaviour of their own.
_GENERIC_CLASSES = ("PreTrainedTokenizer", "TokenizersBackend")


class UnknownCodeError(LoadError):
    """Only the model's own class knows its ids."""


def identify(
    files: ModelFiles, config: TokenizerConfig, *, without_chats: bool = False
) -> Family | None:
    """The family whose code, in a revision that we know, is the code that the model asks for.

    `without_chats` asks only that it encode text with the same code.
    """
    asked = {
        (name.rpartition(".")[2], _digest(files, name, without_chats))
        for name in config.remote_classes()
    }
    for family in FAMILIES:
        known = family.encoders if without_chats else family.classes
        if asked and all(digest in known.get(name, ()) for name, digest in asked):
            return family
    return None


def _digest(files: ModelFiles, reference: str, without_chats: bool = False) -> str | None:
    """Of the code of `module.Class`, or of `hub/id--module.Class`."""
    repository, _, name = reference.rpartition("--")
    module = name.rpartition(".")[0]
    holder = files.of_other_model(repository) if repository else files
    if repository and f"{module}.py" in files:
        holder = files
    try:
        if f"{module}.py" not in holder:
            return None
    except LoadError:  # The other model is out of reach.
        return None

    def read(module: str) -> str | None:
        return holder.read_text(f"{module}.py") if f"{module}.py" in holder else None

    return fingerprint(module, read, without_chats=without_chats) or "unreadable"


def chat_format(config: TokenizerConfig) -> ChatFormat:
    if config.chat_format:
        return CHAT_FORMATS[config.chat_format]
    return SortedTools() if config.sort_tools else ChatFormat()


def stock_class(config: TokenizerConfig) -> str | None:
    """The name of the model's tokenizer class, if it is one that transformers ships."""
    name = (config.tokenizer_class or "").removesuffix("Fast")
    is_shipped = name in transformers.__all__ or name in _GENERIC_CLASSES
    return name if is_shipped and not config.remote_classes() else None


def needs_stock_code(files: ModelFiles, config: TokenizerConfig) -> bool:
    """Such a class may shift ids or add language tags in code, where no file shows it."""
    is_plain = stock_class(config) in (None, *_GENERIC_CLASSES, *STOCK_FAMILIES)
    return not is_plain and BACKEND_FILE not in files


def convert_command(files: ModelFiles) -> str:
    return f"tokendock convert {shlex.quote(files.source)} OUT --trust-remote-code"


def unknown_code(
    files: ModelFiles, config: TokenizerConfig, other_way: str = "", problem: str = ""
) -> UnknownCodeError:
    name = next(iter(config.remote_classes()), config.tokenizer_class)
    problem = problem or "whose code is absent, edited or new to tokendock"
    error = files.error(
        CONFIG_FILE,
        f"the tokenizer is the class {name}, {problem}, so its ids cannot be known from the files. "
        f"If you trust that code, add --trust-remote-code to run it. Or run "
        f"`{convert_command(files)}` once, and use OUT as the tokenizer.{other_way}",
    )
    return UnknownCodeError(*error.args)


def resolve(
    files: ModelFiles, mode: str, overrides: Mapping[str, Any], without_chats: bool = False
) -> tuple[ModelFiles, TokenizerConfig]:
    """The files that count, and a config that also says what the model's class does."""
    config = read_config(files)
    if "auto_map" in overrides:
        config = config.updated(files, {"auto_map": overrides["auto_map"]})
    family = identify(files, config, without_chats=without_chats)
    if family and family.mode != mode:
        raise LoadError(f"{files.source} is a {family.name}. Use the {family.mode} mode.")
    if mode == "sentencepiece" and BACKEND_FILE not in files:
        family = family or STOCK_FAMILIES.get(stock_class(config) or "")
    if family is None:
        config = config.updated(files, overrides)
        _refuse_unknown_code(files, config, mode)
        return files, config

    files, config = _as_the_class_reads(files, config)
    if key := uncovered_key(family, config):
        raise unknown_code(files, config, problem=f"whose record does not cover this {key}")
    config = config.with_defaults(files, family.defaults)
    recorded = family.record(config.updated(files, overrides))
    # A key that only tokendock reads is there because a user put it there.
    own_keys = config.model_fields_set & FormatKeys.model_fields.keys() - {"add_prefix_space"}
    recorded = {key: value for key, value in recorded.items() if key not in own_keys}
    if vocabulary := recorded.get("vocab_file"):
        files.path(vocabulary)
        files = files.without(*{BACKEND_FILE, "vocab.json"} - {vocabulary})
        recorded["tokendock_format"] = FORMAT_VERSION
    return files, config.updated(files, {**recorded, **overrides})


def _as_the_class_reads(
    files: ModelFiles, config: TokenizerConfig
) -> tuple[ModelFiles, TokenizerConfig]:
    """transformers reads the two older files only if the config does not list its added tokens."""
    if config.lists_added_tokens():
        files = files.without(ROLES_FILE, ADDED_FILE)
        return files, read_config(files).updated(files, {"auto_map": config.auto_map})
    listed = declared_tokens(files, TokenizerConfig())
    return files, config.updated(files, {"added_tokens_decoder": listed})


def _refuse_unknown_code(files: ModelFiles, config: TokenizerConfig, mode: str) -> None:
    if mode in _STATED_KEYS:
        is_known = config.tokenizer_class in (None, *SAVED_CLASSES) or stock_class(config)
        unstated = [key for key in _STATED_KEYS[mode] if key not in config.model_fields_set]
        if unstated and (config.remote_classes() or not is_known):
            other_way = f" Or state what the class does in the config: {', '.join(unstated)}."
            raise unknown_code(files, config, other_way)
    elif mode != "dart" and any(_digest(files, name) for name in config.remote_classes()):
        other_way = f" If it gives the same ids as the {mode} mode, remove auto_map instead."
        if mode == "mitre":  # MITRE's model needs our framing, so its class never runs.
            problem = f"MITRE's class is edited, or new to tokendock.{other_way}"
            raise files.error(CONFIG_FILE, problem.removesuffix(" instead.") + ".")
        raise unknown_code(files, config, other_way)
