"""One prompt builder for v1, v2 and v3, base and instruction-tuned."""

import dataclasses
import re
from collections.abc import Iterable

from tokendock.dart import pasted, spelling
from tokendock.dart.categories import CategorizedTags
from tokendock.dart.pasted import MAX_PROMPT_ENTRIES
from tokendock.dart.vocabulary import SEPARATOR

MAX_PROMPT_CHARACTERS = 32_768
MAX_PROMPT_MARKS = 4_096
INPUT_END = "<|input_end|>"
TAG_FIELDS = ("copyright", "character", "general")
VALUES = {
    "rating": ("sfw", "general", "sensitive", "nsfw", "questionable", "explicit"),
    "length": ("very_short", "short", "medium", "long", "very_long"),
    "aspect_ratio": ("ultra_wide", "wide", "square", "tall", "ultra_tall"),
    "identity": ("none", "lax", "strict"),
}
V3_VALUES = {
    "length": ("too_short", "too_long"),
    "aspect_ratio": ("too_wide", "wide_wallpaper", "tall_wallpaper", "too_tall"),
}
"""Those that v3 adds."""
DEFAULTS = {"rating": "sfw", "length": "long", "aspect_ratio": "tall", "identity": "none"}
PROMPT_FIELDS = (*TAG_FIELDS, *VALUES, "width", "height")
_FINER_RATINGS = {"sfw": ("general", "sensitive"), "nsfw": ("questionable", "explicit")}
_USUAL_FINER = {"sfw": "general", "nsfw": "explicit"}
_TYPED_RATING = re.compile(rf"(rating(?:: ?| ))?(safe|{'|'.join(VALUES['rating'])})")
_MAX_SIDE = 100_000

Tags = str | Iterable[str]


@dataclasses.dataclass(frozen=True)
class DartPrompt:
    token_ids: list[int]
    """Ends inside the general section, where the model goes on."""
    sections: dict[str, list[str]]
    """The tags that the model sees, by section, as the vocabulary spells them."""
    unknown: list[str]
    """Entries that the model has no tag for, as typed."""
    excluded: list[str]
    """Tags with a weight of zero or less. They are hidden, and belong in the options' `ban`."""
    is_unread: bool = False
    """True if the general text, or else the whole prompt, has entries and none is a known tag."""


@dataclasses.dataclass
class _Sorted:
    tags: dict[str, dict[int, None]]
    unknown: dict[str, None] = dataclasses.field(default_factory=dict)
    excluded: dict[int, None] = dataclasses.field(default_factory=dict)
    ratings: list[str] = dataclasses.field(default_factory=list)
    rating_words: list[str] = dataclasses.field(default_factory=list)
    """Those typed without `rating:`."""
    is_unread: bool = False


def build_prompt(
    rules: CategorizedTags,
    general: Tags | None = None,
    *,
    instruct: bool,
    copyright: Tags | None = None,
    character: Tags | None = None,
    rating: Tags | None = None,
    length: str | None = None,
    aspect_ratio: str | None = None,
    identity: str | None = None,
    width: int | None = None,
    height: int | None = None,
) -> DartPrompt:
    """A field that the model's format has no place for is checked, and then left out."""
    vocabulary = rules.vocabulary
    if (version := vocabulary.version) is None:
        raise ValueError(
            "This model's rating, aspect ratio and length tokens are not those of Dart v1, v2 or "
            "v3, so the layout of its prompts is not known."
        )
    path = _path_to_general(rules)
    if version == 3:
        path = [key for key in path if key != rules.key_of("rating")]
    typed = {"copyright": copyright, "character": character, "general": general}
    found = _sort_tags(rules, path, typed)
    tags = found.tags
    ratings = [_value("rating", entry) for entry in spelling.split(joined("rating", rating))]
    mildest_word = sorted(found.rating_words, key=VALUES["rating"].index)[:1]
    broad, fine = _rating(ratings or found.ratings or mildest_word or [DEFAULTS["rating"]])
    length = _value("length", length)
    measured = _aspect_ratio(version, width, height)
    aspect_ratio = _value("aspect_ratio", aspect_ratio or measured)
    identity = _value("identity", identity)

    fields: list[str] = []
    first: list[str] = []
    last: list[str] = []
    if version > 1:
        rating = fine or (broad if version == 2 else _USUAL_FINER[broad])
        values = {"rating": rating, "aspect_ratio": aspect_ratio, "length": length}
        fields = [f"<|{name}:{value}|>" for name, value in values.items()]
        if version == 2 and instruct and vocabulary.choices("identity"):
            last = [f"<|identity:{identity}|>"]
    elif instruct and f"<|{DEFAULTS['length']}|>" in vocabulary.ids:
        first = [f"<|{length}|>"]
    if (key := rules.key_of("rating")) in tags:
        names = (f"rating:{name}" for name in (broad, fine or _USUAL_FINER[broad]))
        pair = map(rules.spellings.find, names)
        tags[key] = dict.fromkeys(id_ for id_ in pair if id_ is not None) | tags[key]

    def control_ids(names: list[str]) -> list[int]:
        if missing := [name for name in names if name not in vocabulary.ids]:
            raise ValueError(f"This model has no {missing[0]} token.")
        return [vocabulary.ids[name] for name in names]

    ids = [vocabulary.bos, *control_ids(fields if version == 3 else [])]
    for key in path[:-1]:
        ids += [rules.categories[key].bos_token_id, *tags[key], rules.categories[key].eos_token_id]
    ids += control_ids(fields if version == 2 else [])
    ids += [rules.categories[path[-1]].bos_token_id, *control_ids(first)]
    ids += [*tags[path[-1]], *control_ids(last + [INPUT_END] * instruct)]
    sections = {rules.names[key]: [vocabulary.tokens[id_] for id_ in tags[key]] for key in path}
    excluded = [vocabulary.tokens[id_] for id_ in found.excluded]
    return DartPrompt(ids, sections, list(found.unknown), excluded, found.is_unread)


