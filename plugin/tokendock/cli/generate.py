"""`tokendock generate`"""

import sys
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

from typer import Argument, Exit, Option

from tokendock.cli.arguments import Allow, Ban, MaxTags, MinTags, Model, OneOf, Revision
from tokendock.cli.terminal import printable, reserved_stdout
from tokendock.errors import InputError

if TYPE_CHECKING:
    from tokendock.offline.journal import Journal, Progress
    from tokendock.offline.rows import Row
    from tokendock.offline.run import Batch


class Format(StrEnum):
    text = "text"
    csv = "csv"
    jsonl = "jsonl"


class Engine(StrEnum):
    auto = "auto"
    vllm = "vllm"
    transformers = "transformers"


_SUFFIXES = {".csv": "csv", ".tsv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}
_BY_SUFFIX = "By default the file's suffix decides, or else text."


def generate(
    model: Model,
    prompts: Annotated[list[str] | None, Argument(help="Without any, --input or stdin.")] = None,
    source: Annotated[Path | None, Option("--input", "-i", help="A file of prompts.")] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="By default, stdout.")] = None,
    input_format: Annotated[Format | None, Option(help=_BY_SUFFIX)] = None,
    output_format: Annotated[Format | None, Option("--format", help=_BY_SUFFIX)] = None,
    n: Annotated[int, Option("-n", min=1, help="Variations of each prompt.")] = 1,
    seed: Annotated[int | None, Option(help="Makes the run repeatable.")] = None,
    escape: Annotated[bool, Option("--escape", help="Escape brackets for image tools.")] = False,
    resume: Annotated[bool, Option("--resume", help="Go on with an unfinished output.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the output.")] = False,
    rating: Annotated[str | None, Option(help="By default, sfw.")] = None,
    copyright: str | None = None,
    character: str | None = None,
    length: Annotated[str | None, Option(help="very_short to very_long.")] = None,
    aspect_ratio: Annotated[str | None, Option(help="ultra_wide to ultra_tall.")] = None,
    identity: Annotated[str | None, Option(help="none, lax or strict.")] = None,
    ban: Ban = None,
    allow: Allow = None,
    one_of: OneOf = None,
    min_tags: MinTags = None,
    max_tags: MaxTags = None,
    temperature: float = 1.0,
    top_p: float = 1.0,
    top_k: Annotated[int, Option(help="0 keeps every token.")] = 100,
    max_tokens: int = 128,
    engine: Annotated[Engine, Option(help="auto is vLLM where it has real kernels.")] = Engine.auto,
    batch_size: Annotated[int | None, Option(min=1, help="Results between two writes.")] = None,
    revision: Revision = None,
) -> None:
    """Expand prompts into tags with a Dart model.

    A row of CSV or JSON Lines may set its own fields and options. The exit status is 1 if some
    rows were bad, and 2 if the run could not start.
    """
    from tokendock.offline import Sampling, TagGenerator
    from tokendock.offline.journal import Journal
    from tokendock.offline.output import Formatter
    from tokendock.offline.run import run_batches

    shared: dict[str, Any] = {
        "rating": rating,
        "copyright": copyright,
        "character": character,
        "length": length,
        "aspect_ratio": aspect_ratio,
        "identity": identity,
        "min_tags": min_tags,
        "max_tags": max_tags,
        "ban": ban or None,
        "allow": allow or None,
        "one_of": one_of or None,
    }
    sampling = Sampling(temperature, top_p, top_k, max_tokens)
    kind = _format_of(output, output_format)
    settings = {"model": model, "revision": revision, "n": n, "format": kind, "escape": escape}
    settings |= {"engine": engine.value, "batch_size": batch_size, **shared, **vars(sampling)}
    rows = _open_rows(prompts or [], source, _format_of(source, input_format))
    if output and source and output.exists() and output.samefile(source):
        raise InputError(f"{output} is the input. Write to another file.")
    progress = _progress(output, settings, seed, resume=resume, overwrite=overwrite)

    with reserved_stdout() as stdout:
        generator = TagGenerator(model, engine=engine.value, sampling=sampling, revision=revision)
        generator.engine.batch_size = batch_size or generator.engine.batch_size
        # A bad flag is one error, and not one for each row.
        generator.prepare(0, "", progress.seed, shared)
        generator.requests_per_batch(n)

        formatter = Formatter(kind, generator.tokenizer.rules.names.values(), escape=escape)
        journal = Journal(output, progress, rows) if output else None
        header = "" if progress.output_bytes else formatter.header()
        batches = run_batches(
            generator,
            rows,
            formatter,
            n=n,
            seed=progress.seed,
            shared=shared,
            first_index=progress.rows,
        )
        bad_rows = progress.bad_rows
        bad_rows += _write(
            header, batches, journal, stdout, len(prompts or ()) or _count_lines(source)
        )
    if bad_rows:
        print(f"Skipped {bad_rows} bad row(s).", file=sys.stderr)
        raise Exit(1)


