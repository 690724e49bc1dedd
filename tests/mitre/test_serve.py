"""MITRE under the real `vllm serve`, with no flag."""

import json

import httpx
import openai
import pytest

import tokendock
from tests import fuzz
from tests.commands import run_python
from tests.engine import serve
from tests.mitre import builders
from tests.mitre.reference import EOS
from tests.tokenizers.test_serve import COMPACT, SCHEMA, complete

pytestmark = pytest.mark.engine

TEXT = "the quick brown fox"


@pytest.fixture(scope="module")
def server(model):
    with serve(model, *COMPACT, "--enable-scale-out") as server:
        yield server


@pytest.fixture(scope="module")
def tok(model):
    return tokendock.load(model)


def chat(server, content, **options):
    messages = [{"role": "user", "content": content}]
    return server.client.chat.completions.create(model=server.model, messages=messages, **options)


def test_completions_chat_and_streams_give_the_references_text(server, model, tok):
    [(ids, logprobs)] = builders.reference_of(model).greedy([tok.encode(f"__de__ {TEXT}")], 48)
    ids = ids[: ids.index(EOS) + 1] if EOS in ids else ids
    expected = tok.decode(ids, skip_special_tokens=True)
    [whole] = complete(server, f"__de__ {TEXT}", max_tokens=60, logprobs=1).choices
    assert whole.text == expected != ""
    assert whole.logprobs.token_logprobs == pytest.approx(logprobs[: len(ids)], abs=1e-4)
    options = {"temperature": 0, "extra_body": {"chat_template_kwargs": {"target_language": "de"}}}
    assert chat(server, TEXT, **options).choices[0].message.content == expected
    chunks = chat(server, TEXT, stream=True, **options)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected


def post(server, path, **body):
    body = {"model": server.model} | body
    return httpx.post(server.url + path, json=body, trust_env=False, timeout=fuzz.PATIENCE_SECONDS)


def test_with_no_settings_every_endpoint_gives_the_whole_greedy_translation(server, model, tok):
    texts = [f"__{tag}__ {text}" for tag in ("de", "fr", "ja") for text in (TEXT, "a lazy dog")]
    found = builders.reference_of(model).greedy([tok.encode(text) for text in texts], 48)
    targets = [ids[: ids.index(EOS)] if EOS in ids else ids for ids, _ in found]
    text, ids = max(zip(texts, targets, strict=True), key=lambda pair: len(pair[1]))
    assert len(ids) > 16
    messages = [{"role": "user", "content": text}]
    replies = [
        post(server, "/v1/completions", prompt=text).json()["choices"][0]["text"],
        post(server, "/v1/completions", prompt=text, max_tokens=None).json()["choices"][0]["text"],
        chat(server, text).choices[0].message.content,
        post(server, "/v1/responses", input=text).json()["output"][0]["content"][0]["text"],
        post(server, "/v1/messages", messages=messages, max_tokens=60).json()["content"][0]["text"],
    ]
    assert replies == [tok.decode(ids, True)] * 5


@pytest.mark.parametrize("limit", [{}, {"max_tokens": 70}])
def test_beams_stay_within_the_positions(server, limit):
    assert len(chat(server, TEXT, n=2, extra_body={"use_beam_search": True}, **limit).choices) == 2


def said(text=TEXT, system=None, **more):
    first = [{"role": "system", "content": system}] if system else []
    return {"messages": [*first, {"role": "user", "content": text, **more}]}


GERMAN = [
    said(f"__DE__ {TEXT}"),
    said(system="__de__"),
    said(system="Translate into __de__, please."),
    said(system=[{"type": "text", "text": "__de__"}]),
    said(f"__de__ {TEXT}", system="__fr__"),
    said(system="__fr__") | {"chat_template_kwargs": {"target_language": "de"}},
]
KEYS = ["target_language", "tgt_lang", "to", "target_lang", "language", "targetLanguage"]
MISPLACED = [
    *(said(f"__{tag}__ {TEXT}") for tag in ("zh-CN", "zh_TW", "deu", "German", "deu_Latn")),
    said(system="__de__ or __fr__"),
    said(system="__zh-CN__"),
    said(target_language="de"),
    *(said() | {key: "de"} for key in KEYS),
    *(said() | {place: {key: "de"}} for key in KEYS for place in ("vllm_xargs", "extra_body")),
    *(said() | {"chat_template_kwargs": {key: "de"}} for key in KEYS[1:]),
]


def test_each_way_to_name_a_language_works_or_gets_a_400(server, tok):
    for body in GERMAN:
        assert post(server, "/tokenize", **body).json()["tokens"][:-1] == tok.encode(
            f"__de__ {TEXT}"
        )
    for body in MISPLACED:
        reply = post(server, fuzz.CHAT, **body)
        assert reply.status_code == 400 and "language" in reply.text, body
    for path, body in fuzz.usual_bodies(TEXT, tok.encode(TEXT)).items():
        assert post(server, path, **body, target_language="de").status_code == 400, path


def test_n_and_beams(server, model, tok):
    assert len({choice.message.content for choice in chat(server, TEXT, n=4, seed=0).choices}) > 1
    body = {"use_beam_search": True, "ignore_eos": True}
    found = complete(server, TEXT, n=3, max_tokens=4, extra_body=body).choices
    beams = builders.reference_of(model).beams(tok.encode(TEXT), 3, 4)
    assert [choice.text for choice in found] == [tok.decode(ids, True) for ids, _ in beams]


def test_structured_output(server):
    reply = chat(server, TEXT, seed=0, extra_body={"structured_outputs": {"json": SCHEMA}})
    assert json.loads(reply.choices[0].message.content).keys() == {"word", "ok"}


def test_a_target_ends_at_the_models_last_position(server):
    reply = chat(server, TEXT, extra_body={"ignore_eos": True})
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (48, "length")


def test_a_bad_prompt_gets_a_400_by_any_route(server, tok):
    ids = tok.encode(TEXT)
    for request, cause in [
        (lambda: complete(server, ids[1:]), "language's tag"),
        (lambda: complete(server, ids[:-1]), "with EOS"),
        (
            lambda: complete(server, TEXT, extra_body={"add_special_tokens": False}),
            "language's tag",
        ),
        (lambda: chat(server, TEXT, extra_body={"truncate_prompt_tokens": 3}), "language's tag"),
        (lambda: complete(server, "a </s> b"), "send it as a chat"),
        (lambda: complete(server, [ids[0], *[9] * 47, EOS]), "49 tokens, past the model's 48"),
        (lambda: complete(server, [*ids, ids[0], *[9] * 48]), "translation has 49 tokens"),
        (lambda: chat(server, TEXT, timeout=60, extra_body={"min_tokens": 49}), "min_tokens"),
        (
            lambda: complete(
                server, [*ids, ids[0], 9], max_tokens=48, extra_body={"min_tokens": 48}
            ),
            "room for only 47",
        ),
        (lambda: chat(server, " "), "no text to translate"),
        (lambda: complete(server, "__de__"), "no text to translate"),
        (lambda: complete(server, TEXT, echo=True, logprobs=1), "no prompt_logprobs"),
    ]:
        with pytest.raises(openai.BadRequestError, match=cause):
            request()
    assert complete(server, [ids[0], *[9] * 46, EOS]).choices


def test_the_example(server):
    assert len(run_python("examples/translate.py", f"{server.url}/v1").out.splitlines()) == 3


def test_no_generated_request_harms_the_server(server):
    assert list(fuzz.faults(server, TEXT)) == []
