"""A sentencepiece model, with its own ids or those of a `vocab.json` or `tokenizer.json`."""

from typing import Any, NamedTuple, Self

from google.protobuf.message import DecodeError
from tokenizers import AddedToken

from tokendock.formats.base import read_backend
from tokendock.formats.config import CONFIG_FILE, TokenId, read_config
from tokendock.formats.files import ModelFiles
from tokendock.formats.native import (
    NativeTokenizer,
    check_width,
    declared_tokens,
    special,
    special_names,
    stock_serves,
    the_vocabulary,
    with_specials,
)
from tokendock.text.framing import Frame
from tokendock.text.pieces import ModelProto, Piece, PieceCodec

_NOT_TEXT = (Piece.UNKNOWN, Piece.CONTROL, Piece.UNUSED)
# transformers' classes that do nothing to a model but frame the text, with their defaults.
_PLAIN_CLASSES: dict[str, dict[str, bool]] = {
    "LlamaTokenizer": {"add_bos_token": True},
    "GemmaTokenizer": {"add_bos_token": True},
    "T5Tokenizer": {"add_eos_token": True},
    "PreTrainedTokenizer": {},
    "TokenizersBackend": {},
}


class Numbering(NamedTuple):
    file: str | None
    vocab: dict[str, int]
    added: dict[int, AddedToken]
    frame: Frame | None


def is_model_file(files: ModelFiles, name: str) -> bool:
    """A model opens with its first piece: two nested fields numbered 1, each with a length."""
    head = files.head(name, 4)
    return len(head) == 4 and head[0] == head[2] == 0x0A and 0 < head[3] <= head[1] - 2


def _read_model(files: ModelFiles, name: str) -> ModelProto:
    data = files.read_bytes(name)
    try:
        model = ModelProto.FromString(data)
    except DecodeError as error:
        raise files.error(name, "not a sentencepiece model, or truncated.") from error
    if not model.HasField("normalizer_spec"):  # It comes after the pieces.
        raise files.error(name, "not a sentencepiece model, or truncated.")
    if (
        model.trainer_spec.treat_whitespace_as_suffix
        or model.denormalizer_spec.precompiled_charsmap
    ):
        raise files.error(name, "a denormalizer, or whitespace as a suffix, is not supported.")
    return model


def _read_numbering(files: ModelFiles, pieces: list[str]) -> Numbering:
    if "tokenizer.json" in files:
        backend = read_backend(files)
        added = backend.get_added_tokens_decoder()
        return Numbering(
            "tokenizer.json", backend.get_vocab(), added, Frame(backend.post_processor)
        )
    if "vocab.json" in files:
        vocab = files.read_as("vocab.json", dict[str, TokenId])
        if len(set(vocab.values())) < len(vocab):
            raise files.error("vocab.json", "two tokens have the same id.")
        return Numbering("vocab.json", vocab, {}, None)
    return Numbering(None, dict(zip(pieces, range(len(pieces)), strict=True)), {}, None)


def _stock_class(files: ModelFiles) -> str:
    """The name of the model's tokenizer class, if it is one that transformers ships."""
    import transformers

    config = read_config(files)
    name = config.tokenizer_class or ""
    shipped = config.auto_map is None and name.removesuffix("Fast") in dir(transformers)
    return name.removesuffix("Fast") if shipped else ""


def _needs_stock_code(files: ModelFiles) -> bool:
    """Such a class may shift ids or add language tags in code, where no file shows it."""
    return _stock_class(files) not in ("", *_PLAIN_CLASSES) and "tokenizer.json" not in files


