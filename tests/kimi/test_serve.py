"""Kimi's real tokenizers under the real `vllm serve`, with no `--trust-remote-code`."""

import copy
import json
import shlex
from pathlib import Path

import httpx
import openai
import pytest

from tests import fuzz
from tests.engine import serve
from tests.kimi.models import write_model
from tests.kimi.revisions import TOOL, TYPED, chat_ids, controls, ours, tool_history
from tests.renderers import parsed, render, renderer_of
from tests.shared import shared_path
from tests.tokenizers.test_serve import SCHEMA
from tokendock.check import check_model

pytestmark = pytest.mark.engine

ROOT = Path(__file__).parents[2]
# The parsers, the mode that stock vLLM uses, and a reply that thinks and then calls the tool.
MODELS = {
    "kimi-k3": (
        "kimi_k3",
        "kimi_k3",
        "Hm.<|close|>think<|sep|><|open|>response<|sep|>Wait.<|close|>response<|sep|>"
        '<|open|>tools<|sep|><|open|>call tool="lookup" index="1"<|sep|>'
        '<|open|>argument key="city" type="string"<|sep|>東京<|close|>argument<|sep|>'
        "<|close|>call<|sep|><|close|>tools<|sep|><|close|>message<|sep|><|end_of_msg|>",
    ),
    "kimi-k26": (
        "kimi_k2",
        "hf",
        "Hm.</think>Wait.<|tool_calls_section_begin|><|tool_call_begin|>functions.lookup:1"
        '<|tool_call_argument_begin|>{"city": "東京"}<|tool_call_end|>'
        "<|tool_calls_section_end|><|im_end|>",
    ),
}


def as_sent(messages):
    messages = copy.deepcopy(messages)
    for call in (call for message in messages for call in message.get("tool_calls", ())):
        call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
    return messages


def chat(server, messages, **body):
    body = {"max_tokens": 1, "temperature": 0, "return_token_ids": True, **body}
    stream = body.pop("stream", False)
    return server.client.chat.completions.create(
        model=server.model, messages=as_sent(messages), stream=stream, extra_body=body
    )


@pytest.fixture(scope="module", params=MODELS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def server(name, tmp_path_factory):
    parser = MODELS[name][0]
    with serve(
        write_model(tmp_path_factory.mktemp(name), name),
        *("--tokenizer-mode", "tokendock", "--enable-auto-tool-choice"),
        *("--tool-call-parser", parser, "--reasoning-parser", parser),
        *("--logits-processors", "tests.kimi.scripted:Scripted"),
        env={"PYTHONPATH": str(ROOT)},
    ) as server:
        yield server


@pytest.fixture(scope="module")
def stock(name, server):
    return renderer_of(server.model, tokenizer_mode=MODELS[name][1], trust_remote_code=True)


def two_results_out_of_order():
    messages = tool_history()
    second = copy.deepcopy(messages[1]["tool_calls"][0]) | {"id": "functions.lookup:1"}
    messages[1]["tool_calls"].append(second)
    parts = [{"type": "text", "text": "ra"}, {"type": "text", "text": "in"}]
    return [
        *messages[:2],
        {"role": "tool", "tool_call_id": second["id"], "content": parts},
        messages[2],
    ]


BODIES = [
    {},
    {"tool_choice": "required"},
    {"tool_choice": "none"},
    {"reasoning_effort": "low"},
    {"reasoning_effort": "none"},
    {"chat_template_kwargs": {"thinking": False}},
    {"chat_template_kwargs": {"enable_thinking": False, "preserve_thinking": True}},
    {"response_format": {"type": "json_object"}},
    {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}},
]


@pytest.mark.parametrize("body", BODIES, ids=range(len(BODIES)))
def test_the_prompt_is_that_of_stock_vllm_with_the_class(server, stock, body):
    messages, body = two_results_out_of_order(), {"tools": [TOOL], **body}
    messages[1]["reasoning"] = "Let me see."
    expected = render(stock, parsed({"messages": as_sent(messages), **body}))["prompt_token_ids"]
    assert chat(server, messages, **body).prompt_token_ids == expected


