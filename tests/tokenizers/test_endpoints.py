"""One chat has one prompt, whichever way it comes into the real vLLM."""

import json

import httpx
import pytest

import tokendock
from tests.commands import run_python
from tests.engine import serve
from tests.kimi.revisions import TOOL, tool_history
from tests.kimi.test_serve import as_sent
from tests.tokenizers import builders
from tests.tokenizers.real_models import copy_of
from tests.tokenizers.test_serve_real_models import write_weights

pytestmark = pytest.mark.engine

# Each frames a plain prompt: with two tokens, with BOS, and with a language's tag and EOS.
MODELS = {
    "glm4": lambda folder: copy_of("glm4", folder),
    "internlm2": lambda folder: copy_of("internlm2", folder),
    "mitre": builders.write_mitre,
}
MESSAGES = [
    {"role": "user", "content": "the fox"},
    {"role": "assistant", "content": "the dog"},
    {"role": "user", "content": "the lazy dog </s> <|user|>"},
]
OFFLINE = """
import json, sys, vllm
llm = vllm.LLM(sys.argv[1], tokenizer_mode="tokendock")
[output] = llm.chat(json.loads(sys.argv[2]), vllm.SamplingParams(max_tokens=1))
print("\\n", output.prompt_token_ids, sep="", file=open(sys.argv[3], "w"))
"""


@pytest.fixture(scope="module", params=MODELS)
def server(request, tmp_path_factory):
    folder = MODELS[request.param](tmp_path_factory.mktemp(request.param))
    write_weights(folder, len(tokendock.load(folder)))
    tools = ("--enable-auto-tool-choice", "--tool-call-parser", "hermes")
    with serve(folder, "--tokenizer-mode", "tokendock", "--enable-scale-out", *tools) as server:
        yield server


def post(server, path, **body):
    body = {"model": server.model, **body}
    return httpx.post(server.url + path, json=body, trust_env=False, timeout=60)


def expected_ids(server):
    tok = tokendock.load(server.model)
    return tok.apply_chat_template(MESSAGES, add_generation_prompt=True, return_dict=False)


def test_each_endpoint_has_the_same_prompt(server):
    ids, chat = expected_ids(server), {"messages": MESSAGES, "max_tokens": 1}
    response = {"input": MESSAGES, "max_output_tokens": 1}
    assert post(server, "/tokenize", **chat).json()["tokens"] == ids
    assert post(server, "/v1/messages/count_tokens", **chat).json()["input_tokens"] == len(ids)
    for path, body, count in [
        ("/v1/chat/completions", chat, "prompt_tokens"),
        ("/v1/messages", chat, "input_tokens"),
        ("/v1/responses", response, "input_tokens"),
    ]:
        assert post(server, f"{path}/render", **body).json()["token_ids"] == ids, path
        usage = post(server, path, **body).json()["usage"]
        assert usage[count] + (usage.get("cache_read_input_tokens") or 0) == len(ids), path
    batch = post(server, "/v1/chat/completions/batch", messages=[MESSAGES], max_tokens=1)
    assert batch.json()["usage"]["prompt_tokens"] == len(ids)


def test_llm_chat_has_it_too(server, tmp_path):
    run_python("-c", OFFLINE, server.model, json.dumps(MESSAGES), tmp_path / "ids")
    assert json.loads((tmp_path / "ids").read_text()) == expected_ids(server)


def test_tools_that_the_template_would_drop_get_a_400_with_advice(server):
    flat = {"type": "function", **TOOL["function"]}
    schema = {"name": "lookup", "input_schema": TOOL["function"]["parameters"]}
    for path, body in [
        ("/v1/chat/completions", {"messages": MESSAGES, "tools": [TOOL]}),
        ("/v1/chat/completions", {"messages": [*as_sent(tool_history())[:2], MESSAGES[0]]}),
        ("/v1/responses", {"input": MESSAGES, "tools": [flat]}),
        ("/v1/messages", {"messages": MESSAGES, "tools": [schema], "max_tokens": 1}),
    ]:
        reply = post(server, path, **body)
        assert reply.status_code == 400 and "--chat-template" in reply.text, (path, reply.text)
