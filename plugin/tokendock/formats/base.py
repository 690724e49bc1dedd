"""What a format must supply, and the loading and saving that it gets in return."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from tokendock.formats import families
from tokendock.formats.config import (
    CONFIG_FILE,
    FORMAT_VERSION,
    FormatKeys,
    TokenizerConfig,
    tokenizer_settings,
)
from tokendock.formats.files import ModelFiles, open_files
from tokendock.formats.vocabulary import frame_of_config, stop_ids_of_config
from tokendock.tokenizer.base import BaseTokenizer
from tokendock.tokenizer.codec import Codec

# Engines pass these to every tokenizer. None of them can change what a format does.
_IGNORED = ("trust_remote_code", "use_fast", "code_revision", "config", "mistral_format")


class FormatTokenizer(BaseTokenizer):
    """A format sets `mode` and `keys`, and implements `detect` and `from_files`."""

    mode: ClassVar[str]
    keys: ClassVar[frozenset[str]]
    """The `FormatKeys` that it obeys."""

    def __init__(
        self,
        codec: Codec,
        files: ModelFiles,
        config: TokenizerConfig,
        saved_files: Mapping[str, bytes],
        **settings: Any,
    ) -> None:
        """Saving writes `saved_files` beside the config. `settings` override the config's."""
        self._saved_files = saved_files
        kept = {*FormatKeys.model_fields, "vocab_file", "legacy"} - {"appended_tokens"}
        self._saved_keys = config.model_dump(include=kept, exclude_defaults=True, mode="json")
        own = tokenizer_settings(files, config)
        own["chat_format"] = families.chat_format(config)
        own["stop_token_ids"] += stop_ids_of_config(files, config, codec)
        if frame := frame_of_config(config, codec):
            settings["frame"] = frame
            for key, tokens in [("add_bos_token", frame.prefix), ("add_eos_token", frame.suffix)]:
                if tokens:
                    own.pop(key, None)
        super().__init__(codec, **own | settings)

    @classmethod
    def detect(cls, files: ModelFiles, config: TokenizerConfig) -> bool:
        """Whether `mode="auto"` should choose this format. It is asked about every model."""
        raise NotImplementedError

    @classmethod
    def from_files(cls, files: ModelFiles, config: TokenizerConfig, **options: Any) -> Self:
        """`options` are those of the caller's that are not config keys."""
        raise NotImplementedError

    @classmethod
    def from_pretrained(cls, source: str | os.PathLike[str] | ModelFiles, **options: Any) -> Self:
        """Loads `source`, a folder or a hub id, with the `options` of `tokendock.load`."""
        files = source if isinstance(source, ModelFiles) else open_files(source, options)
        overrides = {key: options.pop(key) for key in TokenizerConfig.model_fields & options.keys()}
        overrides["overridden"] = set(overrides)
        without_chats = options.pop("without_chats", False)
        files, config = families.resolve(files, cls.mode, overrides, without_chats)
        config.refuse_unused(files, cls.mode, cls.keys)
        others = {key: value for key, value in options.items() if key not in _IGNORED}
        return cls.from_files(files, config, **others)

    def saved_files(self) -> Mapping[str, bytes]:
        """The files, by name, that `from_files` needs beside the tokenizer config."""
        return self._saved_files

    def saved_config(self) -> dict[str, Any]:
        """What to add to the tokenizer config that transformers writes."""
        frame = {"prefix_tokens": self.frame.prefix, "suffix_tokens": self.frame.suffix}
        return {
            **self._saved_keys,
            **{
                key: self.convert_ids_to_tokens(frame[key])
                for key in frame & self._saved_keys.keys()
            },
            "tokendock_format": FORMAT_VERSION,
            "added_tokens_decoder": {
                token_id: token.__getstate__()
                for token_id, token in sorted(self.codec.named.items())
            },
            "add_bos_token": self.add_bos_token,
            "add_eos_token": self.add_eos_token,
            "split_special_tokens": self.split_special_tokens,
            "stop_token_ids": self.stop_token_ids,
        }

    def _save_pretrained(
        self,
        save_directory: str | os.PathLike[str],
        file_names: tuple[str, ...],
        legacy_format: bool | None = None,
        filename_prefix: str | None = None,
    ) -> tuple[str, ...]:
        prefix = f"{filename_prefix}-" if filename_prefix else ""
        config_path = Path(save_directory, prefix + CONFIG_FILE)
        config = json.loads(config_path.read_bytes()) | self.saved_config()
        config_path.write_text(json.dumps(config, indent=2, ensure_ascii=False) + "\n", "utf-8")
        for name, content in self.saved_files().items():
            path = Path(save_directory, prefix + name)
            path.write_bytes(content)
            file_names += (str(path),)
        return file_names
