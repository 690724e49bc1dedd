"""Reads a Dart model's files. It needs no transformers, so a client of a server starts fast."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, models

from tokendock.dart.prompts import INPUT_END
from tokendock.dart.rule_files import FULL_FILE, SHORT_FILE, read_rule_file
from tokendock.dart.rules import DartRules
from tokendock.dart.vocabulary import Vocabulary
from tokendock.errors import LoadError
from tokendock.formats.config import CONFIG_FILE, TokenizerConfig, read_config
from tokendock.formats.files import ModelFiles
from tokendock.formats.vocabulary import BACKEND_FILE, add_to_backend, declared_tokens, read_backend

_USUAL_NAMES = {
    "bos": ("<|bos|>",),
    "eos": ("<|eos|>",),
    "pad": ("<|pad|>",),
    "unk": ("<|unknown|>", "<|unk|>"),
}


def read_tag_backend(files: ModelFiles, config: TokenizerConfig) -> Tokenizer:
    if BACKEND_FILE not in files:
        raise files.error(BACKEND_FILE, "the file is missing, so this is not a Dart model.")
    backend = read_backend(files)
    if not isinstance(backend.model, models.WordLevel):
        kind = type(backend.model).__name__
        raise files.error(BACKEND_FILE, f"a Dart tokenizer is WordLevel, but this is {kind}.")
    add_to_backend(files, backend, declared_tokens(files, config))
    return backend


def rule_path(files: ModelFiles) -> Path | None:
    name = next((name for name in (FULL_FILE, SHORT_FILE) if name in files), None)
    if name is None:
        return None
    files.read_bytes(name)  # Tells an empty file or a Git LFS pointer from bad JSON.
    return files.path(name)


def is_instruct(files: ModelFiles, config: TokenizerConfig, vocabulary: Vocabulary) -> bool:
    """Whether prompts end in `<|input_end|>`."""
    stated = getattr(config, "dart_instruct", None)
    if not isinstance(stated, bool | None):
        raise files.error(CONFIG_FILE, "dart_instruct must be true or false.")
    if stated is None:
        return INPUT_END in vocabulary.ids and not _is_named_base(files.source)
    return stated


def read_rules(files: ModelFiles) -> DartRules:
    vocabulary, path = read_vocabulary(files), rule_path(files)
    return DartRules(vocabulary, read_rule_file(path, vocabulary) if path else None)


def read_vocabulary(files: ModelFiles) -> Vocabulary:
    """The vocabulary alone, which loads even when the rule file is broken."""
    config = read_config(files)
    backend = read_tag_backend(files, config)
    return vocabulary_of(backend, usual_roles(backend) | config.roles(), files.source)


def usual_roles(backend: Tokenizer) -> dict[str, Any]:
    return {
        f"{role}_token": name
        for role, names in _USUAL_NAMES.items()
        for name in names
        if backend.token_to_id(name) is not None
    }


def vocabulary_of(backend: Tokenizer, settings: Mapping[str, Any], source: str) -> Vocabulary:
    ids = backend.get_vocab()
    if (size := max(ids.values(), default=-1) + 1) > 2 * len(ids) + 1024:
        raise LoadError(f"{BACKEND_FILE} has only {len(ids):,} tokens, but ids up to {size - 1:,}.")
    tokens = [""] * size
    for token, id_ in ids.items():
        tokens[id_] = token
    roles = {role: ids.get(str(settings.get(f"{role}_token") or "")) for role in _USUAL_NAMES}
    for role in ("bos", "eos"):
        if roles[role] is None:
            raise LoadError(
                f"{source}: {BACKEND_FILE} lacks the {role}_token "
                f"that {CONFIG_FILE} names, or {_USUAL_NAMES[role][0]} if it names none."
            )
    special = [id_ for id_, token in backend.get_added_tokens_decoder().items() if token.special]
    return Vocabulary(tokens, special=special, **roles)


def _is_named_base(source: str) -> bool:
    """v2's base and tuned models are told apart by name, as in `dart-v2-base`."""
    folder = Path(source).expanduser()
    # "." has no name, and a link's target may have another.
    paths = [os.path.abspath(folder), str(folder.resolve())] if folder.is_dir() else [source]  # noqa: PTH100
    names = (Path(path.partition("/snapshots/")[0]).name for path in paths)
    return any("base" in re.split(r"[\W_]", name.lower()) for name in names)
