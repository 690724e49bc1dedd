"""The CPU engine against transformers' own `generate`, on each of Dart's architectures."""

import copy
import random
import threading

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

import tokendock
from tests.dart import reference
from tests.dart.builders import TAGS, made_up_tags, tie_characters, write_dart
from tokendock.dart import DartOptions
from tokendock.offline.backends.base import Job, Sampling
from tokendock.offline.backends.cpu import ragged, sequences
from tokendock.offline.backends.cpu.linear import PanelLinear
from tokendock.offline.backends.padded import PaddedEngine
from tokendock.offline.backends.transformers import start_engine

SHAPE = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
# Wide weights, so that a wrong position or a missed key changes the tags.
ROTARY = SHAPE | {"intermediate_size": 72, "num_key_value_heads": 2, "initializer_range": 0.2}
MODELS = {
    "mistral": ROTARY | {"sliding_window": 9, "use_cache": False},
    "mixtral": ROTARY | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "llama": ROTARY | {"head_dim": 10, "attention_bias": True, "tie_word_embeddings": True},
    "opt": SHAPE | {"ffn_dim": 70, "word_embed_proj_dim": 40, "init_std": 0.2},
    "gpt2": SHAPE,
}
SAMPLINGS = [Sampling(max_tokens=20), Sampling(0, max_tokens=3), Sampling(0.7, 0.9, 0, 12, 0.01)]


def write(folder, kind="mistral", dtype=torch.bfloat16, padding=11, **keys):
    tags = TAGS | {"general": TAGS["general"] + made_up_tags(300)}
    tokenizer = tokendock.load(write_dart(folder, "v2", tags=tags, edit=tie_characters))
    ids = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 2}
    keys = MODELS[kind] | copy.deepcopy(keys)
    config = AutoConfig.for_model(kind, vocab_size=len(tokenizer) + padding, **ids, **keys)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config)
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.data.normal_(0, 0.2)
    model.to(dtype).save_pretrained(folder)
    return tokenizer


def plain_engine(folder, tokenizer, dtype=torch.float32):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    return PaddedEngine(model.float(), tokenizer)


def varied_jobs(tokenizer, count=24):
    """Prompts that repeat, start one another and stop in any section."""
    rng = random.Random(0)
    options = [
        DartOptions(),
        DartOptions(min_tags=6, ban="*a", one_of=["* hair"]),
        DartOptions(max_tags=0),
        DartOptions(allow="sun, solo", min_tags=5),
        DartOptions(max_tags=4),
    ]
    prompts = [
        tokenizer.build_prompt(["1girl", *rng.sample(TAGS["general"], n)]).token_ids
        for n in (0, 2, 9)
    ]
    prompts += [prompts[2][:length] for length in (1, 2, 12)]
    # Seed 15 has a draw on the edge between two tags, which rounding settles by the CPU.
    return [Job(rng.choice(prompts), rng.choice(options), 100 + seed) for seed in range(count)]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("kind", MODELS)
def test_the_tags_are_those_of_generate_in_float32(tmp_path, kind, dtype):
    tokenizer = write(tmp_path, kind, dtype)
    engine, plain = start_engine(str(tmp_path), tokenizer), plain_engine(tmp_path, tokenizer)
    assert isinstance(engine, PaddedEngine) == (kind == "gpt2")
    jobs = varied_jobs(tokenizer)
    for sampling in SAMPLINGS:
        outputs = engine.run(jobs, sampling)
        assert outputs == plain.run(jobs, sampling)
        for job, output in zip(jobs, outputs, strict=True):
            assert not reference.violations(tokenizer.rules, job.prompt_ids, output, job.options)


def rope(kind, **values):
    scaling = {"rope_type": kind, "factor": 4.0, **values}
    return {"rope_scaling": scaling, "max_position_embeddings": 64}


SHORT = {"original_max_position_embeddings": 16}


@pytest.mark.parametrize(
    ("kind", "keys", "is_ours"),
    [
        ("llama", rope("longrope", short_factor=[1.0] * 5, long_factor=[9.0] * 5) | SHORT, False),
        ("llama", rope("dynamic") | {"max_position_embeddings": 16}, False),
        ("llama", rope("linear"), True),
        ("llama", rope("yarn", **SHORT), True),
        ("llama", rope("llama3", low_freq_factor=1.0, high_freq_factor=4.0, **SHORT), True),
        ("llama", {"sliding_window": 4}, False),
        ("opt", {"sliding_window": 4}, False),
        ("llama", {"attention_chunk_size": 4}, False),
        ("mixtral", {"sliding_window": 4}, True),
    ],
)
def test_an_edited_config_gives_the_tags_of_generate(tmp_path, kind, keys, is_ours):
    tokenizer = write(tmp_path, kind, **keys)
    engine, jobs = start_engine(str(tmp_path), tokenizer), varied_jobs(tokenizer)
    plain = plain_engine(tmp_path, tokenizer)
    assert engine.run(jobs, SAMPLINGS[0]) == plain.run(jobs, SAMPLINGS[0])
    assert isinstance(engine, ragged.RaggedEngine) == is_ours


