"""Named groups of tags, which an option takes as `@name`."""

import os
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tokendock.dart import spelling
from tokendock.errors import InputError

GROUPS_VARIABLE = "TOKENDOCK_TAG_GROUPS"

Groups = Mapping[str, list[str]]


def read_groups(path: str | os.PathLike[str]) -> Groups:
    """A TOML file of `name = "tag, tag"`, or of lists."""
    try:
        content = tomllib.loads(Path(path).read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f'{path}: {error}. Write each group as name = "tag, tag".') from error
    return as_groups(content, str(path))


def as_groups(lists: Mapping[str, Any], source: str = "groups") -> Groups:
    groups = {}
    for name, members in lists.items():
        members = members if isinstance(members, list | tuple) else [members]
        if not all(isinstance(member, str) for member in members):
            raise InputError(f"{source}: the group {name!r} must be a string or a list of strings.")
        groups[_key("@" + name.removeprefix("@"))] = spelling.split(",".join(members))
    return groups


def installed_file() -> Path | None:
    return Path(name) if (name := os.environ.get(GROUPS_VARIABLE)) else None


def installed_groups() -> Groups:
    """Ours, and those in the file that the environment names."""
    own = installed_file()
    return {**read_groups(Path(__file__).with_suffix(".toml")), **(read_groups(own) if own else {})}


def expand(patterns: Iterable[str], groups: Groups, seen: set[str] | None = None) -> Iterator[str]:
    """Each of `groups` is replaced by its members, once."""
    seen = set() if seen is None else seen
    for pattern in patterns:
        if pattern[0] != "@" or (key := _key(pattern[:64])) not in groups:
            yield pattern
        elif key not in seen:
            seen.add(key)
            yield from expand(groups[key], groups, seen)


def _key(name: str) -> str:
    return spelling.fold(name).replace(" ", "_").replace("colour", "color")
