"""The one kind of tokenizer that every format becomes."""

import copy
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

from tokenizers import AddedToken, Tokenizer
from transformers import BatchEncoding, PreTrainedTokenizerBase, PreTrainedTokenizerFast

from tokendock.tokenizer.backend_codec import BackendCodec
from tokendock.tokenizer.calls import CallBackend, QuickEncoding, unpadded
from tokendock.tokenizer.chat import ChatMethods
from tokendock.tokenizer.chat_formats import ChatFormat
from tokendock.tokenizer.codec import Codec, without_cached_properties
from tokendock.tokenizer.decoding import ByteStream, StreamDecoder
from tokendock.tokenizer.framing import Frame
from tokendock.tokenizer.grammar import grammar_info, grammar_table
from tokendock.tokenizer.rendered import Chat

if TYPE_CHECKING:
    import xgrammar

_PADDING_OPTIONS = frozenset(
    {"padding", "padding_side", "pad_to_multiple_of", "return_tensors", "return_attention_mask"}
)
_SIMPLE_TRUNCATIONS = (None, True, False)
_PROMPT_TAIL = 8
_NO_FRAME = Frame(None)


class BaseTokenizer(ChatMethods, PreTrainedTokenizerFast):
    """A thread-safe transformers fast tokenizer that knows the bytes of each id.

    A subclass whose text depends on context overrides `token_bytes`, `stream_decoder` and
    `decoder_after`. Every `cached_property` is dropped when tokens are added, and when pickling.
    """

    model_input_names = ["input_ids", "attention_mask"]  # noqa: RUF012
    codec: Codec
    frame: Frame
    _call_backend: CallBackend | None = None

    def __init__(
        self,
        codec: Codec,
        *,
        frame: Frame | None = None,
        stop_token_ids: Iterable[int] = (),
        add_bos_token: bool | None = None,
        add_eos_token: bool | None = None,
        chat_format: ChatFormat | None = None,
        **settings: Any,
    ) -> None:
        self.codec = codec
        self.frame = frame or _NO_FRAME
        self.chat_format = chat_format or ChatFormat()
        self._other_stop_ids = tuple(stop_token_ids)
        # The fast tokenizer's own __init__ would build, copy and rewrite the backend.
        settings["clean_up_tokenization_spaces"] = False
        PreTrainedTokenizerBase.__init__(self, **settings)
        self.add_tokens(self.all_special_tokens, special_tokens=True)
        if add_bos_token is not None and add_bos_token != self.add_bos_token:
            self.add_bos_token = add_bos_token
        if add_eos_token is not None and add_eos_token != self.add_eos_token:
            self.add_eos_token = add_eos_token

    @staticmethod
    def wrapping(tokenizer: PreTrainedTokenizerBase, **settings: Any) -> "BaseTokenizer":
        """Gives any transformers fast tokenizer the same table of bytes as ours."""
        if isinstance(tokenizer, BaseTokenizer):
            return tokenizer
        backend = copy.deepcopy(tokenizer.backend_tokenizer)
        frame = Frame(backend.post_processor)
        settings |= {"chat_template": tokenizer.chat_template, **tokenizer.special_tokens_map}
        return BaseTokenizer(BackendCodec(backend), frame=frame, **settings)

    # The vocabulary

    @property
    def backend_tokenizer(self) -> Tokenizer:
        return self.codec.backend

    @property
    def vocab_size(self) -> int:
        """The number of ids, added tokens included."""
        return self.codec.size

    def __len__(self) -> int:
        return self.codec.size

    @property
    def max_token_id(self) -> int:
        return self.codec.size - 1

    @cached_property
    def max_chars_per_token(self) -> int:
        """vLLM refuses a prompt unread if it is longer than this many characters a token."""
        return max(map(len, self.codec.vocab))

    def get_vocab(self) -> dict[str, int]:
        return dict(self.codec.vocab)

    def get_added_vocab(self) -> dict[str, int]:
        return dict(self.codec.added_vocab)

    @property
    def added_tokens_decoder(self) -> dict[int, AddedToken]:
        return {token_id: copy.copy(token) for token_id, token in self.codec.added.items()}

    @property
    def special_ids(self) -> frozenset[int]:
        """Every id that `skip_special_tokens` drops and that no grammar may match as text."""
        return self.codec.special_ids

    @property
    def stop_token_ids(self) -> list[int]:
        """EOS, and the other ids at which the model's generation config stops."""
        ids = dict.fromkeys([self.eos_token_id, *self._other_stop_ids])
        return [token_id for token_id in ids if token_id is not None]

    def _convert_token_to_id_with_added_voc(self, token: str) -> int | None:
        token_id = self.codec.token_id(token)
        # Where EOS doubles as the unknown token, a mistyped marker must not come to mean "stop".
        if token_id is None and self.unk_token not in (None, self.eos_token):
            return self.codec.token_id(self.unk_token)
        return token_id

    def _convert_id_to_token(self, index: int) -> str:
        # A model's padding ids can be sampled, and None for one kills vLLM 0.35's logprobs.
        return (self.codec.tokens[index] if 0 <= index < self.codec.size else None) or ""

    def convert_ids_to_tokens(self, ids: Any, skip_special_tokens: bool = False) -> Any:
        ids = ids.tolist() if hasattr(ids, "tolist") else ids
        if isinstance(ids, int):
            return self._convert_id_to_token(ids)
        skipped = self.special_ids if skip_special_tokens else ()
        return [self._convert_id_to_token(i) for i in map(int, ids) if i not in skipped]

    def _add_tokens(self, new_tokens: list[Any], special_tokens: bool = False) -> int:
        missing = []
        for token in new_tokens:
            token = (
                AddedToken(token, normalized=False) if isinstance(token, str) else copy.copy(token)
            )
            token.special = token.special or special_tokens
            known = self.codec.added.get(self.codec.added_vocab.get(token.content, -1))
            if token.content and (known is None or token.special > known.special):
                missing.append(token)
        size = self.codec.size
        if missing:
            self.codec = self.codec.with_tokens(missing)
            self.__dict__ = without_cached_properties(self)
        return self.codec.size - size

    # Encoding

    @property
    def _tokenizer(self) -> Tokenizer | CallBackend:
        return self._call_backend or self.codec.backend

    def frame_of(self, text: str) -> tuple[Frame, str]:
        """The frame for `text`, and the text to put in it."""
        return self.frame, text

    def for_call(self, options: dict[str, Any]) -> Self:
        """Takes a format's own keywords out of `options`, and gives a tokenizer to obey them."""
        return self

    def num_special_tokens_to_add(self, pair: bool = False) -> int:
        return self.frame.processor.num_special_tokens_to_add(pair)

    @property
    def add_bos_token(self) -> bool:
        return bool(self.frame.prefix)

    @add_bos_token.setter
    def add_bos_token(self, wanted: bool) -> None:
        self._reframe(self._required_id("bos") if wanted else [], self.frame.suffix)

    @property
    def add_eos_token(self) -> bool:
        return bool(self.frame.suffix)

    @add_eos_token.setter
    def add_eos_token(self, wanted: bool) -> None:
        self._reframe(self.frame.prefix, self._required_id("eos") if wanted else [])

    def _required_id(self, role: str) -> list[int]:
        if getattr(self, f"{role}_token") is None:
            raise ValueError(f"add_{role}_token is set, but there is no {role}_token.")
        return [getattr(self, f"{role}_token_id")]

    def _reframe(self, prefix: list[int], suffix: list[int]) -> None:
        before, after = (
            [(self.codec.added[i].content, i) for i in ids] for ids in (prefix, suffix)
        )
        self.frame = Frame.around(before, after)

    def __call__(self, text: Any = None, *others: Any, **options: Any) -> BatchEncoding:
        """Takes transformers' arguments. Plain texts, truncated or padded, take a short path."""
        self = self.for_call(options)
        is_batch = isinstance(text, list | tuple)
        texts = list(text) if is_batch else [text]
        padding = dict(options)
        framed = padding.pop("add_special_tokens", True)
        truncation, max_length = padding.pop("truncation", None), padding.pop("max_length", None)
        if (
            others
            or self._call_backend
            or truncation not in _SIMPLE_TRUNCATIONS
            or not padding.keys() <= _PADDING_OPTIONS
            or set(map(type, texts)) != {str}
        ):
            return self._in_full(text, *others, **options)

        if truncation is None:  # With padding, max_length alone does not truncate.
            truncation = max_length is not None and not padding.get("padding")
        limit = self.model_max_length if max_length is None else max_length
        limit = limit if truncation else None
        rows = self._id_rows(texts, framed, limit) if is_batch else [self._ids(text, framed, limit)]
        data = unpadded(rows, is_batch or padding.get("return_tensors") is not None)
        if padding:
            length = max_length if padding.get("padding") == "max_length" else None
            given = {"input_ids": data["input_ids"]}
            data = self.pad(given, max_length=length, **{"padding": False, **padding}).data
        # Copies, since the caller may change its list or this tokenizer before it asks for more.
        in_full = partial(self.__copy__()._in_full, texts if is_batch else text, **options)
        return QuickEncoding(data, in_full)

    def encode(self, text: Any, *others: Any, **options: Any) -> Any:
        """The ids of a text. It takes transformers' arguments."""
        self = self.for_call(options)
        if not isinstance(text, str) or others:
            return PreTrainedTokenizerFast.encode(self, text, *others, **options)
        if self._call_backend or options.keys() - {"add_special_tokens"}:
            return self(text, **options)["input_ids"]
        return self._ids(text, options.get("add_special_tokens", True), None)

    def _ids(self, text: str, framed: bool, limit: int | None) -> list[int]:
        frame, text = self.frame_of(text) if framed else (_NO_FRAME, text)
        ids = self.codec.encode(text, self.split_special_tokens)
        return frame.fill(ids, limit, self.truncation_side)

    def _id_rows(self, texts: list[str], framed: bool, limit: int | None) -> list[list[int]]:
        found = [self.frame_of(text) if framed else (_NO_FRAME, text) for text in texts]
        rows = self.codec.encode_batch([text for _, text in found], self.split_special_tokens)
        side = self.truncation_side
        return [frame.fill(ids, limit, side) for (frame, _), ids in zip(found, rows, strict=True)]

    def _in_full(self, *arguments: Any, **options: Any) -> BatchEncoding:
        return PreTrainedTokenizerFast.__call__(self.for_one_call(), *arguments, **options)

    def for_one_call(self, chats: Sequence[Chat] = ()) -> Self:
        """A copy with a backend of its own, which encodes `chats` when it is given their texts."""
        if self._call_backend is not None:
            return self
        twin = copy.copy(self)
        twin._call_backend = CallBackend(self.codec, twin.frame_of, chats)
        return twin

    def _encode_plus(self, *args: Any, **options: Any) -> BatchEncoding:
        return PreTrainedTokenizerFast._encode_plus(self.for_one_call(), *args, **options)

    def _batch_encode_plus(self, *args: Any, **options: Any) -> BatchEncoding:
        """transformers 4 sends batches here, and transformers 5 to `_encode_plus`."""
        return PreTrainedTokenizerFast._batch_encode_plus(self.for_one_call(), *args, **options)

    # Decoding

    @property
    def token_bytes(self) -> Sequence[bytes]:
        """What each id decodes to in the middle of a text. A special token has its name."""
        return self.codec.token_bytes

    def decode_ids(self, ids: Sequence[int], skip_special_tokens: bool) -> str:
        """Every way of decoding a whole sequence ends here."""
        decoder = self.stream_decoder(skip_special_tokens=skip_special_tokens)
        return decoder.step(ids) + decoder.flush()

    def stream_decoder(self, *, skip_special_tokens: bool = False) -> StreamDecoder:
        """A decoder for one sequence, whose `step(ids)` gives the text that those ids complete.

        Call its `flush()` at the end. `skip_special_tokens` is as in `decode`.
        """
        return ByteStream(self.codec, skip_special_tokens)

    def decoder_after(self, prompt: Sequence[int], *, skip_special_tokens: bool) -> StreamDecoder:
        """A `stream_decoder` for the text that continues `prompt`."""
        decoder = self.stream_decoder(skip_special_tokens=skip_special_tokens)
        # Only the end matters, unless it has no text and so looks like the start.
        if not decoder.step(prompt[-_PROMPT_TAIL:]) and len(prompt) > _PROMPT_TAIL:
            decoder = self.stream_decoder(skip_special_tokens=skip_special_tokens)
            decoder.step(prompt)
        return decoder

    def decode(self, token_ids: Any, skip_special_tokens: bool = False, **options: Any) -> Any:
        """Takes transformers' arguments. Its check of each id would cost more than decoding."""
        if type(token_ids) is list and token_ids and type(token_ids[0]) is int and not options:
            return self.decode_ids(token_ids, skip_special_tokens)
        return super().decode(token_ids, skip_special_tokens=skip_special_tokens, **options)

    def _decode(
        self,
        token_ids: int | Sequence[int],
        skip_special_tokens: bool = False,
        clean_up_tokenization_spaces: bool | None = None,
        **_: Any,
    ) -> str:
        ids = [token_ids] if isinstance(token_ids, int) else token_ids
        text = self.decode_ids(ids, skip_special_tokens)
        return self.clean_up_tokenization(text) if clean_up_tokenization_spaces else text

    def convert_tokens_to_string(self, tokens: Iterable[str]) -> str:
        ids = [self.codec.token_id(token) for token in tokens if token]
        return self.decode_ids([token_id for token_id in ids if token_id is not None], False)

    # Grammars

    def grammar_bytes(self, named_specials: Iterable[str] = ()) -> list[bytes]:
        """The bytes of each id, with control and stop tokens spelled so that they match no text.

        The control tokens in `named_specials` keep their spelling.
        """
        named = {self.codec.token_id(name) for name in named_specials}
        hidden = self.control_ids.union(self.stop_token_ids) - named
        return grammar_table(self.token_bytes, hidden, self.codec.gaps)

    def xgrammar_tokenizer_info(
        self, vocab_size: int | None = None, named_specials: Iterable[str] = ()
    ) -> "xgrammar.TokenizerInfo":
        """The same as `tokendock.tokenizer_info`. vLLM calls it by this name."""
        table, strips_space = self.grammar_bytes(named_specials), self.codec.strips_leading_space
        return grammar_info(table, vocab_size or len(self), self.stop_token_ids, strips_space)

    def warm_up(self) -> None:
        """Builds now what the first calls would otherwise wait for."""
        self.codec.warm_up()
        self.stream_decoder(skip_special_tokens=True)

    # Copies

    def __getstate__(self) -> dict[str, Any]:
        return without_cached_properties(self)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin
