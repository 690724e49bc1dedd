"""Takes rows from the input through a task to the output, a batch at a time."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, islice
from typing import Any, Protocol, TextIO

from tokendock.errors import InputError
from tokendock.offline.fields import Schema
from tokendock.offline.files import Files
from tokendock.offline.read import open_rows
from tokendock.offline.row import Row
from tokendock.offline.seeds import is_random, run_seed
from tokendock.offline.write.captions import CaptionFolder
from tokendock.offline.write.formats import TABLES, Formatter, find_columns
from tokendock.offline.write.journal import OUTPUT_VERSION, Journal, Progress, progress_path
from tokendock.offline.write.stream import Stream


class Task(Protocol):
    """What a command does with its rows."""

    columns: list[str]
    """Those of its results, in a table."""
    rows_per_batch: int

    def prepare(self, index: int, row: Row) -> Any:
        """Raises ValueError for a row that cannot run."""

    def run(self, rows: Sequence[Row], prepared: Sequence[Any]) -> None:
        """Gives each row its results, or a fault."""


class Run:
    """Making one checks the input and the output, so that a mistake waits for no model.

    Args:
        settings: All that shapes the results. A resumed run needs the same.
        cleanup: Closes the output.
    """

    def __init__(
        self,
        files: Files,
        schema: Schema,
        settings: dict[str, Any],
        seed: int | None,
        stdout: TextIO,
        cleanup: ExitStack,
    ) -> None:
        if files.resume and (files.overwrite or not files.output):
            raise InputError("--resume needs --output, and cannot go with --overwrite.")
        self._kind, self._keeps_lines = files.output_kind, schema.is_prose
        rows, inputs = open_rows(files, schema)
        _refuse_output_over_input(files, inputs)
        self._copied_columns: list[str] = []
        if self._kind in TABLES:
            may_vary = files.input_kind in ("json", "jsonl")
            self._copied_columns, rows = find_columns(rows, may_vary=may_vary)

        settings = settings | {"format": self._kind, "columns": self._copied_columns}
        settings |= {} if is_random(seed) else {"seed": seed}
        progress = Progress(version=OUTPUT_VERSION, settings=settings, seed=run_seed(seed))
        self._output: Stream | Journal | CaptionFolder
        if files.source and files.output_folder:
            self._output = CaptionFolder(files, files.source, files.output_folder)
        elif files.output:
            self._output = Journal(files, files.output, progress, cleanup)
            progress = self._output.progress
        else:
            self._output = Stream(stdout)
        self.seed, self.earlier_bad_rows = progress.seed, progress.bad_rows

        self._due = self._output.due(rows)
        self.is_finished = progress.finished_bytes is not None and not self.next_rows(1)

    def next_rows(self, most: int) -> list[Row]:
        """A look ahead, which takes no row out of the run."""
        ahead = list(islice(self._due, most))
        self._due = chain(ahead, self._due)
        return [row for _, row in ahead]

    def batches(self, task: Task) -> Iterator[list[Row]]:
        """Yields each batch of rows once it is written."""
        formatter = Formatter(
            self._kind, task.columns, self._copied_columns, keeps_lines=self._keeps_lines
        )
        self._output.begin(formatter)
        # A resumed run makes the same batches as an unbroken one, so it gives the same results.
        while batch := dict(islice(self._due, task.rows_per_batch)):
            good, prepared = [], []
            for index, row in batch.items():
                try:
                    if row.fault is None:
                        prepared.append(task.prepare(index, row))
                        good.append(row)
                except ValueError as error:
                    row.fault = str(error)
            task.run(good, prepared)
            self._output.write(rows := list(batch.values()))
            yield rows
        self._output.finish()


def _refuse_output_over_input(files: Files, inputs: list[os.stat_result]) -> None:
    """By the files' identities, so that no link or other spelling of a path gets past."""
    source, output = files.source, files.output
    if output is None:
        return
    if source and files.is_captions and output.resolve().is_relative_to(source.resolve()):
        raise InputError(f"{output} is in the input folder. Write to another place.")
    inputs = inputs + [path.stat() for path in files.other_inputs if path.exists()]
    for path in [] if files.output_folder else [output, progress_path(output)]:
        written = path.stat() if path.exists() else None
        if written and any(os.path.samestat(written, each) for each in inputs):
            raise InputError(f"{path} is also an input. Write to another file.")
