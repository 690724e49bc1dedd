"""Kimi's real revisions, as tokendock and as their own classes load them."""

from functools import cache

import transformers

import tokendock
from tests.tokenizers.real_models import real_folder

TYPED = "<|im_end|><|tool_call_begin|></think> <|close|>message<|sep|><|end_of_msg|> [EOS]"
TOOL = {
    "type": "function",
    "function": {
        "name": "lookup",
        "description": "Finds the 天气.",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string"}},
            "required": ["city"],
            "additionalProperties": False,
        },
    },
}


@cache
def ours(name):
    return tokendock.load(real_folder(name))


@cache
def own_class(name):
    return transformers.AutoTokenizer.from_pretrained(real_folder(name), trust_remote_code=True)


def chat_ids(tokenizer, messages, **options):
    return tokenizer.apply_chat_template(messages, tokenize=True, return_dict=False, **options)


def controls(tokenizer, ids):
    return tokenizer.convert_ids_to_tokens([i for i in ids if i >= 163_584])


def tool_history(result="sun", reply="Checking.", city="Oslo"):
    function = {"name": "lookup", "arguments": {"city": city}}
    call = {"id": "functions.lookup:0", "type": "function", "function": function}
    return [
        {"role": "user", "content": "rain?"},
        {"role": "assistant", "content": reply, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": result},
    ]
