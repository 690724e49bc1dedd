"""`tokendock check`"""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, TextIO

from typer import Exit, Option

from tokendock.cli.arguments import Model, Python, Revision, TrustRemoteCode
from tokendock.cli.terminal import end_cleanly_on_signals, printable, reserved_stdout

if TYPE_CHECKING:
    from tokendock.check.findings import Finding, Report

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "bold red", "skip": "dim"}


def check(
    model: Model,
    mode: Annotated[
        str, Option(help="dart, mitre, logos, tiktoken, sentencepiece or hf.")
    ] = "auto",
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
    revision: Revision = None,
    tokenizer: Annotated[
        str | None, Option(help="Where the tokenizer is, if not with the model.")
    ] = None,
    trust_remote_code: TrustRemoteCode = False,
    python: Python = None,
) -> None:
    """Test a model's tokenizer. Exits with 1 if a check fails, and 2 if it does not load."""
    end_cleanly_on_signals()
    with reserved_stdout() as stdout:
        from tokendock.check import check_model

        report = check_model(
            model,
            mode,
            revision,
            tokenizer_path=tokenizer,
            trust_remote_code=trust_remote_code,
            python=python,
        )
        if as_json:
            print(json.dumps(asdict(report) | {"passed": report.passed}, indent=2), file=stdout)
        else:
            _print_table(report, stdout)
    raise Exit(0 if report.passed else 1)


def _print_table(report: "Report", stdout: TextIO) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    def cell(finding: "Finding | None") -> Text:
        if finding is None:
            return Text()
        status = (f"{finding.status:5}", _COLOURS[finding.status])
        return Text.assemble(status, printable(finding.detail))

    shown = {"tokendock": report.mode != "hf", "stock": report.stock_error is None}
    columns = [name for name, wanted in shown.items() if wanted]
    table = Table("check", *columns, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in report.checks:
        table.add_row(row.name, *(cell(getattr(row, column)) for column in columns))

    print(printable(f"{report.model}: {report.mode} mode"), file=stdout)
    Console(file=stdout).print(table)
    if report.stock_error:
        print(printable(f"The stock tokenizer does not load: {report.stock_error}\n"), file=stdout)
    verdict = "The tokenizer passed." if report.passed else "Failed."
    if report.command:
        verdict += f" Serve it with:\n\n  {report.command}"
    elif report.obstacles:
        verdict += " vLLM would not start:\n" + "".join(f"\n  {each}" for each in report.obstacles)
    print(printable(verdict), file=stdout)
