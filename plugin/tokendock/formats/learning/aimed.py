"""Texts aimed at what random ones would miss: each code point, and a class's own constants."""

import random
import re
import string
import sys
import warnings
from collections.abc import Iterator, Sequence
from itertools import permutations
from re import _parser  # type: ignore[attr-defined]
from typing import Any

_BLOCK = 512
_LONGEST_STRING = 400
_STRINGS_IN_PAIRS = 48
_EXAMPLES = 8
_LENGTHS = range(2, 2**20 + 1)
_MOST_LENGTHS = 24
_SAMPLES = string.printable + "é中ß’\u00a0"
_CATEGORIES = {"DIGIT": r"\d", "SPACE": r"\s", "WORD": r"\w"}


def every_code_point() -> list[str]:
    points = [chr(point) for point in range(sys.maxunicode + 1) if not 0xD800 <= point < 0xE000]
    return ["".join(points[start : start + _BLOCK]) for start in range(0, len(points), _BLOCK)]


def constant_texts(constants: Sequence[str | int]) -> list[str]:
    """Each string alone and among others, what it would match as a pattern, and each length."""
    strings = [each for each in constants if isinstance(each, str) and len(each) <= _LONGEST_STRING]
    rng = random.Random(0)
    matches = [example for each in strings for example in _examples(each, rng)]
    texts = [
        text
        for each in (*strings, *matches)
        for text in (each, f"a{each}b", f"One {each} two {each}.", f"{each} a", f"a {each}")
    ]
    # Tags often act only in pairs, around something else.
    tags = [each for each in strings if 1 < len(each) < 32 and not each[0].isalnum()]
    tags = sorted(tags, key=lambda tag: not tag.startswith(("<", "[")))[:_STRINGS_IN_PAIRS]
    texts += [f"{first}cat.png{second}" for first, second in permutations(tags, 2)]
    numbers = sorted({each for each in constants if isinstance(each, int) and each in _LENGTHS})
    # The roundest are the likeliest to be limits, and the others to be ids.
    for number in sorted(numbers, key=lambda n: (n % 50 != 0, -(n & -n)))[:_MOST_LENGTHS]:
        lengths = (number - 1, number, number + 1) if number < 10_000 else (number + 9,)
        texts += [("hello, world " * length)[:length] for length in lengths]
    return list(dict.fromkeys(texts))


def _examples(pattern: str, rng: random.Random) -> list[str]:
    if re.escape(pattern) == pattern:
        return []
    try:
        with warnings.catch_warnings(action="ignore"):
            parsed = _parser.parse(re.sub(r"\\[pP]\{\w+\}", r"\\w", pattern))
        return ["".join(_example(parsed, rng))[:_LONGEST_STRING] for _ in range(_EXAMPLES)]
    except (re.error, OverflowError):
        return []


def _example(parsed: Any, rng: random.Random) -> Iterator[str]:
    """Likely to match, and not sure to. What must stand before or after a match is written too."""
    for operation, value in parsed:
        match operation.name:
            case "LITERAL":
                yield chr(value)
            case "ANY" | "NOT_LITERAL":
                yield rng.choice(string.ascii_letters)
            case "IN":
                yield _member(value, rng)
            case "BRANCH":
                yield from _example(rng.choice(value[1]), rng)
            case "SUBPATTERN" | "ASSERT":
                yield from _example(value[-1], rng)
            case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
                fewest, most, repeated = value
                for _ in range(min(fewest + rng.randint(0, 3), most, _LONGEST_STRING)):
                    yield from _example(repeated, rng)


def _member(items: Any, rng: random.Random) -> str:
    operation, value = rng.choice(items)
    if items[0][0].name == "NEGATE":
        return rng.choice(_SAMPLES)
    if operation.name == "CATEGORY":
        kind = _CATEGORIES[value.name.rpartition("_")[2]]
        return rng.choice(re.findall(kind.upper() if "NOT" in value.name else kind, _SAMPLES))
    return chr(rng.randint(*value) if operation.name == "RANGE" else value)
