"""The optional folder of real tokenizer files and upstream sources, for tests and benchmarks."""

import importlib.util
import os
import sys
from functools import cache
from pathlib import Path

import pytest

SHARED = Path(os.environ["TOKENDOCK_SHARED"]) if os.environ.get("TOKENDOCK_SHARED") else None


def shared_path(relative):
    if SHARED is None:
        pytest.skip(f"needs {relative}: set TOKENDOCK_SHARED to the folder that holds it")
    return SHARED / relative


@cache
def upstream(name):
    """Imports one of the files that this project replaces, as an oracle or a speed baseline."""
    spec = importlib.util.spec_from_file_location(name, shared_path(f"upstream/{name}.py"))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
