"""A Dart model starts only with settings under which the mask holds."""

from types import SimpleNamespace

import pytest

from tests.dart.builders import write_dart
from tests.trtllm.stand_in import KvCacheConfig, OldKvCacheConfig, Policy
from tokendock.engines.trtllm import Tokenizer


def drafting(in_one_model):
    return SimpleNamespace(spec_dec_mode=SimpleNamespace(use_one_engine=lambda: in_one_model))


UNSAFE = {
    "MAX_UTILIZATION can pause": {"policy": Policy.MAX_UTILIZATION},
    "v2 can pause": {"kv_cache_config": KvCacheConfig(use_kv_cache_manager_v2=True)},
    "one-model drafting": {"speculative_config": drafting(True)},
    "only the first beam": {"max_beam_width": 2},
}


@pytest.fixture(scope="module")
def dart(tmp_path_factory):
    return write_dart(tmp_path_factory.mktemp("dart"))


def start(engine, folder, **settings):
    return engine.llm.BaseLLM(lambda: Tokenizer.from_pretrained(folder), **settings).workers_args


def test_the_defaults_become_safe(engine, dart):
    found = start(engine, dart)
    assert found["guided_decoding_backend"] == "xgrammar"
    assert found["kv_cache_config"].use_kv_cache_manager_v2 is False


def test_safe_settings_stay(engine, dart):
    settings = {
        "guided_decoding_backend": "llguidance",
        "kv_cache_config": OldKvCacheConfig(),
        "max_beam_width": 1,
    }
    found = start(engine, dart, speculative_config=drafting(False), **settings)
    assert settings.items() <= found.items()


@pytest.mark.parametrize("cause", UNSAFE)
def test_an_unsafe_setting_stops_only_a_dart_model(engine, dart, folders, cause):
    with pytest.raises(ValueError, match=cause):
        start(engine, dart, **UNSAFE[cause])
    assert start(engine, folders("bpe"), **UNSAFE[cause])["guided_decoding_backend"] is None
