"""Answers questions about a live tokenizer, in values that JSON can carry.

It also runs as a script, `witness.py MODEL [REVISION]`, under whichever Python and transformers the
model's class needs. So it imports only `class_code.py`, and answers one JSON line with another.
"""

from __future__ import annotations

import base64
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

if __package__:
    from tokendock.formats.learning import class_code
else:
    import class_code  # type: ignore[no-redef]

ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
_FLAGS = ("special", "lstrip", "rstrip", "single_word")
_SEARCH_DEPTH = 3
_HUB_OPTIONS = ("revision", "cache_dir", "token", "local_files_only", "force_download", "subfolder")


def _or_none(question: Callable[..., Any], *arguments: Any) -> Any:
    """None where the class refuses, so that there is no answer to agree with."""
    try:
        return question(*arguments)
    except KeyboardInterrupt:
        raise
    except BaseException:  # A panic in a Rust library is not an Exception.
        return None


def as_ids(result: Any) -> list[int]:
    ids = result["input_ids"] if hasattr(result, "keys") else result
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    return [int(each) for each in (ids[0] if ids and isinstance(ids[0], list) else ids)]


def _held_objects(root: Any) -> Iterator[Any]:
    level = [root]
    for _ in range(_SEARCH_DEPTH + 1):
        yield from level
        holders = [each for each in level if not isinstance(each, type(sys))]
        level = [value for each in holders for value in getattr(each, "__dict__", {}).values()]


