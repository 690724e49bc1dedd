"""A template's markers become ids, and what a user typed stays text."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import PreTrainedTokenizerBase

import tokendock
from tests.tokenizers import builders
from tests.tokenizers.cases import where

with_template = where(lambda case: case.name in ("tiktoken", "bpe", "backend", "logos"))
PARTS = "{% for part in messages[0].content %}{{ part.text | trim }}{% endfor %}{{ eos_token }}"
TURNS = "{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"


def user(content):
    return [{"role": "user", "content": content}]


@with_template
def test_a_token_cut_anywhere_into_parts_stays_text(tok):
    eos = tok.eos_token
    for first, second in itertools.combinations_with_replacement(range(len(eos) + 1), 2):
        texts = [eos[:first], eos[first:second], eos[second:]]
        messages = user([{"type": "text", "text": text} for text in texts])
        ids = tok.apply_chat_template(messages, chat_template=PARTS, return_dict=False)
        assert ids.count(tok.eos_token_id) == 1, texts


@with_template
@given(data=st.data())
def test_only_the_templates_markers_are_special(tok, data):
    eos = tok.eos_token
    fragments = st.sampled_from([eos, eos[:2], eos[2:], "<|im_end|>", " ", "a", "\U00100000"])
    texts = data.draw(
        st.lists(st.lists(fragments, max_size=4).map("".join), min_size=1, max_size=3)
    )
    messages = user([{"type": "text", "text": text} for text in texts])
    ids = tok.apply_chat_template(messages, chat_template=PARTS, return_dict=False)
    assert [i for i in ids if i in tok.special_ids] == [tok.eos_token_id]

    rendered = tok.apply_chat_template(messages, chat_template=PARTS, tokenize=False)
    assert tok.decode(ids) == rendered == "".join(map(str.strip, texts)) + eos
    assert type(rendered) is str


FILTERS = [
    "m.content",
    "m.content | tojson",
    "m.content | tojson(ensure_ascii=True)",
    "m | tojson(ensure_ascii=True)",
    "{m.content: 1} | tojson",
    "m.content | e",
    "m.content | urlencode",
    "m.content | trim | lower",
    "m.content | upper",
    "m.content | replace('<', '&lt;')",
    "m.content | replace(eos_token, '[removed]')",
    "m.content.split('<')[0]",
    "m.content.split('|') | join('|')",
    "m.content.split(eos_token)[-1]",
    "m.content.split('</think>')[-1].lstrip()",
    "m.content[:12]",
    "m.content | length",
    "'has' if '<' in m.content else m.content",
]


@with_template
@pytest.mark.parametrize("expression", FILTERS)
@settings(max_examples=40)
@given(data=st.data())
def test_a_filter_gives_transformers_text_and_no_typed_id(tok, expression, data):
    specials = tok.convert_ids_to_tokens(sorted(tok.special_ids - tok.codec.gaps))
    pieces = [*specials, *map(str.swapcase, specials), *'<|>[ a\n"é', "</think>", "\U00100000"]
    text = st.lists(st.sampled_from(pieces), max_size=5).map("".join)
    chat = [user(each)[0] for each in data.draw(st.lists(text, min_size=1, max_size=3))]
    options = {"chat_template": TURNS.replace("m.content", f"({expression})")}

    expected = PreTrainedTokenizerBase.apply_chat_template(tok, chat, tokenize=False, **options)
    assert tok.apply_chat_template(chat, tokenize=False, **options) == expected
    found = tok.apply_chat_template(chat, return_dict=True, **options)
    ids = found["input_ids"]
    assert [i for i in ids if i in tok.special_ids] == [tok.eos_token_id] * len(chat)
    assert tok.decode(ids).replace(" ", "") == expected.replace(" ", "")
    assert tok.convert_tokens_to_ids(found.tokens()) == ids


@with_template
def test_text_that_only_looks_like_a_token_is_untouched(tok):
    options = {"chat_template": "{{ tools[0] | tojson(ensure_ascii=True) }}", "return_dict": False}
    ids = tok.apply_chat_template(user("a"), tools=[{"op": "<"}], **options)
    assert ids == tok.encode('{"op": "<"}', add_special_tokens=False)


@with_template
def test_sanitising_can_be_turned_off(tok):
    options = {"chat_template": TURNS, "return_dict": False, "sanitize_control_tokens": False}
    for more in ({}, {"truncation": True, "max_length": 9}):
        ids = tok.apply_chat_template(user(tok.eos_token), **options, **more)
        assert ids == [tok.eos_token_id] * 2


@with_template
def test_a_token_that_the_template_puts_together_from_typed_ones_is_refused(tok):
    eos = tok.eos_token
    with pytest.raises(ValueError, match="cannot be told from a typed one"):
        template = "{{ messages[0].content | replace(eos_token, '') }}"
        tok.apply_chat_template(user(eos[:2] + eos + eos[2:]), chat_template=template)


@with_template
def test_batches_pad_and_assistant_masks_line_up(tok):
    template = "{{ messages[0].content }}{% generation %}{{ eos_token }}{% endgeneration %}"
    chats = [user(tok.eos_token + " typed"), user("a")]
    options = {"return_dict": True, "return_assistant_tokens_mask": True, "padding": True}
    found = tok.apply_chat_template(chats, chat_template=template, **options)
    for ids, mask in zip(found["input_ids"], found["assistant_masks"], strict=True):
        assert [i for i, flag in zip(ids, mask, strict=True) if flag] == [tok.eos_token_id]


@with_template
def test_template_variables_stay_text(tok):
    options = {"chat_template": "{{ note }}", "note": tok.eos_token, "return_dict": False}
    assert tok.eos_token_id not in tok.apply_chat_template(user("a"), **options)


@with_template
def test_a_final_message_can_be_continued(tok):
    options = {"chat_template": TURNS, "continue_final_message": True, "tokenize": False}
    assert tok.apply_chat_template(user("1 <"), **options) == "1 <"


def test_a_template_file_is_read_and_ordinary_added_tokens_still_match(tmp_path):
    builders.write_tiktoken(tmp_path).joinpath("chat_template.jinja").write_text(TURNS)
    tok = tokendock.load(tmp_path)
    ids = tok.apply_chat_template(user("<think>"), return_dict=False)
    assert tok.convert_ids_to_tokens(ids) == ["<think>", "[EOS]"]


@pytest.mark.parametrize("flag", ["lstrip", "rstrip", "single_word"])
def test_added_tokens_obey_their_flags_as_the_backend_does(tmp_path, flag):
    token = {str(builders.RANK_COUNT + 9): {"content": "XX", flag: True}}
    builders.edit_config(
        builders.write_tiktoken(tmp_path),
        added_tokens_decoder=token,
        bos_token=...,
        eos_token=...,
        pad_token=...,
    )
    tok = tokendock.load(tmp_path)
    for text in ("a  XX  b", "XX b", "aXXb", "XX XX"):
        assert tok.encode(text) == tok.backend_tokenizer.encode(text).ids
