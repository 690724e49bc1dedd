from functools import cache

import pytest

import tokendock
from tests.tokenizers.cases import CASES
from tokendock.formats.learning import aimed


def pytest_generate_tests(metafunc):
    """A test with a `case` runs over the whole table, or the rows that its `where` accepts."""
    if "case" in metafunc.fixturenames:
        cases = list(filter(getattr(metafunc.function, "where", None), CASES))
        metafunc.parametrize("case", cases, ids=[case.name for case in cases])


@pytest.fixture(autouse=True)
def fewer_code_points(request, monkeypatch):
    """A Python class takes up to 20 seconds over all of them, so most tests give it a sample."""
    if not request.node.get_closest_marker("every_code_point"):
        every = aimed.every_code_point
        monkeypatch.setattr(aimed, "every_code_point", lambda: every()[:32] + every()[32::64])


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    return cache(lambda case: case.write(tmp_path_factory.mktemp(case.name)))


@pytest.fixture
def folder(case, folder_of):
    """Shared between tests, so not to be changed."""
    return folder_of(case)


_load = cache(tokendock.load)


@pytest.fixture
def tok(case, folder):
    """Shared between tests, so not to be changed."""
    return _load(folder, case.mode)


@pytest.fixture
def served(case, folder):
    """The tokenizer as vLLM loads it."""
    return _load_in_vllm(str(folder), case.mode)


@cache
def _load_in_vllm(folder, mode):
    pytest.importorskip("vllm")
    from vllm.plugins import load_general_plugins
    from vllm.tokenizers import get_tokenizer

    load_general_plugins()
    return get_tokenizer(folder, tokenizer_mode=mode)
