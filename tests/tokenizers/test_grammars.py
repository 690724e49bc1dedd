"""Structured output, through vLLM's own backends and through `tokenizer_info`."""

import json
import random
from functools import cache
from types import SimpleNamespace

import pytest
import torch
import xgrammar

import tokendock
from tests.tokenizers import builders
from tests.tokenizers.cases import free_text, where
from tokendock.check.subject import Subject
from tokendock.check.walks import GRAMMARS, Matcher, allowed_ids, walk_texts

PADDING = 84
STRING = json.dumps({"type": "string"})


@cache
def vllm_backend(name, served, width=None):
    from vllm.config import StructuredOutputsConfig
    from vllm.v1.structured_output import backend_guidance, backend_outlines, backend_xgrammar

    backend = {
        "xgrammar": backend_xgrammar.XgrammarBackend,
        "guidance": backend_guidance.GuidanceBackend,
        "outlines": backend_outlines.OutlinesBackend,
    }[name]
    outputs = StructuredOutputsConfig(backend="xgrammar", disable_any_whitespace=True)
    config = SimpleNamespace(
        structured_outputs_config=outputs, model_config=None, speculative_config=None
    )
    return backend(config, served, width or len(served) + PADDING)


def vllm_matcher(name, served, kind, spec, width=None):
    from vllm.v1.structured_output.backend_types import StructuredOutputOptions

    backend = vllm_backend(name, served, width)
    grammar = backend.compile_grammar(StructuredOutputOptions[kind], spec)
    return Matcher(
        lambda bits: grammar.fill_bitmask(bits, 0), lambda i: grammar.accept_tokens("0", [i])
    )


def xgrammar_matcher(compiled):
    matcher = xgrammar.GrammarMatcher(compiled)
    return Matcher(matcher.fill_next_token_bitmask, matcher.accept_token)


def inside_a_string(tok, matcher):
    assert matcher.accept(tok.token_bytes.index(b'"'))
    return matcher


@free_text
@pytest.mark.parametrize("name", ["xgrammar", "guidance", "outlines"])
@pytest.mark.parametrize("grammar", GRAMMARS, ids=lambda grammar: grammar.name)
def test_random_walks_decode_to_text_that_matches(served, name, grammar):
    kind, spec = ("JSON", grammar.schema) if grammar.schema else ("REGEX", grammar.regex)
    if grammar.name == "choice":
        kind, spec = "CHOICE", json.dumps(grammar.regex.strip("()").split("|"))
    subject = Subject(served, len(served) + PADDING, [], [], None)
    texts = walk_texts(subject, lambda: vllm_matcher(name, served, kind, spec), 20)
    assert [text for text in texts if not grammar.matches(text)] == []
    assert len(set(texts)) > 1


@free_text
@pytest.mark.parametrize("name", ["xgrammar", "guidance", "outlines"])
def test_only_real_text_can_go_inside_a_string(served, name):
    matcher = inside_a_string(served, vllm_matcher(name, served, "JSON", STRING))
    allowed = set(allowed_ids(matcher, len(served) + PADDING).tolist())
    assert not allowed & served.special_ids
    assert max(allowed) < len(served)
    assert set(served.encode("b c 今日", add_special_tokens=False)[:2]) <= allowed


@free_text
def test_outlines_has_the_true_bytes_of_every_token(served):
    vocabulary = vllm_backend("outlines", served).vocabulary.inner
    for token_id, data in enumerate(served.token_bytes):
        if token_id not in served.special_ids and not data.startswith(b"\xff"):
            assert token_id in vocabulary.get(data)


def test_each_id_has_the_bytes_that_it_decodes_to(tok):
    table = tokendock.tokenizer_info(tok).decoded_vocab
    for token_id in random.Random(0).choices(range(len(tok)), k=2000):
        if token_id not in tok.special_ids:
            after_eos = tok.decode([tok.eos_token_id, token_id]).removeprefix(tok.eos_token)
            assert table[token_id].decode(errors="replace") == after_eos


