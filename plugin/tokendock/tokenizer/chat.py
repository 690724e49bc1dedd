"""A tokenizer's chat methods."""

import inspect
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from transformers import PreTrainedTokenizerBase

from tokendock.tokenizer.calls import QuickEncoding, unpadded
from tokendock.tokenizer.chat_formats import ChatFormat, Options
from tokendock.tokenizer.codec import Codec
from tokendock.tokenizer.rendered import Chat, MarkedChat
from tokendock.tokenizer.templates import require_tools_shown
from tokendock.tokenizer.typed_tokens import Misspeller, Render, mark_chat

_FINISHING_OPTIONS = frozenset({"padding", "truncation", "max_length", "return_tensors"})
_stock_chat = PreTrainedTokenizerBase.apply_chat_template
_CHATS_RETURN_DICTS = inspect.signature(_stock_chat).parameters["return_dict"].default

Placeholders = Mapping[int, Collection[str]]
"""What an engine has put into messages for their media, by the place of each message."""


class ChatMethods:
    """The part of `BaseTokenizer` that turns messages into ids."""

    codec: Codec
    chat_template: Any
    chat_format: ChatFormat
    placeholders: frozenset[str] = frozenset()
    """Special tokens that an engine itself puts into any message, and that so become ids."""

    if TYPE_CHECKING:

        def for_one_call(self, chats: Sequence[Chat] = ()) -> Any: ...
        def get_chat_template(self, chat_template: str | None, tools: Any) -> str: ...

    @property
    def control_ids(self) -> frozenset[int]:
        """The special tokens, and the markers that a chat needs although they are not special.

        A marker is an added token such as `<|open|>`, or one in brackets that the template writes,
        such as `<think>`. It shows in decoded text, but typing it does not give its id.
        """
        return self.codec.special_ids.union(self._markers.values())

    @cached_property
    def _markers(self) -> dict[str, int]:
        template = str(self.chat_template)
        bracketed = self.codec.bracketed.items()
        return {name: i for name, i in bracketed if name.startswith("<|") or name in template}

    @cached_property
    def _misspeller(self) -> Misspeller:
        specials = {token.content for token in self.codec.named.values() if token.special}
        return Misspeller(specials.union(self._markers) - self.placeholders)

    def prepare_chat(self, conversation: Any, options: Options) -> tuple[Any, Options]:
        """One conversation and the template's options, as this format's template needs them."""
        return conversation, self.chat_format.prepare(options)

    def is_chat_batch(self, conversation: Any) -> bool:
        return len(conversation) > 0 and isinstance(conversation[0], list | tuple)

    def render_chat(
        self, conversation: Any, media: Placeholders | None = None, /, **options: Any
    ) -> Chat:
        """One conversation's text, and which of its control tokens are structure.

        It takes the options of `apply_chat_template` that bear on the text.
        """
        messages, options = self.prepare_chat(conversation, self._with_chat_defaults(options))
        sanitize = options.pop("sanitize_control_tokens", None) is not False
        render: Any = partial(self.chat_format.render, self)
        if not isinstance(rendered := render(messages, options), str):
            return rendered
        self._require_tools_shown(rendered, render, messages, options)
        if not sanitize:
            return MarkedChat(rendered, rendered)
        return self._marked(rendered, render, messages, options, media or {})

    def chat_text(self, conversation: Any, **options: Any) -> str:
        """The text of `render_chat` alone."""
        return self.render_chat(conversation, **options | {"sanitize_control_tokens": False}).text

    def _require_tools_shown(
        self, text: str | None, render: Render, messages: Any, options: Options
    ) -> None:
        named = options.get("chat_template")
        if self.chat_format.uses_template and (named or self.chat_template):
            template = self.get_chat_template(named, options.get("tools"))
            require_tools_shown(template, text, render, messages, options)

    def _has_typed_tokens(self, messages: Any, options: Options) -> bool:
        given = options | {"chat_template": None}
        return self._misspeller.misspell_chat(messages, given, lambda *_: ()) is not None

    def _with_chat_defaults(self, options: Options) -> Options:
        if options.get("add_generation_prompt") is not None:
            return options
        adds = self.chat_format.adds_generation_prompt and not options.get("continue_final_message")
        return options | {"add_generation_prompt": adds}

    def _marked(
        self, text: str, render: Render, messages: Any, options: Options, media: Placeholders
    ) -> MarkedChat:
        def kept(place: int, message: Any) -> list[str]:
            # A reply shows the model's markers, and a client sends it back as it came.
            own = self._markers if message.get("role") == "assistant" else ()
            return [*own, *media.get(place, ())]

        def with_template(messages: Any, options: Options) -> str:
            return render(messages, options | template)

        template = {key: options[key] for key in options.keys() & {"chat_template"}}
        given = {key: value for key, value in options.items() if key not in template}
        return mark_chat(text, with_template, messages, given, self._misspeller, kept)

    def apply_chat_template(
        self,
        conversation: Any,
        tools: Any = None,
        documents: Any = None,
        chat_template: str | None = None,
        add_generation_prompt: bool | None = None,
        continue_final_message: bool | str = False,
        tokenize: bool = True,
        **options: Any,
    ) -> Any:
        """Takes transformers' arguments, and those that the model's own class adds.

        With `tokenize`, the template's control tokens become ids and those typed in a message stay
        text, unless `sanitize_control_tokens` is False. Without it the result is a plain string,
        which no longer tells the two apart. `add_generation_prompt` has the class's own default.
        """
        return_dict = options.pop("return_dict", _CHATS_RETURN_DICTS)
        wants_mask = options.pop("return_assistant_tokens_mask", False)
        finishing = {key: options.pop(key) for key in _FINISHING_OPTIONS & options.keys()}
        more = options.pop("tokenizer_kwargs", None) or {}
        options |= {
            "tools": tools,
            "documents": documents,
            "chat_template": chat_template,
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": continue_final_message,
        }
        is_batch = self.is_chat_batch(conversation)
        conversations = conversation if is_batch else [conversation]
        if not tokenize:
            texts = [self.chat_text(each, **options) for each in conversations]
            return texts if is_batch else texts[0]

        chats = [self.render_chat(each, **options) for each in conversations]
        if wants_mask:
            if not all(isinstance(chat, MarkedChat) for chat in chats):
                raise ValueError("This model's chats have no template to give an assistant mask.")
            options = self._with_chat_defaults(options)
            prepared = [self.prepare_chat(each, options) for each in conversations]
            return _stock_chat(
                self.for_one_call(chats),
                [each for each, _ in prepared] if is_batch else prepared[0][0],
                return_dict=return_dict,
                return_assistant_tokens_mask=True,
                tokenizer_kwargs=more,
                **prepared[0][1] | finishing | {"sanitize_control_tokens": False},
            )
        if more or any(finishing.values()):
            found = _in_full(self.for_one_call(chats), chats, is_batch, **finishing, **more)
            return found if return_dict else found["input_ids"]
        rows = list(map(self.codec.encode_chat, chats))
        if return_dict:
            in_full = partial(_in_full, self.for_one_call(chats), chats, is_batch)
            return QuickEncoding(unpadded(rows, is_batch), in_full)
        return rows if is_batch else rows[0]


def _in_full(tokenizer: Any, chats: list[Chat], is_batch: bool, **settings: Any) -> Any:
    """Has transformers pad and truncate. `tokenizer` is from `for_one_call(chats)`."""
    texts = [chat.text for chat in chats] if is_batch else chats[0].text
    return tokenizer(texts, add_special_tokens=False, **{"truncation": False, **settings})
