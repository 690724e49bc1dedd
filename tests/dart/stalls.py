"""The heaviest requests that the limits allow, and how long they hold up another client."""

import json
import random
import re
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import httpx

from tokendock.dart import options, prompts

ROUNDS = 3
REFUSED = {
    "misspelt bans and broad wildcards",
    "too many short bans",
    "bans in nested brackets",
    "bans that are slow to normalise",
    "broad wildcards",
}
"""These are refused once their work passes a limit. The others must be served."""


def heavy_requests(tokenizer, rng):
    """Each has something new in it, so that no cache can serve it."""
    tags = list(tokenizer.rules.spellings.exact)
    general = tags[-40_000:]
    prompt = tokenizer.build_prompt("").token_ids

    def some(count):
        return rng.sample(general, count)

    def nested(count, depth=8):
        names = (f"{tag.split()[0].strip('()[]:')}{rng.randrange(99)}" for tag in some(count))
        return ["(" * depth + f"{name}:1.2" + ")" * depth for name in names]

    def filled(filler, end="x"):
        """As many patterns as a request may have, and as long."""
        length = options.MAX_TEXT_LENGTH // most - 1 - len(end)
        return [(str(rng.randrange(10**6)) + filler * length)[:length] + end for _ in range(most)]

    def completion(**body):
        return "completions", {"prompt": prompt, **body}

    def chat(tags, **body):
        fields = dict.fromkeys(prompts.TAG_FIELDS, tags)
        message = {"role": "user", "content": "a"}
        return "chat/completions", {"messages": [message], "chat_template_kwargs": fields, **body}

    def banning(patterns, **body):
        return completion(vllm_xargs={"dart_ban": patterns}, **body)

    most, wildcards = options.MAX_PATTERNS, options.MAX_WILDCARDS
    escaped = [re.sub(r"\W", "_", tag[:20].upper()) + r"_\(x\)" for tag in some(most - 8)]
    broad = ["*" + "*".join(rng.choices("aeiou", k=12)) + "*" for _ in range(wildcards)]
    field_marks = prompts.MAX_PROMPT_MARKS // len(prompts.TAG_FIELDS)
    bracketed = [
        *nested(field_marks // 3 - 15, depth=1),
        *nested(15, depth=0),
        *["No_such_tag"] * 56,
    ]
    marks = "".join(chr(0x316 - n % 2 * 0x15) for n in range(250))
    groups = [", ".join([*some(500), *(f"{tag}_x" for tag in some(4900))]) for _ in range(6)]
    return {
        "exact bans": banning(some(most)),
        "misspelt bans": banning(escaped),
        "misspelt bans and broad wildcards": banning([*escaped, *broad[:8]]),
        "bans full of escapes": banning(filled("_a", end="\\(" * 5 + "x")),
        "bans full of near separators": banning(filled("<aa:BREAKx")),
        "too many short bans": banning(
            "a," * (options.MAX_TEXT_LENGTH // 2 - 16) + str(rng.random())
        ),
        "bans in nested brackets": banning(nested(most)),
        "bans that are slow to normalise": banning([marks + tag[:5] for tag in some(3800)]),
        "runs of *": banning(["*" * 99 + tag[:2] + "*" * 99 + "q" for tag in some(wildcards)]),
        "broad wildcards": banning(broad),
        "separators": banning(", BREAK" * (options.MAX_TEXT_LENGTH // 8) + rng.choice(general)),
        "long groups, n=16": completion(vllm_xargs={"dart_one_of": groups}, n=16),
        # vLLM walks a list in vllm_xargs again for each prompt, for any model, but not a string.
        "exact bans in a string, 32 prompts": banning(", ".join(some(most)), prompt=[prompt] * 32),
        "the longest choice": completion(structured_outputs={"choice": some(most)}),
        "bracketed prompt fields": chat(bracketed),
        "deeply bracketed prompt fields": chat(nested(field_marks // 17)),
        "prompt fields of weights": chat("(a:0)" * (field_marks // 3)),
        "bans, a choice and prompt fields at once": chat(
            bracketed,
            vllm_xargs={"dart_ban": escaped[::-1]},
            structured_outputs={"choice": some(most)},
        ),
    }


def delays(server, tokenizer):
    """For each heavy request: its status, and the most that it delayed a one-token reply."""
    probe = {"prompt": tokenizer.build_prompt("").token_ids, "max_tokens": 1}
    headers = {"content-type": "application/json"}
    client = httpx.Client(
        base_url=f"{server.url}/v1/", headers=headers, trust_env=False, timeout=99
    )

    def one_token():
        start = time.perf_counter()
        client.post("completions", json=probe).raise_for_status()
        return time.perf_counter() - start

    with client, ThreadPoolExecutor(1) as pool:
        usual = statistics.median(one_token() for _ in range(21))
        found = {}
        for seed in range(ROUNDS):
            for name, (path, body) in heavy_requests(tokenizer, random.Random(seed)).items():
                content = json.dumps(body | {"max_tokens": 2})
                reply = pool.submit(client.post, path, content=content)
                waits = [one_token()]
                while not reply.done():
                    waits.append(one_token())
                worst = max(max(waits) - usual, found.get(name, (0, 0))[1])
                found[name] = reply.result().status_code, worst
    return found
