"""Expands a prompt on TensorRT-LLM: once under the mask, and once under the exported grammar.

python examples/trtllm_dart.py MODEL
"""

import sys

from tensorrt_llm import LLM, SamplingParams
from tensorrt_llm.llmapi import GuidedDecodingParams

from tokendock.dart import DartOptions
from tokendock.engines.trtllm import DartLogitsProcessor, Tokenizer, llm_settings


def main(model: str) -> None:
    tokenizer = Tokenizer.from_pretrained(model)
    prompt = tokenizer.apply_chat_template({"general": "1girl, solo"})
    options = DartOptions(ban="* hat", min_tags=5, max_tags=12)
    grammar = tokenizer.dart_grammar(prompt, options)
    constraints = {
        "processor": {"logits_processor": DartLogitsProcessor(tokenizer, options)},
        "grammar": {"guided_decoding": GuidedDecodingParams(grammar=grammar)},
    }
    with LLM(model, tokenizer, guided_decoding_backend="xgrammar", **llm_settings()) as llm:
        for name, constraint in constraints.items():
            params = SamplingParams(max_tokens=64, temperature=1.0, **constraint)
            print(f"{name}: {llm.generate(prompt, params).outputs[0].text}")


if __name__ == "__main__":  # The engine's workers import this file again.
    main(sys.argv[1])
