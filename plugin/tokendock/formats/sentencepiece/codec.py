"""The codec of a sentencepiece model."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from sentencepiece import SentencePieceProcessor
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers

from tokendock.formats.sentencepiece.schema import ModelProto, Piece
from tokendock.tokenizer.codec import Codec, Located
from tokendock.tokenizer.merges import merges_by_rank
from tokendock.tokenizer.text_rules import TextRules

SPACE = "▁"


class PieceCodec(Codec):
    def __init__(
        self,
        model: ModelProto,
        vocab: dict[str, int],
        added: dict[int, AddedToken],
        rules: TextRules,
        *,
        space_after_added: bool,
        replaces_pieces: bool,
    ) -> None:
        """`vocab` gives each token its id. A piece that it lacks encodes as unknown.

        Without `replaces_pieces`, a plain prompt still reaches a piece that an added token renames.
        """
        super().__init__(added, vocab.values(), rules)
        self._replaces_pieces = replaces_pieces
        self._given_vocab = vocab
        self._space_after_added = space_after_added
        self._drops_spaces = model.normalizer_spec.remove_extra_whitespaces
        self._has_byte_pieces = model.trainer_spec.byte_fallback
        self.strips_leading_space = model.normalizer_spec.add_dummy_prefix
        self.literal_spaces = frozenset(vocab[piece] for piece in ["<0x20>"] if piece in vocab)

        # With the pieces in the order of their ids, sentencepiece's output needs no translation.
        pieces = {piece.piece: piece for piece in model.pieces}
        ordered = [pieces.pop(token, None) for token in self._names(vocab)]
        others = [token_id for token_id, piece in enumerate(ordered) if piece is None]
        for token_id in others:
            ordered[token_id] = Piece(piece=f"<|unused_{token_id}|>", type=Piece.CONTROL)
        renumbered = ModelProto(
            pieces=[*ordered, *pieces.values()],
            trainer_spec=model.trainer_spec,
            normalizer_spec=model.normalizer_spec,
        )
        self._model_bytes = renumbered.SerializeToString()  # Not every protobuf runtime pickles.
        # fairseq leaves out the pieces that it never met, and adds the unknown characters it did.
        self._beyond_the_model = {str(self.tokens[i]): i for i in others if i not in self.added}
        self._piece_count = len(ordered)
        self._needs_translation = bool(pieces or self._beyond_the_model)

    def _names(self, vocab: dict[str, int]) -> list[str | None]:
        names: list[str | None] = [None] * self.size
        for token, token_id in vocab.items():
            names[token_id] = token
        return names

    def _model(self, guarded: bool, guards_markers: bool = False) -> ModelProto:
        """`guarded` leaves no way from plain text to a special token or a replaced piece."""
        model = ModelProto.FromString(self._model_bytes)
        for token_id, token in self.added.items() if guarded else ():
            piece = model.pieces[token_id] if token_id < self._piece_count else Piece()
            is_text = piece.type in (Piece.NORMAL, Piece.USER_DEFINED)
            is_marker = guards_markers and token.content in self.bracketed
            if is_text and (token.special or is_marker or token.content != piece.piece):
                piece.type = Piece.CONTROL
        return model

    @cached_property
    def _processors(self) -> dict[tuple[bool, ...], SentencePieceProcessor]:
        return {}

    def processor(self, guarded: bool = False, spaced: bool = True) -> SentencePieceProcessor:
        """Without `spaced`, it puts no space before a text."""
        key = (guarded or self._replaces_pieces, guarded and bool(self.bracketed), spaced)
        if key not in self._processors:
            model = self._model(*key[:2])
            model.normalizer_spec.add_dummy_prefix &= spaced
            self._processors[key] = SentencePieceProcessor(model_proto=model.SerializeToString())
        return self._processors[key]

    def warm_up(self) -> None:
        for guarded in (False, True):
            self.processor(guarded)
            self.processor(guarded, self._space_after_added)

    def _processor_for(self, text: str, is_first: bool, guarded: bool) -> SentencePieceProcessor:
        # Where the model drops a leading space, the dummy prefix is what puts it back.
        spaced = is_first or self._space_after_added or (self._drops_spaces and text[:1].isspace())
        return self.processor(guarded, spaced)

    @cached_property
    def tokens(self) -> list[str | None]:  # type: ignore[override]
        tokens = self._names(self._given_vocab)
        for token_id, added in self.added.items():
            tokens[token_id] = added.content
        return tokens

    @property
    def renamed_tokens(self) -> list[str]:
        """The pieces whose ids added tokens have taken."""
        return [name for name, i in self._given_vocab.items() if self.tokens[i] != name]

    @cached_property
    def token_bytes(self) -> list[bytes]:  # type: ignore[override]
        table = [str(token).replace(SPACE, " ").encode() for token in self.tokens]
        for byte in range(256) if self._has_byte_pieces else ():
            if (token_id := self._given_vocab.get(f"<0x{byte:02X}>")) is not None:
                table[token_id] = bytes([byte])
        for token_id in self.special_ids:
            table[token_id] = self.added[token_id].content.encode()
        return table

    @cached_property
    def backend(self) -> Tokenizer:
        """For grammars and streaming. It does not always split text as sentencepiece does."""
        model = self._model(guarded=True)
        pieces = enumerate(model.pieces[: self._piece_count])
        scores = {
            token_id: piece.score for token_id, piece in pieces if piece.type != Piece.CONTROL
        }
        unk_id = self.processor().unk_id()
        if model.trainer_spec.model_type == model.trainer_spec.BPE:
            ranks = {
                str(self.tokens[i]): -score for i, score in scores.items() if i not in self.added
            }
            converted = models.BPE(
                self.vocab,
                merges_by_rank(ranks),
                unk_token=self.tokens[unk_id],
                fuse_unk=True,
                byte_fallback=self._has_byte_pieces,
            )
        else:
            lowest = min(scores.values())
            scored = [(token, scores.get(i, lowest)) for i, token in enumerate(self.tokens)]
            converted = models.Unigram(scored, unk_id, self._has_byte_pieces)
        backend = Tokenizer(converted)
        charsmap = model.normalizer_spec.precompiled_charsmap
        backend.normalizer = (
            normalizers.Precompiled(charsmap) if charsmap else self.rules.backend_normalizer()
        )
        scheme = "always" if self._space_after_added else "first"
        backend.pre_tokenizer = pre_tokenizers.Metaspace(
            SPACE, scheme if self.strips_leading_space else "never", split=False
        )
        # Not Metaspace: xgrammar and llguidance understand only these steps.
        steps = [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
        strip = [decoders.Strip(" ", left=1)] if self.strips_leading_space else []
        backend.decoder = decoders.Sequence(steps + strip)
        backend.add_tokens(list(self.added.values()))
        return backend

    def encode_plain(self, text: str, is_first: bool, guarded: bool) -> list[int]:
        if self._needs_translation:
            return [token.token_id for token in self.locate_plain(text, is_first, guarded)]
        return self._processor_for(text, is_first, guarded).encode(text)

    def encode_plain_batch(
        self, texts: list[str], is_first: bool, guarded: bool
    ) -> list[list[int]]:
        if self._needs_translation or not is_first:
            return super().encode_plain_batch(texts, is_first, guarded)
        return self.processor(guarded).encode(texts)

    def locate_plain(self, text: str, is_first: bool, guarded: bool) -> Iterable[Located]:
        processor = self._processor_for(text, is_first, guarded)
        found: Any = processor.encode(text, return_type="offset_mapping")
        unk_id = processor.unk_id()
        for index, piece, offsets in zip(
            found["ids"], found["pieces"], found["offsets"], strict=True
        ):
            token_id = index if index < self._piece_count else unk_id
            yield Located(
                self._beyond_the_model.get(piece, token_id), offsets, piece.startswith(SPACE)
            )
