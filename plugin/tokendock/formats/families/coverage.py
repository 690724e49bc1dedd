"""The values of a config on which a class does what its record does not say."""

from tokendock.formats.config import TokenizerConfig
from tokendock.formats.families.records import Family

# The base classes of transformers read these, and frame or split a text otherwise.
_READ_BY_THE_BASE = ("init_inputs", "special_tokens_pattern", "split_special_tokens")
_FLAGS = ("lstrip", "rstrip", "single_word")


def uncovered_key(family: Family, config: TokenizerConfig) -> str | None:
    """The first key of the files' `config` for which only the class itself knows the ids."""
    for key in (*_READ_BY_THE_BASE, *family.unknown_options):
        is_set = getattr(config, key, None) not in (None, False, "none", [], "")
        if is_set and key not in family.ignored_options:
            return key
    for role in ("bos_token", "eos_token"):  # A null takes the place of the class's default.
        if role in family.defaults and role in config.model_fields_set - config.roles().keys():
            return role
    tokens = [*config.added_tokens_decoder.values(), *config.named_specials().values()]
    # In a chat, a marker that is no word of its own would stay text, and the class's does not.
    flags = _FLAGS if not family.obeys_token_flags else ["single_word"] * bool(config.chat_template)
    if flag := next((flag for flag in flags for token in tokens if getattr(token, flag)), None):
        return f"{flag} of an added token"
    return family.uncovered(config)
