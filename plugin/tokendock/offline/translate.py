"""Translates texts with MITRE."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from os import PathLike, fspath
from typing import Any

MAX_BEAM = 19
_WRITTEN_WITHOUT_SPACES = ("ja", "zh")


@dataclass(frozen=True)
class Translation:
    index: int
    """The text's place in the input."""
    language: str
    text: str
    finished: bool
    """False if the model ran out of positions before it ended."""


@dataclass(frozen=True)
class Prepared:
    index: int
    language: str
    sources: list[list[int]]
    """The text's ids, or those of each sentence. A blank text has none."""


class Translator:
    """Runs a MITRE model on vLLM, inside this process. Without a GPU it uses the portable platform.

    Args:
        model: A folder or a hub id.
        **options: For `vllm.LLM`, such as `revision`, `cache_dir` or `dtype`.
    """

    def __init__(self, model: str | PathLike[str], **options: Any) -> None:
        from tokendock.formats.api import load
        from tokendock.formats.files import HUB_OPTIONS
        from tokendock.offline.backends.mitre import MitreEngine

        self.tokenizer = load(
            model, "mitre", **{k: options[k] for k in HUB_OPTIONS if k in options}
        )
        self.engine = MitreEngine(fspath(model), **options)

    def translate(
        self,
        texts: str | Iterable[str | Mapping[str, str]],
        to: str | None = None,
        *,
        beam: int = 1,
    ) -> Iterator[Translation]:
        """Yields one translation for each text, in order, reading only a batch ahead.

        Args:
            texts: Each is a string, or a dict of `text` and its own `to`. One that is too long for
                the model is translated sentence by sentence.
            to: The target language, such as `de`.
            beam: The width of the beam search. 1 is greedy, and the model's authors use 5.

        Raises:
            ValueError: A language is unknown or absent, or one sentence is too long.
        """
        items = [texts] if isinstance(texts, str) else texts
        fields = ({"text": each} if isinstance(each, str) else each for each in items)
        prepared = (self.prepare(index, each, to) for index, each in enumerate(fields))
        while batch := list(islice(prepared, self.texts_per_batch(beam))):
            yield from self.run(batch, beam)

    def texts_per_batch(self, beam: int) -> int:
        """How many texts fill one of the engine's batches at a width of `beam`."""
        if not 1 <= beam <= MAX_BEAM:
            raise ValueError(f"beam must be from 1 to {MAX_BEAM}.")
        return max(1, self.engine.batch_size // beam)

    def prepare(self, index: int, fields: Mapping[str, Any], to: str | None) -> Prepared:
        """Checks text number `index` of a run, for `run`, or raises ValueError.

        `fields` has its `text`, and may have a `to` in place of the run's.
        """
        if unknown := fields.keys() - {"text", "to"}:
            raise ValueError(f"Unknown field {unknown.pop()!r}. They are text and to.")
        text, language = fields.get("text") or "", fields.get("to") or to
        if not isinstance(text, str):
            raise ValueError(f"text must be a string, not {type(text).__name__}.")
        if language is None:
            raise ValueError("No target language is given.")
        language = str(language).strip().lower()
        tag, room = self.tokenizer.get_lang_id(language), self.engine.positions - 2

        parts = [self._ids(text)]
        if len(parts[0]) > room:
            import sentencex

            # The source's language is not known, and the rules for English also end CJK sentences.
            parts = list(map(self._ids, sentencex.segment("en", text)))
        if (longest := max(map(len, parts))) > room:
            raise ValueError(f"A sentence has {longest:,} tokens, past the model's {room}.")
        eos = self.tokenizer.eos_token_id
        return Prepared(index, language, [[tag, *ids, eos] for ids in parts if ids])

    def run(self, batch: Sequence[Prepared], beam: int) -> Iterator[Translation]:
        """Yields the translation of each of `batch`, searching at a width of `beam`."""
        outputs = iter(self.engine.run([ids for each in batch for ids in each.sources], beam))
        for each in batch:
            targets = list(islice(outputs, len(each.sources)))
            space = "" if each.language in _WRITTEN_WITHOUT_SPACES else " "
            text = space.join(
                self.tokenizer.decode(ids, skip_special_tokens=True) for ids in targets
            )
            finished = all(ids[-1] == self.tokenizer.eos_token_id for ids in targets)
            yield Translation(each.index, each.language, text, finished)

    def _ids(self, text: str) -> list[int]:
        """A tag or `</s>` in the text stays text."""
        return self.tokenizer.codec.encode(text, split_specials=True)
