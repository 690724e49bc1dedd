"""dartrs as a program: it answers each line of [prompt, tags] pairs with how many tags it made."""

import json
import sys

from dartrs.dartrs import DartTokenizer
from dartrs.utils import get_generation_config
from dartrs.v2 import MistralModel, MixtralModel, compose_prompt


def main(hub_id: str, kind: str, dtype: str) -> None:
    model = {"mistral": MistralModel, "mixtral": MixtralModel}[kind].from_pretrained(
        hub_id, dtype=dtype
    )
    tokenizer = DartTokenizer.from_pretrained(hub_id)
    for line in sys.stdin:
        configs = [
            get_generation_config(compose_prompt(prompt), tokenizer, max_new_tokens=tags)
            for prompt, tags in json.loads(line)
        ]
        print(sum(len(model.generate(config).split(", ")) for config in configs), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
