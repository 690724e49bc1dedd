"""With `trust_remote_code`, a class that no record covers runs, and so gives its own ids."""

import inspect
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import RLock
from typing import Any, Self

from tokenizers import AddedToken

from tokendock.errors import LoadError
from tokendock.formats import families
from tokendock.formats.config import OWN_KEYS, TokenizerConfig, model_stop_ids, read_config
from tokendock.formats.files import HUB_OPTIONS, ModelFiles, open_files
from tokendock.formats.learning import corpus
from tokendock.formats.learning.draft import NoVocabularyError, first_draft, write_folder
from tokendock.formats.learning.proof import prove_decoding
from tokendock.formats.learning.remote import OLD_PYTHON
from tokendock.formats.learning.witness import Witness, as_ids, load_class
from tokendock.formats.modes import load_files
from tokendock.tokenizer.base import BaseTokenizer
from tokendock.tokenizer.chat import Placeholders
from tokendock.tokenizer.chat_formats import ChatFormat
from tokendock.tokenizer.codec import Codec, without_cached_properties
from tokendock.tokenizer.rendered import Chat, EncodedChat, MarkedChat, Markup, SegmentedChat

_FOR_THE_CLASS = {*HUB_OPTIONS, "subfolder", "code_revision", *TokenizerConfig.model_fields}
_SEGMENT_ENCODER = "_encode_chat_segments"  # Kimi K3's chat code ends by calling this.
_SANITIZE = "sanitize_control_tokens"
_UNSET_WHEN_EMPTY = ("tools", "documents", "chat_template", "continue_final_message")


def load_source(source: str | os.PathLike[str], mode: str = "auto", **options: Any) -> Any:
    """`tokendock.load` for a folder or a hub id."""
    try:
        return load_files(source, mode, **options)
    except families.UnknownCodeError:
        # A class would ignore the keys that only tokendock reads.
        if options.get("trust_remote_code") is not True or options.keys() & OWN_KEYS:
            raise
    files = open_files(source, dict(options))
    model_class = ModelClass(files, {key: options[key] for key in options.keys() & _FOR_THE_CLASS})
    witness = Witness(model_class.instance)
    if ours := _with_known_encoder(files, witness, options):
        return ClassChatTokenizer.around(ours, model_class.encoding_with(ours))
    ours = _with_bytes(files, witness)
    ours.truncation_side = model_class.instance.truncation_side
    return ClassTokenizer.around(ours, model_class)


def _with_known_encoder(
    files: ModelFiles, witness: Witness, options: dict[str, Any]
) -> BaseTokenizer | None:
    """Our tokenizer, if nothing is new in the class but its chats."""
    if not (family := families.identify(files, read_config(files), without_chats=True)):
        return None
    try:
        ours = load_files(files.source, family.mode, without_chats=True, **options)
    except families.UnknownCodeError:
        return None
    texts = list(corpus.SENTENCES)  # New chat code could change the class as it is imported.
    return ours if ours(texts)["input_ids"] == witness.encode(texts, True) else None


def _with_bytes(files: ModelFiles, witness: Witness) -> BaseTokenizer:
    """A tokenizer that decodes as the class does. It need not encode alike."""
    try:
        draft = first_draft(witness)
    except NoVocabularyError as error:
        advice = "Load it with transformers, or serve it without tokendock."
        raise LoadError(f"{files.source}: {error} {advice}") from error
    with TemporaryDirectory() as folder:
        stops = {"stop_token_ids": model_stop_ids(files)}
        write_folder(Path(folder), draft.files | draft.config | stops)
        ours = BaseTokenizer.wrapping(load_files(folder), **stops)
    prove_decoding(witness, ours, list(corpus.SENTENCES))
    ours.name_or_path = files.source
    return ours


class ModelClass:
    """The model's own tokenizer. It is pickled as the way to load it, not as its code."""

    def __init__(self, files: ModelFiles, options: dict[str, Any]) -> None:
        self._files, self._options = files, options
        folder = Path(files.source).expanduser()
        self._source = str(folder.resolve()) if folder.is_dir() else files.source
        self._added: list[AddedToken] = []
        self._encoder: BaseTokenizer | None = None

    @cached_property
    def lock(self) -> Any:
        """Nothing says that the class is thread-safe."""
        return RLock()

    @cached_property
    def instance(self) -> Any:
        try:
            instance = load_class(self._source, **self._options)
            instance("Hello")
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error)[:500]}"
            command = families.convert_command(self._files)
            raise LoadError(
                f"The model's class does not run here: {cause}\nRun `{command}` once, and use OUT "
                f"as the tokenizer. {OLD_PYTHON}"
            ) from error
        if self._added:
            instance.add_tokens(self._added)
        if self._encoder:
            _encode_with(instance, self._encoder)
        return instance

    def encoding_with(self, ours: BaseTokenizer) -> Self:
        """Has the class's chat code call `ours`, where it would call its own slower encoder."""
        _encode_with(self.instance, ours)
        self._encoder = ours
        return self

    def with_tokens(self, tokens: Sequence[AddedToken], codec: Codec) -> "ModelClass":
        """Another instance, since copies of a tokenizer share this one."""
        twin = ModelClass(self._files, self._options)
        twin._source, twin._added = self._source, [*self._added, *tokens]
        if self._encoder:
            twin._encoder = self._encoder.__copy__()
            twin._encoder.add_tokens(list(tokens))
        ids = twin.instance.convert_tokens_to_ids([token.content for token in tokens])
        if ids != [codec.token_id(token.content) for token in tokens]:
            raise ValueError("The model's class gives added tokens other ids than the next ones.")
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return without_cached_properties(self)

    def __deepcopy__(self, _: Any) -> Self:
        return self


