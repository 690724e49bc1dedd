"""The codec of a sentencepiece model."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from sentencepiece import SentencePieceProcessor, sentencepiece_model_pb2
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers

from tokendock.text.merges import merges_by_rank
from tokendock.text.native import Located, NativeCodec

SPACE = "▁"
ModelProto: Any = sentencepiece_model_pb2.ModelProto  # type: ignore[attr-defined]
Piece = ModelProto.SentencePiece
_LONG_TEXT = 400  # From here on, numpy renumbers faster than a loop.


class PieceCodec(NativeCodec):
    def __init__(
        self,
        model: ModelProto,
        vocab: dict[str, int],
        piece_ids: list[int],
        added: dict[int, AddedToken],
        *,
        space_after_added: bool = True,
    ) -> None:
        """`vocab` gives each token its final id, and `piece_ids` each of the model's pieces."""
        self._model_bytes = model.SerializeToString()  # Not every protobuf runtime pickles.
        self._given_vocab = vocab
        self._piece_ids = piece_ids
        self._is_renumbered = piece_ids != list(range(len(piece_ids)))
        self._space_after_added = space_after_added
        self._drops_spaces = model.normalizer_spec.remove_extra_whitespaces
        self._has_byte_pieces = model.trainer_spec.byte_fallback
        self.strips_leading_space = model.normalizer_spec.add_dummy_prefix
        super().__init__(added, vocab.values())

    def _model(self) -> ModelProto:
        """The model, with no way from plain text to an added token."""
        model = ModelProto.FromString(self._model_bytes)
        for index in np.flatnonzero(np.isin(self._id_array, list(self.added))):
            piece = model.pieces[index]
            is_replaced = piece.piece != self.added[self._piece_ids[index]].content
            is_special = self._piece_ids[index] in self.special_ids
            if piece.type in (Piece.NORMAL, Piece.USER_DEFINED) and (is_replaced or is_special):
                piece.type = Piece.CONTROL
        return model

    @cached_property
    def _id_array(self) -> np.ndarray:
        return np.array(self._piece_ids, np.int32)

    @cached_property
    def processor(self) -> SentencePieceProcessor:
        return SentencePieceProcessor(model_proto=self._model().SerializeToString())

    @cached_property
    def _spaceless_processor(self) -> SentencePieceProcessor:
        model = self._model()
        model.normalizer_spec.add_dummy_prefix = False
        return SentencePieceProcessor(model_proto=model.SerializeToString())

    def _processor_for(self, text: str, is_first: bool) -> SentencePieceProcessor:
        # Where the model drops a leading space, the dummy prefix is what puts it back.
        if is_first or self._space_after_added or (self._drops_spaces and text[:1].isspace()):
            return self.processor
        return self._spaceless_processor

    @cached_property
    def tokens(self) -> list[str | None]:  # type: ignore[override]
        tokens: list[str | None] = [None] * self.size
        for token, token_id in self._given_vocab.items():
            tokens[token_id] = token
        for token_id, added in self.added.items():
            tokens[token_id] = added.content
        return tokens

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
    def _beyond_the_model(self) -> dict[str, int]:
        """Tokens that only the renumbering has. fairseq adds the unknown characters that it met."""
        others = set(self._given_vocab.values()).difference(self._piece_ids, self.added)
        return {str(self.tokens[token_id]): token_id for token_id in others}

    @cached_property
    def backend(self) -> Tokenizer:
        """For grammars and streaming. It does not always split text as sentencepiece does."""
        model = self._model()
        scores = {self._piece_ids[index]: piece.score for index, piece in enumerate(model.pieces)}
        unk_id = self._piece_ids[self.processor.unk_id()]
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
        if charsmap := model.normalizer_spec.precompiled_charsmap:
            backend.normalizer = normalizers.Precompiled(charsmap)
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

    def encode_plain(self, text: str, is_first: bool = True) -> list[int]:
        processor = self.processor if is_first else self._processor_for(text, is_first)
        if not self._is_renumbered:
            return processor.encode(text)
        if self._beyond_the_model:
            return [token.token_id for token in self.locate_plain(text, is_first)]
        if len(text) > _LONG_TEXT:
            return self._id_array.take(processor.encode(text, return_type="numpy")).tolist()
        piece_ids = self._piece_ids
        return [piece_ids[index] for index in processor.encode(text)]

    def encode_plain_batch(self, texts: list[str]) -> list[list[int]]:
        if not self._is_renumbered:
            return self.processor.encode(texts)
        if self._beyond_the_model:
            return list(map(self.encode_plain, texts))
        take = self._id_array.take
        return [take(row).tolist() for row in self.processor.encode(texts, return_type="numpy")]

    def locate_plain(self, text: str, is_first: bool) -> Iterable[Located]:
        found: Any = self._processor_for(text, is_first).encode(text, return_type="offset_mapping")
        for index, piece, offsets in zip(
            found["ids"], found["pieces"], found["offsets"], strict=True
        ):
            token_id = self._beyond_the_model.get(piece, self._piece_ids[index])
            yield Located(token_id, offsets, piece.startswith(SPACE))
