"""Runs the example on the real TensorRT-LLM, wherever that is installed."""

import runpy
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

from tests.dart.builders import TAGS, write_dart, write_model

EXAMPLE = Path(__file__).parents[2] / "examples/trtllm_dart.py"


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU and TOKENDOCK_TEST_GPU=1")
@pytest.mark.skipif(not find_spec("tensorrt_llm"), reason="needs tensorrt_llm")
def test_the_example_gives_valid_tags(tmp_path, capsys):
    model = write_model(write_dart(tmp_path, "v2"), dtype="float16")
    runpy.run_path(EXAMPLE)["main"](str(model))
    lines = dict(line.partition(": ")[::2] for line in capsys.readouterr().out.splitlines())
    tags = lines["tags"].split(", ")
    assert 5 <= len(set(tags)) == len(tags) <= 12
    assert set(tags) <= set(TAGS["general"]) - {"1girl", "solo"}
    assert not any(tag.endswith(" hat") for tag in tags)
    assert sum(tag.endswith(" hair") for tag in tags) <= 1