def test_no_way_of_batching_changes_a_row(tmp_path, monkeypatch):
    tokenizer = write(tmp_path)
    engine, jobs = start_engine(str(tmp_path), tokenizer), varied_jobs(tokenizer)
    together = engine.run(jobs, SAMPLINGS[0])
    assert [engine.run([job], SAMPLINGS[0])[0] for job in jobs] == together
    monkeypatch.setattr(sequences, "TOKENS_PER_PASS", 5)
    monkeypatch.setattr(ragged, "CACHE_BYTES", 50_000)
    assert engine.run(jobs, SAMPLINGS[0]) == together


def test_a_shared_start_and_a_forced_token_are_not_computed(tmp_path):
    tokenizer = write(tmp_path)
    engine, prompt = start_engine(str(tmp_path), tokenizer), tokenizer.build_prompt("sun").token_ids
    passes = []
    engine._body.embed_tokens.register_forward_hook(
        lambda _, ids, __: passes.append(ids[0].numel())
    )
    outputs = engine.run([Job(prompt, DartOptions(max_tags=1), n) for n in range(9)], Sampling())
    assert passes == [len(prompt)] and {len(output) for output in outputs} <= {2, 3}


def test_a_dtype_rounds_the_weights_alone_and_a_config_cannot(tmp_path):
    tokenizer = write(tmp_path, dtype=torch.float32)
    config = tmp_path / "config.json"
    config.write_text(config.read_text().replace('"float32"', '"bfloat16"'))
    jobs, found = varied_jobs(tokenizer), []
    for options in ({}, {"dtype": "bfloat16"}, {"dtype": "float16"}):
        found.append(start_engine(str(tmp_path), tokenizer, **options).run(jobs, SAMPLINGS[0]))
        assert found[-1] == plain_engine(tmp_path, tokenizer, **options).run(jobs, SAMPLINGS[0])
    assert found[0] != found[1]


def test_weights_may_be_large_or_in_shards(tmp_path, monkeypatch):
    jobs = varied_jobs(tokenizer := write(tmp_path))
    monkeypatch.setattr("tokendock.formats.files.MAX_FILE_BYTES", 1000)
    expected = start_engine(str(tmp_path), tokenizer).run(jobs, SAMPLINGS[0])
    model = AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.bfloat16)
    model.save_pretrained(tmp_path / "shards", max_shard_size="50KB")
    assert start_engine(str(tmp_path / "shards"), tokenizer).run(jobs, SAMPLINGS[0]) == expected


def test_a_model_narrower_than_its_tokenizer_gives_only_its_own_ids(tmp_path):
    tokenizer = write(tmp_path, padding=-100)
    outputs = start_engine(str(tmp_path), tokenizer).run(varied_jobs(tokenizer), SAMPLINGS[0])
    assert max(map(max, outputs)) < len(tokenizer) - 100


@pytest.mark.parametrize("kind", ["mistral", "gpt2"])
def test_logits_that_are_not_finite_are_an_error(tmp_path, kind):
    tokenizer = write(tmp_path, kind)
    model = AutoModelForCausalLM.from_pretrained(tmp_path)
    model.get_input_embeddings().weight.data[0] = torch.nan
    model.save_pretrained(tmp_path)
    job = Job([0, tokenizer.convert_tokens_to_ids("<general>")], DartOptions(), 0)
    with pytest.raises(ValueError, match="not finite"):
        start_engine(str(tmp_path), tokenizer).run([job], Sampling())


def test_threads_may_share_an_engine_and_keep_torchs_thread_count(tmp_path):
    tokenizer, threads, found = write(tmp_path), torch.get_num_threads(), []
    engine, jobs = start_engine(str(tmp_path), tokenizer), varied_jobs(tokenizer)
    expected = engine.run(jobs, SAMPLINGS[0])
    workers = [
        threading.Thread(target=lambda: found.append(engine.run(jobs, SAMPLINGS[0]))) for _ in "abc"
    ]
    for step in (threading.Thread.start, threading.Thread.join):
        for worker in workers:
            step(worker)
    assert found == [expected] * 3 and torch.get_num_threads() == threads


@pytest.mark.parametrize(("outputs", "inputs"), [(1, 1), (33, 7), (64, 3072)])
def test_a_rows_product_is_the_same_to_the_bit_in_any_batch_and_storage(outputs, inputs):
    torch.manual_seed(0)
    weight, x = torch.randn(outputs + 32, inputs), torch.randn(50, inputs)
    weight[:outputs] = weight[:outputs].bfloat16()
    narrow, wide = PanelLinear(weight[:outputs]), PanelLinear(weight)
    assert (narrow._weights.dtype, wide._weights.dtype) == (np.int32, np.float32)
    whole = wide(x)
    torch.testing.assert_close(whole, x @ weight.T, atol=1e-3, rtol=1e-4)
    for count in range(1, 14):
        assert torch.equal(narrow(x[-count:]), whole[-count:, :outputs])