class SentencepieceTokenizer(NativeTokenizer):
    mode = "sentencepiece"
    codec: PieceCodec

    @classmethod
    def detect(cls, files: ModelFiles) -> bool:
        if stock_serves(files) or _needs_stock_code(files):
            return False
        names = files.possible_vocabularies()
        return any(name.endswith(".model") or is_model_file(files, name) for name in names)

    @classmethod
    def appended_specials(cls) -> list[str]:
        """Special tokens that follow the vocabulary, in order, where no file numbers them."""
        return []

    @classmethod
    def from_files(cls, files: ModelFiles, **settings: Any) -> Self:
        name = the_vocabulary(files, settings, "sentencepiece model", is_model_file)
        model = _read_model(files, name)
        if _needs_stock_code(files):
            problem = f"{_stock_class(files)} numbers and frames tokens in code"
            raise files.error(
                CONFIG_FILE, f"{problem}. Use the hf mode, or add its tokenizer.json."
            )
        config = read_config(files)
        keys = {"legacy", "add_prefix_space"}
        spacing = config.model_dump(include=keys, exclude_none=True)
        spacing |= {key: settings.pop(key) for key in keys & settings.keys()}
        if spacing.get("add_prefix_space") is False:
            model.normalizer_spec.add_dummy_prefix = False

        pieces = [piece.piece for piece in model.pieces]
        numbering = _read_numbering(files, pieces)
        vocab = numbering.vocab
        spec = model.trainer_spec
        roles = {
            "unk_token": spec.unk_id,
            "bos_token": spec.bos_id,
            "eos_token": spec.eos_id,
            "pad_token": spec.pad_id,
        }
        added = numbering.added | declared_tokens(files)
        for role, index in roles.items():
            if 0 <= index < len(pieces) and (token_id := vocab.get(pieces[index])) is not None:
                settings.setdefault(
                    role, added[token_id].content if token_id in added else pieces[index]
                )
        if numbering.frame is None:
            settings = _PLAIN_CLASSES.get(_stock_class(files), {}) | settings
        else:  # tokenizer.json is what the hub's tokenizer follows.
            settings.setdefault("frame", numbering.frame)

        piece_ids = _piece_ids(files, name, pieces, numbering, spec.unk_id)
        check_width(files, numbering.file or name, max(set(piece_ids).difference(added), default=0))
        for token_id, token in added.items():
            if vocab.get(token.content, token_id) not in (token_id, *added):
                both = f"{token_id} here, but {vocab[token.content]} in {numbering.file or name}"
                raise files.error(CONFIG_FILE, f"{token.content!r} has the id {both}.")
        named = {token.content for token in added.values()}
        appended = [
            token for token in cls.appended_specials() if token not in named and token not in vocab
        ]
        added = {len(vocab) + place: special(token) for place, token in enumerate(appended)} | added
        controls = [
            piece.piece
            for piece in model.pieces
            if piece.type in _NOT_TEXT and piece.piece in vocab and vocab[piece.piece] not in added
        ]
        names = [*controls, *cls.appended_specials(), *special_names(settings)]
        added = with_specials(files, added, names, vocab)

        codec = PieceCodec(
            model, vocab, piece_ids, added, space_after_added=spacing.get("legacy", True)
        )
        try:
            codec.processor.piece_size()
        except (RuntimeError, OSError, ValueError) as error:
            raise files.error(name, f"sentencepiece refuses it: {error}") from error
        sources = {file: files.read_bytes(file) for file in (name, numbering.file) if file}
        return cls(codec, sources, spacing, **settings)


def _piece_ids(
    files: ModelFiles, name: str, pieces: list[str], numbering: Numbering, unk_index: int
) -> list[int]:
    """The final id of each piece. One that the numbering lacks is unknown."""
    ids = list(map(numbering.vocab.get, pieces))
    missing = ids.count(None)
    if not missing:
        return ids  # type: ignore[return-value]
    if missing > len(pieces) // 2 or (unk_id := ids[unk_index]) is None:
        problem = f"it lacks {missing:,} of the {len(pieces):,} pieces of {name}"
        raise files.error(
            numbering.file or name, f"{problem}. The two files do not belong together."
        )
    return [unk_id if token_id is None else token_id for token_id in ids]
