"""The whole Dart mask, through the engine's guided decoder."""

import dataclasses
import gc
import json
import pickle
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import xgrammar

from tests.dart import reference
from tests.dart.builders import random_options, random_rules, tie_characters, write_dart
from tests.shared import shared_path
from tests.trtllm.contract import workers_tokenizer
from tests.trtllm.executor import Executor, Job
from tests.trtllm.stand_in import GuidedDecodingParams, GuideType
from tokendock.dart import DartMatcher, DartOptions
from tokendock.engines.trtllm import Tokenizer, matchers
from tokendock.engines.trtllm.mask_request import MARK, write_request

CUSTOM = "tokendock.engines.trtllm.Tokenizer"
PROMPT = "<|bos|><general>1girl, red eyes<|input_end|>"
OPTIONS = DartOptions(ban="* hat", one_of=["* eyes", "* hair"], min_tags=5, max_tags=9)
PADDING = 70


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_dart(tmp_path_factory.mktemp("dart"), edit=tie_characters)


@pytest.fixture(scope="module")
def client(folder):
    """Loaded before the `engine` fixture, as by a process that has no engine."""
    return Tokenizer.from_pretrained(folder)


def start_worker(engine, folder, backend="XGrammar", **source):
    tokenizer = workers_tokenizer(folder, **source or {"custom_tokenizer": CUSTOM})
    return engine.factory(tokenizer, len(tokenizer.tokenizer) + PADDING, backend)


def run_checked(factory, rules, options_of, seed=0, **settings):
    """Runs the jobs, and holds every mask of both models to the reference."""
    rng = random.Random(seed)

    def expected(job, tokens):
        return reference.allowed(rules, job.prompt + tokens, options_of[job], len(job.prompt))

    def pick(tokens, allowed):
        """The same for both models. The lowest id is the closer, which is otherwise rare."""
        shared = random.Random(hash((seed, *tokens)))
        return min(allowed) if shared.random() < 0.2 else shared.choice(sorted(allowed))

    def sample(job, tokens, allowed):
        assert allowed == (job.params and expected(job, tokens))
        return pick(tokens, allowed or range(rules.vocab_size))

    def draft(job, tokens, allowed):
        if allowed is None or rng.random() < 0.15:  # An n-gram drafter heeds no mask.
            return rng.randrange(rules.vocab_size + PADDING)
        assert allowed == expected(job, tokens)
        return pick(tokens, allowed) if rng.random() < 0.7 else rng.choice(sorted(allowed))

    width = rules.vocab_size + PADDING
    executor = Executor(factory, width, rules.vocabulary.eos, sample, draft, **settings)
    executor.run(list(options_of))
    return executor


def job_for(tokenizer, prompt=PROMPT, options=OPTIONS):
    ids = tokenizer.encode(prompt) if isinstance(prompt, str) else prompt
    return Job(ids, GuidedDecodingParams(tokenizer.dart_grammar(ids, options)))


@pytest.mark.parametrize(
    "settings", [{}, {"chunk": 3}, {"drafts": 1}, {"drafts": 4, "chunk": 2}], ids=str
)
def test_every_mask_equals_the_reference_under_random_rules(engine, folder, settings):
    factory, rejected, tokens = start_worker(engine, folder), 0, 0
    for seed in range(25):
        rng = random.Random(seed)
        rules, jobs = random_rules(rng, rng.choice([6, 30, 90])), {}
        matchers.serve(pickle.loads(pickle.dumps(rules)))
        for _ in range(6):
            options = random_options(rng, rules)
            try:
                rules.states.for_request(options)
            except ValueError:  # A request's `allow` must match a general tag.
                options = dataclasses.replace(options, allow=None)
            prompt = reference.walk(rng, rules, rng.randint(1, 12), wild=0.1)
            prompt = [i for i in prompt if i != rules.vocabulary.eos and i < rules.vocab_size]
            jobs[Job(prompt, GuidedDecodingParams(write_request(rules, prompt, options)))] = options
        rejected += run_checked(factory, rules, jobs, seed, **settings).rejected
        for job, options in jobs.items():
            assert job.error is None
            assert not reference.violations(rules, job.prompt, job.output, options)
            tokens += len(job.output)
    assert tokens > 1000
    assert (rejected > 50) == ("drafts" in settings)


