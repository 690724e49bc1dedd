"""Loading a tokenizer, and building its TokenizerInfo, with the files already on disk."""

from collections.abc import Iterator
from typing import Any

import tiktoken.registry
import xgrammar
from transformers import PreTrainedTokenizerFast

import tokendock
from benchmarks.harness import Row, race, speedup
from benchmarks.texts import PROMPT_PIECES, fresh_texts
from benchmarks.tokenizer_peers import Subject, logos, mitre

ROUNDS = 5


def loading(subject: Subject, case: str, pieces: int, target: float | None) -> Row:
    loaded: list[Any] = []  # Freeing a tokenizer is not part of loading it.

    def forget(_: str) -> None:
        loaded.clear()
        tiktoken.registry.ENCODINGS.clear()

    def use(tokenizer: Any, text: str) -> None:
        loaded.append(tokenizer)
        tokenizer.decode(tokenizer.encode(text))

    contenders = {
        "tokendock": lambda text: use(tokendock.load(subject.folder), text),
        "upstream": lambda text: use(subject.load_upstream(), text),
    }
    times = race(
        contenders, lambda _: fresh_texts("Latin", 1, pieces)[0], rounds=ROUNDS, before=forget
    )
    return speedup("Load", f"{subject.name}, {case}", times, "upstream", target=target)


def tokenizer_info(subject: Subject) -> Row:
    """Each round has a new tokenizer. xgrammar refuses upstream's, so it gets a conversion."""
    converted = tokendock.load(subject.folder)
    stock = PreTrainedTokenizerFast(
        tokenizer_object=converted.backend_tokenizer, eos_token=converted.eos_token
    )
    contenders = {
        "tokendock": tokendock.tokenizer_info,
        "from_huggingface": lambda _: xgrammar.TokenizerInfo.from_huggingface(stock),
    }
    times = race(contenders, lambda _: tokendock.load(subject.folder), rounds=ROUNDS)
    return speedup("TokenizerInfo", subject.name, times, "from_huggingface", target=1)


def rows() -> Iterator[Row]:
    for subject in (logos("cl100k_base"), logos("o200k_base"), mitre()):
        yield loading(subject, "then one prompt there and back", PROMPT_PIECES, 1)
        # Logos builds its quicker encoder once there is enough text, so this row shows that cost.
        yield loading(subject, "then one document there and back", 8_000, None)
        yield tokenizer_info(subject)
