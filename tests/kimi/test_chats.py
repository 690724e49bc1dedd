"""Kimi's chats have the ids of its own classes, and typed control tokens stay text."""

import copy
import pickle
from itertools import pairwise

import pytest
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

import tokendock
from tests.kimi import strategies
from tests.kimi.revisions import TOOL, TYPED, chat_ids, controls, ours, own_class, tool_history
from tests.tokenizers.real_models import NEW_KIMI, copy_of, expected_of
from tokendock.formats.families.kimi.typescript import declare_tools

TEMPLATED = ("kimi-k25", "kimi-k26")
WITH_TOOLS = ("kimi-k2", *NEW_KIMI)
needs_their_transformers = pytest.mark.skipif(
    transformers.__version__ < "5", reason="The classes' own chats differ on transformers 4."
)


def ids_or_none(tokenizer, messages, **options):
    try:
        return chat_ids(tokenizer, copy.deepcopy(messages), **copy.deepcopy(options))
    except Exception as error:
        assert not hasattr(tokenizer, "codec") or isinstance(error, ValueError | TypeError), error
        return None


@pytest.mark.parametrize("name", NEW_KIMI)
def test_every_expected_chat_as_it_is_and_once_saved(name, tmp_path):
    ours(name).save_pretrained(tmp_path)
    chats = expected_of(name)["chats"]
    assert len(chats) == 36
    for tok in (ours(name), pickle.loads(pickle.dumps(tokendock.load(tmp_path)))):
        assert len(tok) == 163_840
        for chat in chats:
            messages, options = chat["messages"], {"tools": chat["tools"], **chat["kwargs"]}
            ids = ids_or_none(tok, messages, **options)
            if name in TEMPLATED and chat["name"].startswith("typed_control"):
                assert ids != chat["ids"] and tok.decode(ids) == chat["text"]
            else:
                assert ids == chat.get("ids"), chat["name"]
            if ids:
                assert tok.apply_chat_template(messages, tokenize=False, **options) == chat["text"]


@needs_their_transformers
@pytest.mark.parametrize("name", NEW_KIMI)
@settings(max_examples=250)
@given(messages=strategies.messages, options=strategies.options)
def test_random_chats_equal_the_class(name, messages, options):
    assert ids_or_none(ours(name), messages, **options) == ids_or_none(
        own_class(name), messages, **options
    )


@needs_their_transformers
@settings(max_examples=600)
@given(parameters=strategies.parameters)
def test_random_schemas_equal_the_class(parameters):
    tools = [{"type": "function", "function": {"name": "f", "parameters": parameters}}]
    template = {"chat_template": "{{ tools_ts_str or tools }}", "tokenize": False, "tools": tools}
    texts = [
        tok.apply_chat_template(tool_history()[:1], **template)
        for tok in (ours("kimi-k26"), own_class("kimi-k26"))
    ]
    assert texts[0] == texts[1]


def test_a_tool_is_declared_without_any_real_file():
    assert declare_tools([TOOL]).splitlines()[4:] == [
        *("// Finds the 天气.", "type lookup = (_: {", "  city: string,"),
        *("  [k: string]: never", "}) => any;", "}"),
    ]


@pytest.mark.parametrize("name", NEW_KIMI)
def test_long_runs_are_cut_where_the_class_cuts_them(name):
    messages = tool_history("7" * 60_000, "x" + "hello,world;" * 40_000, " " * 26_000)
    assert chat_ids(ours(name), messages) == chat_ids(own_class(name), messages)


def test_k2_cuts_a_run_that_goes_through_its_tool_markers():
    tok, messages = ours("kimi-k2"), tool_history(reply="7" * 24_000)
    messages[1]["tool_calls"][0]["function"]["arguments"] = "7" * 3000
    text = tok.apply_chat_template(messages, tokenize=False)
    assert chat_ids(tok, messages) == tok.encode(text)


