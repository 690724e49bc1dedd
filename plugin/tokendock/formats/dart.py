"""Dart: a WordLevel `tokenizer.json` whose tokens are whole tags, and an optional rule file."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from tokenizers import AddedToken

from tokendock.dart.chat import CHAT_FIELDS, prompt_fields
from tokendock.dart.decoding import TagStream, native_decoder
from tokendock.dart.methods import RuleMethods
from tokendock.dart.prompts import DartPrompt, Tags, build_prompt
from tokendock.dart.rule_files import FULL_FILE, SHORT_FILE, read_rule_file
from tokendock.dart.rules import DartRules
from tokendock.dart.vocabulary import SEPARATOR
from tokendock.formats.base import FormatTokenizer
from tokendock.formats.config import TokenizerConfig
from tokendock.formats.dart_files import (
    is_instruct,
    read_tag_backend,
    rule_path,
    usual_roles,
    vocabulary_of,
)
from tokendock.formats.files import ModelFiles
from tokendock.formats.vocabulary import BACKEND_FILE
from tokendock.tokenizer.backend_codec import BackendCodec
from tokendock.tokenizer.framing import Frame

_VERBATIM = "{{ messages[0]['content'] }}"


class DartTokenizer(RuleMethods, FormatTokenizer):
    """The tokenizer of a Dart tag model, with its `rules`. Get one from `tokendock.load`.

    Args:
        rules: A rule file to use in place of the model's own.
        instruct: Whether prompts end in `<|input_end|>`. By default, the model's files say.
    """

    mode = "dart"
    keys = frozenset({"do_lower_case"})  # tokenizer.json says the same.

    def __init__(self, files: ModelFiles, config: TokenizerConfig, **settings: Any) -> None:
        backend = read_tag_backend(files, config)
        rules, instruct = settings.pop("rules", None), settings.pop("instruct", None)
        rules = rule_path(files) if rules is None else rules
        config = config.with_defaults(files, usual_roles(backend))
        vocabulary = vocabulary_of(backend, config.roles(), files.source)
        file = read_rule_file(Path(rules), vocabulary) if isinstance(rules, str | Path) else rules
        checked = DartRules(vocabulary, file)

        controls = [id_ for id_ in sorted(checked.controls) if vocabulary.tokens[id_]]
        added = backend.get_added_tokens_decoder()
        plain = [id_ for id_ in controls if id_ not in added or not added[id_].special]
        backend.add_special_tokens(
            [AddedToken(vocabulary.tokens[i], normalized=False) for i in plain]
        )
        # unk stands where a tag did, so it keeps its commas.
        self._bare = frozenset(controls) - {vocabulary.unk}
        backend.decoder = native_decoder([vocabulary.tokens[id_] for id_ in self._bare])
        codec = BackendCodec(backend, vocabulary.ids)
        super().__init__(codec, files, config, {}, frame=Frame(backend.post_processor), **settings)

        self._rule_file = checked.file
        self._inferred_at_size = len(vocabulary) if rules is None else None
        if len(self) == len(vocabulary):
            self.rules = checked
        self.instruct = is_instruct(files, config, vocabulary) if instruct is None else instruct

    @classmethod
    def detect(cls, files: ModelFiles, config: TokenizerConfig) -> bool:
        if FULL_FILE in files or SHORT_FILE in files:
            return True
        content = files.head(BACKEND_FILE) if BACKEND_FILE in files else b""
        return b'"WordLevel"' in content and b'"<general>"' in content

    @classmethod
    def from_files(cls, files: ModelFiles, config: TokenizerConfig, **settings: Any) -> Self:
        return cls(files, config, **settings)

    def saved_files(self) -> dict[str, bytes]:
        files = {BACKEND_FILE: self.backend_tokenizer.to_str().encode()}
        if len(self) != self._inferred_at_size:
            files[FULL_FILE] = self._rule_file.to_json().encode()
        return files

    def saved_config(self) -> dict[str, Any]:
        # A class that transformers knows, so that the saved folder also opens without tokendock.
        stock = {"tokenizer_class": "PreTrainedTokenizerFast", "dart_instruct": self.instruct}
        return super().saved_config() | stock

    @cached_property
    def rules(self) -> DartRules:  # type: ignore[override]
        vocabulary = vocabulary_of(
            self.backend_tokenizer, self.special_tokens_map, self.name_or_path
        )
        return DartRules(vocabulary, self._rule_file)

    # Prompts

    def build_prompt(self, general: Tags | None = None, **fields: Any) -> DartPrompt:
        """Makes the model's prompt of tags as people type them, and says which it does not know.

        Args:
            general: Pasted text, or a list of tags. Each tag goes to its own section.
            **fields: `copyright` and `character` take more tags. `rating`, `length`, `aspect_ratio`
                and `identity` take a word each, such as sfw, long, tall and none, the defaults.
                `width` and `height` choose the aspect ratio. `instruct` overrides the tokenizer's.
        """
        instruct = fields.pop("instruct", None)
        if instruct not in (None, True, False):
            raise ValueError("instruct must be true or false.")
        instruct = self.instruct if instruct is None else bool(instruct)
        return build_prompt(self.rules, general, instruct=instruct, **fields)

    def is_chat_batch(self, conversation: Any) -> bool:
        """A conversation is messages, or a dict of prompt fields."""
        return not isinstance(conversation, Mapping) and any(
            not isinstance(item, Mapping) or "role" not in item for item in conversation
        )

    def prepare_chat(
        self, conversation: Any, options: dict[str, Any]
    ) -> tuple[Any, dict[str, Any]]:
        if options.get("chat_template") not in (None, self.chat_template):
            return conversation, options | {"sanitize_control_tokens": False}
        prompt = self.build_prompt(**prompt_fields(conversation, options))
        messages = [{"role": "user", "content": self.decode_ids(prompt.token_ids, False)}]
        options = {key: value for key, value in options.items() if key not in CHAT_FIELDS}
        # The builder has already left out any control token that was typed.
        fixed = {"continue_final_message": False, "sanitize_control_tokens": False}
        return messages, options | fixed | {"chat_template": _VERBATIM}

    # Text

    @cached_property
    def max_chars_per_token(self) -> int:
        return max(map(len, self.rules.vocabulary.tokens)) + len(SEPARATOR)

    @cached_property
    def token_bytes(self) -> Sequence[bytes]:
        """What each id decodes to alone. The separator belongs to neither of its neighbours."""
        return [token.encode() for token in self.rules.vocabulary.tokens]

    def stream_decoder(self, *, skip_special_tokens: bool = False) -> TagStream:
        return self.decoder_after((), skip_special_tokens=skip_special_tokens)

    def decoder_after(self, prompt: Sequence[int], *, skip_special_tokens: bool) -> TagStream:
        """The text starts with a comma just if the prompt's last token stands for a tag."""
        skipped = self.special_ids if skip_special_tokens else ()
        after_tag = len(prompt) > 0 and prompt[-1] not in self._bare
        return TagStream(self.rules.vocabulary.tokens, self._bare, skipped, after_tag)
