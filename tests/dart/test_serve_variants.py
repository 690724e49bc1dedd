"""Servers that need an engine of their own."""

import pytest

import tokendock
from tests.dart import soak
from tests.dart.builders import tie_characters, write_dart, write_model
from tests.dart.llm_job import NGRAM_FLAG
from tests.engine import serve

pytestmark = pytest.mark.engine


def test_the_triton_kernel_with_drafts_and_preemption(v2_model, v2):
    with serve(
        v2_model, *soak.CRAMPED, NGRAM_FLAG, env={"TOKENDOCK_MASK_KERNEL": "triton"}
    ) as server:
        soak.run(server, v2, range(24))
        assert soak.metric(server, "spec_decode_num_draft_tokens")
        assert soak.metric(server, "num_preemptions")


def test_two_replicas_of_two_tensor_parallel_workers(tmp_path):
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    model = write_model(write_dart(tmp_path, "v1", edit=tie_characters), **heads)
    flags = ["--data-parallel-size=2", "--tensor-parallel-size=2", "--api-server-count=1"]
    with serve(model, "--tokenizer-mode=dart", *flags) as server:
        soak.run(server, tokendock.load(model), range(30))
        assert all(soak.metric(server, "generation_tokens", f'engine="{rank}"') for rank in (0, 1))
