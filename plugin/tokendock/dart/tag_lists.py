"""Builds a rule file from tag lists in CSV."""

import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tokendock.csv_files import Record, column_name, read_table
from tokendock.dart.inferred import find_sections
from tokendock.dart.rule_files import RuleFile, SpecialMapping
from tokendock.dart.spelling import Spellings, fold, split
from tokendock.dart.vocabulary import SECTIONS, Vocabulary
from tokendock.errors import InputError
from tokendock.text_files import CODE_FENCE, open_text, read_lines, text_fault, unquoted

# Danbooru's numbers. Dart has no section for artists or meta tags, so they are general.
SECTION_OF = {name: name for name in SECTIONS} | {
    **dict.fromkeys(["0", "1", "5", "artist", "meta"], "general"),
    "3": "copyright",
    "4": "character",
}
_TAG_COLUMNS = (("tag", "tags", "name", "tag_name"), ("category", "type", "section"))
_ALIAS_COLUMNS = ("aliases", "alias")
_PAIR_COLUMNS = (("character",), ("copyright", "series"))
_BRACKETED = re.compile(r"\(([^()]+)\)")


@dataclass
class BuiltRules:
    file: RuleFile
    not_in_vocabulary: list[str] = field(default_factory=list)
    not_in_list: list[str] = field(default_factory=list)
    """The model's tags that no category lists, and that are never generated."""
    untied: list[str] = field(default_factory=list)
    """Characters with no known copyright, when characters are tied."""


def read_tags(path: Path) -> Iterator[tuple[str, ...]]:
    """Each tag, its section and its aliases. With no header, they are columns 1, 2 and 4."""

    def is_row(cells: list[str]) -> bool:
        # A small number that is no category still marks a row, which must not pass for a title.
        return len(cells) > 1 and bool(_section(cells[1]) or re.fullmatch(r"\d\d?", cells[1]))

    for line, tag, category, aliases in _read_pairs(path, _TAG_COLUMNS, is_row):
        if (section := _section(category)) is None:
            raise InputError(
                f"{path}, line {line}: the category {category!r:.40} is none of "
                f"{', '.join(SECTION_OF)}."
            )
        yield tag, section, *split(aliases)


def read_list(path: Path) -> Iterator[str]:
    """Tags or patterns, by line or comma."""
    with open_text(path) as file:
        for number, line in enumerate(read_lines(file), 1):
            if fault := text_fault(line):
                raise InputError(f"{path}, line {number} {fault}.")
            if not line.startswith(CODE_FENCE):
                yield from split(unquoted(line))


def read_ties(path: Path) -> Iterator[tuple[str, str]]:
    """Each character with a copyright that it belongs to."""
    for _, character, copyright, _ in _read_pairs(path, _PAIR_COLUMNS, lambda _: False):
        yield character, copyright


def build_rules(
    vocabulary: Vocabulary,
    tags: Iterable[tuple[str, ...]],
    ties: Iterable[tuple[str, str]] | None = None,
    *,
    tie_by_name: bool = False,
    keep_untied: bool = False,
) -> BuiltRules:
    """A tied character opens only after one of its copyrights. An untied one then never does,
    unless `keep_untied`. `tie_by_name` ties `saber (fate)` to `fate` or `fate (series)`."""
    sections = find_sections(vocabulary)
    own = vocabulary.without(vocabulary.controls)
    spellings = Spellings(own)
    listed: dict[str, set[int]] = {section.name: set() for section in sections.values()}
    if "rating" in listed:
        listed["rating"] = {id_ for tag, id_ in own.items() if tag.startswith("rating:")}
    missing = []
    meanings: dict[str, set[int]] = defaultdict(set)
    for tag, section, *aliases in tags:
        if (id_ := spellings.find_name(tag)) is None or section not in listed:
            missing.append(tag)
        elif id_ not in listed.get("rating", ()):
            listed[section].add(id_)
            for alias in aliases:
                meanings[fold(alias)].add(id_)
    if not any(ids for name, ids in listed.items() if name != "rating"):
        raise InputError("None of the listed tags is in the model's vocabulary.")

    file = RuleFile.chain(sections, {k: sorted(listed[s.name]) for k, s in sections.items()})
    file.aliases = {
        alias: min(ids)
        for alias, ids in meanings.items()
        if len(ids) == 1 and spellings.find_name(alias) is None
    }
    anywhere = set().union(*listed.values())
    built = BuiltRules(file, missing, [tag for tag, id_ in own.items() if id_ not in anywhere])
    if ties is None and not tie_by_name:
        return built

    key = next((key for key, each in sections.items() if each.name == "character"), None)
    if key is None or "copyright" not in listed:
        raise InputError("Tying needs a character and a copyright section; this model lacks one.")
    pairs = list(ties or ())
    if tie_by_name:
        pairs += _ties_by_name(vocabulary.tokens[id_] for id_ in listed["character"])
    casts: dict[int, set[int]] = defaultdict(set)
    for character, copyright in pairs:
        member, trigger = spellings.find_name(character), spellings.find_name(copyright)
        if member in listed["character"] and trigger in listed["copyright"]:
            casts[trigger].add(member)
    untied = listed["character"].difference(*casts.values())
    built.untied = [vocabulary.tokens[id_] for id_ in sorted(untied)]
    if keep_untied:
        casts[sections[key].bos_token_id] = untied
    file.categories[key].default_mask = 0
    for trigger, cast in sorted(casts.items()):
        file.special_mapping[str(trigger)] = {key: SpecialMapping(allow=sorted(cast), disallow=[])}
    return built


def _ties_by_name(characters: Iterable[str]) -> Iterator[tuple[str, str]]:
    for character in characters:
        for suffix in _BRACKETED.findall(character)[-1:]:
            yield from ((character, suffix), (character, f"{suffix} (series)"))


def _section(category: str) -> str | None:
    # A data frame with gaps writes 4 as 4.0.
    return SECTION_OF.get(category.lower().removesuffix(".0"))


def _read_pairs(
    path: Path, columns: tuple[tuple[str, ...], ...], is_row: Callable[[list[str]], bool]
) -> Iterator[tuple[int, str, str, str]]:
    """Each row's line, its two `columns`, and its aliases."""

    def places(cells: list[str]) -> list[int] | None:
        names = [column_name(cell) for cell in cells]
        found = [names.index(n) for known in columns for n in [k for k in known if k in names][:1]]
        aliases = next((names.index(name) for name in _ALIAS_COLUMNS if name in names), sys.maxsize)
        return [*found, aliases] if len(found) == len(columns) else None

    def score(cells: list[str]) -> int:
        return 2 if places(cells) else is_row([cell.strip() for cell in cells])

    def pair(record: Record, where: list[int]) -> tuple[int, str, str, str]:
        if record.fault:
            raise InputError(f"{path}, line {record.line} {record.fault}.")
        first, second, aliases = (
            record.cells[at].strip() if at < len(record.cells) else "" for at in where
        )
        if not first:
            raise InputError(f"{path}, line {record.line}: the {columns[0][0]} is missing.")
        return record.line, first, second, aliases

    with open_text(path) as file:
        expected = f"columns named {columns[0][0]} and {columns[1][0]}"
        _, records = read_table(file, str(path), score, expected)
        top = next(records)
        if (where := places(top.cells)) is None:
            yield pair(top, where := [0, 1, 3])
        for record in records:
            if not places(record.cells):  # Files joined together repeat their header.
                yield pair(record, where)
