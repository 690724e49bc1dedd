import pytest

from tests.commands import command
from tests.dart.conftest import v2, v2_model
from tests.mitre.conftest import echo, model, translate

__all__ = ["command", "echo", "model", "translate", "v2", "v2_model"]


@pytest.fixture
def generate(command, v2_model):
    return lambda *arguments: command("generate", v2_model, "--engine=transformers", *arguments)
