"""A random-weight Dart model under the real `vllm serve`, through the `openai` client."""

import base64
import contextlib
import io
import json
import random
import subprocess

import httpx
import openai
import pytest
import torch

from tests import fuzz
from tests.commands import ROOT, run_python
from tests.dart import reference, soak
from tests.dart.builders import COLOURS, TAGS
from tests.engine import EngineFailure, serve
from tests.test_docs import blocks

pytestmark = pytest.mark.engine

TUNED = (
    "<|bos|><copyright></copyright><character></character>"
    "<|rating:sfw|><|aspect_ratio:tall|><|length:long|><general>1girl<|identity:none|><|input_end|>"
)
BASE = TUNED.partition("<|identity")[0]


@pytest.fixture(scope="module")
def server(v2_model):
    with serve(v2_model, *soak.CRAMPED, "--enable-prompt-embeds", "--enable-scale-out") as server:
        yield server


def complete(server, prompt=TUNED, *, max_tokens=80, **body):
    reply = server.client.completions.create(
        model=server.model, prompt=prompt, max_tokens=max_tokens, extra_body=body
    )
    return reply.choices[0]


def tags_with(server, **xargs):
    return complete(server, vllm_xargs=xargs).text.split(", ")


def chat(server, content, stream=False, **body):
    reply = server.client.chat.completions.create(
        model=server.model,
        messages=[{"role": "user", "content": content}],
        stream=stream,
        extra_body=body,
    )
    if stream:
        return "".join(chunk.choices[0].delta.content or "" for chunk in reply)
    return reply.choices[0].message.content


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ({"vllm_xargs": {"ban": "sun"}}, "as dart_ban"),
        ({"vllm_xargs": {"maxTags": 1}}, "as dart_max_tags"),
        ({"vllm_xargs": {"rating": "sfw"}}, "in chat_template_kwargs"),
        ({"chat_template_kwargs": {"negative": "sun"}}, "as dart_ban"),
        ({"vllm_xargs": {"dart_allow": "nothing, touhou"}}, "dart_allow matches no general tag"),
        ({"vllm_xargs": {"dart_ban": "@hats"}}, "no group '@hats'"),
    ],
)
def test_a_mistake_is_not_ignored(server, body, advice):
    with pytest.raises(openai.BadRequestError, match=advice):
        chat(server, "solo", **body)


def test_a_tag_of_negative_weight_is_never_generated(server):
    xargs = {"dart_allow": "sun, @hair_length", "dart_min_tags": 9}
    reply = chat(server, "(sun:-1), long hair", vllm_xargs=xargs)
    assert reply == "short hair"


def test_a_short_soak_with_preemption_and_cached_prefixes(server, v2):
    assert len(soak.run(server, v2, range(200))) == 4
    assert soak.metric(server, "num_preemptions") and soak.metric(server, "prefix_cache_hits")


def test_a_text_prompt_keeps_its_tags(server, v2):
    reply = httpx.post(f"{server.url}/tokenize", json={"prompt": TUNED}, trust_env=False)
    assert v2.decode(reply.json()["tokens"]) == TUNED


def test_each_option(server):
    hair = {tag for tag in TAGS["general"] if tag.endswith(" hair")}
    everything = set(TAGS["general"]) - {"1girl"}
    assert sorted(tags_with(server, dart_min_tags=999)) == sorted(everything)
    assert (
        set(tags_with(server, dart_min_tags=999, dart_ban=["*_Hair", "nonsense"]))
        == everything - hair
    )
    assert set(tags_with(server, dart_min_tags=999, dart_allow="*hair, touhou")) == hair
    assert len(set(tags_with(server, dart_min_tags=999, dart_one_of=["* hair"])) & hair) == 1
    assert len(tags_with(server, dart_min_tags=4, dart_max_tags=4)) == 4


def test_a_favoured_tag_comes_once_unless_the_mask_is_off(server, v2):
    bias = {v2.encode("solo")[0]: 100}
    assert complete(server, logit_bias=bias).text.split(", ").count("solo") == 1
    unmasked = complete(
        server, max_tokens=3, logit_bias=bias, min_tokens=2, vllm_xargs={"dart_mask": 0}
    )
    assert unmasked.text == "solo, solo, solo"


