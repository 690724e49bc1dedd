"""Tells the control tokens that a chat template wrote from those that a user typed.

The text is always the template's own rendering of the real messages. Where they hold a control
token, the chat is rendered a second time with one letter of it changed. Filters treat one letter
as they do another, so the two texts line up, and the tokens left in the second are the template's.

transformers' `sanitize_control_tokens` is not used: it puts marks into the text, which filters such
as `tojson` then escape, and it misses dict keys and tokens that span two parts of a message.
"""

import dataclasses
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from jinja2 import TemplateError

from tokendock.tokenizer.rendered import MarkedChat
from tokendock.tokenizer.splitting import any_of

Render = Callable[[Any, dict[str, Any]], str]
"""Makes a chat's text of its messages and its options."""
Kept = Callable[[int, Any], Collection[str]]
"""The strings that are structure in the content of a message, given with its place."""

_LETTER = re.compile("[A-Za-z0-9]")


def _as_data(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    return value.model_dump() if hasattr(value, "model_dump") else value


def _strings_in(value: Any) -> set[str]:
    found, level = set(), [value]
    for each in level:
        if isinstance(each, str):
            found.add(each)
        elif isinstance(each, (dict, Mapping)):  # Asking about dict first is several times faster.
            found.update(each)
            level += each.values()
        elif isinstance(each, (list, tuple)):
            level += each
        elif (data := _as_data(each)) is not each:
            level.append(data)
    return {each for each in found if isinstance(each, str)}


class Misspeller:
    def __init__(self, tokens: Collection[str]) -> None:
        self.pattern = any_of(tokens)
        self._in_any_case = any_of(tokens, re.IGNORECASE)  # A template may change the case.
        self._initials = {form for name in tokens for form in (name[0], name[0].swapcase())}
        # A start that is all letters is left alone, or the token "end" would spoil the key "role".
        self._starts = {
            name[:cut] for name in tokens if not name[0].isalnum() for cut in range(1, len(name))
        }
        self._any_starts = set(map(str.lower, self._starts))
        self._last_characters = {start[-1] for start in self._starts}
        self._longest = max(map(len, tokens), default=0)

    def misspell_chat(self, messages: Any, options: Any, kept: Kept) -> tuple[Any, Any] | None:
        """Copies in which no token is left but those `kept`. None if nothing needs to change."""
        strings = _strings_in([messages, options])
        suspects = self._with_initials(strings)
        changes = {text: new for text in suspects if (new := self._misspell(text)) != text}
        if all(self._is_loose_bracket(text, new, strings) for text, new in changes.items()):
            return None
        misspelt = _replaced(messages, changes)
        for place, message in enumerate(map(_as_data, messages)):
            content = message.get("content") if isinstance(message, Mapping) else None
            if content and misspelt[place]["content"] != content:
                texts, structure = _strings_in(content), kept(place, message)
                own = {text: self._misspell(text, structure) for text in texts}
                misspelt[place]["content"] = _replaced(content, own)
        inputs = misspelt, _replaced(options, changes)
        return None if inputs == (messages, options) else inputs

    def _is_loose_bracket(self, text: str, misspelt: str, others: Collection[str]) -> bool:
        """Code that is cut short often ends in a "[", which is harmless if nothing continues it."""
        last = len(text.rstrip()) - 1
        starts = self._places(text, max(last - self._longest, 0), last)
        if text[:last] != misspelt[:last] or self._in_any_case.search(text):
            return False
        if any(text[start : last + 1] in self._starts for start in starts):  # More than a bracket.
            return False
        joined = (text[last] + other.strip()[: self._longest] for other in others)
        return not any(
            self._in_any_case.match(each) or (len(each) > 1 and each.lower() in self._any_starts)
            for each in joined
        )

    def _with_initials(self, texts: Collection[str]) -> set[str]:
        """Looking for a character is many times faster than running the pattern."""
        return {text for initial in self._initials for text in texts if initial in text}

    def _misspell(self, text: str, kept: Collection[str] = ()) -> str:
        if kept:
            pieces = any_of(kept).split(text)
            pieces[::2] = map(self._misspell, pieces[::2])
            return "".join(pieces)
        spans, position = [], 0
        while match := self._in_any_case.search(text, position):
            spans.append(match.span())
            position = match.start() + 1  # Tokens can overlap, as in __de__fr__.
        # The start of a token at the very end could join up with the message's next part.
        end = len(text.rstrip())
        if text[end - 1 : end] in self._last_characters:
            tails = self._places(text, max(end - self._longest, position), end)
            spans += [(start, end) for start in tails if text[start:end] in self._starts]
        if not spans:
            return text
        characters = list(text)
        for start, end in spans:
            at = letter.start() if (letter := _LETTER.search(text, start, end)) else start
            characters[at] = "z" if text[at] in "qQ" else "q"
        return "".join(characters)

    def _places(self, text: str, start: int, end: int) -> Iterable[int]:
        """Where a token could begin, between `start` and `end`."""
        for initial in self._initials:
            at = start - 1
            while (at := text.find(initial, at + 1, end)) >= 0:
                yield at


def _replaced(value: Any, changes: Mapping[str, str]) -> Any:
    """A copy of some JSON-like value, with other strings."""
    if isinstance(value, str):
        return changes.get(value, value)
    if isinstance(value, (dict, Mapping)):
        return {changes.get(key, key): _replaced(item, changes) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        items = [_replaced(item, changes) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value if (data := _as_data(value)) is value else _replaced(data, changes)


def mark_chat(
    text: str, render: Render, messages: Any, options: Any, misspeller: Misspeller, kept: Kept
) -> MarkedChat:
    """`text` is what `render` made of `messages` and `options`, which are all that a user gave."""

    def markers_by(misspeller: Misspeller) -> str:
        misspelt = misspeller.misspell_chat(messages, options, kept)
        try:
            return text if misspelt is None else render(*misspelt)
        except (TemplateError, ValueError):
            return ""

    def lines_up(markers: str) -> bool:
        found = misspeller.pattern.finditer(markers)
        return len(markers) == len(text) and all(text.startswith(m[0], m.start()) for m in found)

    markers = markers_by(misspeller)
    if markers is text or lines_up(markers):
        return MarkedChat(text, markers)

    # The template looks for some token in the messages, and may drop it. Those need no hiding.
    in_text, written = (Counter(misspeller.pattern.findall(each)) for each in (text, markers))
    survivors = in_text - written
    markers = markers_by(Misspeller(survivors))
    if lines_up(markers) and Counter(misspeller.pattern.findall(markers)) <= written:
        return MarkedChat(text, markers)
    raise ValueError(
        f"The chat template acts on control tokens that are typed in the messages, so its own "
        f"{next(iter(survivors), 'tokens')!r} cannot be told from a typed one. Take them out, or "
        "pass sanitize_control_tokens=False to let typed control tokens become ids."
    )