class Witness:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        # Some old classes choke on the keywords that transformers now hands to `tokenize`.
        self._takes_calls = _or_none(tokenizer, "Hello") is not None
        self._branches = class_code.Branches(tokenizer)

    def describe(self) -> dict[str, Any]:
        import transformers

        tokenizer = self._tokenizer
        sizes = [_or_none(len, tokenizer), _or_none(getattr, tokenizer, "vocab_size")]
        roles = {role: _or_none(getattr, tokenizer, role) for role in ROLES}
        added = _or_none(getattr, tokenizer, "added_tokens_decoder") or {}
        kept = ("chat_template", "model_max_length", "padding_side")
        return {
            "name": f"{type(tokenizer).__name__} on transformers {transformers.__version__}",
            "size": max(size or 0 for size in sizes),
            "roles": {role: str(token) for role, token in roles.items() if token},
            "specials": list(map(str, _or_none(getattr, tokenizer, "all_special_tokens") or ())),
            "added": [
                [token_id, {"content": str(token), **{f: getattr(token, f) for f in _FLAGS}}]
                for token_id, token in added.items()
            ],
            "settings": {key: getattr(tokenizer, key, None) for key in kept},
        }

    def vocabulary(self) -> dict[str, Any] | None:
        """The vocabulary of the library that the class encodes with."""
        for held in _held_objects(self._tokenizer):
            names = set(_or_none(dir, held) or ())
            if "serialized_model_proto" in names:
                return {"pieces": base64.b64encode(held.serialized_model_proto()).decode()}
            if {"_mergeable_ranks", "_pat_str"} <= names:
                ranks = held._mergeable_ranks.items()
                return {
                    "ranks": {base64.b64encode(token).decode(): rank for token, rank in ranks},
                    "pattern": held._pat_str,
                    "specials": held._special_tokens,
                }
            if {"to_str", "pre_tokenizer"} <= names:
                return {"backend": held.to_str()}
            if {"encoder", "bpe_ranks", "pat"} <= names:  # As GPT-2's class has it.
                merges = sorted(held.bpe_ranks, key=held.bpe_ranks.get)
                return {"vocab": held.encoder, "merges": merges, "pattern": held.pat.pattern}
        return None

    def ids_of(self, tokens: list[str]) -> list[int | None]:
        return [_or_none(self._tokenizer.convert_tokens_to_ids, token) for token in tokens]

    def tokens_of(self, ids: list[int]) -> list[str | None]:
        tokens = (_or_none(self._tokenizer.convert_ids_to_tokens, each) for each in ids)
        return [token if isinstance(token, str) else None for token in tokens]

    def encode(self, texts: list[Any], framed: bool) -> list[list[int] | None]:
        """An item is a text, or a pair as a list."""
        return [_or_none(self.encode_one, text, framed) for text in texts]

    def constants(self) -> list[str | int]:
        return class_code.constants(self._tokenizer)

    def encode_watched(self, texts: list[Any], framed: bool) -> list[list[int] | None]:
        """Slower than `encode`, since it notes the branches that the texts take."""
        with self._branches.watched():
            return self.encode(texts, framed)

    def untaken_branches(self) -> list[tuple[str, bool]]:
        return self._branches.untaken()

    def encode_one(self, text: Any, framed: bool) -> list[int]:
        tokenizer, texts = self._tokenizer, [text] if isinstance(text, str) else text
        if self._takes_calls:  # As engines do.
            return as_ids(tokenizer(*texts, add_special_tokens=framed))
        rows = [tokenizer.convert_tokens_to_ids(tokenizer.tokenize(each)) for each in texts]
        return as_ids(tokenizer.build_inputs_with_special_tokens(*rows) if framed else rows[0])

    def decode(self, rows: list[list[int]]) -> list[str | None]:
        return [_or_none(self._tokenizer.decode, ids) for ids in rows]

    def chat(self, chats: list[dict[str, Any]]) -> list[list[int] | None]:
        """A chat is the arguments of `apply_chat_template`."""
        return [_or_none(self._chat, json.loads(json.dumps(chat))) for chat in chats]

    def _chat(self, chat: dict[str, Any]) -> list[int] | None:
        tokenizer = self._tokenizer
        if not hasattr(tokenizer, "build_chat_input") and not hasattr(tokenizer, "build_prompt"):
            return as_ids(tokenizer.apply_chat_template(tokenize=True, **chat))
        # These are what such a model's own `chat` calls.
        *history, last = chat["conversation"]
        if last["role"] != "user" or not chat["add_generation_prompt"] or chat.get("tools"):
            return None
        if hasattr(tokenizer, "build_chat_input"):
            return as_ids(tokenizer.build_chat_input(last["content"], history=history))
        if [each["role"] for each in history] != ["user", "assistant"] * (len(history) // 2):
            return None
        texts = [each["content"] for each in history]
        rounds = [tuple(texts[start : start + 2]) for start in range(0, len(texts), 2)]
        return as_ids(tokenizer(tokenizer.build_prompt(last["content"], history=rounds)))


def load_class(model: str, **options: Any) -> Any:
    """Runs the model's code. `options` are those of `from_pretrained`."""
    from transformers.utils import cached_file

    hub = {key: options[key] for key in _HUB_OPTIONS if key in options}
    tokenizer = _instance(model, hub, options)
    # Before 4.47 transformers did not read this file.
    path = _or_none(lambda: cached_file(model, "chat_template.jinja", **hub))
    if path and "chat_template" not in options:
        tokenizer.chat_template = Path(path).read_text("utf-8-sig")
    return tokenizer


def _instance(model: str, hub: dict[str, Any], options: dict[str, Any]) -> Any:
    from transformers import AutoTokenizer
    from transformers.dynamic_module_utils import get_class_from_dynamic_module
    from transformers.models.auto.tokenization_auto import get_tokenizer_config
    from transformers.utils import cached_file

    options = {**options, "trust_remote_code": True}
    asked = get_tokenizer_config(model, **hub).get("auto_map") or {}
    names = asked.get("AutoTokenizer") if isinstance(asked, dict) else asked
    # The slow class comes first. The model was trained with it, and the fast one is a conversion.
    if name := next(filter(None, [names] if isinstance(names, str) else names or ()), None):
        code_revision = options.pop("code_revision", None)
        cls = get_class_from_dynamic_module(name, model, code_revision=code_revision, **hub)
        try:
            return cls.from_pretrained(model, **options)
        except AttributeError:
            return _with_tokens_added_last(cls, model, options)
    fast = _or_none(lambda: cached_file(model, "tokenizer.json", **hub)) is not None
    return AutoTokenizer.from_pretrained(model, use_fast=fast, **options)


def _with_tokens_added_last(cls: Any, model: str, options: dict[str, Any]) -> Any:
    """Since 4.34 transformers adds special tokens before an older class has read its vocabulary."""
    from unittest.mock import patch

    with patch.object(cls, "_add_tokens") as postponed:
        tokenizer = cls.from_pretrained(model, **options)
    for call in postponed.call_args_list:
        tokenizer._add_tokens(*call.args, **call.kwargs)
    return tokenizer


def _end_with_parent(parent: int) -> None:
    """A parent that is killed cannot stop a class that hangs."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os.killpg(0, signal.SIGKILL)


def _serve(model: str, revision: str | None = None) -> None:
    threading.Thread(target=_end_with_parent, args=[os.getppid()], daemon=True).start()
    # The model's code may print or read, and must not get between a question and its answer.
    questions, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    witness = Witness(load_class(model, revision=revision))
    witness.encode_one("Hello", True)  # A class that cannot encode fails here, with its own error.
    for line in questions:
        method, *given = json.loads(line)
        print(json.dumps(getattr(witness, method)(*given)), file=answers, flush=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
