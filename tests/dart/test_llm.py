from types import SimpleNamespace

import pytest

from tests.commands import run_python


@pytest.mark.engine
def test_llm_generate_with_drafts_preemption_and_unchecked_options(v2_model):
    done = run_python("-m", "tests.dart.llm_job", v2_model, VLLM_WORKER_MULTIPROC_METHOD="spawn")
    assert "Ending a request whose Dart options are invalid" in done.out + done.err


def test_another_model_loads_and_allocates_nothing():
    program = """
import sys
from types import SimpleNamespace
from tokendock.engines.vllm.processor import DartProcessor
config = SimpleNamespace(model_config=SimpleNamespace(tokenizer_mode="hf"))
processor = DartProcessor(config, req_states=None)
assert not processor.add_request(0, None)
processor.apply_staged_writes()
assert processor.apply("logits", None) == "logits"
assert not [name for name in sys.modules if name.startswith("tokendock.dart.mask")]
"""
    run_python("-c", program)


@pytest.fixture
def config(v2_model):
    from vllm.config import ModelConfig

    from tokendock.engines.vllm import register

    register()
    model = ModelConfig(str(v2_model), tokenizer_mode="dart")
    return SimpleNamespace(model_config=model, speculative_config=None)


def test_the_engines_warm_up_requests_are_left_unmasked(v2):
    import torch
    from vllm import SamplingParams

    from tokendock.engines.vllm.sampler import SamplerMask

    zeros = torch.zeros(1, 1, dtype=torch.int32)
    requests = SimpleNamespace(
        device="cpu",
        max_num_reqs=1,
        vocab_size=len(v2),
        all_token_ids=SimpleNamespace(gpu=zeros),
        prompt_len=SimpleNamespace(np=[0]),
    )
    mask = SamplerMask(v2.rules, requests)
    assert mask.add(0, SamplingParams())
    assert not mask.add(0, SamplingParams.for_sampler_warmup())


def test_an_untested_vllm_is_refused(config, monkeypatch):
    from tokendock.engines.vllm import startup

    monkeypatch.setattr(startup, "__version__", "0.360.1")
    with pytest.raises(ValueError, match=r"tested on vLLM 0\.36, but this is vLLM 0\.360\.1"):
        startup.prepare(config)


@pytest.mark.parametrize("cause", ["standalone CPU runner", "Rust frontend", "forbidden drafts"])
def test_start_up_fails_where_the_mask_would_be_skipped(config, monkeypatch, cause):
    from tokendock.engines.vllm import startup

    assert startup.prepare(config).vocabulary.is_v2
    if cause == "Rust frontend":
        monkeypatch.setattr(startup.envs, "VLLM_USE_RUST_FRONTEND", True)
    elif cause == "forbidden drafts":
        config.speculative_config = SimpleNamespace(rejection_sample_method="synthetic")
    else:
        platform = type(startup.current_platform)
        monkeypatch.setattr(platform, "uses_standalone_cpu_model_runner", lambda _: True)
    with pytest.raises(ValueError, match=f"mask would not hold.*{cause}"):
        startup.prepare(config)
