"""A sentencepiece model, with its own ids or those of a `vocab.json` or `tokenizer.json`."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

from google.protobuf.message import DecodeError
from tokenizers import AddedToken, Tokenizer

from tokendock.formats import families
from tokendock.formats.base import FormatTokenizer
from tokendock.formats.config import (
    CONFIG_FILE,
    MAX_TOKEN_ID,
    TextKeys,
    TokenId,
    TokenizerConfig,
)
from tokendock.formats.files import ModelFiles
from tokendock.formats.sentencepiece.codec import PieceCodec
from tokendock.formats.sentencepiece.schema import ModelProto, Piece
from tokendock.formats.vocabulary import (
    BACKEND_FILE,
    add_to_backend,
    check_width,
    declared_tokens,
    read_backend,
    stock_serves,
    the_vocabulary,
    with_appended,
    with_specials,
)
from tokendock.tokenizer.backend_codec import BackendCodec
from tokendock.tokenizer.codec import Codec
from tokendock.tokenizer.framing import Frame
from tokendock.tokenizer.text_rules import TextRules

_NOT_TEXT = (Piece.UNKNOWN, Piece.CONTROL, Piece.UNUSED)
# A tokenizer.json that differs from its sentencepiece model on these is another tokenizer.
_ORDINARY_TEXTS = (
    "Hello world",
    " a leading space",
    'In 1984, "QUICK" foxes didn\'t jump: <b>3.14%</b>',
    "Größe, café, Привет, 你好，世界！",
    "def f(x):\n    return x\n",
)


class Numbering(NamedTuple):
    file: str
    vocab: dict[str, int]
    added: dict[int, AddedToken]
    backend: Tokenizer | None


class Pieces(NamedTuple):
    """The arguments of a `FormatTokenizer`."""

    codec: Codec
    files: ModelFiles
    config: TokenizerConfig
    saved_files: dict[str, bytes]


def is_model_file(files: ModelFiles, name: str) -> bool:
    """A model opens with its first piece: two nested fields numbered 1, each with a length."""
    head = files.head(name, 4)
    return len(head) == 4 and head[0] == head[2] == 0x0A and 0 < head[3] <= head[1] - 2


def _read_model(files: ModelFiles, name: str) -> ModelProto:
    data = files.read_bytes(name)
    try:
        model = ModelProto.FromString(data)
    except DecodeError:
        model = ModelProto()
    if not model.HasField("normalizer_spec"):  # It comes after the pieces.
        raise files.error(name, "not a sentencepiece model, or truncated.")
    if (
        model.trainer_spec.treat_whitespace_as_suffix
        or model.denormalizer_spec.precompiled_charsmap
    ):
        raise files.error(name, "a denormalizer, or whitespace as a suffix, is not supported.")
    return model


def _read_numbering(files: ModelFiles, name: str, model: ModelProto) -> Numbering:
    pieces = [piece.piece for piece in model.pieces]
    if BACKEND_FILE in files:
        backend = read_backend(files)
        added = backend.get_added_tokens_decoder()
        numbering = Numbering(BACKEND_FILE, backend.get_vocab(), added, backend)
    elif "vocab.json" in files:
        numbering = Numbering(
            "vocab.json", files.read_as("vocab.json", dict[str, TokenId]), {}, None
        )
    else:
        return Numbering(name, {piece: index for index, piece in enumerate(pieces)}, {}, None)

    vocab = numbering.vocab
    if len(set(vocab.values())) < len(vocab) or max(vocab.values(), default=0) > MAX_TOKEN_ID:
        raise files.error(
            numbering.file, f"two tokens share an id, or one is over {MAX_TOKEN_ID:,}."
        )
    missing = [model.pieces[index] for index, piece in enumerate(pieces) if piece not in vocab]
    if len(missing) > len(pieces) // 2 or any(piece.type == Piece.UNKNOWN for piece in missing):
        problem = f"it lacks {len(missing):,} of the {len(pieces):,} pieces of {name}"
        raise files.error(numbering.file, f"{problem}. The two files do not belong together.")
    return numbering


def _added_tokens(
    files: ModelFiles, config: TokenizerConfig, numbering: Numbering
) -> dict[int, AddedToken]:
    vocab = numbering.vocab
    added = numbering.added | declared_tokens(files, config)
    for token_id, token in added.items():
        if (other_id := vocab.get(token.content, token_id)) != token_id and other_id not in added:
            both = f"{token_id} here, but {other_id} in {numbering.file}"
            raise files.error(CONFIG_FILE, f"{token.content!r} has the id {both}.")
    return with_appended(config, added, vocab, len(vocab))


def _roles(
    model: ModelProto, vocab: dict[str, int], added: dict[int, AddedToken]
) -> dict[str, str]:
    """The model's own BOS, EOS, padding and unknown pieces, under their present names."""
    roles = {}
    for role in ("bos", "eos", "pad", "unk"):
        index = getattr(model.trainer_spec, f"{role}_id")
        if 0 <= index < len(model.pieces) and (piece := model.pieces[index].piece) in vocab:
            roles[f"{role}_token"] = added[vocab[piece]].content if vocab[piece] in added else piece
    return roles


