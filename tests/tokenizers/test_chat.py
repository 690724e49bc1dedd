"""A template's markers become ids, and what a user typed stays text."""

import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tokendock
from tests.tokenizers import builders
from tests.tokenizers.cases import where

with_template = where(lambda case: case.name in ("tiktoken", "bpe", "logos"))
PARTS = "{% for part in messages[0].content %}{{ part.text | trim }}{% endfor %}{{ eos_token }}"
TURNS = "{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"


def user(content):
    return [{"role": "user", "content": content}]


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
    for text in (rendered, pickle.loads(pickle.dumps(rendered)), rendered[:], rendered + ""):
        assert tok(text, add_special_tokens=False)["input_ids"] == ids
    assert tok([rendered], add_special_tokens=False, return_offsets_mapping=True)["input_ids"] == [
        ids
    ]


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
