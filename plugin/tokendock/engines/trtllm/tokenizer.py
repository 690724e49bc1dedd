"""The engine's tokenizer interface, over any tokenizer that `tokendock.load` gives."""

import os
from collections.abc import Sequence
from typing import Any, Self

from transformers import PreTrainedTokenizerBase

from tokendock.dart.options import DartOptions
from tokendock.engines.trtllm import internals, matchers
from tokendock.engines.trtllm.chat_text import ChatText
from tokendock.engines.trtllm.forwarding import forwards_to
from tokendock.engines.trtllm.grammar_view import GrammarView
from tokendock.engines.trtllm.mask_request import write_request
from tokendock.engines.trtllm.settings import make_the_mask_hold
from tokendock.formats.api import load, with_byte_table
from tokendock.tokenizer.base import BaseTokenizer
from tokendock.tokenizer.decoding import StreamDecoder
from tokendock.tokenizer.templates import with_parts_joined

TokenizerBase: Any = internals.tokenizer_base()
Source = str | os.PathLike[str]

# The engine renders no chat without a template, though Dart and Kimi K3 need none.
_NO_TEMPLATE = "{# The Dart prompt builder renders this chat. #}"


def _is_ours_for_dart(tokenizer: Any) -> bool:
    return isinstance(tokenizer, Tokenizer) and tokenizer._is_dart


