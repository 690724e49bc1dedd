"""Our tokenizers, each beside the class that it replaces and the bare native library."""

import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import sentencepiece
import tiktoken

from tests.shared import shared_path, upstream

_folders = tempfile.TemporaryDirectory(prefix="tokendock-bench-")


@dataclass(frozen=True)
class Subject:
    name: str
    mode: str
    folder: Path
    load_upstream: Callable[[], Any]
    library: str
    raw: Any


@cache
def logos(encoding_name: str) -> Subject:
    load = partial(upstream("tokenization_logos").LogosTokenizer, encoding_name)
    folder = Path(_folders.name, encoding_name)
    folder.mkdir()
    (folder / "logos_tokenizer.json").write_text(json.dumps({"encoding_name": encoding_name}))
    name = f"Logos {encoding_name.removesuffix('_base')}"
    return Subject(name, "logos", folder, load, "tiktoken", tiktoken.get_encoding(encoding_name))


@cache
def mitre() -> Subject:
    folder = shared_path("assets/mitre")
    vocab, model = str(folder / "vocab.json"), str(folder / "mitre_spm.model")
    load = partial(upstream("tokenization_mitre").MitreTokenizer, vocab, model)
    raw = sentencepiece.SentencePieceProcessor(model)
    return Subject("MITRE", "mitre", folder, load, "sentencepiece", raw)
