"""The files, the journal and the progress bar of a command that works through rows."""

import gc
import os
import secrets
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from enum import StrEnum
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TextIO

from typer import Exit, Option

from tokendock.cli.terminal import printable, progress_bar, reserved_stdout
from tokendock.errors import InputError

if TYPE_CHECKING:
    from tokendock.offline.journal import Progress
    from tokendock.offline.rows import Row, Schema
    from tokendock.offline.run import Batch, Task


class Format(StrEnum):
    text = "text"
    csv = "csv"
    jsonl = "jsonl"


_SUFFIXES = {".csv": "csv", ".tsv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}
_BY_SUFFIX = "By default the file's suffix decides, or else text."

Input = Annotated[
    Path | None, Option("--input", "-i", help="A file, or a folder of captions. By default, stdin.")
]
Output = Annotated[
    Path | None,
    Option("--output", "-o", help="A file, or a folder for a folder. By default, stdout."),
]
InputFormat = Annotated[Format | None, Option(help=_BY_SUFFIX)]
OutputFormat = Annotated[Format | None, Option("--format", help=_BY_SUFFIX)]
Resume = Annotated[bool, Option("--resume", help="Go on with an unfinished output.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output.")]


class Files(NamedTuple):
    arguments: list[str]
    source: Path | None
    input_format: Format | None
    output: Path | None
    output_format: Format | None
    resume: bool
    overwrite: bool

    @property
    def is_captions(self) -> bool:
        return self.source is not None and self.source.is_dir()

    @property
    def output_folder(self) -> Path | None:
        """A folder's results go to a folder, unless the output is named as a file."""
        if not (self.is_captions and self.output):
            return None
        is_file = self.output_format or self.output.suffix.lower() in (".txt", *_SUFFIXES)
        return self.output if self.output.is_dir() or not is_file else None


def format_of(path: Path | None, given: Format | None) -> str:
    return given.value if given else _SUFFIXES.get(path.suffix.lower() if path else "", "text")


def run_command(
    files: Files,
    schema: "Schema",
    start: "Callable[[int], Task]",
    settings: dict[str, Any],
    seed: int | None = None,
) -> None:
    """`start` loads the model, given the run's seed. A resumed run needs the same `settings`."""
    rows = _open_rows(files, schema)
    if folder := files.output_folder:
        _check_folder(files, folder)
        progress = _new_progress(settings, seed)
    else:
        kind = format_of(files.output, files.output_format)
        progress = _progress(files, settings | {"format": kind}, seed)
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


def _open_rows(files: Files, schema: "Schema") -> "Iterator[Row]":
    from tokendock.offline.rows import from_arguments, from_captions, read_rows
    from tokendock.tables import open_text

    arguments, source, output = files.arguments, files.source, files.output
    if arguments and source:
        raise InputError("Give the input as arguments or with --input, not both.")
    for argument in arguments:
        if argument.lower().endswith((".txt", *_SUFFIXES)):
            raise InputError(f"{argument} looks like a file. Pass it with --input.")
    if arguments:
        return from_arguments(arguments, schema)
    if source and source.is_dir():
        if output and output.resolve().is_relative_to(source.resolve()):
            raise InputError(f"{output} is in the input folder. Write to another place.")
        return from_captions(source, schema)
    is_stdin = source is None or str(source) == "-"
    if is_stdin and sys.stdin.isatty():
        raise InputError("Give the input as arguments, with --input, or on stdin.")
    file = open_text(sys.stdin.fileno() if is_stdin or source is None else source)
    if output and output.exists() and os.path.samestat(os.fstat(file.fileno()), output.stat()):
        raise InputError(f"{output} is the input. Write to another file.")
    name = "stdin" if is_stdin else str(source)
    return read_rows(file, name, format_of(source, files.input_format), schema)


def _progress(files: Files, settings: dict[str, Any], seed: int | None) -> "Progress":
    from tokendock.offline.journal import OUTPUT_VERSION, read_progress

    output, resume, overwrite = files.output, files.resume, files.overwrite
    if resume and (overwrite or not output):
        raise InputError("--resume needs --output, and cannot go with --overwrite.")
    if output and output.exists() and not output.is_file():
        raise InputError(f"{output} is not a regular file. Leave out --output to write to stdout.")
    if output and resume and (earlier := read_progress(output)):
        if earlier.version != OUTPUT_VERSION:
            raise InputError(
                f"Another release began {output}, and wrote other text. Finish it with that "
                "release, or start again with --overwrite."
            )
        before = earlier.settings | {"seed": earlier.seed}
        for name, value in (settings | {"seed": earlier.seed if seed is None else seed}).items():
            if before.get(name) != value:
                raise InputError(
                    f"The run began with {name} = {before.get(name)!r}, not {value!r}."
                )
        return earlier.model_copy(update={"is_resumed": True})
    if output and output.exists() and output.stat().st_size and not overwrite:
        if not resume:
            raise InputError(f"{output} exists. Pass --resume to go on with it, or --overwrite.")
        print(f"{output} has no unfinished run, so it is left as it is.", file=sys.stderr)
        raise Exit(0)
    return _new_progress(settings, seed)


def _new_progress(settings: dict[str, Any], seed: int | None) -> "Progress":
    from tokendock.offline.journal import OUTPUT_VERSION, Progress

    seed = secrets.randbits(31) if seed is None else seed
    return Progress(version=OUTPUT_VERSION, settings=settings, seed=seed)


def _check_folder(files: Files, folder: Path) -> None:
    if files.source and files.source.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{folder} holds the input folder. Write to another place.")
    if files.output_format not in (None, Format.text):
        raise InputError(f"{folder} is a folder, whose files are text. Leave out --format.")
    if files.resume and files.overwrite:
        raise InputError("--resume cannot go with --overwrite.")
    if folder.exists() and any(folder.iterdir()) and not (files.resume or files.overwrite):
        raise InputError(f"{folder} is not empty. Pass --resume to go on with it, or --overwrite.")


def _count_lines(source: Path | None) -> int | None:
    if not (source and source.is_file()):
        return None
    with source.open("rb") as file:
        return sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 20), b""))


def _to_folder(
    files: Files, folder: Path, task: "Task", rows: "Iterator[Row]"
) -> "Iterator[Batch]":
    from tokendock.offline.captions import write_captions
    from tokendock.offline.run import run_batches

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
    from tokendock.offline.output import Formatter
    from tokendock.offline.run import copied, run_batches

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
