"""Models in vLLM under its defaults, which on a GPU are compilation, CUDA graphs and 16 bits.

scripts/gpu runs each in a process of its own. The file's name keeps them out of scripts/test.
"""

import random

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

import tokendock
from tests.dart import reference, soak
from tests.dart.builders import TAGS, made_up_tags, tie_characters, write_dart
from tests.engine import has_gpu
from tests.mitre.builders import config_of, random_weights
from tests.mitre.reference import EOS, Reference
from tests.tokenizers.builders import write_json, write_mitre
from tokendock.dart import DartOptions
from tokendock.offline import Sampling, TagGenerator, Translator
from tokendock.offline.backends.base import Job

SHAPE = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
ROTARY = SHAPE | {"intermediate_size": 256, "num_key_value_heads": 1, "sliding_window": None}
DART = {
    "v1": ("v1", "opt", SHAPE | {"ffn_dim": 256, "word_embed_proj_dim": 128}),
    "v2": ("v2", "mistral", ROTARY),
    "mixtral": ("v2", "mixtral", ROTARY | {"num_local_experts": 4, "num_experts_per_tok": 2}),
}
BEAM, STEPS = 5, 12


@pytest.mark.parametrize("name", DART)
def test_dart(name, tmp_path):
    version, kind, shape = DART[name]
    tags = TAGS | {"general": TAGS["general"] + made_up_tags(1200 if has_gpu() else 100)}
    tokenizer = tokendock.load(write_dart(tmp_path, version, tags=tags, edit=tie_characters))
    ids = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 2, "max_position_embeddings": 256}
    config = AutoConfig.for_model(kind, vocab_size=len(tokenizer) + 11, **ids, **shape)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(tmp_path)

    # The portable platform has no mixture of experts.
    engine = "transformers" if kind == "mixtral" and not has_gpu() else "vllm"
    generator, rng = TagGenerator(tmp_path, engine=engine), random.Random(0)
    jobs = []
    for seed in range(200 if has_gpu() else 24):
        # These must give each open tag once, so they also show a tag that is wrongly closed.
        exhaustive = DartOptions(allow=rng.sample(tags["general"], 12), min_tags=99)
        options = soak.random_options(rng) if seed % 2 else exhaustive
        jobs.append(Job(soak.random_prompt(rng, tokenizer), options, seed))
    sampling = Sampling(top_k=0, max_tokens=24)
    outputs = generator.engine.run(jobs, sampling) + generator.engine.run(jobs[:1], sampling)
    for job, output in zip([*jobs, jobs[0]], outputs, strict=True):
        assert not reference.violations(tokenizer.rules, job.prompt_ids, output, job.options)
    print(f"\nFound: {sum(map(len, outputs)):,} tokens on {engine}, all allowed")


def test_mitre(tmp_path):
    """16 bits change the greedy path, so the reference follows the engine's own tokens."""
    from vllm import SamplingParams

    size, rng = len(tokendock.load(write_mitre(tmp_path))), random.Random(0)
    shape = {"d_model": 256, "decoder_ffn_dim": 512, "decoder_layers": 3}
    config = config_of(size, 96, decoder_attention_heads=4, **shape) | {"dtype": "bfloat16"}
    write_json(tmp_path / "config.json", config)
    weights = {name: each.bfloat16() for name, each in random_weights(config, 0.1).items()}
    save_file(weights, tmp_path / "model.safetensors")
    exact = Reference(
        {k: w.float() for k, w in load_file(tmp_path / "model.safetensors").items()}, 4
    )
    rounded = Reference(weights, 4)

    engine = Translator(tmp_path, dtype="bfloat16").engine
    lengths = [rng.randint(1, 80) for _ in range(48 if has_gpu() else 8)]
    sources = [[size - 3, *rng.choices(range(4, size - 24), k=n), EOS] for n in lengths]
    params = SamplingParams(temperature=0, max_tokens=STEPS, logprobs=5, ignore_eos=True)
    errors, fair_errors = [], []
    for _ in range(2):  # The second time, from cached blocks.
        results = engine.llm.generate([{"prompt_token_ids": each} for each in sources], params)
        for source, result in zip(sources, results, strict=True):
            [output] = result.outputs
            true, near = (each.along(source, list(output.token_ids)) for each in (exact, rounded))
            for at, step in enumerate(output.logprobs):
                errors += [abs(each.logprob - true[at, id_]) for id_, each in step.items()]
                fair_errors += [abs(near[at, id_] - true[at, id_]) for id_ in step]
    # The tolerance is what the same type costs the reference itself.
    errors, fair_errors = torch.tensor(errors), torch.tensor(fair_errors)
    assert errors.mean() < 2 * fair_errors.mean() and errors.max() < 3 * fair_errors.max()

    def mean_logprob(source, target):
        return exact.along(source, target)[range(len(target)), target].mean()

    targets = engine.search(sources, [STEPS] * len(sources), BEAM)
    best = [exact.beams(source, BEAM, STEPS, ends=True)[0][0] for source in sources]
    ours, theirs = (sum(map(mean_logprob, sources, each)) / len(best) for each in (targets, best))
    assert ours > theirs - fair_errors.max()
    print(
        f"\nFound: logprobs off by {errors.mean():.3f}, and plain torch's {fair_errors.mean():.3f}"
    )
