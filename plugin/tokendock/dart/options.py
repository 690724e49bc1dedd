"""What one request asks of the mask."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from tokendock.dart import spelling
from tokendock.dart.prompts import PROMPT_FIELDS

MAX_PATTERNS = 32_768
MAX_WILDCARDS = 512
MAX_PATTERN_LENGTH = 256
MAX_TEXT_LENGTH = 1_000_000
MAX_MATCHING_WORK = 500_000
MAX_GROUPS = 64
MAX_GROUP_MEMBERS = 3_072
MAX_BOUND = 10_000

FIELDS = ("ban", "allow", "one_of", "min_tags", "max_tags")
PREFIX = "dart_"
MASK_KEY = f"{PREFIX}mask"
_MEANINGS = {
    **{field.replace("_", ""): field for field in FIELDS},
    **dict.fromkeys(["negative", "negativeprompt", "negativetags", "exclude"], "ban"),
    **dict.fromkeys(["bans", "banned", "bantags", "bannedtags"], "ban"),
    **dict.fromkeys(["allowed", "allowtags", "allowedtags"], "allow"),
}

Patterns = str | Iterable[str]


@dataclass(frozen=True, init=False)
class DartOptions:
    """In a pattern only `*` is special, and it must match the whole tag.

    Args:
        ban: Tags never generated. A list, or one comma-separated string.
        allow: If set, the general section generates only these.
        one_of: Groups of patterns. Once a member appears, prompt included, the others close.
        min_tags: The fewest tags to generate in the general section.
        max_tags: The most.
    """

    ban: tuple[str, ...]
    allow: tuple[str, ...] | None
    one_of: tuple[tuple[str, ...], ...]
    min_tags: int | None
    max_tags: int | None

    def __init__(
        self,
        *,
        ban: Patterns | None = None,
        allow: Patterns | None = None,
        one_of: str | Iterable[Patterns] | None = None,
        min_tags: int | None = None,
        max_tags: int | None = None,
    ) -> None:
        groups = [] if one_of is None else _as_list("one_of", one_of, MAX_GROUPS, "groups")
        reader = _PatternReader()
        vars(self).update(
            ban=() if ban is None else reader.read("ban", ban),
            allow=None if allow is None else reader.read("allow", allow),
            one_of=tuple(reader.read("one_of", group) for group in groups),
            min_tags=_bound("min_tags", min_tags),
            max_tags=_bound("max_tags", max_tags),
        )
        if min_tags is not None and max_tags is not None and min_tags > max_tags:
            raise OptionError("min_tags", f"is {min_tags}, which is above max_tags ({max_tags})")

    @classmethod
    def from_xargs(cls, xargs: Mapping[str, Any] | None) -> "DartOptions | None":
        """Reads the `dart_*` keys of `xargs`, a `vllm_xargs`. None means that the mask is off."""
        given = own_xargs(xargs)
        masked = given.pop(MASK_KEY, 1)
        if not isinstance(masked, int) or masked not in (0, 1):
            raise ValueError(f"{MASK_KEY} must be 0 or 1.")
        known = [PREFIX + field for field in FIELDS]
        for key in given:
            if key not in known:
                raise ValueError(
                    f"Unknown option {key[:64]!r}. The options are {', '.join(known)}, {MASK_KEY}."
                )
            if not masked:
                raise ValueError(f"{key} needs the mask, which {MASK_KEY}=0 turns off.")
        try:
            fields = {key.removeprefix(PREFIX): value for key, value in given.items()}
            return cls(**fields) if masked else None
        except OptionError as error:
            raise ValueError(PREFIX + str(error)) from None

    def banning(self, tags: Sequence[str]) -> "DartOptions":
        """These options, with `tags` added to `ban`."""
        return replace(self, ban=(*self.ban, *tags)) if tags else self

    def to_xargs(self) -> dict[str, Any]:
        """For `SamplingParams(extra_args=...)`, or `vllm_xargs` in a request's body."""
        values = {
            "ban": list(self.ban) or None,
            "allow": None if self.allow is None else list(self.allow),
            "one_of": [", ".join(group) for group in self.one_of] or None,
            "min_tags": self.min_tags,
            "max_tags": self.max_tags,
        }
        return {PREFIX + field: value for field, value in values.items() if value is not None}


class OptionError(ValueError):
    """Its message starts with the option's name."""

    def __str__(self) -> str:
        return f"{' '.join(self.args)}."


def dart_keys(xargs: Mapping[str, Any] | None) -> list[str]:
    """The keys that are meant for us, misspelt ones included."""
    return [key for key in xargs or () if str(key).lower().startswith((PREFIX, "dart-"))]


def own_xargs(xargs: Mapping[str, Any] | None) -> dict[str, Any]:
    """Raises ValueError for a key of ours under another name, which a server would ignore."""
    for key in xargs or ():
        if option := meant_option(key):
            raise ValueError(f"{key!r:.64} is not an option. Send it as {PREFIX}{option}.")
        if key in PROMPT_FIELDS:
            raise ValueError(f"{key!r} is a prompt field. Send it in chat_template_kwargs.")
    return {key: xargs[key] for key in dart_keys(xargs)} if xargs else {}


def meant_option(key: str) -> str | None:
    """The option that a client means by a key with no prefix."""
    return _MEANINGS.get(str(key)[:32].lower().replace("_", "").replace("-", ""))


class _PatternReader:
    """Splits patterns, and holds the whole request to the limits."""

    def __init__(self) -> None:
        self.characters = self.patterns = self.wildcards = 0

    def read(self, field: str, value: Any) -> tuple[str, ...]:
        try:
            text = ",".join(_as_list(field, value, MAX_PATTERNS, "patterns"))
            text.encode()
        except (TypeError, UnicodeEncodeError):
            raise OptionError(field, "must hold only text") from None
        self.characters += len(text)
        _within(field, self.characters, MAX_TEXT_LENGTH, "characters")
        patterns, wildcards, longest = _split(text)
        self.patterns += len(patterns)
        self.wildcards += wildcards
        _within(field, self.patterns, MAX_PATTERNS, "patterns")
        _within(field, self.wildcards, MAX_WILDCARDS, "patterns with *")
        _within(field, longest, MAX_PATTERN_LENGTH, "characters in one pattern")
        return patterns


@lru_cache(8)  # Clients tend to send the same long list with every request.
def _split(text: str) -> tuple[tuple[str, ...], int, int]:
    """The patterns, how many have wildcards, and the length of the longest."""
    patterns = tuple(spelling.split(text)[: MAX_PATTERNS + 1])  # Enough to see it is too many.
    return patterns, sum("*" in each for each in patterns), max(map(len, patterns), default=0)


def _as_list(field: str, value: Any, limit: int, unit: str) -> list[Any]:
    if isinstance(value, str):
        return [value]
    if not isinstance(value, Iterable) or isinstance(value, Mapping | bytes):
        raise OptionError(field, f"must be a string or a list, not {type(value).__name__}")
    items = list(value)
    _within(field, len(items), limit, unit)
    return items


def _within(field: str, amount: int, limit: int, unit: str) -> None:
    if amount > limit:
        raise OptionError(field, f"is past the limit of {limit:,} {unit}")


def _bound(field: str, value: Any) -> int | None:
    if value is None or (type(value) is int and 0 <= value <= MAX_BOUND):
        return value
    raise OptionError(field, f"must be a whole number from 0 to {MAX_BOUND:,}")