def _format_of(path: Path | None, given: Format | None) -> str:
    return given.value if given else _SUFFIXES.get(path.suffix.lower() if path else "", "text")


def _open_rows(prompts: list[str], source: Path | None, kind: str) -> "Iterator[Row]":
    from tokendock.offline.rows import from_text, read_rows
    from tokendock.tables import open_text

    if prompts and source:
        raise InputError("Give prompts as arguments or with --input, not both.")
    for prompt in prompts:
        if prompt.lower().endswith((".txt", *_SUFFIXES)):
            raise InputError(f"{prompt} looks like a file. Pass it with --input.")
    if prompts:
        return from_text(prompt.strip() or "," for prompt in prompts)
    if source and str(source) != "-":
        return read_rows(open_text(source), str(source), kind)
    if sys.stdin.isatty():
        raise InputError("Give prompts as arguments, with --input, or on stdin.")
    return read_rows(open_text(sys.stdin.fileno()), "stdin", kind)


def _progress(
    output: Path | None,
    settings: dict[str, Any],
    seed: int | None,
    *,
    resume: bool,
    overwrite: bool,
) -> "Progress":
    from tokendock.offline.generator import new_seed
    from tokendock.offline.journal import Progress, read_progress

    if resume and (overwrite or not output):
        raise InputError("--resume needs --output, and cannot go with --overwrite.")
    if output and output.exists() and not output.is_file():
        raise InputError(f"{output} is not a regular file. Leave out --output to write to stdout.")
    if output and resume and (earlier := read_progress(output)):
        before = earlier.settings | {"seed": earlier.seed}
        for name, value in (settings | {"seed": earlier.seed if seed is None else seed}).items():
            if before.get(name) != value:
                raise InputError(
                    f"The run began with {name} = {before.get(name)!r}, not {value!r}."
                )
        return earlier
    if output and output.exists() and output.stat().st_size and not overwrite:
        if not resume:
            raise InputError(f"{output} exists. Pass --resume to go on with it, or --overwrite.")
        print(f"{output} has no unfinished run, so it is left as it is.", file=sys.stderr)
        raise Exit(0)
    return Progress(settings=settings, seed=new_seed() if seed is None else seed)


def _count_lines(source: Path | None) -> int | None:
    if not (source and source.is_file()):
        return None
    with source.open("rb") as file:
        return sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 20), b""))


def _write(
    header: str,
    batches: "Iterator[Batch]",
    journal: "Journal | None",
    stdout: TextIO,
    lines: int | None,
) -> int:
    """Returns the number of bad rows."""
    from rich.console import Console
    from rich.progress import Progress

    def commit(text: str, rows: "list[Row]", bad_rows: int) -> None:
        if journal:
            journal.commit(text, rows, bad_rows)
        else:
            print(text, end="", file=stdout, flush=True)

    bad_rows = 0
    hidden = not sys.stderr.isatty() or (journal is None and stdout.isatty())
    with Progress(console=Console(stderr=True), disable=hidden, transient=True) as bar:
        task = bar.add_task("Generating", total=lines)
        commit(header, [], 0)
        for batch in batches:
            for line, fault in batch.faults:
                print(f"line {line}: {printable(fault)}", file=sys.stderr)
            commit(batch.text, batch.rows, len(batch.faults))
            bad_rows += len(batch.faults)
            bar.update(task, completed=batch.rows[-1].line)
    if journal:
        journal.finish()
    return bad_rows
