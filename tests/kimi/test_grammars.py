"""No control token fits in a JSON string, and a tool call can still be made of them."""

import json
from functools import cache

import pytest

from tests.kimi.revisions import TOOL
from tests.tokenizers.real_models import real_folder
from tests.tokenizers.test_grammars import STRING, inside_a_string, tag, vllm_matcher
from tokendock.check.walks import allowed_ids

WIDTH, FIRST_CONTROL = 163_840, 163_584
# The texts before a call's first string, and after it.
CALLS = {
    "kimi": (
        "<|tool_calls_section_begin|><|tool_call_begin|>functions.lookup:0"
        '<|tool_call_argument_begin|>{"cities": ["',
        'a <think> b"]}<|tool_call_end|><|tool_calls_section_end|>',
    ),
    "kimi_k3": (
        '<|close|>response<|sep|><|open|>tools<|sep|><|open|>call tool="lookup" index="1"<|sep|>'
        '<|open|>argument key="note" type="string"<|sep|>x<|close|>argument<|sep|>'
        '<|open|>argument key="cities" type="array"<|sep|>["',
        'a"]<|close|>argument<|sep|><|close|>call<|sep|><|close|>tools<|sep|>',
    ),
}


@cache
def served(name):
    pytest.importorskip("vllm")
    from vllm.plugins import load_general_plugins
    from vllm.tokenizers import get_tokenizer

    load_general_plugins()
    return get_tokenizer(str(real_folder(name)), tokenizer_mode="tokendock")


def tool_grammar(model, choice, properties):
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionToolsParam
    from vllm.tool_parsers.structural_tag_registry import get_model_structural_tag

    schema = {"type": "object", "properties": properties, "required": ["cities"]}
    function = TOOL["function"] | {"parameters": schema, "strict": True}
    tools = [ChatCompletionToolsParam(function=function)]
    return get_model_structural_tag(model, tools, choice, False).model_dump_json()


@pytest.mark.parametrize("backend", ["xgrammar", "guidance", "outlines"])
@pytest.mark.parametrize("name", ["kimi-k2", "kimi-k26", "kimi-k3"])
def test_no_control_token_fits_in_a_string_at_the_models_width(name, backend):
    matcher = vllm_matcher(backend, served(name), "JSON", STRING, WIDTH)
    allowed = allowed_ids(inside_a_string(served(name), matcher), WIDTH)
    assert len(allowed) > 100_000 and allowed.max() < FIRST_CONTROL


@pytest.mark.parametrize("strings", [{}, {"maxLength": 40}, {"pattern": "^a.*$"}], ids=str)
@pytest.mark.parametrize("choice", ["auto", "required"])
@pytest.mark.parametrize(("name", "model"), [("kimi-k26", "kimi"), ("kimi-k3", "kimi_k3")])
def test_vllms_tool_grammar_takes_a_call_and_no_marker_in_its_json(name, model, choice, strings):
    tok = served(name)
    cities = {"type": "array", "items": {"type": "string", **strings}}
    spec = tool_grammar(model, choice, {"cities": cities, "note": {"type": "string"}})
    matcher = vllm_matcher("xgrammar", tok, "STRUCTURAL_TAG", spec, WIDTH)

    before, after = CALLS[model]
    assert all(map(matcher.accept, tok.encode(before + "a")))
    assert allowed_ids(matcher, WIDTH).max() < FIRST_CONTROL
    text, _, rest = after.rpartition('"')
    assert all(map(matcher.accept, [*tok.codec.encode_plain(text, False, True)]))
    assert all(map(matcher.accept, tok.encode('"' + rest)))
    assert set(tok.stop_token_ids) <= set(allowed_ids(matcher, WIDTH))


def test_k3s_grammar_for_an_argument_of_any_type_keeps_its_markers():
    """vLLM spells one of them in a regular expression."""
    tok = served("kimi-k3")
    spec = tool_grammar("kimi_k3", "required", {"cities": {"type": "array"}, "note": {}})
    matcher = vllm_matcher("xgrammar", tok, "STRUCTURAL_TAG", spec, WIDTH)
    assert all(map(matcher.accept, tok.encode("".join(CALLS["kimi_k3"]))))


def test_a_tag_of_the_first_form_whose_trigger_ends_inside_a_marker():
    tok, schema = served("kimi-k26"), {"type": "string"}
    structure = {"begin": "<|tool_call_begin|>", "schema": schema, "end": "<|tool_call_end|>"}
    spec = json.dumps({"structures": [structure], "triggers": ["<|tool_call_b"]})
    matcher = vllm_matcher("xgrammar", tok, "STRUCTURAL_TAG", spec, WIDTH)
    assert all(map(matcher.accept, tok.encode('Well. <|tool_call_begin|>"a')))
    assert allowed_ids(matcher, WIDTH).max() < FIRST_CONTROL
    assert all(map(matcher.accept, tok.encode('"<|tool_call_end|> Done.')))


def test_a_tag_that_spells_markers_in_a_grammar_of_its_own_still_gets_them():
    tok = served("kimi-k26")
    elements = [
        {"type": "grammar", "grammar": 'root ::= "<think>"'},
        {"type": "json_schema", "json_schema": {"type": "integer"}},
    ]
    spec = tag({"type": "sequence", "elements": elements})
    matcher = vllm_matcher("xgrammar", tok, "STRUCTURAL_TAG", spec, WIDTH)
    assert all(map(matcher.accept, tok.encode("<think>1")))
