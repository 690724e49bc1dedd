"""The settings that a model's JSON files give to every format."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt
from tokenizers import AddedToken

from tokendock.formats.files import ModelFiles

CONFIG_FILE = "tokenizer_config.json"
MAX_TOKEN_ID = 2**22
ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")

TokenId = Annotated[int, Field(ge=0, le=MAX_TOKEN_ID)]
TokenName = Annotated[
    str, BeforeValidator(lambda token: token.get("content") if isinstance(token, dict) else token)
]


class DeclaredToken(BaseModel):
    content: str = Field(min_length=1)
    special: bool = True
    lstrip: bool = False
    rstrip: bool = False
    single_word: bool = False

    def added(self) -> AddedToken:
        return AddedToken(**self.model_dump(exclude={"id"}), normalized=False)


class TokenizerConfig(BaseModel):
    """`tokenizer_config.json`. Other keys are kept as extras."""

    model_config = ConfigDict(extra="allow", protected_namespaces=())

    tokenizer_class: str | None = None
    auto_map: Any = None
    added_tokens_decoder: dict[TokenId, DeclaredToken] = {}
    bos_token: TokenName | None = None
    eos_token: TokenName | None = None
    unk_token: TokenName | None = None
    sep_token: TokenName | None = None
    pad_token: TokenName | None = None
    cls_token: TokenName | None = None
    mask_token: TokenName | None = None
    additional_special_tokens: list[TokenName] | None = None
    extra_special_tokens: list[TokenName] | dict[str, TokenName] | None = None
    add_bos_token: bool | None = None
    add_eos_token: bool | None = None
    split_special_tokens: bool | None = None
    model_max_length: float | None = None
    padding_side: Literal["left", "right"] | None = None
    truncation_side: Literal["left", "right"] | None = None
    chat_template: str | list[dict[str, str]] | None = None
    stop_token_ids: list[NonNegativeInt] = []
    vocab_file: str | None = None
    # tiktoken and Logos
    pat_str: str | None = None
    normalization: Literal["NFC", "NFD", "NFKC", "NFKD"] | None = None
    prefix_tokens: list[TokenName] = []
    special_tokens: dict[Annotated[str, Field(min_length=1)], TokenId] = {}
    encoding_name: str | None = None
    # sentencepiece and MITRE
    legacy: bool | None = None
    add_prefix_space: bool | None = None
    target_language: str | None = None
    tgt_lang: str | None = None

    def names_class(self, name: str) -> bool:
        return self.tokenizer_class == name or f".{name}" in str(self.auto_map)

    def other_specials(self) -> list[str]:
        extra = self.extra_special_tokens or []
        names = extra.values() if isinstance(extra, dict) else extra
        return list(dict.fromkeys([*(self.additional_special_tokens or []), *names]))


class ModelConfig(BaseModel):
    """The little that a tokenizer needs of `config.json` and `generation_config.json`."""

    eos_token_id: int | list[int] | None = None
    vocab_size: int | None = None


def read_config(files: ModelFiles) -> TokenizerConfig:
    config = TokenizerConfig()
    if CONFIG_FILE in files:
        config = files.read_as(CONFIG_FILE, TokenizerConfig)
    if "special_tokens_map.json" in files:
        names = files.read_as("special_tokens_map.json", TokenizerConfig)
        missing = names.model_fields_set - config.model_fields_set
        config = config.model_copy(update={key: getattr(names, key) for key in missing})
    return config


def read_model_config(files: ModelFiles, *names: str) -> ModelConfig:
    """The first of `names` that the model has."""
    name = next((name for name in names if name in files), None)
    return files.read_as(name, ModelConfig) if name else ModelConfig()


def read_settings(files: ModelFiles) -> dict[str, Any]:
    """The keyword arguments for `BaseTokenizer` that the files give."""
    config = read_config(files)
    keys = {*ROLES, "add_bos_token", "add_eos_token", "split_special_tokens", "chat_template"}
    settings = config.model_dump(
        include=keys | {"padding_side", "truncation_side"}, exclude_none=True
    )
    if config.model_max_length is not None:
        settings["model_max_length"] = int(min(config.model_max_length, 1e30))
    if others := config.other_specials():
        settings["additional_special_tokens"] = others
    if "chat_template.jinja" in files:
        settings["chat_template"] = files.read_text("chat_template.jinja")

    eos = read_model_config(files, "generation_config.json", "config.json").eos_token_id
    stops = [*config.stop_token_ids, *([eos] if isinstance(eos, int) else eos or [])]
    settings["stop_token_ids"] = [token_id for token_id in stops if token_id >= 0]
    settings["name_or_path"] = files.source
    return settings
