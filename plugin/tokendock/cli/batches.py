"""Runs a command that works through rows: its writes, its progress bar and its summary."""

import gc
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from typer import Exit

from tokendock.cli.files import (
    Files,
    check_folder,
    format_of,
    open_rows,
)
from tokendock.cli.terminal import printable, progress_bar, reserved_stdout

if TYPE_CHECKING:
    from tokendock.offline.journal import Progress
    from tokendock.offline.read import Row, Schema
    from tokendock.offline.run import Batch, Task


def run_command(
    files: Files,
    schema: "Schema",
    start: "Callable[[int], Task]",
    settings: dict[str, Any],
    seed: int | None = None,
) -> None:
    """`start` loads the model, given the run's seed. A resumed run needs the same `settings`."""
    from tokendock.offline.journal import file_progress, new_progress

    rows = open_rows(files, schema)
    if folder := files.output_folder:
        check_folder(files, folder)
        progress = new_progress(settings, seed)
    else:
        kind = format_of(files.output, files.output_format)
        flags = {"resume": files.resume, "overwrite": files.overwrite}
        if not (found := file_progress(files.output, settings | {"format": kind}, seed, **flags)):
            print(f"{files.output} has no unfinished run, so it is left as it is.", file=sys.stderr)
            raise Exit(0)
        progress = found
    bad_rows = progress.bad_rows
    with reserved_stdout() as stdout:
        with _uncollected():
            task = start(progress.seed)
        started = time.monotonic()
        if folder:
            written = _to_folder(files, folder, task, rows)
        else:
            written = _to_file(files, schema, task, rows, progress, stdout)
        is_shown = sys.stderr.isatty() and (files.output is not None or not stdout.isatty())
        results, new_bad_rows = _report(files, written, is_shown=is_shown)
    bad_rows += new_bad_rows
    where = f" to {files.output}" if files.output else ""
    summary = f"Wrote {results:,} result(s){where} in {time.monotonic() - started:.1f} s."
    print(printable(summary + (f" {bad_rows:,} bad row(s)." if bad_rows else "")), file=sys.stderr)
    raise Exit(1 if bad_rows else 0)


@contextmanager
def _uncollected() -> Iterator[None]:
    """Looking for garbage among modules that stay to the end takes a fifth of the start."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _count_lines(source: Path | None) -> int | None:
    if not (source and source.is_file()):
        return None
    with source.open("rb") as file:
        return sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 20), b""))


def _to_folder(
    files: Files, folder: Path, task: "Task", rows: "Iterator[Row]"
) -> "Iterator[Batch]":
    from tokendock.offline.run import run_batches
    from tokendock.offline.write.captions import write_captions

    def is_due(row: "Row") -> bool:
        return not (files.resume and (folder / row.fields["id"]).exists())

    for batch in run_batches(task, (each for each in enumerate(rows) if is_due(each[1]))):
        write_captions(folder, batch, replace=files.overwrite)
        yield batch


def _to_file(
    files: Files,
    schema: "Schema",
    task: "Task",
    rows: "Iterator[Row]",
    progress: "Progress",
    stdout: TextIO,
) -> "Iterator[Batch]":
    from tokendock.offline.journal import Journal
    from tokendock.offline.run import copied, run_batches
    from tokendock.offline.write import Formatter

    head = list(islice(rows, task.rows_per_batch))
    others = next((copied(row, task.columns) for row in head if not row.fault), {})
    kind = format_of(files.output, files.output_format)
    formatter = Formatter(kind, [*task.columns, *others], keeps_lines=schema.is_prose)
    rows = chain(head, rows)
    if files.output is None:
        print(formatter.header(), end="", file=stdout, flush=True)
        for batch in run_batches(task, enumerate(rows)):
            print(*map(formatter.lines, batch.records), sep="", end="", file=stdout, flush=True)
            yield batch
        return
    may_exist = files.overwrite or progress.is_resumed
    with closing(Journal(files.output, progress, rows, may_exist=may_exist)) as journal:
        journal.commit("" if progress.output_bytes else formatter.header(), [], 0)
        # Batches begin at the same rows in a resumed run, so the model sees the same tensors.
        for batch in run_batches(task, enumerate(rows, progress.rows)):
            text = "".join(map(formatter.lines, batch.records))
            journal.commit(text, batch.rows, len(batch.faults))
            yield batch
        journal.finish()


def _report(files: Files, written: "Iterator[Batch]", *, is_shown: bool) -> tuple[int, int]:
    """Returns the numbers of results and of bad rows."""
    results = bad_rows = 0
    lines = len(files.arguments) or _count_lines(files.source)
    with progress_bar(lines, is_shown=is_shown) as reach:
        for batch in written:
            for row, fault in batch.faults:
                place = row.fields["id"] if files.is_captions else f"line {row.line}"
                print(printable(f"{place}: {fault}"), file=sys.stderr)
            results += sum(map(len, batch.records))
            bad_rows += len(batch.faults)
            reach(batch.rows[-1].line)
    return results, bad_rows
