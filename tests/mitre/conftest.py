import json
import runpy

import pytest

import tokendock
from tests.commands import command
from tests.mitre import builders
from tests.shared import shared_path

__all__ = ["command"]


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return builders.write_model(tmp_path_factory.mktemp("mitre-model"))


@pytest.fixture(scope="session")
def authors(tmp_path_factory):
    """A random model, and what the authors' own code generates with it."""
    folder = shared_path("assets/mitre-model")
    model = runpy.run_path(str(folder / "make_model.py"))["write"](
        tmp_path_factory.mktemp("authors")
    )
    return model, json.loads((folder / "expected.json").read_bytes())


@pytest.fixture
def echo(monkeypatch):
    """An engine that copies its source, so that a test can see what it was given."""

    class Echo:
        batch_size, positions, left = 2, 48, 99
        seen = []  # noqa: RUF012

        def __init__(self, model, **options):
            self.decode = tokendock.load(model).decode

        def run(self, sources, beam):
            Echo.left -= 1
            if Echo.left < 0:
                raise OSError("Killed.")
            Echo.seen += [self.decode(ids, skip_special_tokens=True) for ids in sources]
            return [ids[1:-1] if ids.count(ids[1]) > 20 else ids[1:] for ids in sources]

    monkeypatch.setattr("tokendock.offline.backends.mitre.MitreEngine", Echo)
    return Echo


@pytest.fixture
def translate(command, echo, model):
    return lambda *arguments: command("translate", model, "--to=de", *arguments)
