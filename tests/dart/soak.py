"""Sends a bounded mix of good, bad and cancelled requests to a server on loopback."""

import random
import tempfile
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import openai
import psutil

import tokendock
from tests.dart import reference, stalls
from tests.dart.builders import TAGS, tie_characters, write_dart, write_full_size, write_model
from tests.engine import serve
from tokendock.dart import DartOptions

# Too few blocks for the requests that may run at once, and too few tokens a step for their prompts.
CRAMPED = [
    "--tokenizer-mode=dart",
    "--async-scheduling",
    "--enable-prefix-caching",
    "--max-model-len=128",
    "--max-num-seqs=16",
    "--max-num-batched-tokens=24",
    "--block-size=16",
    "--num-gpu-blocks-override=14",
]
BAD = [
    {"vllm_xargs": {"dart_bam": "solo"}},
    {"vllm_xargs": {"dart_min_tags": 9, "dart_max_tags": 1}},
    {"vllm_xargs": {"dart_ban": [1.5]}},
    {"vllm_xargs": {"dart_one_of": ["solo"] * 99}},
    {"min_tokens": 5},
    {"structured_outputs": {"regex": "[a-z]+"}},
]
MAX_GROWTH = 0.02
MAX_DELAY = 0.25


def random_prompt(rng, tokenizer):
    tags = rng.sample(TAGS["general"], rng.randint(0, 25)) + rng.sample(TAGS["copyright"], 2)
    ids = tokenizer.build_prompt(tags).token_ids
    return ids[: rng.choice([len(ids), rng.randint(1, len(ids))])]


def random_options(rng):
    low = rng.randint(0, 20)
    chosen = {
        "ban": [
            rng.choice(["*hat", "red *", f"*{rng.random()}*"]),
            *rng.sample(TAGS["general"], 3),
        ],
        "allow": ["*e*", *rng.sample(TAGS["general"], 5)],
        "one_of": ["* hair", "* eyes, solo"],
        "min_tags": low,
        "max_tags": low + rng.randint(0, 9),
    }
    return DartOptions(**{field: value for field, value in chosen.items() if rng.random() < 0.4})


def one_request(server, tokenizer, seed):
    rng = random.Random(seed)
    kind = rng.choices(["streamed", "whole", "bad", "cancelled"], [4, 3, 2, 1])[0]
    prompt, options = random_prompt(rng, tokenizer), random_options(rng)
    body = {"vllm_xargs": options.to_xargs(), "return_token_ids": True}
    streamed = kind in ("streamed", "cancelled")
    try:
        reply = server.client.completions.create(
            model=server.model,
            prompt=prompt,
            n=rng.choice([1, 1, 2]),
            max_tokens=70,
            stream=streamed,
            extra_body=rng.choice(BAD) if kind == "bad" else body,
        )
    except openai.BadRequestError:
        if kind != "bad":
            raise
        return kind
    assert kind != "bad", seed

    outputs, texts = {}, {}
    for chunk in reply if streamed else [reply]:
        for choice in chunk.choices:
            outputs[choice.index] = outputs.get(choice.index, []) + choice.token_ids
            texts[choice.index] = texts.get(choice.index, "") + choice.text
        if kind == "cancelled":
            reply.close()
            break
    for index, output in outputs.items():
        assert not reference.violations(tokenizer.rules, prompt, output, options), seed
        assert texts[index].removeprefix(", ") == tokenizer.decode(output, True), seed
    return kind


def run(server, tokenizer, seeds):
    """Raises on a broken rule or a server error."""
    with ThreadPoolExecutor(24) as pool:
        return Counter(pool.map(lambda seed: one_request(server, tokenizer, seed), seeds))


def metric(server, name, label=""):
    lines = httpx.get(f"{server.url}/metrics", trust_env=False).text.splitlines()
    found = [line for line in lines if line.startswith(f"vllm:{name}_total") and label in line]
    return sum(float(line.split()[-1]) for line in found)


def resident_mib(server):
    root = psutil.Process(server.pid)
    return sum(each.memory_info().rss for each in [root, *root.children(recursive=True)]) / 2**20


def longest_delay():
    """On 68,000 tags."""
    with tempfile.TemporaryDirectory() as folder:
        model = write_model(write_full_size(Path(folder)), max_position_embeddings=1024)
        with serve(model, "--tokenizer-mode=dart") as server:
            found = stalls.delays(server, tokendock.load(model))
    for name, (status, seconds) in found.items():
        print(f"{seconds:6.3f} s  {name} ({status})")
    for name, (status, _) in found.items():
        assert status == (400 if name in stalls.REFUSED else 200), name
    longest = max(seconds for _, seconds in found.values())
    print(f"Beside the heaviest requests, a one-token reply took at most {longest:.3f} s longer.")
    return longest


def under_load(requests):
    warnings.filterwarnings("ignore", "deprecated")  # As the openai client calls /v1/completions.
    share = requests // 5
    with tempfile.TemporaryDirectory() as folder:
        model = write_model(write_dart(Path(folder), "v2", edit=tie_characters), padding=11)
        tokenizer, memory = tokendock.load(model), []
        with serve(model, *CRAMPED) as server:
            for part in range(5):
                kinds = run(server, tokenizer, range(part * share, (part + 1) * share))
                memory.append(resident_mib(server))
                preempted = metric(server, "num_preemptions")
                print(f"{dict(kinds)}, {preempted:.0f} preemptions so far, {memory[-1]:.0f} MiB")
    growth = memory[-1] / memory[0] - 1
    print(f"No rule broken and no server error. Memory after the first fifth: {growth:+.2%}")
    assert preempted and growth < MAX_GROWTH
    assert longest_delay() <= MAX_DELAY
