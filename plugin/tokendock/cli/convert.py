"""`tokendock convert`"""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tokendock.cli.arguments import Model, Python, Revision, TrustRemoteCode
from tokendock.cli.terminal import end_cleanly_on_signals, printable


def convert(
    model: Model,
    out: Annotated[Path, Argument(help="A new or empty folder.")],
    trust_remote_code: TrustRemoteCode = False,
    python: Python = None,
    revision: Revision = None,
    time_limit: Annotated[
        float, Option(min=1, help="Seconds for the class to load, or to encode one batch.")
    ] = 120,
) -> None:
    """Run a model's tokenizer class once, and write a folder with no code that gives its ids."""
    from tokendock.convert import convert_model

    end_cleanly_on_signals()
    proof = convert_model(
        model,
        out,
        trust_remote_code=trust_remote_code,
        python=python,
        revision=revision,
        time_limit=time_limit,
    )
    command = ["tokendock", "check", model, "--tokenizer", str(out)]
    command += ["--revision", revision] if revision else []
    print(printable(f"Wrote {out}. It gave the same ids as {proof}."))
    print(printable(f"For the command that serves it, run:\n\n  {shlex.join(command)}"))
