"""Translates texts with MITRE."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from os import PathLike, fspath
from typing import Any

from tokendock.offline.fields import TEXT_ROWS

MAX_BEAM = 19
_WRITTEN_WITHOUT_SPACES = ("ja", "zh")
_CHARACTERS_AT_ONCE = 4000
_LINE_BREAK = re.compile("(\r?\n|[\u2028\u2029])")


@dataclass(frozen=True)
class Translation:
    index: int
    """The text's place in the input."""
    language: str
    text: str
    finished: bool
    """False if the model ran out of positions before it ended."""
    unknown: tuple[str, ...] = ()
    """The text's characters that the vocabulary lacks, which the model never saw."""


@dataclass(frozen=True)
class Prepared:
    index: int
    language: str
    lines: list[list[list[int]]]
    """For each line, the ids of each sentence. A blank line has none."""
    line_breaks: list[str]
    unknown: tuple[str, ...]


class Translator:
    """Runs a MITRE model on vLLM, inside this process. Without a GPU it uses the portable platform.

    Args:
        model: A folder or a hub id.
        most_sentences: How many will run at once, if that is few. vLLM then takes less memory.
        **options: For `vllm.LLM`, such as `revision`, `cache_dir` or `dtype`.
    """

    def __init__(
        self, model: str | PathLike[str], *, most_sentences: int | None = None, **options: Any
    ) -> None:
        from tokendock.formats.api import load
        from tokendock.formats.files import HUB_OPTIONS
        from tokendock.offline.backends.mitre import MitreEngine

        self.tokenizer = load(
            model, "mitre", **{k: options[k] for k in HUB_OPTIONS if k in options}
        )
        self.engine = MitreEngine(fspath(model), most_sentences=most_sentences, **options)

    def translate(
        self,
        texts: str | Iterable[str | Mapping[str, Any]],
        to: str | None = None,
        *,
        beam: int = 1,
        source_language: str | None = None,
        split: bool = True,
    ) -> Iterator[Translation]:
        """Yields one translation for each text, in order, reading only a batch ahead.

        Line breaks stay where they are, and each line is translated sentence by sentence.

        Args:
            texts: Each is a string, or a row with `text` and perhaps its own `to`. A row is a dict
                or a row of pandas, and a whole data frame will do too.
            to: The target language, such as `de`.
            beam: The width of the beam search. 1 is greedy, and the model's authors use 5.
            source_language: Whose rules find the ends of sentences. The model does not need it.
            split: False leaves a line whole if it fits the model, as a corpus of sentences needs.

        Raises:
            ValueError: A language is unknown or absent, or one sentence is too long.
        """
        prepared = (
            self.prepare(index, fields, to, source_language=source_language, split=split)
            for index, fields in enumerate(TEXT_ROWS.requests(texts))
        )
        while batch := list(islice(prepared, self.texts_per_batch(beam))):
            yield from self.run(batch, beam)

    def texts_per_batch(self, beam: int) -> int:
        """How many texts fill one of the engine's batches at a width of `beam`."""
        if not 1 <= beam <= MAX_BEAM:
            raise ValueError(f"beam must be from 1 to {MAX_BEAM}.")
        return max(1, self.engine.batch_size // beam)

    def prepare(
        self,
        index: int,
        fields: Mapping[str, Any],
        to: str | None,
        *,
        source_language: str | None = None,
        split: bool = True,
    ) -> Prepared:
        """Checks text number `index` of a run, for `run`, or raises ValueError.

        `fields` has its `text`, and may have a `to` in place of the run's. `source_language` and
        `split` are as in `translate`.
        """
        text, language = fields.get("text", ""), fields.get("to") or to
        if not isinstance(text, str):
            raise ValueError(f"text must be a string, not {type(text).__name__}.")
        if language is None:
            raise ValueError("No target language is given.")
        language = str(language).strip().lower()
        tag, eos = self.tokenizer.get_lang_id(language), self.tokenizer.eos_token_id

        parts, rules = _LINE_BREAK.split(text), sentence_rules(source_language)
        lines = [
            [[tag, *ids, eos] for ids in self._sentences(line, rules, split)] for line in parts[::2]
        ]
        unk = self.tokenizer.unk_token_id
        suspects = dict.fromkeys(text) if any(unk in ids for each in lines for ids in each) else ()
        unknown = tuple(character for character in suspects if unk in self._ids(character))
        return Prepared(index, language, lines, parts[1::2], unknown)

    def run(self, batch: Sequence[Prepared], beam: int) -> Iterator[Translation]:
        """Yields the translation of each of `batch`, searching at a width of `beam`."""
        sources = [ids for each in batch for line in each.lines for ids in line]
        outputs = iter(self.engine.run(sources, beam))
        for each in batch:
            space = "" if each.language in _WRITTEN_WITHOUT_SPACES else " "
            lines = [list(islice(outputs, len(line))) for line in each.lines]
            text = "".join(
                space.join(map(self._text, targets)) + line_break
                for targets, line_break in zip(lines, [*each.line_breaks, ""], strict=True)
            )
            finished = all(ids[-1] == self.tokenizer.eos_token_id for ts in lines for ids in ts)
            yield Translation(each.index, each.language, text, finished, each.unknown)

    def _sentences(self, line: str, rules: str, split: bool) -> list[list[int]]:
        room = self.engine.positions - 2  # The language's tag and EOS take the rest.
        if split or len((sentences := [self._ids(line)])[0]) > room:
            sentences = list(map(self._ids, _split(line, rules)))
        if (longest := max(map(len, sentences), default=0)) > room:
            raise ValueError(f"A sentence has {longest:,} tokens, past the model's {room}.")
        return list(filter(None, sentences))

    def _ids(self, text: str) -> list[int]:
        """A tag or `</s>` in the text stays text."""
        return self.tokenizer.codec.encode(text.replace("\r", " "), split_specials=True)

    def _text(self, ids: list[int]) -> str:
        """On one line, so that the lines of a translation match those of its source."""
        return " ".join(self.tokenizer.decode(ids, skip_special_tokens=True).splitlines())


def _split(line: str, rules: str) -> list[str]:
    """A piece with no letter, such as a closing `**`, is no sentence and stays with the last."""
    sentences: list[list[str]] = []
    for piece in _segments(line, rules):
        if not sentences or any(map(str.isalpha, piece)):
            sentences.append([])
        sentences[-1].append(piece)
    return list(map("".join, sentences))


def _segments(line: str, rules: str) -> Iterator[str]:
    """A part at a time, since sentencex takes quadratic time on Chinese."""
    import sentencex

    unfinished, done = "", 0
    while done < len(line):
        part = line[done : done + max(_CHARACTERS_AT_ONCE, len(unfinished))]
        done += len(part)
        *finished, unfinished = sentencex.segment(rules, unfinished + part) or [""]
        yield from finished
    yield unfinished


def sentence_rules(source_language: str | None) -> str:
    """The language whose rules end sentences. Those of English also end CJK ones."""
    from tokendock.formats.sentencepiece.mitre import LANGUAGES

    language = "en" if source_language is None else source_language.strip().lower()
    if language not in LANGUAGES:
        raise ValueError(
            f"Unknown source language {source_language!r}. They are {', '.join(LANGUAGES)}."
        )
    return language