@pytest.mark.parametrize("backend", ["XGrammar", "LLGuidance"])
@pytest.mark.parametrize("route", ["pickled", "custom_tokenizer"])
def test_a_worker_serves_the_mask_after_it_drops_its_tokenizer(
    client, engine, folder, route, backend
):
    source = {route: pickle.dumps(client) if route == "pickled" else CUSTOM}
    factory = start_worker(engine, folder, backend, **source)
    gc.collect()
    job = job_for(client)
    run_checked(factory, client.rules, {job: OPTIONS}, drafts=2)
    *tags, closer, eos = client.convert_ids_to_tokens(job.output)
    assert 5 <= len(set(tags)) == len(tags) <= 9
    assert (closer, eos) == ("</general>", "<|eos|>")


@pytest.mark.parametrize("model", ["v2-sft", "v3-sft"])
def test_the_real_vocabularies(engine, model):
    folder = shared_path(f"assets/dart/{model}")
    factory, dart = start_worker(engine, folder), Tokenizer.from_pretrained(folder)
    options = DartOptions(min_tags=2, max_tags=3)
    job = job_for(dart, dart.apply_chat_template({"general": "1girl, solo"}), options)
    run_checked(factory, dart.rules, {job: options})
    assert job.output[-1] == dart.eos_token_id
    assert len(job.params.guide) < 250


def test_a_new_process_compiles_all_before_its_first_request(client, folder):
    script = f"""
import sys, torch, numba.core.event
from tests.trtllm import contract, stand_in
sys.modules.update((engine := stand_in.Engine()).modules)
tokenizer = contract.workers_tokenizer(sys.argv[1], custom_tokenizer={CUSTOM!r})
factory = engine.factory(tokenizer, 128)
with numba.core.event.install_recorder("numba:compiler_lock") as compiling:
    matcher = factory.create(stand_in.GuidedDecodingParams(sys.argv[2]))
    matcher.fill_next_token_bitmask(torch.zeros(1, 9, dtype=torch.int32), 0)
    accepted = matcher.accept_token(tokenizer.convert_tokens_to_ids("smile"))
    matcher.rollback(1)
print(accepted, len(compiling.buffer))
"""
    command = [sys.executable, "-c", script, folder, job_for(client).params.guide]
    assert subprocess.check_output(command, cwd=Path(__file__).parents[2]).split() == [
        b"True",
        b"0",
    ]


@pytest.mark.parametrize(("backend", "error"), [("XGrammar", "EBNF"), ("LLGuidance", r"1\(1\)")])
def test_without_the_wrapper_the_request_is_no_grammar(client, engine, backend, error):
    factory = engine.factory(client, len(client), backend)
    with pytest.raises((RuntimeError, ValueError), match=error):
        factory.create(job_for(client).params)


def test_a_worker_that_lost_a_tokenizer_object_fails_the_request(client, engine, folder):
    job = job_for(client)
    run_checked(
        engine.factory(workers_tokenizer(folder), len(client)), client.rules, {job: OPTIONS}
    )
    assert "EBNF" in job.error
    assert job.output == []


def test_other_requests_pass_through(client, engine, folder):
    factory = start_worker(engine, folder)
    for params in (
        GuidedDecodingParams('root ::= "a"'),
        GuidedDecodingParams(MARK, GuideType.REGEX),
    ):
        matcher = factory.create(params, stop_token_ids=[7])
        assert type(matcher) is xgrammar.GrammarMatcher
        assert matcher.stop_token_ids == [7]
    assert type(factory.create(guided_decoding_params=job_for(client).params)) is DartMatcher


def test_only_a_dart_model_wraps_the_engine_and_only_once(engine, folder, folders):
    factory = engine.matchers.XGrammarMatcherFactory
    stock = factory.create
    Tokenizer.from_pretrained(folders("bpe"))
    assert factory.create is stock
    for _ in range(2):
        Tokenizer.from_pretrained(folder)
    assert factory.create.__wrapped__ is stock


