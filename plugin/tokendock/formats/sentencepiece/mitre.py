"""MITRE: a sentencepiece model whose prompts open with the tag of the target language."""

import copy
import re
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from tokendock.formats.base import FormatTokenizer
from tokendock.formats.config import CONFIG_FILE, TokenizerConfig
from tokendock.formats.files import ModelFiles
from tokendock.formats.sentencepiece.reader import read_pieces
from tokendock.tokenizer.framing import Frame

if TYPE_CHECKING:
    from torch import Tensor

# The order gives the tags their ids.
LANGUAGES = (
    *("en", "de", "nl", "sv", "da", "af", "fr", "es", "it", "pt", "ro", "ru"),
    *("cs", "pl", "bg", "uk", "id", "jv", "ms", "tl", "ja", "zh", "ko", "vi"),
)
_TAGS = [f"__{language}__" for language in LANGUAGES]
MODEL_FILE = "mitre_spm.model"
_TAG = re.compile(r"__([A-Za-z]{2,16}(?:[-_][A-Za-z0-9]{2,8}){0,2})__")
_LEADING_TAG = re.compile(rf"\s*{_TAG.pattern}")
_LANGUAGE_KEY = re.compile(r"to|(to|tgt|target|dest|output)?[-_]?lang(uage)?([-_]?code)?", re.I)

# MITRE translates one text, so the last user message is the whole prompt.
CHAT_TEMPLATE = """\
{%- set request = messages | selectattr('role', 'eq', 'user') | list | last -%}
{%- if request is undefined -%}{{ raise_exception('There is no user message.') }}{%- endif -%}
__{{ request['target_language'] or target_language }}__ {{ request['content'] }}{{ eos_token }}"""


def checked_language(language: Any) -> str:
    if language not in LANGUAGES:
        raise ValueError(
            f"Unknown target language {language!r}. The languages are {', '.join(LANGUAGES)}."
        )
    return language


def language_key(keys: Iterable[Any]) -> str | None:
    """The first of `keys` that looks as if it named the target language."""
    return next((key for key in map(str, keys) if _LANGUAGE_KEY.fullmatch(key)), None)


def refuse_other_language_keys(options: Iterable[str]) -> None:
    """They would be ignored, and the text would go into the default language."""
    if key := language_key(key for key in options if key != "target_language"):
        raise ValueError(f"{key!r} is not an option. Name the language with target_language.")


def _leading_tag(text: str, has_language: bool) -> tuple[str, int] | None:
    """Its language and its end.

    Where the call names its language, a start such as `__eq__` is text and not a mistake.
    """
    if not (tag := _LEADING_TAG.match(text) if "__" in text else None):
        return None
    if has_language and tag[1].lower() not in LANGUAGES:
        return None
    return checked_language(tag[1].lower()), tag.end()


def _with_tag_read(message: Any, has_language: bool) -> Any:
    """Moves the leading tag of a message into its `target_language`."""
    content = message.get("content") if isinstance(message, dict) else None
    if isinstance(content, str) and (tag := _leading_tag(content, has_language)):
        return message | {"target_language": tag[0], "content": content[tag[1] :]}
    return message


def _system_language(conversation: Any) -> str | None:
    """That of a tag anywhere in a system message, as in "Translate into __de__"."""
    roles = ("system", "developer")
    said = [each for each in conversation if isinstance(each, dict) and each.get("role") in roles]
    tags = {tag.lower() for each in said for tag in _TAG.findall(str(each.get("content")))}
    if len(tags) > 1:
        raise ValueError("The system messages have several tags. Name one target language.")
    return checked_language(tags.pop()) if tags else None


