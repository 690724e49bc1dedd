"""Takes the words out of a subtitle, and puts their translation back between its tags."""

import html
from typing import NamedTuple

import regex

_TAG = r"</?[A-Za-z0-9][^<>\n]{0,256}>|\{\\[^{}\n]{0,256}\}"
_TAGS = regex.compile(_TAG)
# A dash or WebVTT's voice tag starts another speaker's words.
_NEW_SPEAKER = regex.compile(rf"\n(?= *+(?:(?!<v[ .])(?:{_TAG}) *+)*+(?:[-–—]|<v[ .]))")
_OPENING = regex.compile(rf"(?:\s|{_TAG}|[-–—♪♫](?!\d))*+")
_CLOSING = regex.compile(rf"(?r)(?:\s|{_TAG}|[♪♫])*+")  # (?r) matches from the end.
_MARKUP = regex.compile(rf"((?<! ) *+(?:\n|{_TAG})(?:\s|{_TAG})*+)")
_BETWEEN_WORDS = regex.compile(r" |(?<=[^ ])(?=[\p{Han}\p{Hiragana}\p{Katakana}])")


class Cue(NamedTuple):
    before: str
    """All that stands between the last cue's text and this one's, such as its number and times."""
    text: str
    after: str
    is_webvtt: bool
    """WebVTT writes & and < as HTML does."""

    def words(self) -> str:
        """One line for each speaker, so that a sentence over two lines is translated whole."""
        return "\n".join(self._plain(_parts(each)[1]) for each in _NEW_SPEAKER.split(self.text))

    def with_words(self, words: str | None) -> str:
        """This part of the file, with a translation of `words()`, or as it was for None."""
        if words is None:
            return self.before + self.text + self.after
        speakers = []
        for old, new in zip(_NEW_SPEAKER.split(self.text), words.split("\n"), strict=True):
            opening, middle, closing = _parts(old)
            new = html.escape(new, quote=False) if self.is_webvtt else new
            speakers.append(opening + _with_markup_of(middle, new) + closing)
        # An empty line would end the cue.
        return self.before + "\n".join(filter(None, "\n".join(speakers).split("\n"))) + self.after

    def _plain(self, text: str) -> str:
        text = _TAGS.sub("", text)
        return " ".join((html.unescape(text) if self.is_webvtt else text).split())


def _parts(text: str) -> tuple[str, str, str]:
    """What opens the words, the words with the markup among them, and what closes them."""
    start = _OPENING.match(text).end()
    end = _CLOSING.match(text, pos=start).start()
    return text[:start], text[start:end], text[end:]


def _with_markup_of(old: str, new: str) -> str:
    """Words change places, so each tag or line break goes about as far into the new text."""
    parts = _MARKUP.split(old)
    length = sum(map(len, parts[::2]))
    gaps = [gap.span() for gap in _BETWEEN_WORDS.finditer(new)]
    pieces, done, passed = [], 0, 0
    for words, markup in zip(parts[::2], parts[1::2], strict=False):
        passed += len(words)
        if not gaps:
            pieces += [new[done:], "".join(_TAGS.findall(markup))]
            done = len(new)
            continue
        wanted = passed / length * len(new)
        nearest = min(range(len(gaps)), key=lambda index: abs(gaps[index][0] - wanted))
        (start, end), gaps = gaps[nearest], gaps[nearest + 1 :]
        pieces += [new[done:start], markup]
        done = end if _TAGS.sub("", markup) else start  # Its own space replaces the gap's.
    return "".join(pieces) + new[done:]
