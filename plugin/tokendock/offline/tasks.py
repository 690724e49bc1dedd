"""`generate` and `translate`, as work on rows."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from tokendock.dart.options import FIELDS, PREFIX
from tokendock.dart.pasted import ends_in_comment
from tokendock.dart.prompts import PROMPT_FIELDS
from tokendock.offline.read import Schema
from tokendock.offline.results import Refusal
from tokendock.offline.run import Outcome

if TYPE_CHECKING:
    from tokendock.offline.generate import TagGenerator
    from tokendock.offline.translate import Translator

logger = logging.getLogger(__name__)

TAG_ROWS = Schema(
    {
        **dict.fromkeys(["prompt", "prompts", "tags"], "general"),
        **{name: name for name in (*PROMPT_FIELDS, *FIELDS, "seed", "id")},
        **{PREFIX + name: name for name in FIELDS},
        **dict.fromkeys(["negative", "negative_prompt"], "ban"),
        "characters": "character",
    },
    examples="prompt, character or copyright",
    numbers=("min_tags", "max_tags", "seed", "width", "height"),
)
TEXT_ROWS = Schema(
    {
        **dict.fromkeys(["text", "source", "sentence"], "text"),
        **dict.fromkeys(["to", "target_language", "tgt_lang"], "to"),
        "id": "id",
    },
    examples="text",
    is_prose=True,
)


class TagTask:
    def __init__(
        self,
        generator: "TagGenerator",
        shared: Mapping[str, Any],
        *,
        n: int,
        seed: int,
        **text_options: bool,
    ) -> None:
        """`text_options` go to `TagResult.text`."""
        self._generator, self._shared, self._n, self._seed = generator, shared, n, seed
        self._text_options = text_options
        self._appends_in_line = text_options.get("one_line") and not text_options.get("new_only")
        sections = dict.fromkeys(generator.rules.names.values())
        self.columns = ["variation", "seed", "text", *sections, "unknown", "finished", "prompt"]
        self.rows_per_batch = generator.requests_per_batch(n)
        generator.check(shared)  # A bad flag is one error, and not one for each row.

    def prepare(self, index: int, fields: dict[str, Any]) -> Any:
        return self._generator.prepare(index, fields, self._seed, self._shared)

    def run(self, prepared: Sequence[Any]) -> Iterator[Outcome]:
        for result in self._generator.run(prepared, self._n):
            if isinstance(result, Refusal):
                yield Outcome(result.index, None, result.cause)
                continue
            text = result.text(**self._text_options)
            if self._appends_in_line and result.generated and ends_in_comment(result.prompt):
                _warn_of_comment()
            record = {"variation": result.variation, "seed": result.seed, "text": text}
            details = ("sections", "generated", "unknown", "finished", "prompt")
            yield Outcome(result.index, record | {name: getattr(result, name) for name in details})


@cache
def _warn_of_comment() -> None:
    logger.warning(
        "A prompt ends in a # comment, so a tool that drops comments will drop its new tags. "
        "CSV and JSON Lines put them on a line of their own."
    )


class TranslationTask:
    def __init__(self, translator: "Translator", to: str | None, beam: int) -> None:
        self._translator, self._to, self._beam = translator, to, beam
        self.columns = ["to", "text", "finished"]
        self.rows_per_batch = translator.texts_per_batch(beam)

    def prepare(self, index: int, fields: dict[str, Any]) -> Any:
        return self._translator.prepare(index, fields, self._to)

    def run(self, prepared: Sequence[Any]) -> Iterator[Outcome]:
        for each in self._translator.run(prepared, self._beam):
            record = {"to": each.language, "text": each.text, "finished": each.finished}
            cut = "The translation ran past the model's positions, and is cut short."
            yield Outcome(each.index, record, None if each.finished else cut)
