"""What a prompt from an image tool asks for: its weights, alternatives, schedules and comments."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tokendock.dart import spelling
from tokendock.dart.spelling import NUMBER, Spellings

MAX_PROMPT_ENTRIES = 512

_COMMENT = re.compile(r"(?<!\S)#(?!\S).*")
_AND = re.compile(r"(?<!\S)AND(?!\S)")
_NUMBER_FIRST = re.compile(rf"(?<![^\s,])({NUMBER})::((?:(?!::).)++)(?:::)?")
_NUMBER_LAST = re.compile(rf"(?<!\\)\)({NUMBER})(?![^\s,)])")
_BARE_WEIGHT = re.compile(rf":\s?({NUMBER})$")
# An escape, or a face such as `:(`, is matched only to be passed over.
_BRACKET = re.compile(r"\\.|(?<![\w)])[:;][()]|[()\[\]{}|:]")
_STEP = re.compile(rf"\s?{NUMBER}\s?")
_PARTNERS = {")": "(", "]": "[", "}": "{"}


class Entry(NamedTuple):
    text: str
    is_wanted: bool = True
    """False for a weight of zero or less."""
    is_settled: bool = True
    """False if it holds alternatives or a schedule, which the image tool has yet to resolve."""


class _Group(NamedTuple):
    start: int
    end: int
    is_choice: bool
    """Or else it has a weight of zero or less."""


def ends_in_comment(text: str) -> bool:
    return _COMMENT.search(text.rpartition("\n")[2]) is not None


def read_entries(text: str, spellings: Spellings) -> Iterator[Entry]:
    text = _AND.sub(",", _COMMENT.sub("", spelling.visible(text)))
    text = _with_commas(text, spellings)
    # Other tools' weights become `(tags:weight)`.
    text = _NUMBER_LAST.sub(r":\1)", _NUMBER_FIRST.sub(r"(\2:\1)", text))
    spans = list(spelling.spans(text))
    # The brackets of a tag such as `:(` are no syntax.
    syntax = [(a, b) for a, b in spans if spellings.find_name(text[a:b][:64]) is None]
    groups = sorted(_groups(text, syntax), reverse=True)
    choice_start = choice_end = unwanted_end = 0
    for start, end in spans:
        if choice_end <= start:
            choice_start = start
        while groups and groups[-1].start < end:
            group = groups.pop()
            if group.is_choice:
                choice_end = max(choice_end, group.end)
            elif group.start >= choice_end:
                unwanted_end = max(unwanted_end, group.end)
        if choice_end <= start:
            name, weight = _without_suffix(text[start:end], spellings)
            yield Entry(name, is_wanted=start >= unwanted_end and weight > 0)
        elif choice_end <= end:
            yield Entry(text[choice_start:end], is_settled=False)


def _with_commas(text: str, spellings: Spellings) -> str:
    """Danbooru puts spaces between tags, and underscores within them.

    Prose has no commas either, so this takes a tag with an underscore, or nothing but tags.
    """
    words = text.split()
    if len(words) < 2 or len(spelling.split(text)) > 1 or spellings.find(text.strip()) is not None:
        return text
    is_tag = {word: spellings.find(word) is not None for word in words[: MAX_PROMPT_ENTRIES + 1]}
    if not (all(is_tag.values()) or any(known and "_" in word for word, known in is_tag.items())):
        return text
    if len(words) > MAX_PROMPT_ENTRIES:
        raise ValueError(f"The prompt is past the limit of {MAX_PROMPT_ENTRIES:,} tags.")
    return ", ".join(words)


def _groups(text: str, spans: list[tuple[int, int]]) -> Iterator[_Group]:
    opened: list[tuple[int, list[int]]] = []  # Each open bracket, and the bars and colons in it.
    for start, end in spans:
        for match in _BRACKET.finditer(text, start, end):
            mark, at = match[0], match.start()
            if mark in "([{":
                opened.append((at, []))
            elif opened and mark in "|:":
                opened[-1][1].append(at)
            elif opened and _PARTNERS.get(mark) == text[opened[-1][0]]:
                first, inner = opened.pop()
                marks = "".join(text[place] for place in inner)
                number = marks.endswith(":") and _STEP.fullmatch(text, inner[-1] + 1, at)
                if mark != ")" and ("|" in marks or (mark == "]" and number and len(marks) > 1)):
                    yield _Group(first, at + 1, is_choice=True)
                elif mark == ")" and number and inner[-1] > first + 1 and float(number[0]) <= 0:
                    yield _Group(first, at + 1, is_choice=False)


def _without_suffix(entry: str, spellings: Spellings) -> tuple[str, float]:
    """`hat:1.2` and `hat++` as a tag and its weight, unless the whole is a tag, as `16:9` is."""
    weight = _BARE_WEIGHT.search(entry)
    name = (entry[: weight.start()] if weight else entry.rstrip("+-")).rstrip()
    if name in ("", entry) or spellings.find(entry) is not None or spellings.find(name) is None:
        return entry, 1
    return name, float(weight[1]) if weight else 1