def read_pieces(files: ModelFiles, config: TokenizerConfig) -> tuple[Pieces, Tokenizer | None]:
    """Also gives the `tokenizer.json`, if that numbers the pieces."""
    name = the_vocabulary(files, config, "sentencepiece model", is_model_file)
    model = _read_model(files, name)
    spec = model.normalizer_spec
    if config.add_prefix_space is False:
        spec.add_dummy_prefix = False
    elif config.legacy is False and families.stock_class(config) == "LlamaTokenizer":
        spec.add_dummy_prefix = True  # That class then adds the space itself.

    numbering = _read_numbering(files, name, model)
    vocab = numbering.vocab
    added = _added_tokens(files, config, numbering)
    if config.tokendock_format == 1:
        config = config.with_defaults(files, _roles(model, vocab, added))
    # A control piece that nothing names is special, but no text gives it.
    named = {*config.named_specials(), *(token.content for token in added.values())}
    controls = [piece.piece for piece in model.pieces if piece.type in _NOT_TEXT]
    controls = [piece for piece in controls if piece in vocab and vocab[piece] not in added]
    never = {piece: "never" for piece in controls if piece not in named}
    added = with_specials(files, config, added, vocab, controls)
    check_width(files, numbering.file, max(set(vocab.values()).difference(added), default=0))

    matching = never | config.token_matching
    config = config.updated(files, {"token_matching": matching, "vocab_file": name})
    codec = PieceCodec(
        model,
        vocab,
        added,
        config.text_rules(),
        space_after_added=config.legacy is not False,
        replaces_pieces=config.replaces_pieces,
    )
    try:
        codec.processor().piece_size()
    except (RuntimeError, OSError, ValueError) as error:
        raise files.error(name, f"sentencepiece refuses it: {error}") from error
    saved = {numbering.file: files.read_bytes(numbering.file), name: model.SerializeToString()}
    return Pieces(codec, files, config, saved), numbering.backend


def _by_backend(files: ModelFiles, config: TokenizerConfig) -> Pieces:
    """The model as its `tokenizer.json` encodes it."""
    if replace(config.text_rules(), token_matching={}) != TextRules() or (
        config.overridden & {"legacy", "add_prefix_space", "token_matching"}
    ):
        raise files.error(
            CONFIG_FILE,
            f"this model encodes with {BACKEND_FILE}, so the config cannot change how text is "
            'spaced, normalised or cut. To encode with its sentencepiece model, set "vocab_file".',
        )
    backend = read_backend(files)
    vocab = backend.get_vocab()
    added = backend.get_added_tokens_decoder() | declared_tokens(files, config)
    added = with_specials(files, config, with_appended(config, added, vocab, len(vocab)), vocab)
    add_to_backend(files, backend, added)
    check_width(files, BACKEND_FILE, max(set(vocab.values()).difference(added), default=0))
    config = config.updated(files, {"vocab_file": BACKEND_FILE, "token_matching": {}})
    saved = {BACKEND_FILE: files.read_bytes(BACKEND_FILE)}
    return Pieces(BackendCodec(backend), files, config, saved)


def _agree(codec: Codec, backend: Tokenizer) -> bool:
    markers = [token.content for token in backend.get_added_tokens_decoder().values()][-1:]
    texts = [*_ORDINARY_TEXTS, *(f"one {name} two{name}three" for name in markers)]
    theirs = BackendCodec(backend).encode_batch(texts, False)
    return codec.encode_batch(texts, False) == theirs


class SentencepieceTokenizer(FormatTokenizer):
    mode = "sentencepiece"
    keys = frozenset(
        {*TextKeys.model_fields, "appended_tokens", "add_prefix_space", "replaces_pieces"}
    )

    @classmethod
    def detect(cls, files: ModelFiles, config: TokenizerConfig) -> bool:
        if stock_serves(files, config) or families.needs_stock_code(files, config):
            return False
        names = files.possible_vocabularies()
        has_model = any(name.endswith(".model") or is_model_file(files, name) for name in names)
        return has_model or config.names_class(cls.__name__)

    @classmethod
    def from_files(cls, files: ModelFiles, config: TokenizerConfig, **options: Any) -> Self:
        if families.needs_stock_code(files, config):
            problem = f"{config.tokenizer_class} numbers and frames tokens in code"
            raise files.error(
                CONFIG_FILE, f"{problem}. Use the hf mode, or add its {BACKEND_FILE}."
            )
        if config.vocab_file != BACKEND_FILE:
            pieces, backend = read_pieces(files, config)
            if backend is None:
                return cls(*pieces, **options)
            is_chosen = config.vocab_file in files.sizes
            if is_chosen or _agree(pieces.codec, backend):
                return cls(*pieces, frame=Frame(backend.post_processor), **options)
            config = pieces.config
        pieces = _by_backend(files, config)
        return cls(*pieces, frame=Frame(pieces.codec.backend.post_processor), **options)
