"""The settings that a model's JSON files give to every format."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
)
from tokenizers import AddedToken

from tokendock.formats.files import ModelFiles, first_problem
from tokendock.tokenizer.text_rules import Matching, Step, TextRules

CONFIG_FILE = "tokenizer_config.json"
ROLES_FILE = "special_tokens_map.json"
FORMAT_VERSION = 2
MAX_TOKEN_ID = 2**22
ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
# The classes that our saved folders name.
SAVED_CLASSES = ("TiktokenTokenizer", "SentencepieceTokenizer")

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
    normalized: bool = False

    def added(self) -> AddedToken:
        return AddedToken(
            **self.model_dump() | {"normalized": self.normalized and not self.special}
        )


def _as_token(token: Any) -> Any:
    if isinstance(token, AddedToken):
        return token.__getstate__()
    return ({"content": token} if token else None) if isinstance(token, str) else token


Token = Annotated[DeclaredToken, BeforeValidator(_as_token)]
Role = Annotated[DeclaredToken | None, BeforeValidator(_as_token)]
Steps = Annotated[
    tuple[Step, ...], BeforeValidator(lambda form: [form] if isinstance(form, str) else form or ())
]


class TextKeys(BaseModel):
    """What a model's class does in code, for the modes that encode free text."""

    normalization: Steps = ()
    max_run: PositiveInt | None = None
    max_chunk: PositiveInt | None = None
    token_matching: dict[str, Matching] = {}
    single_word_rule: Literal["words", "spaces"] = "words"
    chat_header_end: str | None = None
    prefix_tokens: list[TokenName] = []
    suffix_tokens: list[TokenName] = []
    pair_tokens: tuple[list[TokenName], list[TokenName]] | None = None
    sort_tools: bool = False
    chat_format: Literal["kimi-k2.5", "kimi-k2.6", "kimi-k3", "kimi-k3-july"] | None = None


class FormatKeys(TextKeys):
    """The keys that only some modes use. The others refuse them."""

    appended_tokens: list[Annotated[str, Field(min_length=1)]] = []
    pat_str: str | None = None
    encoding_name: str | None = None
    add_prefix_space: bool | None = None
    replaces_pieces: bool = True
    target_language: str | None = None
    tgt_lang: str | None = None
    do_lower_case: bool | None = None
    sp_model_kwargs: dict[str, Any] | None = None


# The keys that no model's class reads.
OWN_KEYS = frozenset(FormatKeys.model_fields) - {
    *("add_prefix_space", "encoding_name", "tgt_lang", "do_lower_case", "sp_model_kwargs")
}


class TokenizerConfig(FormatKeys):
    """`tokenizer_config.json`. Other keys are kept as extras."""

    model_config = ConfigDict(extra="allow", protected_namespaces=())

    tokendock_format: Literal[1, 2] = 1
    """From 2, the config leaves nothing to a model's class or to the vocabulary file."""
    tokenizer_class: str | None = None
    auto_map: dict[str, Any] | list[str | None] | None = None
    added_tokens_decoder: dict[TokenId, Token] = {}
    special_tokens: dict[Annotated[str, Field(min_length=1)], TokenId] = {}
    bos_token: Role = None
    eos_token: Role = None
    unk_token: Role = None
    sep_token: Role = None
    pad_token: Role = None
    cls_token: Role = None
    mask_token: Role = None
    additional_special_tokens: list[Token] | None = None
    extra_special_tokens: list[Token] | dict[str, Token] | None = None
    add_bos_token: bool | None = None
    add_eos_token: bool | None = None
    split_special_tokens: bool | None = None
    model_max_length: Annotated[float, Field(gt=-1e30)] | None = None  # Not NaN.
    padding_side: Literal["left", "right"] | None = None
    truncation_side: Literal["left", "right"] | None = None
    chat_template: str | list[dict[str, str]] | dict[str, str] | None = None
    stop_token_ids: list[NonNegativeInt] = []
    stop_tokens: list[str] = []
    vocab_file: str | None = None
    legacy: bool | None = None
    overridden: frozenset[str] = frozenset()
    """The keys that the caller gave, and not the files."""

    def updated(self, files: ModelFiles, changes: Mapping[str, Any]) -> Self:
        try:
            return self.model_validate(self.model_dump(exclude_unset=True) | dict(changes))
        except ValidationError as error:
            raise files.error(CONFIG_FILE, first_problem(error)) from error

    def with_defaults(self, files: ModelFiles, defaults: Mapping[str, Any]) -> Self:
        """A null in the files leaves its key to the default. One from the caller does not."""
        unset = [key for key in defaults.keys() - self.overridden if getattr(self, key) is None]
        return self.updated(files, {key: defaults[key] for key in unset})

    def remote_classes(self) -> list[str]:
        """The tokenizer classes in the model's own code that it asks for, as `module.Class`."""
        asked = self.auto_map
        names = asked.get("AutoTokenizer") if isinstance(asked, dict) else asked
        return [str(name) for name in (names if isinstance(names, list) else [names]) if name]

    def lists_added_tokens(self) -> bool:
        return "added_tokens_decoder" in self.model_fields_set

    def names_class(self, name: str) -> bool:
        remote = (reference.rpartition(".")[2] for reference in self.remote_classes())
        return name in (self.tokenizer_class, *remote)

    def roles(self) -> dict[str, str]:
        return {role: token.content for role in ROLES if (token := getattr(self, role))}

    def other_specials(self) -> list[DeclaredToken]:
        extra = self.extra_special_tokens or []
        others = extra.values() if isinstance(extra, dict) else extra
        return [*(self.additional_special_tokens or []), *others]

    def named_specials(self) -> dict[str, DeclaredToken]:
        """The tokens that have a role, and the additional ones."""
        roles = filter(None, (getattr(self, role) for role in ROLES))
        return {token.content: token for token in reversed([*roles, *self.other_specials()])}

    def text_rules(self) -> TextRules:
        return TextRules(**{key: getattr(self, key) for key in TextRules.__dataclass_fields__})

    def refuse_unused(self, files: ModelFiles, mode: str, used: Collection[str]) -> None:
        for key, field in FormatKeys.model_fields.items():
            value = getattr(self, key)
            if key not in used and value != field.default and (value or field.default):
                raise files.error(
                    CONFIG_FILE,
                    f"the {mode} mode cannot do what {key} asks. Remove that key, or have "
                    f"`tokendock convert` learn what the model's class does with it.",
                )


