import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.dart import reference
from tokendock.dart import DartOptions
from tokendock.engines.transformers import DartLogitsProcessor

PROMPTS = ["<|bos|>", "<|bos|><copyright>touhou</copyright><character>", "<|bos|><general>red hair"]
OPTIONS = DartOptions(ban="*dress", one_of=["* hair"], min_tags=3, max_tags=6)


@pytest.fixture(scope="module")
def model(v2_model):
    return AutoModelForCausalLM.from_pretrained(v2_model)


def generate(model, tokenizer, prompts, processor, **settings):
    """Pairs of a prompt's index and an output."""
    torch.manual_seed(0)
    inputs = tokenizer(prompts, padding=True, padding_side="left", return_tensors="pt")
    outputs = model.generate(**inputs, logits_processor=[processor], max_new_tokens=30, **settings)
    outputs = outputs[:, inputs["input_ids"].shape[1] :].tolist()
    return [(row * len(prompts) // len(outputs), output) for row, output in enumerate(outputs)]


@pytest.mark.parametrize(
    "settings",
    [
        {"do_sample": False},
        {"do_sample": True, "num_return_sequences": 3},
        {"num_beams": 4, "num_return_sequences": 4},
        {"num_beams": 3, "do_sample": True},
    ],
)
def test_padded_batches_obey_the_rules_with_one_processor_reused(model, v2, settings):
    options = [OPTIONS, None, DartOptions(max_tags=1)]
    processor = DartLogitsProcessor(v2, options)
    for prompts in (PROMPTS, PROMPTS[::-1], [PROMPTS[2]] * 3):
        for index, output in generate(model, v2, prompts, processor, **settings):
            assert not reference.violations(
                v2.rules, v2.encode(prompts[index]), output, options[index]
            )


def test_a_longer_prompt_starts_the_count_again(model, v2):
    processor = DartLogitsProcessor(v2, DartOptions(min_tags=2, max_tags=2))
    for prompt in ("<general>solo", "<general>solo, smile"):
        [(_, output)] = generate(model, v2, [prompt], processor)
        assert output[2:] == v2.encode("</general><|eos|>")


def test_assisted_generation_counts_from_the_given_prompt_length(model, v2):
    prompt = v2.encode(PROMPTS[2])
    processor = DartLogitsProcessor(v2, OPTIONS, prompt_length=len(prompt))
    [(_, output)] = generate(model, v2, PROMPTS[2:], processor, assistant_model=model)
    assert output[-1] == v2.eos_token_id
    assert not reference.violations(v2.rules, prompt, output, OPTIONS)


def test_without_the_processor_the_model_breaks_the_rules(model, v2):
    [(_, output)] = generate(model, v2, PROMPTS[:1], lambda _, scores: scores, do_sample=True)
    assert reference.violations(v2.rules, v2.encode(PROMPTS[0]), output)