@forwards_to("wrapped")
class Tokenizer(TokenizerBase):
    """For the engine's `custom_tokenizer`, as `tokendock.engines.trtllm.Tokenizer`.

    Loading a Dart model also gives this process's engine the Dart mask and chat.
    """

    def __init__(self, wrapped: PreTrainedTokenizerBase) -> None:
        """`wrapped` is from `tokendock.load`."""
        self.wrapped = wrapped
        self._exact = with_byte_table(wrapped)
        self._is_dart = hasattr(wrapped, "rules")
        self._chats_in_code = self._is_dart or not self._exact.chat_format.uses_template
        self.tokenizer = GrammarView(wrapped, self._exact)
        # This is the only code of ours that a worker runs before its first request.
        if self._is_dart and internals.is_installed():
            matchers.serve(wrapped.rules)
            internals.settle_through(_is_ours_for_dart, make_the_mask_hold)
        if self._chats_in_code and internals.is_installed():
            internals.ask_for_chat_template(Tokenizer)

    @classmethod
    def from_pretrained(cls, source: Source, **options: Any) -> Self:
        """Loads `source`, a folder or a hub id, with the `options` of `tokendock.load`."""
        options = {"padding_side": "left", "truncation_side": "left", **options, "use_fast": True}
        return cls(load(source, **options))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.wrapped,)

    # Encoding

    def encode(self, text: Any, *others: Any, **options: Any) -> Any:
        if not isinstance(text, ChatText):
            return self.wrapped.encode(text, *others, **options)
        if others or options != {"add_special_tokens": False}:
            return self._exact.for_one_call([text.chat]).encode(str(text), *others, **options)
        return self._exact.codec.encode_chat(text.chat)

    def __call__(self, text: Any = None, *others: Any, **options: Any) -> Any:
        rows = text if isinstance(text, list | tuple) else [text]
        if not any(isinstance(row, ChatText) for row in rows):
            return self.wrapped(text, *others, **options)
        chats = [row.chat if isinstance(row, ChatText) else row for row in rows]
        return self._exact.for_one_call(chats)(text, *others, **options)

    def batch_encode_plus(self, texts: Sequence[str], *others: Any, **options: Any) -> Any:
        return self(texts, *others, **options)

    # Chat

    @property
    def chat_template(self) -> Any:
        """None tells the engine that Python renders the chat, and takes any keyword."""
        return None if self._chats_in_code else self.wrapped.chat_template

    def get_chat_template(self, chat_template: str | None = None, tools: Any = None) -> str:
        if self._chats_in_code:
            return chat_template or _NO_TEMPLATE
        return self.wrapped.get_chat_template(chat_template, tools)

    def apply_chat_template(self, conversation: Any, *others: Any, **options: Any) -> Any:
        # Read from a file, it ends in a newline.
        if str(options.get("chat_template")).strip() == _NO_TEMPLATE:
            del options["chat_template"]
        wrapped = self.wrapped
        if options.get("tokenize", True) or not isinstance(wrapped, BaseTokenizer):
            return wrapped.apply_chat_template(
                conversation, *others, **{"return_dict": False, **options}
            )
        options |= dict(zip(("tools", "documents", "chat_template"), others, strict=False))
        del options["tokenize"]
        options.pop("return_dict", None)
        if wrapped.is_chat_batch(conversation):
            return [self._chat_text(each, options) for each in conversation]
        return self._chat_text(conversation, options)

    def _chat_text(self, messages: Any, options: dict[str, Any]) -> ChatText:
        if not self._chats_in_code:
            template = self.get_chat_template(options.get("chat_template"), options.get("tools"))
            messages = with_parts_joined(template, messages)
        return ChatText(self.wrapped.render_chat(messages, **options))

    def dart_grammar(self, prompt_ids: Sequence[int], options: DartOptions | None = None) -> str:
        """Asks for the whole Dart mask. Send it as the grammar of a request for `prompt_ids`.

        It goes in `GuidedDecodingParams(grammar=...)`, or a `response_format` of type `ebnf`.
        Only an engine that has loaded this class can read it. Any other fails the request.
        Raises ValueError for a prompt or options that the engine would refuse.
        """
        if not self._is_dart:
            raise ValueError(f"{self.name_or_path} is not a Dart model.")
        return write_request(self.wrapped.rules, prompt_ids, options)

    # Decoding

    def decode(self, token_ids: Any, *others: Any, **options: Any) -> str:
        return self._exact.decode(token_ids, *others, **options)

    def convert_tokens_to_string(
        self,
        tokens: Sequence[str],
        skip_special_tokens: bool = False,
        spaces_between_special_tokens: bool = True,
    ) -> str:
        ids = self._exact.convert_tokens_to_ids([token for token in tokens if token])
        return self._exact.decode_ids(ids, skip_special_tokens)

    def decode_incrementally(
        self,
        token_ids: Sequence[int],
        prev_text: str | None = None,
        states: dict[str, StreamDecoder] | None = None,
        flush: bool = False,
        skip_special_tokens: bool = False,
        clean_up_tokenization_spaces: bool | None = None,
        spaces_between_special_tokens: bool = True,
        stream_interval: int = 1,
    ) -> tuple[str, dict[str, StreamDecoder]]:
        """Adds the text of the new `token_ids` to `prev_text`, and gives it with the next `states`.

        `flush` ends the sequence. It adds no spaces of its own, and ignores `stream_interval`.
        """
        if not states:
            states = {"stream": self._exact.stream_decoder(skip_special_tokens=skip_special_tokens)}
        text = states["stream"].step(token_ids)
        if flush:
            text += states["stream"].flush()
        if clean_up_tokenization_spaces:
            text = self._exact.clean_up_tokenization(text)
        return (prev_text or "") + text, states


def tokenizer_factory(obj: Source | PreTrainedTokenizerBase | None = None, **options: Any) -> Any:
    """Makes a `Tokenizer` of `obj`, with the `options` of `tokendock.load`. None stays None."""
    if obj is None or isinstance(obj, Tokenizer):
        return obj
    if isinstance(obj, str | os.PathLike):
        return Tokenizer.from_pretrained(obj, **options)
    if isinstance(obj, PreTrainedTokenizerBase) and hasattr(obj, "decode_incrementally"):
        return obj  # One of the engine's own.
    return Tokenizer(load(obj, **options))


def load_hf_tokenizer(
    model_dir: Source, trust_remote_code: bool = False, use_fast: bool = True, **options: Any
) -> Tokenizer:
    """`Tokenizer.from_pretrained(model_dir, **options)`, under the engine's name and signature.

    It raises where the engine's returns None, and ignores `use_fast`.
    """
    return Tokenizer.from_pretrained(model_dir, trust_remote_code=trust_remote_code, **options)
