"""Rows from SRT and WebVTT: one for each cue.

webvtt-py parses both. What it writes has other numbers and tags, so each row keeps its own part of
the file instead.
"""

import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import TextIO

from tokendock.errors import InputError
from tokendock.offline.cues import Cue
from tokendock.offline.fields import Schema
from tokendock.offline.row import Row
from tokendock.text_files import read_whole

MAX_FILE_CHARACTERS = 20_000_000
MAX_CUE_CHARACTERS = 10_000
_SRT_TIMES = re.compile(r"^[^\S\n]*+(?:\d++:){2}[\d,.]++[^\S\n]*+-->.*", re.MULTILINE)
_BROKEN_TIMES = re.compile(r"^ *+\d++:[\d:,.]++[ –—-]++> *+\d", re.MULTILINE)
_ARROW_LINE = re.compile(r"^(?>.*?-->).*", re.MULTILINE)


def read(file: TextIO, name: str, kind: str, schema: Schema) -> Iterator[Row]:
    text = read_whole(file, name, MAX_FILE_CHARACTERS)
    try:
        cues = list(_cue_texts(text, kind))
    except ValueError as error:
        raise InputError(f"{name} is not valid {kind.upper()}: {error!s:.300}") from None
    if not cues:
        raise InputError(f"{name} holds no subtitle.")
    return _rows(text, cues, kind, schema)


def _rows(text: str, cues: list[tuple[int, int]], kind: str, schema: Schema) -> Iterator[Row]:
    line, counted, done = 1, 0, 0
    for start, end in cues:
        line, counted = line + text.count("\n", counted, start), start
        after = text[end:] if end == cues[-1][1] else ""
        cue, done = Cue(text[done:start], text[start:end], after, kind == "vtt"), end
        if len(cue.text) > MAX_CUE_CHARACTERS:
            fault = f"The cue is past the limit of {MAX_CUE_CHARACTERS:,} characters."
            yield Row(line, cue=cue, fault=fault)
        else:
            yield Row(line, {schema.main: cue.words()}, cue=cue)


def _cue_texts(text: str, kind: str) -> Iterator[tuple[int, int]]:
    """Where each cue's text starts and ends. A cue that has none is left out."""
    import webvtt

    try:
        file = webvtt.from_string(text, format=kind)
    except (webvtt.errors.MalformedFileError, webvtt.errors.MalformedCaptionError) as error:
        raise ValueError(str(error)) from None
    for issue in file.parse_issues:  # Such a block would stay in the old language.
        if not (kind == "srt" and _SRT_TIMES.fullmatch(issue.lines[-1])):
            raise ValueError(str(issue))

    if kind == "vtt":
        # In WebVTT only a cue's times may hold an arrow.
        arrows = _ARROW_LINE.finditer(text, 1)  # The first line is a title.
        for arrow, cue in zip(arrows, file.captions, strict=True):
            if words := cue.raw_text.strip():
                yield (start := text.index(words, arrow.end())), start + len(words)
        return
    times = list(_SRT_TIMES.finditer(text))
    for own, following in zip_longest(times, times[1:]):
        # An SRT cue runs up to the next one's number, even over a blank line.
        block = text[own.end() : following.start() if following else None].rstrip()
        above, _, last = block.rpartition("\n")
        if words := (above if following and last.strip().isdigit() else block).strip():
            start = text.index(words, own.end())
            if broken := _BROKEN_TIMES.search(text, start, start + len(words)):
                line = text.count("\n", 0, broken.start()) + 1
                raise ValueError(f"line {line}: the times are in no known form.")
            yield start, start + len(words)