def _path_to_general(rules: CategorizedTags) -> list[str]:
    """The categories from the first to the general one, through the others where it can."""
    general = rules.key_of("general")
    order = {key: place for place, key in enumerate(rules.categories)}
    paths, seen = [[str(rules.file.start_category)]], set()
    while paths:
        path = paths.pop()
        if path[-1] == general:
            return path
        if path[-1] not in seen:
            seen.add(path[-1])
            successors = map(str, rules.categories[path[-1]].next_category)
            ranked = sorted(successors, key=lambda key: (key == general, order[key]), reverse=True)
            paths += [[*path, key] for key in ranked]
    raise ValueError("Prompts end in the general section, which this model's rules never reach.")


def _sort_tags(rules: CategorizedTags, path: list[str], typed: dict[str, Tags | None]) -> _Sorted:
    found = _Sorted({key: {} for key in path})
    placed: dict[int, str] = {}
    texts = {name: joined(name, value, "\n") for name, value in typed.items()}
    if sum(map("".join(texts.values()).count, "()[]{}|:\\")) > MAX_PROMPT_MARKS:
        raise ValueError(
            f"The prompt is past the limit of {MAX_PROMPT_MARKS:,} brackets, bars, colons and "
            "escapes."
        )
    for name, text in texts.items():
        own = key if (key := rules.key_of(name)) in path else None
        candidates = [own, *path] if own else path
        entries, known = list(pasted.read_entries(text, rules.spellings)), 0
        for entry in entries:
            if not entry.is_settled:
                found.unknown[entry.text] = None
                continue
            bare, id_ = spelling.without_emphasis(entry.text), rules.spellings.find(entry.text)
            rating = _TYPED_RATING.fullmatch(spelling.fold(bare[:64]))
            known += id_ is not None
            if not entry.is_wanted and id_ is not None:
                found.excluded[id_] = None
            elif entry.is_wanted and rating and (rating[1] or id_ is None):
                ratings = found.ratings if rating[1] else found.rating_words
                ratings.append(_value("rating", rating[2]))
            elif id_ is None:
                found.unknown[bare] = None
            elif home := next((key for key in candidates if rules.listed[key][id_]), own):
                placed.setdefault(id_, home)
            else:
                found.unknown[bare] = None
        # The general text is the last field, so it decides unless it is empty.
        if entries:
            found.is_unread = not known and (name == "general" or not placed)
    for id_, home in placed.items():
        if id_ not in found.excluded:
            found.tags[home][id_] = None
    return found


def joined(name: str, value: Tags | None, separator: str = SEPARATOR) -> str:
    """A field as one text, within the limits."""
    try:
        text = value if isinstance(value, str) else "" if value is None else separator.join(value)
    except TypeError:
        raise ValueError(f"{name} must be a string or a list of strings.") from None
    if len(text) > MAX_PROMPT_CHARACTERS:
        raise ValueError(f"{name} is past the limit of {MAX_PROMPT_CHARACTERS:,} characters.")
    count = len(spelling.split(text)) + text.count("AND")
    if count > MAX_PROMPT_ENTRIES:
        raise ValueError(f"{name} is past the limit of {MAX_PROMPT_ENTRIES:,} tags.")
    return text


def _aspect_ratio(version: int, width: int | None, height: int | None) -> str | None:
    """By the bounds that each version was trained with."""
    if width is None and height is None:
        return None
    if type(width) is not int or type(height) is not int or min(width, height) < 1:
        raise ValueError("width and height go together, as whole numbers above 0.")
    if max(width, height) > _MAX_SIDE:
        raise ValueError(f"width or height is past the limit of {_MAX_SIDE:,}.")
    side, stretch = "wide" if width > height else "tall", max(width, height) / min(width, height)
    if version == 3:
        bounds = {f"too_{side}": 2**1.25, f"{side}_wallpaper": 2**0.75, side: 2**0.25}
    else:
        bounds = {f"ultra_{side}": 2, side: 9 / 8}
    return next((name for name, bound in bounds.items() if stretch >= bound), "square")


def _value(field: str, given: str | None) -> str:
    """Takes `Very Long`, `very_long`, `length:very_long` and `<|length:very_long|>` alike."""
    if given is None or given == "":
        return DEFAULTS[field]
    name = spelling.fold(str(given)[:64].strip("<|> ").rpartition(":")[2].replace("-", " "))
    if field == "rating":
        name = name.removeprefix("rating ").replace("safe", "sfw")
    values = VALUES[field] + V3_VALUES.get(field, ())
    if (value := name.replace(" ", "_")) not in values:
        raise ValueError(f"{field} cannot be {given!r:.64}. Use one of: {', '.join(values)}.")
    return value


def _rating(names: list[str]) -> tuple[str, str | None]:
    """sfw or nsfw, and the mildest finer rating that was given."""
    for broad, finer in _FINER_RATINGS.items():
        if set(names) <= {broad, *finer}:
            return broad, next((name for name in finer if name in names), None)
    raise ValueError(f"The ratings {' and '.join(dict.fromkeys(names))} contradict each other.")