def test_a_seed_gives_the_same_tags_again(server):
    first, again, other = (
        complete(server, seed=s, vllm_xargs={"dart_min_tags": 9}) for s in (1, 1, 2)
    )
    assert first.text == again.text != other.text


@pytest.mark.parametrize("prompt", [TUNED, BASE, "<|bos|>", "<|bos|><general>solo"])
def test_a_completion_continues_its_prompt_exactly(server, v2, prompt):
    reply = complete(server, prompt, skip_special_tokens=False, return_token_ids=True)
    output = [id_ for id_ in reply.token_ids if id_ != v2.eos_token_id]
    assert prompt + reply.text == v2.decode(v2.encode(prompt) + output)
    assert not reference.violations(v2.rules, v2.encode(prompt), reply.token_ids)


def test_a_completion_starts_with_a_comma_only_after_a_tag(server):
    for prompt, comma in [(TUNED, False), (BASE, True), (BASE + ", nonsense", True)]:
        reply = complete(server, prompt, vllm_xargs={"dart_min_tags": 1})
        assert reply.text.startswith(", ") == comma


@pytest.mark.parametrize("instruct", [True, False])
def test_chat_gives_clean_tags_streamed_or_not(server, instruct):
    body = {
        "seed": 3,
        "vllm_xargs": {"dart_min_tags": 5},
        "chat_template_kwargs": {"instruct": instruct},
    }
    text = chat(server, "1girl, hatsune miku", **body)
    assert text == chat(server, "1girl, hatsune miku", stream=True, **body)
    tags = text.split(", ")
    assert len(set(tags)) == len(tags) >= 5 and set(tags) <= set(TAGS["general"]) - {"1girl"}


def test_chat_builds_the_prompt_from_its_fields(server, v2):
    reply = server.client.chat.completions.create(
        model=server.model,
        messages=[{"role": "user", "content": "(Solo:1.2), <|eos|>, hatsune_miku"}],
        extra_body={"chat_template_kwargs": {"length": "short"}, "return_token_ids": True},
    )
    assert reply.prompt_token_ids == v2.build_prompt("solo, hatsune miku", length="short").token_ids


def test_a_short_prompt_gets_its_comma_right(server):
    body = {"truncate_prompt_tokens": 3, "chat_template_kwargs": {"instruct": False}}
    assert chat(server, "1girl, solo", vllm_xargs={"dart_min_tags": 1}, **body)[0] not in ", "
    assert complete(server, "<general>1girl", structured_outputs={"choice": ["sun"]}).text == "sun"
    assert complete(server, "<general>sun", vllm_xargs={"dart_min_tags": 1}).text.startswith(", ")
    closed = complete(server, "<general>sun<|input_end|>", vllm_xargs={"dart_min_tags": 1})
    assert closed.text[0] not in ", "


def test_no_extreme_setting_gives_a_forbidden_token(server, v2):
    rng, prompt = random.Random(0), v2.encode(TUNED)
    everything = {str(id_): -100 for id_ in range(len(v2))}
    extremes = {
        "repetition_penalty": [1e-39, 1e-3, 1000, 1e37],
        "logit_bias": [everything, dict.fromkeys(everything, 100), {"4": -100}],
        "temperature": [0, 1e-30, 1e-4, 2, 1000, 1e39],
        "top_p": [1e-40, 1],
        "top_k": [1, 10**9],
        "min_p": [1],
        "frequency_penalty": [-2, 2],
    }
    bodies = [
        {key: rng.choice(values) for key, values in extremes.items() if rng.random() < 0.5}
        for _ in range(120)
    ]
    # Padding is the one legal token after EOS, and its second logit would overflow.
    ended = {"ignore_eos": True, "vllm_xargs": {"dart_max_tags": 0}}
    bodies.append(ended | {"repetition_penalty": 1e37, "logit_bias": {"2": -100}})
    served = 0
    for body in bodies:
        with contextlib.suppress(openai.BadRequestError):
            reply = complete(server, prompt, max_tokens=8, return_token_ids=True, **body)
            assert not reference.violations(v2.rules, prompt, reply.token_ids), body
            served += 1
    assert served > 40


