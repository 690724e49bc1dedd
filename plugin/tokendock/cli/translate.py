"""`tokendock translate`"""

from typing import Annotated

from typer import Argument, Option

from tokendock.cli.arguments import Model, Revision
from tokendock.cli.batches import run_command
from tokendock.cli.files import (
    Files,
    Input,
    InputFormat,
    Output,
    OutputFormat,
    Overwrite,
    Resume,
    format_of,
)
from tokendock.errors import InputError


def translate(
    model: Model,
    texts: Annotated[list[str] | None, Argument(help="Without any, --input or stdin.")] = None,
    to: Annotated[str | None, Option(help="The target language, such as de or ja.")] = None,
    source: Input = None,
    output: Output = None,
    input_format: InputFormat = None,
    output_format: OutputFormat = None,
    beam: Annotated[int, Option(min=1, max=19, help="1 is greedy. MITRE's authors use 5.")] = 1,
    resume: Resume = False,
    overwrite: Overwrite = False,
    revision: Revision = None,
) -> None:
    """Translate with a MITRE model. One line in gives one line out.

    A row of CSV or JSON Lines may name its own language, as `to`. The exit status is 1 if some
    rows were bad, and 2 if the run could not start.
    """
    from tokendock.formats.sentencepiece.mitre import checked_language
    from tokendock.offline import Translator
    from tokendock.offline.tasks import TEXT_ROWS, TranslationTask

    if to is None and format_of(source, input_format) == "text":
        raise InputError("Give --to, the language to translate into.")
    to = to and checked_language(to.lower())

    def start(_: int) -> TranslationTask:
        return TranslationTask(Translator(model, revision=revision), to, beam)

    files = Files(texts or [], source, input_format, output, output_format, resume, overwrite)
    run_command(
        files, TEXT_ROWS, start, {"model": model, "revision": revision, "to": to, "beam": beam}
    )
