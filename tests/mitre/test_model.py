"""The model equals the authors' code, and a plain reference that also does."""

import json
import random
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.commands import run_python
from tests.mitre import builders
from tests.mitre.reference import EOS
from tests.tokenizers.real_models import classes_python
from tokendock.engines.vllm.mitre.config import MitreConfig
from tokendock.engines.vllm.mitre.registers import similar_lengths
from tokendock.engines.vllm.mitre.weights import checked_weights

CRAMPED = {"max_num_batched_tokens": 24, "max_num_seqs": 16, "async_scheduling": True}
CONFIG = builders.config_of(50)


def test_the_reference_equals_the_authors_code(authors):
    folder, expected = authors
    reference, rows = builders.reference_of(folder), expected["greedy"]
    found = reference.greedy([row["source"] for row in rows], len(rows[0]["ids"]))
    assert [ids for ids, _ in found] == [row["ids"] for row in rows]
    np.testing.assert_allclose(
        [each for _, each in found], [r["logprobs"] for r in rows], atol=1e-4
    )
    source, beams = expected["beam_5"].values()
    found = reference.beams(source, 5, len(beams[0]["ids"]))
    assert found == [(beam["ids"], pytest.approx(beam["logprob"], abs=1e-4)) for beam in beams]


def expected_by_reference(folder):
    """Some sources share a stem of more than a block."""
    reference, rng = builders.reference_of(folder), random.Random(0)
    size = len(reference.table)
    stem = [size - 3, *rng.choices(range(4, size - 24), k=35)]
    sources = [
        [*stem[:cut], rng.randrange(4, 99), EOS] for cut in (1, 2, 7, 14, 15, 20, 34, 36, 36)
    ]
    rows = zip(sources, reference.greedy(sources, 24), strict=True)
    beams = [{"ids": ids, "logprob": total} for ids, total in reference.beams(sources[3], 5, 8)]
    return {
        "greedy": [{"source": s, "ids": ids, "logprobs": logprobs} for s, (ids, logprobs) in rows],
        "beam_5": {"source": sources[3], "beams": beams},
    }


def run_job(folder, expected, tmp_path, **engine_args):
    (file := tmp_path / "expected.json").write_text(json.dumps(expected))
    run_python("-m", "tests.mitre.llm_job", folder, file, json.dumps(engine_args))


@pytest.mark.engine
def test_vllm_equals_the_reference_when_cramped_and_drafting(model, tmp_path):
    drafts = {"method": "ngram", "num_speculative_tokens": 2, "prompt_lookup_max": 2}
    options = {
        "num_gpu_blocks_override": 9,
        "speculative_config": drafts | {"prompt_lookup_min": 1},
    }
    run_job(model, expected_by_reference(model), tmp_path, **CRAMPED, **options)


@pytest.mark.engine
@pytest.mark.parametrize("workers", [1, 2])
def test_vllm_equals_the_authors_code_when_cramped(authors, tmp_path, workers):
    folder, expected = authors
    # A request with no text is refused.
    expected = expected | {"greedy": [row for row in expected["greedy"] if len(row["source"]) > 2]}
    longest = max(len(row["source"]) + len(row["ids"]) for row in expected["greedy"]) + 1
    options = {"max_model_len": longest, "num_gpu_blocks_override": longest // 16 + 3}
    run_job(folder, expected, tmp_path, tensor_parallel_size=workers, **CRAMPED, **options)


def test_a_long_source_pads_no_short_one():
    lengths = np.array([256, *range(2, 60), *[9] * 200])
    groups = list(similar_lengths(lengths))
    assert sorted(np.concatenate(groups)) == list(range(len(lengths))) and len(groups) < 16
    assert sum(len(group) * lengths[group].max() for group in groups) < 1.4 * lengths.sum()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"d_model": None}, "must give d_model"),
        ({"max_position_embeddings": "256"}, "must give max_position_embeddings"),
        ({"decoder_attention_heads": 5}, "decoder_attention_heads do not divide"),
        ({"activation_function": "gelu"}, "activation_function = 'gelu'"),
        ({"tie_word_embeddings": False}, "tie_word_embeddings = False"),
        ({"layernorm_embedding": True}, "has layernorm_embedding, which is not implemented"),
    ],
)
def test_a_config_that_is_not_implemented_is_named(change, message):
    assert MitreConfig(**CONFIG, dropout=0.1, is_encoder_decoder=True).hidden_size == 64
    with pytest.raises(ValueError, match=message):
        MitreConfig(**{key: value for key, value in (CONFIG | change).items() if value is not None})


