"""Runs the manual's commands and Python blocks on a small model."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.commands import ROOT, run_python
from tests.dart.conftest import v2_model
from tests.engine import engine_env

__all__ = ["v2_model"]

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The other tests and the scripts run these, or they need an engine that is not here.
RUN_ELSEWHERE = ("pip ", "scripts/", "curl ", "trtllm-serve ", "vllm serve", "TOKENDOCK_PORTABLE")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def with_model(text, model):
    return re.sub(r"p1atdev/dart-v2-sft|\bMODEL\b", str(model), text)


@pytest.mark.parametrize("name", ["modes", "offline", "rules"])
def test_shell_commands(name, v2_model, tmp_path):
    lines = "".join(blocks(ROOT / f"docs/{name}.md", "sh")).splitlines()
    script = "\n".join(line for line in lines if not line.startswith(RUN_ELSEWHERE))
    assert "tokendock " in script
    environment = engine_env()
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
    command = ["bash", "-e", "-c", with_model(script, v2_model)]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("name", ["dart", "modes", "offline"])
def test_python_blocks(name, v2_model):
    program = "\n".join(blocks(ROOT / f"docs/{name}.md", "python"))
    assert "tokendock" in program
    run_python("-c", with_model(program, v2_model))


def test_vllm_takes_every_serve_command():
    commands = [
        shlex.split(line.partition("vllm serve ")[2])
        for page in PAGES
        for line in "".join(blocks(page, "sh")).splitlines()
        if "vllm serve " in line
    ]
    assert len(commands) >= 3
    program = f"""
from vllm.entrypoints.cli.serve import make_arg_parser
from vllm.utils.argparse_utils import FlexibleArgumentParser
parser = make_arg_parser(FlexibleArgumentParser())
for command in {commands!r}:
    parser.parse_args(command)
"""
    run_python("-c", program)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https://)([^)#]+)", page.read_text())
    assert not [link for link in links if not (page.parent / link).exists()]