def _encode_with(instance: Any, ours: BaseTokenizer) -> None:
    def encode_segments(_: Any, segments: Any) -> list[int]:
        marked = [Markup(each.text) if each.allow_special else each.text for each in segments]
        return ours.codec.encode_chat(SegmentedChat(marked))

    def call(_: Any, *arguments: Any, **options: Any) -> Any:
        return ours(*arguments, **{k: v for k, v in options.items() if v or k != _SANITIZE})

    methods: dict[str, Any] = {"__call__": call, "__module__": type(instance).__module__}
    if hasattr(instance, _SEGMENT_ENCODER):
        methods[_SEGMENT_ENCODER] = encode_segments
    instance.__class__ = type(type(instance).__name__, (type(instance),), methods)


class ClassChatTokenizer(BaseTokenizer):
    """The model's class makes the chats. All else is ours."""

    mode = "class"
    model_class: ModelClass

    @classmethod
    def around(cls, ours: BaseTokenizer, model_class: ModelClass) -> Self:
        self = object.__new__(cls)
        self.__dict__.update(without_cached_properties(ours), model_class=model_class)
        instance = model_class.instance
        self.chat_template = getattr(instance, "chat_template", None)
        self.chat_format = ChatFormat()
        self.chat_format.uses_template = not hasattr(instance, _SEGMENT_ENCODER)
        default = inspect.signature(instance.apply_chat_template).parameters
        wanted = getattr(default.get("add_generation_prompt"), "default", False)
        self.chat_format.adds_generation_prompt = wanted is True
        return self

    def _add_tokens(self, new_tokens: list[Any], special_tokens: bool = False) -> int:
        before = self.codec.added
        count = super()._add_tokens(new_tokens, special_tokens)
        if new := [token for i, token in self.codec.added.items() if before.get(i) is not token]:
            self.model_class = self.model_class.with_tokens(new, self.codec)
        return count

    def _ask(self, messages: Any, options: dict[str, Any], **settings: Any) -> Any:
        given = {k: v for k, v in options.items() if v or k not in _UNSET_WHEN_EMPTY}
        if self.chat_format.uses_template and self.chat_template:
            named, tools = given.get("chat_template"), given.get("tools")
            given["chat_template"] = self.get_chat_template(named, tools)
        with self.model_class.lock:
            try:
                return self.model_class.instance.apply_chat_template(messages, **given, **settings)
            except (AssertionError, LookupError, AttributeError) as error:
                raise ValueError(f"The model's class refuses the chat: {error!r}") from error

    def chat_text(self, conversation: Any, **options: Any) -> str:
        options.pop(_SANITIZE, None)
        return self._ask(conversation, self._with_chat_defaults(options), tokenize=False)

    def render_chat(
        self, conversation: Any, media: Placeholders | None = None, /, **options: Any
    ) -> Chat:
        sanitize = options.pop(_SANITIZE, None) is not False
        options = self._with_chat_defaults(options)
        ids = as_ids(self._ask(conversation, options, tokenize=True))
        self._require_tools_shown(None, self._text_of, conversation, options)
        if sanitize and self._has_typed_tokens(conversation, options):
            text = self.chat_text(conversation, **options)
            # Only where we encode this very chat as the class does can we mark it in its place.
            if self.codec.encode_chat(MarkedChat(text, text)) == ids:
                return self._marked(text, self._text_of, conversation, options, media or {})
        return EncodedChat(self.decode_ids(ids, False), ids)

    def _text_of(self, messages: Any, options: dict[str, Any]) -> str:
        return self.chat_text(messages, **options)

    def save_pretrained(self, *arguments: Any, **options: Any) -> Any:
        """Saves the model's code too, so the copy also needs `trust_remote_code`."""
        return self.model_class.instance.save_pretrained(*arguments, **options)


class ClassTokenizer(ClassChatTokenizer):
    """The model's class encodes too. The bytes, streaming and grammars are ours."""

    @property
    def is_fast(self) -> bool:
        """Only a fast class gives offsets."""
        return getattr(self.model_class.instance, "is_fast", False)

    def __call__(self, text: Any = None, *others: Any, **options: Any) -> Any:
        if self._call_backend:  # It pads or truncates a chat that is already encoded.
            return super().__call__(text, *others, **options)
        instance = self.model_class.instance
        with self.model_class.lock:
            instance.padding_side, instance.truncation_side = (
                self.padding_side,
                self.truncation_side,
            )
            return instance(text, *others, **options)

    def encode(self, text: Any, *others: Any, **options: Any) -> Any:
        return self(text, *others, **options)["input_ids"]

    def tokenize(self, text: str, pair: Any = None, add_special_tokens: bool = False) -> list[str]:
        ids = self.encode(text, pair, add_special_tokens=add_special_tokens)
        return self.convert_ids_to_tokens(ids)
