from functools import cache

import httpx
import pytest
from huggingface_hub import snapshot_download

from tests.portable_cpu.models import save_model
from tests.portable_cpu.offline import portable_process


@pytest.fixture(scope="package")
def portable():
    with portable_process() as run:
        yield run


@pytest.fixture(scope="package")
def tiny_model(tmp_path_factory):
    return cache(lambda kind: save_model(kind, tmp_path_factory.mktemp(kind)))


@pytest.fixture
def smollm():
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        return snapshot_download(model, allow_patterns=["*.json", "model.safetensors"])
    except (OSError, httpx.HTTPError) as error:
        pytest.skip(f"needs {model} from the model hub: {error}")