class ModelConfig(BaseModel):
    """The little that a tokenizer needs of `config.json` and `generation_config.json`."""

    eos_token_id: int | list[int] | None = None
    architectures: list[str] | None = None
    vocab_size: int | None = None
    padded_vocab_size: int | None = None
    tokenizer_class: str | None = None
    auto_map: dict[str, Any] | None = None

    @property
    def width(self) -> int | None:
        return self.padded_vocab_size or self.vocab_size


def read_config(files: ModelFiles) -> TokenizerConfig:
    """The config, with what transformers would add to it from other files."""
    config = TokenizerConfig()
    if CONFIG_FILE in files:
        config = files.read_as(CONFIG_FILE, TokenizerConfig)
    more: dict[str, Any] = {}
    if ROLES_FILE in files:
        more = _mapped_roles(config, files.read_as(ROLES_FILE, TokenizerConfig))
    if "chat_template.jinja" in files:
        more["chat_template"] = files.read_text("chat_template.jinja")
    if config.tokenizer_class is None and not config.remote_classes():
        model = read_model_config(files, "config.json")
        more |= {"tokenizer_class": model.tokenizer_class, "auto_map": model.auto_map}
    if config.tokenizer_class in SAVED_CLASSES and config.tokendock_format == 1:
        # Version 1 saved its prefix even after add_bos_token had been turned off.
        more |= {"prefix_tokens": []} if config.add_bos_token is False else {}
    return config.model_copy(update=more)


def _mapped_roles(config: TokenizerConfig, mapped: TokenizerConfig) -> dict[str, Any]:
    """As in transformers, the map has the last word unless the config lists its added tokens."""
    found = {key: value for key in mapped.model_fields_set if (value := getattr(mapped, key))}
    if config.lists_added_tokens():
        return {key: value for key, value in found.items() if getattr(config, key, None) is None}
    others = [*(config.additional_special_tokens or ()), *(mapped.additional_special_tokens or ())]
    return found | ({"additional_special_tokens": others} if others else {})


def read_model_config(files: ModelFiles, *names: str) -> ModelConfig:
    """The first of `names` that the model has."""
    name = next((name for name in names if name in files), None)
    return files.read_as(name, ModelConfig) if name else ModelConfig()


def model_stop_ids(files: ModelFiles) -> list[int]:
    eos = read_model_config(files, "generation_config.json", "config.json").eos_token_id
    return [
        token_id for token_id in ([eos] if isinstance(eos, int) else eos or []) if token_id >= 0
    ]


def tokenizer_settings(files: ModelFiles, config: TokenizerConfig) -> dict[str, Any]:
    """The keyword arguments for `BaseTokenizer`."""
    keys = {"add_bos_token", "add_eos_token", "split_special_tokens", "chat_template"}
    settings = config.model_dump(
        include=keys | {"padding_side", "truncation_side"}, exclude_none=True
    )
    if config.model_max_length is not None:
        settings["model_max_length"] = int(min(config.model_max_length, 1e30))
    if others := [token.content for token in config.other_specials()]:
        settings["additional_special_tokens"] = list(dict.fromkeys(others))
    settings["stop_token_ids"] = [*config.stop_token_ids, *model_stop_ids(files)]
    return {**settings, **config.roles(), "name_or_path": files.source}
