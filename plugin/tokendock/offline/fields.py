"""Which of a row's columns give which fields of a request, in a file or in Python."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from tokendock.csv_files import column_name
from tokendock.dart.options import FIELDS, PREFIX
from tokendock.dart.prompts import PROMPT_FIELDS

logger = logging.getLogger(__name__)

# A data frame with gaps writes 3 as 3.0, and a spreadsheet in German as 3,0.
_WHOLE_NUMBER = re.compile(r"(-1|\d{1,19})(?:[.,]0{1,2})?")
_NUMBERED_GROUP = re.compile(r"(?<=one_of)[_.]?\d+$")


@dataclass(frozen=True, eq=False)
class Schema:
    """What a command reads from a row."""

    names: Mapping[str, str]
    """The field that each name gives. The first is the usual name of the main text."""
    aliases: Mapping[str, str]
    """Names that count only where the row has none of `names` for that field."""
    texts: tuple[str, ...]
    """The fields that hold text to work on. The first is the main one."""
    examples: str
    numbers: tuple[str, ...] = ()
    is_prose: bool = False
    """Every line of a text file is then a row, even a blank one."""
    chosen: str | None = None
    """The column of the main text, if the user named it."""

    @property
    def main(self) -> str:
        return self.texts[0]

    def field(self, key: str) -> str | None:
        name = _NUMBERED_GROUP.sub("", column_name(key))
        if self.chosen is not None and column_name(key) == column_name(self.chosen):
            return self.main
        found = self.names.get(name) or self.aliases.get(name)
        return None if self.chosen is not None and found == self.main else found

    def columns(self, keys: Iterable[str]) -> Mapping[str, str]:
        """The field of each key that gives one. Raises ValueError if that is in doubt."""
        return _columns(self, tuple(keys))

    def fields(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """The fields that `row` sets, as plain Python values."""
        fields: dict[str, Any] = {}
        for key, name in self.columns(row).items():
            value = _plain(row[key])
            is_blank = isinstance(value, str) and not value.strip() and name not in self.texts
            if value is None or is_blank or name == "id":
                continue
            if name in self.numbers and (number := _WHOLE_NUMBER.fullmatch(str(value).strip())):
                value = int(number[1])
            # Only `one_of` can have several columns.
            fields[name] = [*listed(fields[name]), *listed(value)] if name in fields else value
        return fields

    def requests(self, given: Any) -> Iterator[dict[str, Any]]:
        """The fields of each request that a Python caller gives: one, many or a data frame."""
        if hasattr(given, "iterrows"):  # Iterating over it would give the names of its columns.
            given = given.to_dict("records")
        for each in [given] if self._is_one_request(given) else given:
            if isinstance(each, str):
                yield {self.main: each}
            elif hasattr(each, "_asdict") or hasattr(each, "keys"):
                yield self.fields(each._asdict() if hasattr(each, "_asdict") else dict(each))
            else:
                raise ValueError(f"Expected a string or a row of fields, not {each!r:.64}.")

    def _is_one_request(self, given: Any) -> bool:
        if isinstance(given, str | Mapping) or hasattr(given, "_asdict"):
            return True
        # A pandas Series is either a row, whose labels name fields, or a column of texts.
        labels = given.keys() if hasattr(given, "keys") else ()
        return any(isinstance(label, str) and self.field(label) in self.texts for label in labels)


TAG_ROWS = Schema(
    {"prompt": "general", **{name: name for name in (*PROMPT_FIELDS, *FIELDS, "seed", "id")}},
    aliases={
        **dict.fromkeys(["prompts", "tags"], "general"),
        **dict.fromkeys(["negative", "negative_prompt"], "ban"),
        **{PREFIX + name: name for name in FIELDS},
        "characters": "character",
    },
    texts=("general", "character", "copyright"),
    examples="prompt, character or copyright",
    numbers=("min_tags", "max_tags", "seed", "width", "height"),
)
TEXT_ROWS = Schema(
    {name: name for name in ("text", "to", "id")},
    aliases={
        **dict.fromkeys(["source", "sentence"], "text"),
        **dict.fromkeys(["target_language", "tgt_lang"], "to"),
    },
    texts=("text",),
    examples="text",
    is_prose=True,
)


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _plain(value: Any) -> Any:
    """Without numpy's types, and with None for each way in which pandas says "missing"."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return None if type(value).__name__ == "NAType" or value != value else value


@lru_cache(256)  # A file's rows have the same few sets of keys.
def _columns(schema: Schema, keys: tuple[str, ...]) -> dict[str, str]:
    if None in keys:  # From csv.DictReader.
        raise ValueError("The row has more cells than the header.")
    rivals = defaultdict(list)
    for key in keys:
        if isinstance(key, str) and (field := schema.field(key)):
            rivals[field].append(key)
    columns = {key: field for field, each in rivals.items() for key in _best(schema, field, each)}
    unused = [str(key) for key in keys if key not in columns]

    present = f"Its fields are {', '.join(map(repr, keys)):.200}"
    if schema.chosen is not None and schema.main not in rivals:
        raise ValueError(f"There is no field {schema.chosen!r}. {present}.")
    misspelt = {key: meant for key in unused if (meant := _meant(schema, key, rivals))}
    if misspelt and schema.chosen is None:
        key, meant = next(iter(misspelt.items()))
        raise ValueError(
            f"Unknown field {key!r:.64}. Did you mean {meant!r}? With --field, which names "
            "the text, it is left alone."
        )
    if rivals.keys().isdisjoint(schema.texts) and (unused or schema.is_prose):
        raise ValueError(
            f"There is no field such as {schema.examples}. {present}. Name one with --field."
        )
    for key in unused if schema.chosen is None else misspelt:
        _warn_of_unused(key)
    return columns


def _best(schema: Schema, field: str, keys: list[str]) -> list[str]:
    """Of the keys that could give `field`, those that do."""

    def rank(key: str) -> tuple[bool, ...]:
        return key == schema.chosen, column_name(key) in schema.names, key in schema.names

    if field == "one_of":
        return keys
    highest = max(map(rank, keys))
    best = [key for key in keys if rank(key) == highest]
    if len(best) > 1:
        advice = "Name one with --field" if field == schema.main else "Rename one"
        raise ValueError(f"{best[0]!r:.64} and {best[1]!r:.64} both give {field}. {advice}.")
    return best


def _meant(schema: Schema, key: str, given: Mapping[str, Any]) -> str | None:
    """A name near to `key`, of a field that the row lacks."""
    names = {**schema.names, **schema.aliases}
    absent = [name for name, field in names.items() if field not in given or field == "one_of"]
    return next(iter(get_close_matches(column_name(key[:64]), absent, 1, cutoff=0.85)), None)


@lru_cache(256)  # Once for each.
def _warn_of_unused(key: str) -> None:
    logger.warning("The field %.64r has no effect on the results.", key)
