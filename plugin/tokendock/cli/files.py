"""The input and output flags of a command that works through rows."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option


class Format(StrEnum):
    text = "text"
    csv = "csv"
    tsv = "tsv"
    json = "json"
    jsonl = "jsonl"
    srt = "srt"
    vtt = "vtt"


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
Field = Annotated[
    str | None, Option(help="The column or JSON key that holds the text, such as translation.en.")
]
Quotes = Annotated[
    bool | None,
    Option(
        "--quotes/--no-quotes",
        help="Whether quotes in a table wrap cells, or are text, as in most TSV corpora.",
        show_default=False,
    ),
]
Resume = Annotated[bool, Option("--resume", help="Do only the rows that the output lacks.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output.")]
