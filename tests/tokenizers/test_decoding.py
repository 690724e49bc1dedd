"""Whole decoding, our stream and vLLM's stream agree, in every mode."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tokenizers.cases import free_text, has_bytes
from tokendock.tokenizer.base import BaseTokenizer


def random_ids(tok):
    """Ordinary ids, special ids and the padding past the vocabulary."""
    one = st.integers(0, len(tok) + 20) | st.sampled_from(sorted(tok.special_ids))
    return st.lists(one, max_size=30)


def vllm_stream(served, prompt, output, **sampling):
    from vllm import SamplingParams
    from vllm.v1.engine import EngineCoreRequest
    from vllm.v1.engine.detokenizer import IncrementalDetokenizer

    from tokendock.engines.vllm import internals, renderer

    internals.stream_through(BaseTokenizer, renderer.decoder_for)
    request = EngineCoreRequest(
        "0", prompt, None, SamplingParams(**sampling), None, 0, None, None, None
    )
    detokenizer = IncrementalDetokenizer.from_new_request(served, request)
    for token_id in output:
        detokenizer.update([token_id], False)
    return detokenizer.get_next_output_text(finished=True, delta=False)


def byte_ids(tok, data):
    return [tok.token_bytes.index(bytes([byte])) for byte in data]


@settings(max_examples=150)
@given(data=st.data(), skip=st.booleans())
def test_any_chunking_streams_the_whole_decoding(tok, data, skip):
    chunks = data.draw(st.lists(random_ids(tok), max_size=6))
    stream = tok.stream_decoder(skip_special_tokens=skip)
    streamed = "".join(map(stream.step, chunks)) + stream.flush()
    assert streamed == tok.decode([i for chunk in chunks for i in chunk], skip_special_tokens=skip)


@settings(max_examples=150)
@given(data=st.data(), skip=st.booleans())
def test_vllm_streams_the_whole_decoding(case, served, data, skip):
    # vLLM never flushes, so the text has to end in a whole character.
    ids = data.draw(random_ids(served)) + served.encode("solo", add_special_tokens=False)
    streamed = vllm_stream(served, [], ids, skip_special_tokens=skip)
    assert streamed == served.decode(ids, skip_special_tokens=skip)


@free_text
def test_vllm_continues_a_prompt(case, served):
    for text in case.texts:
        ids = served.encode("solo " + text, add_special_tokens=False)
        prompt = served.encode("solo")
        output = ids[len(served.encode("solo", add_special_tokens=False)) :]
        assert vllm_stream(served, prompt, output) == " " + text


@pytest.mark.parametrize("skip", [False, True])
def test_every_id_decodes_up_to_a_padded_width(tok, skip):
    ids = list(range(len(tok) + 200))
    stream = tok.stream_decoder(skip_special_tokens=skip)
    one_by_one = "".join(stream.step([i]) for i in ids) + stream.flush()
    assert tok.decode(ids, skip_special_tokens=skip) == one_by_one
    assert {tok.decode(i) for i in ids[len(tok) :]} == {""}


def test_ids_of_any_type_decode(case, tok):
    ids = tok.encode(case.texts[0], add_special_tokens=False)
    for given_ids in (tuple(ids), np.array(ids), torch.tensor(ids), list(np.array(ids))):
        assert tok.decode(given_ids) == case.texts[0]
    assert tok.decode(ids[0]) == tok.decode(ids[:1])
    assert tok.batch_decode([ids, []]) == [case.texts[0], ""]


@pytest.mark.parametrize("length", [1, 5, 5000])
def test_a_negative_id_is_refused(tok, length):
    for id_ in (-100, -len(tok) - 1030, -2 * len(tok) + 20):
        with pytest.raises(ValueError, match=str(id_)):
            tok.decode([10] * (length - 1) + [id_])


def test_markers_are_streamed_only_when_asked_for(case, served):
    ids = served.encode(case.texts[0], add_special_tokens=False)
    marked = [served.eos_token_id, *ids, served.eos_token_id]
    assert vllm_stream(served, [], marked) == case.texts[0]
    kept = vllm_stream(served, [], marked, skip_special_tokens=False)
    assert kept.count(served.eos_token) == 2


@has_bytes
def test_a_prompt_that_ends_inside_an_emoji_does_not_leak(served):
    emoji = byte_ids(served, "🙂".encode())
    prompt = served.encode("my secret prompt ") + emoji[:2]
    output = emoji[2:] + byte_ids(served, b"!")
    stream = served.stream_decoder()
    stream.step(prompt)
    assert stream.step(output) == "🙂!"
    assert vllm_stream(served, prompt, output) == "🙂!"
    for text in ("my very own secret prompt \ufffd", "\ufffd"):
        assert vllm_stream(served, served.encode(text), byte_ids(served, b" ok")) == " ok"


@has_bytes
def test_invalid_bytes_are_never_held_back(tok):
    """Holding them back is what makes a stream quadratic."""
    stream, invalid = tok.stream_decoder(), byte_ids(tok, b"\xff")
    assert [stream.step(invalid) for _ in range(2000)] == ["\ufffd"] * 2000


@has_bytes
def test_spaces_and_a_real_replacement_character_stream_at_once(tok):
    stream = tok.stream_decoder()
    assert stream.step(byte_ids(tok, b"it's  ")) == "it's  "
    assert stream.step(byte_ids(tok, "\ufffd".encode())) == "\ufffd"
    assert stream.step([tok.eos_token_id, *byte_ids(tok, b"x")]) == tok.eos_token + "x"


def test_the_vocabulary_is_not_rebuilt_for_each_token(served):
    assert served.get_vocab() is served.get_vocab()
    assert len(served) == served.max_token_id + 1 == max(served.get_vocab().values()) + 1


def test_vllm_refuses_no_prompt_that_fits(case, served):
    """It compares a prompt's characters with `max_chars_per_token` before it encodes."""
    longest = max(served.token_bytes, key=len).decode(errors="replace")
    for text in (*case.texts, longest):
        assert len(text) <= len(served.encode(text)) * served.max_chars_per_token


@free_text
def test_logprob_tokens_keep_their_spaces(case, served):
    from vllm.tokenizers.detokenizer_utils import convert_ids_list_to_tokens

    ids = served.encode(case.texts[0], add_special_tokens=False)
    assert "".join(convert_ids_list_to_tokens(served, ids)).strip() == case.texts[0]
