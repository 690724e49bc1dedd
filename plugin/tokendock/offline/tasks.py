"""`generate` and `translate`, as work on the rows of a file."""

from collections.abc import Mapping, Sequence
from typing import Any

from tokendock.dart.pasted import ends_in_comment
from tokendock.offline.generate import NO_KNOWN_TAG, TagGenerator
from tokendock.offline.results import TagResult
from tokendock.offline.row import Row
from tokendock.offline.translate import Translator


class TagTask:
    """`text_options` go to `TagResult.text`. With `is_plain`, the output shows only that text."""

    def __init__(
        self,
        generator: TagGenerator,
        shared: Mapping[str, Any],
        *,
        n: int,
        seed: int,
        is_plain: bool,
        **text_options: bool,
    ) -> None:
        self._generator, self._shared, self._n, self._seed = generator, shared, n, seed
        self._is_plain, self._text_options = is_plain, text_options
        self._must_warn_of_comment = text_options["one_line"] and not text_options["new_only"]
        sections = dict.fromkeys(generator.rules.names.values())
        self.columns = ["variation", "seed", "text", *sections, "unknown", "finished", "prompt"]
        self.rows_per_batch = generator.requests_per_batch(n)
        generator.check(shared)  # A bad flag is one error, and not one for each row.

    def prepare(self, index: int, row: Row) -> Any:
        prepared = self._generator.prepare(
            index, row.fields, self._seed, self._shared, name=row.file_name
        )
        if prepared.prompt.is_unread:
            row.warnings.append(NO_KNOWN_TAG)
        return prepared

    def run(self, rows: Sequence[Row], prepared: Sequence[Any]) -> None:
        for row, results in zip(rows, self._generator.run(prepared, self._n), strict=True):
            if isinstance(results, str):
                row.fault = results
                continue
            row.results = list(map(self._record, results))
            if self._is_plain and (cut := sum(not each.finished for each in results)):
                row.warnings.append(f"--max-tokens cut {cut:,} result(s) short.")
            if self._must_warn_of_comment and ends_in_comment(results[0].prompt):
                self._must_warn_of_comment = False
                row.warnings.append(
                    "The prompt ends in a # comment, so a tool that drops comments will drop its "
                    "new tags. Tables and JSON put them on a line of their own."
                )

    def _record(self, result: TagResult) -> dict[str, Any]:
        text = result.text(**self._text_options)
        details = ("sections", "generated", "unknown", "finished", "prompt")
        record = {"variation": result.variation, "seed": result.seed, "text": text}
        return record | {name: getattr(result, name) for name in details}


class TranslationTask:
    def __init__(
        self,
        translator: Translator,
        to: str | None,
        *,
        beam: int,
        source_language: str | None,
        split: bool,
    ) -> None:
        self._translator, self._to, self._beam = translator, to, beam
        self._source_language, self._split = source_language, split
        self.columns = ["to", "text", "finished", "unknown", "source_text"]
        self.rows_per_batch = translator.texts_per_batch(beam)

    def prepare(self, index: int, row: Row) -> Any:
        return self._translator.prepare(
            index, row.fields, self._to, source_language=self._source_language, split=self._split
        )

    def run(self, rows: Sequence[Row], prepared: Sequence[Any]) -> None:
        for row, each in zip(rows, self._translator.run(prepared, self._beam), strict=True):
            record = {"to": each.language, "text": each.text, "finished": each.finished}
            source = row.fields.get("text", "")
            row.results = [record | {"unknown": list(each.unknown), "source_text": source}]
            if each.unknown:
                lacking = " ".join(each.unknown[:20])
                row.warnings.append(
                    f"The model's vocabulary lacks {lacking}, so it did not see that."
                )
            if not each.finished:
                row.fault = "The translation ran past the model's positions, and is cut short."