@free_text
def test_the_tokenizers_own_encoding_of_json_is_accepted(tok):
    compiler = xgrammar.GrammarCompiler(tok.xgrammar_tokenizer_info(len(tok)))
    # sentencepiece puts a space in front, and the grammar sees it as the model would write it.
    matcher = xgrammar.GrammarMatcher(compiler.compile_regex(r' ?\{"a": "b c"\}'))
    ids = tok.encode('{"a": "b c"}', add_special_tokens=False)
    assert all(map(matcher.accept_token, [*ids, tok.eos_token_id]))
    assert matcher.is_terminated()


@pytest.mark.parametrize("extra", [PADDING, -2])
def test_the_mask_is_as_wide_as_the_model(tok, extra):
    width = len(tok) + extra
    info = tokendock.tokenizer_info(tok, width)
    matcher = xgrammar.GrammarMatcher(xgrammar.GrammarCompiler(info).compile_regex(".+"))
    bitmask = xgrammar.allocate_token_bitmask(1, width)
    matcher.fill_next_token_bitmask(bitmask)
    logits = torch.arange(width, dtype=torch.float32)[None]
    xgrammar.apply_token_bitmask_inplace(logits, bitmask, backend="cpu")
    best = int(logits.argmax())
    assert info.vocab_size == width
    assert best < len(tok) and best not in tok.special_ids


@free_text
def test_a_second_stop_token_ends_json_only_when_it_is_whole(case, tok, tmp_path):
    second = tok.token_bytes.index(b"x")
    builders.write_json(case.write(tmp_path) / "generation_config.json", {"eos_token_id": [second]})
    info = tokendock.tokenizer_info(tokendock.load(tmp_path))
    assert set(info.stop_token_ids) == {tok.eos_token_id, second}

    matcher = inside_a_string(
        tok, xgrammar_matcher(xgrammar.GrammarCompiler(info).compile_json_schema(STRING))
    )
    assert not set(info.stop_token_ids) & set(allowed_ids(matcher, len(tok)))
    assert matcher.accept(tok.token_bytes.index(b'"'))
    assert set(allowed_ids(matcher, len(tok))) == set(info.stop_token_ids)


def test_no_stop_token_trails_the_text(case, tok, tmp_path):
    """The tokenizer and the generation config name different ids."""
    other = min(tok.special_ids - {tok.eos_token_id})
    builders.write_json(case.write(tmp_path) / "generation_config.json", {"eos_token_id": other})
    tok = tokendock.load(tmp_path)
    assert tok.stop_token_ids == [tok.eos_token_id, other]
    ids = tok.encode(case.texts[0], add_special_tokens=False)
    assert tok.decode(ids + tok.stop_token_ids, skip_special_tokens=True) == case.texts[0]


def tag(format_):
    return json.dumps({"type": "structural_tag", "format": format_})


def test_a_structural_tag_can_use_a_special_token(tok):
    marker = max(tok.special_ids - tok.codec.gaps - {tok.eos_token_id})
    name = tok.convert_ids_to_tokens(marker)

    def allowed(format_, **options):
        compiler = xgrammar.GrammarCompiler(tokendock.tokenizer_info(tok, **options))
        return allowed_ids(
            xgrammar_matcher(compiler.compile_structural_tag(tag(format_))), len(tok)
        )

    assert allowed({"type": "token", "token": marker}).tolist() == [marker]
    spelled = {"type": "const_string", "value": name}
    assert marker not in allowed(spelled)
    assert marker in allowed(spelled, named_specials=[name])


@where(lambda case: case.name in ("tiktoken", "bpe"))
def test_in_vllm_a_structural_tag_can_spell_the_chat_templates_markers(served):
    spec = tag({"type": "const_string", "value": "<|im_start|>"})
    matcher = vllm_matcher("xgrammar", served, "STRUCTURAL_TAG", spec)
    assert served.convert_tokens_to_ids("<|im_start|>") in allowed_ids(
        matcher, len(served) + PADDING
    )


@pytest.mark.parametrize("model", ["openai-community/gpt2", "google-t5/t5-small"])
def test_an_ordinary_tokenizer_has_exact_bytes_too(model):
    tok = tokendock.load(model)
    table = tokendock.tokenizer_info(tok).decoded_vocab
    text = "A small café, and it's fine"
    ids = tok.encode(text, add_special_tokens=False)
    assert b"".join(table[i] for i in ids).decode().strip() == text
