"""A first tokenizer folder, from what a class says of itself."""

import base64
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers

from tokendock.errors import LoadError
from tokendock.formats.config import CONFIG_FILE, FORMAT_VERSION, MAX_TOKEN_ID
from tokendock.formats.learning.witness import Witness
from tokendock.formats.sentencepiece.schema import ModelProto, Piece
from tokendock.formats.vocabulary import BACKEND_FILE
from tokendock.tokenizer.framing import Frame

PIECES_FILE = "tokenizer.model"
STOCK_CLASS = "PreTrainedTokenizerFast"
_PAIR = ["hello", "world"]


class NoVocabularyError(LoadError):
    """The class encodes by a method of its own."""


@dataclass
class Draft:
    files: dict[str, bytes]
    config: dict[str, Any]
    plain_ids: set[int] = field(default_factory=set)
    markers: dict[int, str] = field(default_factory=dict)
    """The special tokens of the vocabulary itself."""


def write_folder(folder: Path, contents: dict[str, Any]) -> None:
    """`contents` has config keys, and files by name as bytes."""
    files = {name: data for name, data in contents.items() if isinstance(data, bytes)}
    config = {key: value for key, value in contents.items() if key not in files}
    files[CONFIG_FILE] = (json.dumps(config, indent=2, ensure_ascii=False) + "\n").encode()
    for name, data in files.items():
        (folder / name).write_bytes(data)


def first_draft(witness: Witness) -> Draft:
    described, vocabulary = witness.describe(), witness.vocabulary()
    if vocabulary is None:
        raise NoVocabularyError(
            f"{described['name']} encodes with no sentencepiece model, tiktoken encoding, "
            "tokenizer.json or GPT-2 merges, so no format of tokendock's can express it."
        )
    if "pieces" in vocabulary:
        draft = _of_pieces(witness, base64.b64decode(vocabulary["pieces"]))
    elif "ranks" in vocabulary:
        draft = _of_ranks(witness, vocabulary)
    else:
        backend = vocabulary.get("backend") or _of_merges(witness, vocabulary, described)
        draft = Draft({BACKEND_FILE: backend.encode()}, {"tokenizer_class": STOCK_CLASS})
    if draft.plain_ids:
        draft.config |= _marker_keys(witness, described, draft)
    settings = {key: value for key, value in described["settings"].items() if value is not None}
    draft.config |= settings | described["roles"] | {"clean_up_tokenization_spaces": False}
    return draft


def _of_pieces(witness: Witness, data: bytes) -> Draft:
    pieces = ModelProto.FromString(data).pieces
    ids = witness.ids_of([piece.piece for piece in pieces])
    unknown = next(ids[i] for i, piece in enumerate(pieces) if piece.type == Piece.UNKNOWN)
    vocab, markers = {}, {}
    for piece, token_id in zip(pieces, ids, strict=True):
        if token_id is not None and (token_id != unknown or piece.type == Piece.UNKNOWN):
            vocab[piece.piece] = token_id
            if piece.type in (Piece.UNKNOWN, Piece.CONTROL):
                markers[token_id] = piece.piece
    files = {PIECES_FILE: data}
    if list(vocab.values()) != list(range(len(pieces))):
        files["vocab.json"] = json.dumps(vocab, ensure_ascii=False).encode()
    config = {"tokenizer_class": "SentencepieceTokenizer", "replaces_pieces": False}
    return Draft(files, config, set(vocab.values()), markers)


def _of_ranks(witness: Witness, vocabulary: dict[str, Any]) -> Draft:
    # A class may keep the first ids for its special tokens, and move every rank up.
    [ids] = witness.encode(["a"], False)
    shift = ids[0] - vocabulary["ranks"].get("YQ==", 0) if ids else 0
    ranks = {token: rank + shift for token, rank in vocabulary["ranks"].items()}
    lines = (
        f"{token or '='} {rank}\n" for token, rank in sorted(ranks.items(), key=lambda r: r[1])
    )
    config = {"tokenizer_class": "TiktokenTokenizer", "pat_str": vocabulary["pattern"]}
    markers = {token_id + shift: name for name, token_id in vocabulary["specials"].items()}
    return Draft({"ranks.tiktoken": "".join(lines).encode()}, config, set(ranks.values()), markers)


