"""Runs the command line and the examples."""

import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.engine import engine_env
from tokendock import cli

ROOT = Path(__file__).parents[1]


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(capfd, monkeypatch):
    """Runs `tokendock ...` in this process, which saves importing torch each time."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["tokendock", *map(str, arguments)])
        monkeypatch.setattr(cli.logging.getLogger("tokendock"), "handlers", [])
        capfd.readouterr()
        with pytest.raises(SystemExit) as ending:
            cli.main()
        return Outcome(ending.value.code, *capfd.readouterr())

    return run


def run_python(*arguments, stdin="", **env):
    """The output of a new interpreter, which must succeed."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env=engine_env(**env),
        timeout=600,
        input=stdin,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return Outcome(0, done.stdout, done.stderr)
