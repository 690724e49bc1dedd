"""Shows a run through rows on the terminal: its bad rows, its progress bar and its summary."""

import gc
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import Exit

from tokendock.cli.terminal import printable, progress_bar, reserved_stdout

if TYPE_CHECKING:
    from tokendock.offline.fields import Schema
    from tokendock.offline.files import Files
    from tokendock.offline.row import Row
    from tokendock.offline.run import Run, Task


def run_command(
    files: "Files",
    schema: "Schema",
    start: "Callable[[Run], Task]",
    settings: dict[str, Any],
    seed: int | None = None,
) -> None:
    """`start` loads the model. A resumed run needs the same `settings`."""
    from tokendock.offline.run import Run

    with reserved_stdout() as stdout, ExitStack() as cleanup:
        run = Run(files, schema, settings, seed, stdout, cleanup)
        summary, bad_rows = f"{files.output} has every row already.", 0
        if not run.is_finished:
            with _uncollected():
                task = start(run)
            started = time.monotonic()
            is_shown = sys.stderr.isatty() and (files.output is not None or not stdout.isatty())
            results, bad_rows = _report(files, run.batches(task), is_shown=is_shown)
            where = f" to {files.output}" if files.output else ""
            summary = f"Wrote {results:,} result(s){where} in {time.monotonic() - started:.1f} s."
    bad_rows += run.earlier_bad_rows
    _say(summary + (f" {bad_rows:,} bad row(s)." if bad_rows else ""))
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


def _report(files: "Files", batches: "Iterator[list[Row]]", *, is_shown: bool) -> tuple[int, int]:
    """Returns the numbers of results and of bad rows."""
    results = bad_rows = 0
    has_lines = is_shown and files.input_kind != "json"  # An array's rows are numbered by place.
    lines = len(files.arguments) or (_count_lines(files.source) if has_lines else None)
    with progress_bar(lines, is_shown=is_shown) as reach:
        for rows in batches:
            for row in rows:
                for warning in row.warnings:
                    _say(f"warning: {row.place}: {warning}")
                if row.fault is not None:
                    _say(f"{row.place}: {row.fault}")
                    bad_rows += 1
                results += len(row.results)
            reach(rows[-1].line)
    return results, bad_rows


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr)