def _of_merges(witness: Witness, vocabulary: dict[str, Any], described: dict[str, Any]) -> str:
    added = {token["content"]: token_id for token_id, token in described["added"]}
    backend = Tokenizer(
        models.BPE(vocabulary["vocab"] | added, list(map(tuple, vocabulary["merges"])))
    )
    words = pre_tokenizers.Split(Regex(vocabulary["pattern"]), "removed", invert=True)
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.pre_tokenizer = pre_tokenizers.Sequence([words, to_bytes])
    backend.decoder = decoders.ByteLevel()
    backend.add_tokens([AddedToken(**token, normalized=False) for _, token in described["added"]])
    prefix, suffix, *pair = (
        [(backend.id_to_token(token_id), token_id) for token_id in ids] for ids in _frame(witness)
    )
    backend.post_processor = Frame.around(prefix, suffix, pair).processor
    return backend.to_str()


def _frame(witness: Witness) -> list[list[int]]:
    """The ids before and after a text, and between and after a pair if the class takes pairs."""
    bare = witness.encode(_PAIR, False)
    single, pair = witness.encode([_PAIR[0], _PAIR], True)
    return [*(list(_around(single, bare[:1])) or [[], []]), *list(_around(pair, bare))[1:]]


def _around(whole: list[int] | None, parts: list[Any]) -> Iterator[list[int]]:
    """What `whole` has before, between and after `parts`. Nothing if it lacks one of them."""
    found, position = [], 0
    for part in parts:
        places = range(position, len(whole or ()))
        start = next(
            (i for i in places if whole and part and whole[i : i + len(part)] == part), None
        )
        if whole is None or start is None:
            return
        found.append(whole[position:start])
        position = start + len(part)
    yield from [*found, (whole or [])[position:]]


def _marker_keys(witness: Witness, described: dict[str, Any], draft: Draft) -> dict[str, Any]:
    """Every added token, whether text gives it, and which of them frame a text."""
    frame = _frame(witness)
    framing = [token_id for ids in frame for token_id in ids]
    named = [*described["roles"].values(), *described["specials"]]
    beyond = set(range(min(described["size"], MAX_TOKEN_ID))) - draft.plain_ids
    unnamed = sorted(beyond.union(framing) - draft.markers.keys())
    found = [
        *((token_id, token["content"]) for token_id, token in described["added"]),
        *draft.markers.items(),
        *zip(witness.ids_of(named), named, strict=True),
        *zip(unnamed, witness.tokens_of(unnamed), strict=True),
        *((token_id, f"<|frame_{token_id}|>") for token_id in framing),
    ]
    names: dict[int, str] = {}
    taken = set()
    for token_id, name in found:
        if token_id is not None and name and token_id not in names and name not in taken:
            names[token_id] = name
            taken.add(name)
    described["roles"] = {role: name for role, name in described["roles"].items() if name in taken}

    flags = dict(map(tuple, described["added"]))
    typed = witness.encode([f" {name} " for name in names.values()], False)
    unread = [names[i] for i, ids in zip(names, typed, strict=True) if ids and i not in ids]
    prefix, suffix, *pair = ([names[token_id] for token_id in ids] for ids in frame)
    return {
        "tokendock_format": FORMAT_VERSION,
        "added_tokens_decoder": {i: flags.get(i, {"content": names[i]}) for i in sorted(names)},
        "additional_special_tokens": [name for name in described["specials"] if name in taken],
        "token_matching": dict.fromkeys(unread, "never"),
        "single_word_rule": "spaces",
        "prefix_tokens": prefix,
        "suffix_tokens": suffix,
        "pair_tokens": pair or None,
    }