class MitreTokenizer(FormatTokenizer):
    """The language of a call is its text's leading tag, or `target_language`, or the default."""

    mode = "mitre"
    keys = frozenset({"target_language", "tgt_lang", "token_matching"})
    _is_for_targets = False
    _has_language = False

    @classmethod
    def detect(cls, files: ModelFiles, config: TokenizerConfig) -> bool:
        return MODEL_FILE in files or config.names_class("MitreTokenizer")

    @classmethod
    def from_files(cls, files: ModelFiles, config: TokenizerConfig, **options: Any) -> Self:
        files.path("vocab.json")  # Without it, every id would be silently off.
        # A folder that we saved names its language, and counts the language's tag as BOS.
        if config.add_eos_token is False or (config.add_bos_token and not config.target_language):
            problem = "a MITRE prompt is always a language's tag, the text and EOS"
            raise files.error(CONFIG_FILE, f"{problem}. Remove add_bos_token and add_eos_token.")
        named = sorted(["target_language", "tgt_lang"], key=lambda k: k not in config.overridden)
        language = checked_language(
            next(filter(None, (getattr(config, key) for key in named)), "en")
        )
        defaults = {"sep_token": "</s>", "pad_token": "<pad>", "chat_template": CHAT_TEMPLATE}
        if MODEL_FILE in files:
            defaults["vocab_file"] = MODEL_FILE
        fixed = {
            **dict.fromkeys(["add_bos_token", "add_eos_token", "target_language", "tgt_lang"]),
            "appended_tokens": _TAGS,
            "additional_special_tokens": [*_TAGS, *config.other_specials()],
        }
        pieces, _ = read_pieces(files, config.with_defaults(files, defaults).updated(files, fixed))
        tokenizer = cls(*pieces, **options)
        tokenizer.target_language = language
        return tokenizer

    @property
    def target_language(self) -> str:
        return self.codec.added[self.frame.prefix[0]].content.strip("_")

    @target_language.setter
    def target_language(self, language: str) -> None:
        self.frame = self._frames[checked_language(language)]

    def saved_config(self) -> dict[str, Any]:
        return super().saved_config() | {"target_language": self.target_language}

    def get_lang_token(self, lang: str) -> str:
        """The tag of `lang`: `__de__` for `de`."""
        return f"__{checked_language(lang)}__"

    def get_lang_id(self, lang: str) -> int:
        """The id of the tag of `lang`."""
        return self.codec.added_vocab[self.get_lang_token(lang)]

    @cached_property
    def _frames(self) -> dict[str | None, Frame]:
        """By language. Targets have None."""
        tags: dict[str | None, Any] = {
            language: [(self.get_lang_token(language), self.get_lang_id(language))]
            for language in LANGUAGES
        }
        tags[None] = []
        eos = [(self.eos_token, self.eos_token_id)]
        return {language: Frame.around(tag, eos, [[], eos]) for language, tag in tags.items()}

    def frame_of(self, text: str) -> tuple[Frame, str]:
        if self._is_for_targets:
            return self._frames[None], text
        if tag := _leading_tag(text, self._has_language):
            # Spaces keep the offsets right, and sentencepiece drops them.
            language, end = tag
            return self._frames[language], " " * end + text[end:]
        return self.frame, text

    # transformers calls these two around `text_target`, on the copy that one call has to itself.
    def _switch_to_input_mode(self) -> None:
        self._is_for_targets = False

    def _switch_to_target_mode(self) -> None:
        self._is_for_targets = True

    def for_language(self, language: str) -> Self:
        """A light copy whose default is `language`."""
        twin = copy.copy(self)
        twin.target_language, twin._has_language = language, True
        return twin

    def for_call(self, options: dict[str, Any]) -> Self:
        refuse_other_language_keys(options)
        language = options.pop("target_language", None)
        return self if language is None else self.for_language(language)

    def prepare_chat(
        self, conversation: Any, options: dict[str, Any]
    ) -> tuple[Any, dict[str, Any]]:
        tokenizer = self.for_call(options := dict(options))
        if not tokenizer._has_language and (language := _system_language(conversation)):
            tokenizer = self.for_language(language)
        messages = [_with_tag_read(message, tokenizer._has_language) for message in conversation]
        return messages, options | {"target_language": tokenizer.target_language}

    def encode_source_tokens_to_input_ids(
        self, inputs: Any, target_language: str | None = None
    ) -> "Tensor":
        """For each of `inputs`, a row of padding, `target_language`'s tag, the text and EOS."""
        tokenizer = self.for_language(target_language or self.target_language)
        return tokenizer(inputs, padding=True, padding_side="left", return_tensors="pt")[
            "input_ids"
        ]

    def encode_source_tokens_to_input_ids_with_different_tags(
        self, inputs_text: Any, target_languages_list: list[str]
    ) -> "Tensor":
        """Such rows for `inputs_text`, each with its own of `target_languages_list`."""
        texts = [inputs_text] if isinstance(inputs_text, str) else inputs_text
        if len(texts) != len(target_languages_list):
            raise ValueError(f"Got {len(texts)} texts but {len(target_languages_list)} languages.")
        tags = map(self.get_lang_token, target_languages_list)
        return self.encode_source_tokens_to_input_ids(list(map(str.__add__, tags, texts)))

    def encode_target_tokens_to_labels(self, inputs_text: Any) -> "Tensor":
        """For each of `inputs_text`, a row of the text, EOS and padding."""
        return self._padded_targets(inputs_text, [], [self.eos_token_id])

    def encode_target_tokens_to_input_ids(self, inputs_text: Any) -> "Tensor":
        """For each of `inputs_text`, a row of EOS, the text and padding: its labels, shifted."""
        return self._padded_targets(inputs_text, [self.eos_token_id], [])

    def _padded_targets(self, texts: Any, prefix: list[int], suffix: list[int]) -> "Tensor":
        rows = self([texts] if isinstance(texts, str) else texts, add_special_tokens=False)
        framed = {"input_ids": [prefix + ids + suffix for ids in rows["input_ids"]]}
        return self.pad(framed, padding_side="right", return_tensors="pt")["input_ids"]
