"""Rows from SRT and WebVTT: one for each cue.

The libraries find the cues. They would also respell the file, so each row keeps its own part of it.
"""

import re
from collections.abc import Iterator
from typing import TextIO

from tokendock.errors import InputError
from tokendock.offline.cues import Cue
from tokendock.offline.fields import Schema
from tokendock.offline.row import Row
from tokendock.text_files import read_whole

MAX_FILE_CHARACTERS = 20_000_000
MAX_CUE_CHARACTERS = 10_000
_TIMES = re.compile(r"^[^\S\n]*+\d++[:.,][\d:.,]*+ *+-[ -]?+ *+>.*", re.MULTILINE)


def read(file: TextIO, name: str, kind: str, schema: Schema) -> Iterator[Row]:
    text = read_whole(file, name, MAX_FILE_CHARACTERS)
    try:
        cues = _locate(text, _webvtt_texts(text) if kind == "vtt" else _srt_texts(text))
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


def _srt_texts(text: str) -> list[str]:
    import srt

    try:
        return [cue.content for cue in srt.parse(text)]
    except srt.SRTParseError as error:
        line = text.count("\n", 0, error.expected_start) + 1
        raise ValueError(f"line {line} is no cue: {error.unmatched_content!r:.60}") from None


def _webvtt_texts(text: str) -> list[str]:
    import webvtt

    try:
        file = webvtt.from_string(text)
    except (webvtt.errors.MalformedFileError, webvtt.errors.MalformedCaptionError) as error:
        raise ValueError(str(error)) from None
    if file.parse_issues:  # Players skip such a block, which would stay in the old language.
        raise ValueError(str(file.parse_issues[0]))
    return [cue.raw_text for cue in file.captions]


def _locate(text: str, cue_texts: list[str]) -> list[tuple[int, int]]:
    """Where each cue's text starts and ends. A cue that has none is left out."""
    times, spans = _TIMES.finditer(text), []
    for cue_text in map(str.strip, cue_texts):
        timing = next(times, None)
        start = text.find(cue_text, timing.end()) if timing else -1
        if not timing or start < 0 or text[timing.end() : start].strip():
            line = text.count("\n", 0, timing.start() if timing else len(text)) + 1
            raise ValueError(f"the times at or before line {line} are in no known form.")
        # A cue with broken times is taken for more text of the one before it.
        if stray := _TIMES.search(text, start, start + len(cue_text)):
            line = text.count("\n", 0, stray.start()) + 1
            raise ValueError(f"line {line} has broken times: {stray[0]!r:.60}")
        spans += [(start, start + len(cue_text))] if cue_text else []
    return spans