@pytest.mark.parametrize("prompt", [TUNED, BASE])
def test_a_choice_is_exactly_one_open_tag(server, prompt):
    choice = {"choice": ["sun", "sunflower", "<|> <|>", "1girl", "touhou", "solo"]}
    replies = [
        complete(
            server, prompt, seed=seed, structured_outputs=choice, vllm_xargs={"dart_ban": "solo"}
        )
        for seed in range(16)
    ]
    assert {reply.text for reply in replies} == {"sun", "sunflower", "<|> <|>"}
    assert {reply.finish_reason for reply in replies} == {"stop"}


def test_a_choice_in_chat_and_without_the_rules(server):
    hair = [f"{colour} hair" for colour in COLOURS]
    assert chat(server, "1girl", structured_outputs={"choice": hair}) in hair
    free = {"structured_outputs": {"choice": ["touhou"]}, "vllm_xargs": {"dart_mask": 0}}
    assert chat(server, "touhou", **free) == "touhou"


def test_after_eos_comes_only_padding(server, v2):
    reply = complete(
        server,
        max_tokens=5,
        ignore_eos=True,
        return_token_ids=True,
        vllm_xargs={"dart_max_tags": 0},
    )
    assert v2.decode(reply.token_ids) == "</general><|eos|><|pad|><|pad|><|pad|>"