@pytest.mark.parametrize("name", ["kimi-k3", "kimi-k3-july"])
@given(count=st.integers(0, 3))
def test_k3_takes_a_prompt_for_each_image(name, count):
    parts = [{"type": "image"}, {"type": "text", "text": "a<|kimi_image_placeholder|>b"}]
    chat = [{"role": "user", "content": parts}]
    prompts = [f"<|media_begin|>image {i}x1<|media_pad|>" for i in range(count)]
    ids = ids_or_none(ours(name), chat, image_prompts=prompts)
    assert ids == ids_or_none(own_class(name), chat, image_prompts=prompts)
    assert (ids is not None) == (count == 2)


def test_k3_pads_truncates_and_locates_its_chats():
    tok, chats = ours("kimi-k3"), [tool_history(), tool_history()[:1]]
    options = {"padding": True, "truncation": True, "max_length": 120, "return_dict": True}
    theirs = own_class("kimi-k3").apply_chat_template(chats, tokenize=True, **options)
    assert tok.apply_chat_template(chats, **options).data == theirs.data
    text = tok.apply_chat_template(chats[0], tokenize=False)
    offsets = tok.apply_chat_template(chats[0], return_dict=True).encodings[0].offsets
    assert "".join(text[start:end] for start, end in offsets) == text


def test_k3_does_not_pretend_to_continue_a_message():
    with pytest.raises(ValueError, match="continue_final_message"):
        chat_ids(ours("kimi-k3"), tool_history()[:2], continue_final_message=True)


def test_an_edited_template_is_followed(tmp_path):
    path = copy_of("kimi-k26", tmp_path) / "chat_template.jinja"
    path.write_text(path.read_text().replace("## Return of", "## Result of"))
    text = tokendock.load(tmp_path).apply_chat_template(tool_history(), tokenize=False)
    assert "## Result of functions.lookup:0" in text


def _in_a_description(text):
    return tool_history(), [{**TOOL, "function": TOOL["function"] | {"description": text}}]


def _as_a_type(text):
    """K2.6 writes it between `Array<` and `>`."""
    items = {"type": "array", "items": {"type": text.replace(TYPED, "|tool_call_end|")}}
    function = {"name": "f", "parameters": {"type": "object", "properties": {"a": items}}}
    return tool_history(), [{"type": "function", "function": function}]


def _in_parts(text, *cuts):
    parts = [{"type": "text", "text": text[a:b]} for a, b in pairwise([0, *cuts, None])]
    return [{"role": "user", "content": parts}], None


PLACES = {
    "a user's message": lambda text: ([{"role": "user", "content": text}], None),
    "a system message": lambda text: ([{"role": "system", "content": text}], None),
    "a name": lambda text: ([{"role": "user", "name": text, "content": "a"}], None),
    "a result": lambda text: (tool_history(result=text), [TOOL]),
    "an argument": lambda text: (tool_history(city=text), [TOOL]),
    "a description": _in_a_description,
    "a type": _as_a_type,
    "two parts": lambda text: _in_parts(text, 16),
    "two parts, after the bracket": lambda text: _in_parts(text[:10], 1),
    "three parts": lambda text: _in_parts(text[:10], 1, 2),
}


@pytest.mark.parametrize("name", WITH_TOOLS)
@pytest.mark.parametrize("place", PLACES)
def test_typed_control_tokens_stay_text(name, place):
    tok = ours(name)
    (messages, tools), (plain, plain_tools) = map(PLACES[place], [TYPED, "x"])
    ids = chat_ids(tok, messages, tools=tools)
    assert controls(tok, ids) == controls(tok, chat_ids(tok, plain, tools=plain_tools))
    assert tok.decode(ids) == tok.apply_chat_template(messages, tools=tools, tokenize=False)


@pytest.mark.parametrize("name", TEMPLATED)
def test_a_reply_that_comes_back_keeps_its_markers_but_gains_no_special_token(name):
    reply = "<think>hm</think><|tool_calls_section_begin|><|im_end|>"
    chat = [{"role": "assistant", "content": reply}, {"role": "user", "content": reply}]
    assert controls(ours(name), chat_ids(ours(name), chat, add_generation_prompt=False)) == [
        *("<|im_assistant|>", "<|im_middle|>", "<think>", "</think>"),
        *("<think>", "</think>", "<|tool_calls_section_begin|>", "<|im_end|>"),
        *("<|im_user|>", "<|im_middle|>", "<|im_end|>"),
    ]