def test_the_keys_that_transformers_4_saved_are_accepted():
    program = "import transformers; print(transformers.PretrainedConfig().to_json_string(False))"
    saved = json.loads(subprocess.check_output([classes_python(), "-c", program]))
    saved = {key: value for key, value in saved.items() if not key.endswith("s_token_id")}
    assert "add_cross_attention" in saved
    assert MitreConfig(**saved | CONFIG | {"pad_token_id": 1, "is_decoder": True}).d_model == 64


@pytest.mark.engine
def test_the_side_pass_and_the_beams_keep_their_bounds(model):
    run_python("-m", "tests.mitre.bounds_job", model)


@pytest.mark.parametrize("prefix", ["", "decoder.", "model.decoder."])
def test_weights_load_with_any_prefix_and_a_tied_head(prefix):
    weights = {k.replace("decoder.", prefix): w for k, w in builders.random_weights(CONFIG).items()}
    extras = {"lm_head.weight": weights[f"{prefix}embed_tokens.weight"], "decoder.version": None}
    found = list(checked_weights(SimpleNamespace(**CONFIG), (weights | extras).items()))
    assert [prefix + name for name, _ in found] == list(weights)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"decoder.layers.1.self_attn.k_proj.bias": None},
            "lacks decoder.layers.1.self_attn.k_proj.bias",
        ),
        (
            {"decoder.layers.3.fc1.bias": torch.zeros(128)},
            "has decoder.layers.3.fc1.bias, which is no",
        ),
        (
            {"decoder.embed_positions.weight": torch.zeros(9, 64)},
            "embed_positions.weight, which is no",
        ),
        (
            {"decoder.layers.0.fc1.weight": torch.zeros(256, 64)},
            r"fc1.weight has the shape \(256, 64\)",
        ),
        ({"lm_head.weight": torch.zeros(50, 64)}, "lm_head.weight is a second .* not a tied copy"),
    ],
)
def test_a_wrong_weight_is_named(change, message):
    weights = [
        pair for pair in (builders.random_weights(CONFIG) | change).items() if pair[1] is not None
    ]
    with pytest.raises(ValueError, match=message):
        list(checked_weights(SimpleNamespace(**CONFIG), weights))


@pytest.mark.engine
def test_an_engine_that_cannot_work_is_refused_at_start_up(model):
    program = f"""
from types import SimpleNamespace
import pytest
from vllm import EngineArgs, envs
from vllm.platforms import current_platform
from tokendock.engines.vllm.mitre.requests import check_attention, check_engine
with pytest.raises(ValueError, match="needs --tokenizer-mode mitre"):
    EngineArgs({str(model)!r}, tokenizer_mode="hf").create_model_config()
config = EngineArgs({str(model)!r}).create_engine_config()
check_engine(config)
type(current_platform).uses_standalone_cpu_model_runner = lambda _: True
with pytest.raises(ValueError, match="cannot run with the standalone CPU runner"):
    check_engine(config)
from vllm.v1.attention.backends.registry import AttentionBackendEnum
for name in ("ROCM_ATTN", "ROCM_AITER_FA", "TURBOQUANT", "CUSTOM", "A_LATER_ONE"):
    members = dict(forward_includes_kv_cache_update=False, get_name=lambda: name)
    backend = type("Backend", (), members)
    with pytest.raises(ValueError, match=name):
        check_attention(backend)
for name in ("TRITON_ATTN", "FLEX_ATTENTION"):
    check_attention(AttentionBackendEnum[name].get_class())
print("refused")
"""
    assert "refused" in run_python("-c", program).out