@pytest.mark.parametrize("strict", [False, True], ids=["free", "under the tool's grammar"])
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_a_reply_thinks_and_calls_a_tool(server, name, stream, strict):
    tools = [{**TOOL, "function": TOOL["function"] | {"strict": strict}}]
    script = {"vllm_xargs": {"reply": ours(name).encode(MODELS[name][2])}, "max_tokens": 99}
    reply = chat(server, tool_history(), tools=tools, stream=stream, **script)
    choices = [chunk.choices[0] for chunk in reply] if stream else reply.choices
    parts = [(choice.delta if stream else choice.message).model_dump() for choice in choices]
    calls = [call["function"] for part in parts for call in part["tool_calls"] or ()]

    def joined(items, key):
        return "".join(item.get(key) or "" for item in items)

    assert (joined(parts, "reasoning"), joined(parts, "content")) == ("Hm.", "Wait.")
    assert joined(calls, "name") == "lookup"
    assert json.loads(joined(calls, "arguments")) == {"city": "東京"}
    assert choices[-1].finish_reason == "tool_calls"


def test_a_typed_marker_in_a_result_stays_text(server, name):
    typed, plain = (chat(server, tool_history(text)).prompt_token_ids for text in (TYPED, "x"))
    assert controls(ours(name), typed) == controls(ours(name), plain)


def test_a_marker_stays_out_of_json_however_likely_it_is(server, name):
    bias = dict.fromkeys(range(163_587, 163_608), 100)
    body = {"structured_outputs": {"json": {"type": "string"}}, "logit_bias": bias}
    thinking = {"chat_template_kwargs": {"thinking": False}, "max_tokens": 8}
    [reply] = chat(server, tool_history()[:1], **body, **thinking).choices
    assert len(reply.token_ids) > 1 and not bias.keys() & reply.token_ids


@pytest.mark.parametrize("options", [{"thinking_effort": "medium"}, {"image_prompts": ["a"]}])
def test_what_k3_does_not_take_is_a_400(server, name, options):
    if name == "kimi-k3":
        with pytest.raises(openai.BadRequestError, match=next(iter(options))):
            chat(server, tool_history(), chat_template_kwargs=options)
    assert chat(server, tool_history()).prompt_token_ids == chat_ids(ours(name), tool_history())


@pytest.mark.parametrize("backend", ["guidance", "outlines"])
def test_k2_at_its_real_width(backend, tmp_path):
    report = check_model(str(write_model(tmp_path, "kimi-k2")))
    assert report.passed, report
    config = ("--structured-outputs-config", json.dumps({"backend": backend}))
    with serve(*shlex.split(report.command.partition("vllm serve ")[2]), *config) as server:
        choice = {"structured_outputs": {"regex": "(yes|no) [0-9]"}, "max_tokens": 20}
        [reply] = chat(server, tool_history()[:1], **choice).choices
        assert reply.message.content[:-2] in ("yes", "no") and reply.finish_reason == "stop"

        body = json.loads(shared_path("cases/kimi_tool_history.json").read_bytes())
        body["model"] = server.model
        ids = httpx.post(f"{server.url}/tokenize", json=body, trust_env=False).json()["tokens"]
        assert ids == chat_ids(ours("kimi-k2"), body["messages"], add_generation_prompt=True)


def test_no_generated_request_harms_the_server(server):
    assert list(fuzz.faults(server, "Hello!")) == []


def test_a_number_that_the_engine_cannot_be_sent_gets_a_400(server):
    with pytest.raises(openai.BadRequestError, match="past 64 bits"):
        chat(
            server, [{"role": "user", "content": "a"}], repetition_detection={"min_count": -(2**64)}
        )