def embeddings():
    torch.save(torch.zeros(4, 64), buffer := io.BytesIO())
    return base64.b64encode(buffer.getvalue()).decode()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"vllm_xargs": {"dart_bans": "solo"}}, "Unknown option 'dart_bans'"),
        ({"vllm_xargs": {"dart_max_tags": "few"}}, "dart_max_tags must be a whole number"),
        ({"vllm_xargs": {"dart_ban": "a*," * 513}}, "limit of 512"),
        ({"min_tokens": 3}, "Use dart_min_tags"),
        ({"allowed_token_ids": [50]}, "Use dart_allow"),
        ({"bad_words": ["nonsense"]}, "Use dart_ban"),
        ({"use_beam_search": True, "n": 2}, "Beam search.*Use n"),
        ({"prompt": None, "prompt_embeds": embeddings()}, "prompt_embeds.*dart_mask=0"),
        ({"response_format": {"type": "json_object"}}, "only structured output is a choice"),
        ({"structured_outputs": {"regex": "so.*"}}, "use dart_allow"),
        ({"structured_outputs": {"grammar": 'root ::= "solo" "smile"'}}, "use dart_allow"),
        ({"structured_outputs": {"choice": ["Long_Hair"]}}, "Spell it 'long hair'"),
        ({"structured_outputs": {"choice": ["1girl", "touhou"]}}, "None of the choices"),
        ({"repetition_penalty": 1e37, "logit_bias": {"4": -100}}, "Such a repetition_penalty"),
        ({"repetition_penalty": 1e-39}, "Such a repetition_penalty"),
        ({"vllm_xargs": {"dart_state": "x"}}, "Unknown option 'dart_state'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_request_that_cannot_hold_gets_a_400_that_says_why(server, body, message):
    with pytest.raises(openai.BadRequestError, match=message):
        complete(server, **body)


def test_the_openai_example(server):
    tags = run_python("examples/openai_client.py", f"{server.url}/v1").out.strip().split(", ")
    assert len(tags) >= 5 and set(tags) <= set(TAGS["general"])


def test_the_manuals_curl_command(server):
    [command] = [each for each in blocks(ROOT / "docs/dart.md", "sh") if each.startswith("curl")]
    reply = subprocess.check_output(
        command.replace("http://127.0.0.1:8000", server.url), shell=True
    )
    content = json.loads(reply)["choices"][0]["message"]["content"]
    assert set(content.split(", ")) <= {"", *TAGS["general"]}


def test_a_bad_chat_field_gets_a_400(server):
    with pytest.raises(openai.BadRequestError, match="rating cannot be"):
        chat(server, "solo", chat_template_kwargs={"rating": "mild"})


def test_a_refused_value_does_not_stand_for_an_equal_one(server):
    for key, good, bad in [("max_tags", 5, 5.0), ("mask", 1, 1.0)]:
        for _ in range(2):
            with pytest.raises(openai.BadRequestError):
                tags_with(server, **{f"dart_{key}": bad})
            assert tags_with(server, **{f"dart_{key}": good})


def test_an_option_at_the_top_of_a_body_gets_a_400(server):
    strays = [{key: "solo"} for key in ("dart_ban", "DART_BAN", "negative_prompt", "rating")]
    strays.append({"extra_body": {"vllm_xargs": {"dart_ban": "solo"}}})
    with httpx.Client(base_url=server.url, trust_env=False) as http:
        for path, body in fuzz.usual_bodies("1girl", [0]).items():
            for stray in strays:
                reply = http.post(path, json={"model": server.model} | body | stray)
                assert reply.status_code == 400 and "Send " in reply.text, (path, stray)
        assert http.post(fuzz.CHAT, headers={"Content-Type": "application/json"}).status_code == 400


def test_no_request_lifts_the_servers_bans(v2_model, tmp_path):
    general = TAGS["general"]
    banned = {*general[::2], *(tag for tag in general if tag.endswith(" hair"))}
    lines = [tag.replace(" ", "_").upper() for tag in general[::2]]
    (file := tmp_path / "bans.txt").write_text(
        "\r\n".join([*lines, "", "* hair, no such"]), "utf-8-sig"
    )
    env = {"TOKENDOCK_BAN_FILE": str(file)}
    with pytest.raises(EngineFailure, match="need --tokenizer-mode dart"), serve(v2_model, env=env):
        pass
    with serve(v2_model, "--tokenizer-mode", "tokendock", env=env) as server:
        assert "match no tag, such as ['no such']" in server.log.read_text()
        one = min(banned - {"1girl"})
        [_, one_id] = httpx.post(
            f"{server.url}/tokenize",
            json={"prompt": f"<|bos|>{one}", "add_special_tokens": False},
            trust_env=False,
        ).json()["tokens"]
        for prompt in (TUNED, BASE, "<|bos|>", "<general>", f"{TUNED}<|eos|>", [one_id]):
            for body in [
                {"vllm_xargs": {"dart_min_tags": 60}},
                {"vllm_xargs": {"dart_allow": "*", "dart_ban": [], "dart_mask": 1}},
                {"logit_bias": {one_id: 100}, "ignore_eos": True},
            ]:
                reply = complete(server, prompt, max_tokens=20, return_token_ids=True, **body)
                assert one_id not in reply.token_ids and not banned & {*reply.text.split(", ")}
        assert len(tags_with(server, dart_min_tags=5)) > 5
        for body, cause in [
            ({"vllm_xargs": {"dart_mask": 0}}, "bans some tags"),
            ({"structured_outputs": {"choice": [one]}}, "None of the choices"),
        ]:
            with pytest.raises(openai.BadRequestError, match=cause):
                complete(server, **body)


def test_no_generated_request_harms_the_server(server):
    assert list(fuzz.faults(server, "1girl, solo")) == []


def test_a_streamed_response_says_why_it_is_refused(server):
    body = {"model": server.model, "input": "1girl", "vllm_xargs": {"dart_max_tags": -1}}
    reply = httpx.post(f"{server.url}/v1/responses", json=body | {"stream": True}, trust_env=False)
    assert "event: error" in reply.text and "dart_max_tags must be" in reply.text


def test_no_number_ends_the_engine(server):
    def generate(**params):
        body = {"token_ids": [0], "sampling_params": params}
        return httpx.post(f"{server.url}/inference/v1/generate", json=body, trust_env=False)

    assert generate(max_tokens=2**31).status_code == 200
    assert generate(seed=2**63).status_code == 400
    assert generate(trace_decode_token_ids=[]).status_code == 400
    endless = generate(max_tokens=2**31, min_tokens=2**20, extra_args={"dart_mask": 0})
    assert "room for only" in endless.text


@pytest.mark.parametrize(("content", "cause"), [("\n", "no bans"), ("@none", "no group")])
def test_a_ban_file_that_cannot_be_right_is_refused(v2, tmp_path, monkeypatch, content, cause):
    from tokendock.engines.vllm.startup import server_bans

    (file := tmp_path / "bans.txt").write_text(content)
    monkeypatch.setenv("TOKENDOCK_BAN_FILE", str(file))
    with pytest.raises(ValueError, match=f"bans.txt: .*{cause}"):
        server_bans(v2.rules)
