"""Expands a prompt on TensorRT-LLM, under the whole Dart mask and the engine's default settings.

python examples/trtllm_dart.py MODEL
"""

import sys

from tensorrt_llm import LLM, SamplingParams
from tensorrt_llm.llmapi import GuidedDecodingParams

from tokendock.dart import DartOptions

TOKENIZER = "tokendock.engines.trtllm.Tokenizer"


def main(model: str) -> None:
    with LLM(model, custom_tokenizer=TOKENIZER) as llm:
        prompt = llm.tokenizer.apply_chat_template({"general": "1girl, solo"})
        options = DartOptions(ban="* hat", one_of=["@hair_color"], min_tags=5, max_tags=12)
        mask = GuidedDecodingParams(grammar=llm.tokenizer.dart_grammar(prompt, options))
        params = SamplingParams(max_tokens=64, temperature=1.0, guided_decoding=mask)
        print(f"tags: {llm.generate(prompt, params).outputs[0].text}")


if __name__ == "__main__":  # The engine's workers import this file again.
    main(sys.argv[1])