@pytest.mark.parametrize(
    ("module", "name", "changed"),
    [
        ("matchers", "XGrammarMatcherFactory", None),
        ("matchers", "LLGuidanceMatcherFactory", type("F", (), {"create": lambda self, job: 0})),
        ("matchers", "GrammarMatcher", type("M", (), {"__abstractmethods__": {"jump"}})),
        ("llm", "BaseLLM", type("L", (), {})),
        ("inputs", "resolve_hf_chat_template", lambda model, tokenizer: None),
    ],
)
def test_an_engine_that_has_changed_fails_at_start_up(engine, folder, module, name, changed):
    setattr(getattr(engine, module), name, changed)
    with pytest.raises(RuntimeError, match=f"relies on .*{name}"):
        Tokenizer.from_pretrained(folder)


BAD_TEXTS = {
    "not valid JSON": ["", "{", "[" * 100_000, "1" * 5000],
    "just the keys": ["[]", "{}"],
    "2,000,000 characters": [" " * 2_000_000],
}
BAD_FIELDS = {
    "just the keys": [{"ban": "solo"}],
    "other tokens or rules": [{"rules": "0" * 16}, {"rules": []}],
    "list of token ids": [{"prompt": "1girl"}, {"prompt": None}],
    "Ids run from 0": [{"prompt": [id_]} for id_ in (-1, 999, 2**70, 1.0, True, "1", [1])],
    "8,192 tokens": [{"prompt": [0] * 8193}],
    "already ended": [{"prompt": [0, 1]}],
    "dart_* keys": [{"options": None}, {"options": {"ban": "solo"}}],
    "Unknown option": [{"options": {"dart_bans": "solo"}}],
    "cannot turn the mask off": [{"options": {"dart_mask": 0}}],
    "dart_ban must hold only text": [{"options": {"dart_ban": [each]}} for each in (1, "\ud800")],
    "dart_ban is past the limit": [{"options": {"dart_ban": ["a"] * 32_769}}],
    "dart_max_tags must be": [{"options": {"dart_max_tags": -1}}],
    "dart_allow would take too long": [{"options": {"dart_allow": ["((a:1.2))"] * 600}}],
}


@pytest.mark.parametrize("message", BAD_TEXTS | BAD_FIELDS)
def test_a_bad_request_fails_alone_and_says_why(client, engine, folder, message):
    good = job_for(client)
    fields = json.loads(good.params.guide.removeprefix(MARK))
    edited = [json.dumps(fields | edit) for edit in BAD_FIELDS.get(message, [])]
    texts = BAD_TEXTS.get(message, []) + edited
    bad = [Job(good.prompt, GuidedDecodingParams(MARK + text)) for text in texts]
    unguided, last = Job(good.prompt, None), job_for(client)
    jobs = dict.fromkeys([good, unguided, *bad, last], OPTIONS)
    run_checked(start_worker(engine, folder), client.rules, jobs)
    for job in bad:
        assert message in job.error
        assert job.output == []
    assert good.output[-1] == last.output[-1] == client.eos_token_id
    assert unguided.output


def test_a_client_with_other_rules_is_refused_and_two_models_can_share_a_process(
    client, engine, tmp_path, folder
):
    factory = start_worker(engine, write_dart(tmp_path))  # The same tokens.
    params = job_for(client).params
    with pytest.raises(ValueError, match="other tokens or rules"):
        factory.create(params)
    other = Tokenizer.from_pretrained(tmp_path)
    Tokenizer.from_pretrained(folder)
    for dart in (client, other):
        job = job_for(dart, "<|bos|><copyright>touhou</copyright><character>")
        run_checked(factory, dart.rules, {job: OPTIONS})
        assert job.output


def test_a_client_hears_of_its_mistakes_at_once(client):
    for prompt in (PROMPT, [[0]], [0.0]):
        with pytest.raises(TypeError, match="list of token ids"):
            client.dart_grammar(prompt)
    with pytest.raises(TypeError, match="DartOptions"):
        client.dart_grammar([0], {"ban": "solo"})
    with pytest.raises(ValueError, match="already ended"):
        client.dart_grammar([client.eos_token_id])
    with pytest.raises(ValueError, match="too long to match"):
        client.dart_grammar([0], DartOptions(ban=["((a:1.2))"] * 600))


def test_a_prompt_may_be_an_array(client):
    ids = client.encode(PROMPT)
    for array in (np.array(ids), torch.tensor(ids)):
        assert client.dart_grammar(array) == client.dart_grammar(ids)
