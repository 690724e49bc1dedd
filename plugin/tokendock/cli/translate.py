"""`tokendock translate`"""

from dataclasses import replace
from typing import Annotated, Any

from typer import Argument, Option

from tokendock.cli.arguments import Model, Revision
from tokendock.cli.batches import run_command
from tokendock.cli.files import (
    Field,
    Input,
    InputFormat,
    Output,
    OutputFormat,
    Overwrite,
    Quotes,
    Resume,
)
from tokendock.errors import InputError

_SHORT_SENTENCE_CHARACTERS = 40


def translate(
    model: Model,
    texts: Annotated[list[str] | None, Argument(help="Without any, --input or stdin.")] = None,
    to: Annotated[str | None, Option(help="The target language, such as de or ja.")] = None,
    source_language: Annotated[
        str | None, Option("--from", help="The source language, whose rules end its sentences.")
    ] = None,
    source: Input = None,
    output: Output = None,
    input_format: InputFormat = None,
    output_format: OutputFormat = None,
    field: Field = None,
    quotes: Quotes = None,
    split: Annotated[bool, Option(help="Translate each sentence of a line alone.")] = True,
    beam: Annotated[int, Option(min=1, max=19, help="1 is greedy. MITRE's authors use 5.")] = 1,
    resume: Resume = False,
    overwrite: Overwrite = False,
    revision: Revision = None,
) -> None:
    """Translate with a MITRE model. One line in gives one line out.

    Subtitles keep all but their words. A row of a table or of JSON may name its own language, as
    `to`. The exit status is 1 if some rows were bad, and 2 if the run could not start.
    """
    from tokendock.formats.sentencepiece.mitre import checked_language
    from tokendock.offline.backends.memory import MOST_SEQUENCES
    from tokendock.offline.fields import TEXT_ROWS
    from tokendock.offline.files import KINDS_WITH_FIELDS, Files
    from tokendock.offline.run import Run
    from tokendock.offline.tasks import TranslationTask
    from tokendock.offline.translate import Translator, sentence_rules

    files = Files(
        texts or [], source, input_format, quotes, output, output_format, resume, overwrite
    )
    if to is None and files.input_kind not in KINDS_WITH_FIELDS:
        raise InputError("Give --to, the language to translate into.")
    options: dict[str, Any] = {
        "to": to and checked_language(to.lower()),
        "beam": beam,
        "source_language": sentence_rules(source_language),
        "split": split,
    }

    def start(run: Run) -> TranslationTask:
        # Beams have a cache of their own, which grows with their need.
        rows = run.next_rows(MOST_SEQUENCES) if beam == 1 else []
        sentences = sum(
            1 + len(str(row.fields.get("text"))) // _SHORT_SENTENCE_CHARACTERS for row in rows
        )
        translator = Translator(model, most_sentences=sentences or 1, revision=revision)
        return TranslationTask(translator, **options)

    settings = {"model": model, "revision": revision, **options}
    run_command(files, replace(TEXT_ROWS, chosen=field), start, settings)
