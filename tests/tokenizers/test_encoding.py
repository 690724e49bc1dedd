"""Every mode is a complete transformers fast tokenizer."""

import copy
import itertools
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import PreTrainedTokenizerFast

import tokendock
from tests.tokenizers.cases import free_text, where


def bare(tok, text):
    return tok.encode(text, add_special_tokens=False)


def test_is_detected_and_fast(case, folder):
    tok = tokendock.load(folder)
    assert tok.mode == case.mode
    assert isinstance(tok, PreTrainedTokenizerFast) and tok.is_fast
    assert tokendock.load(tok) is tok


def test_texts_come_back(case, tok):
    for text in case.texts:
        assert tok.decode(tok.encode(text), skip_special_tokens=True) == text
        assert tok.convert_tokens_to_string(tok.tokenize(text)) == text


@settings(max_examples=60)
@given(data=st.data())
def test_every_way_of_encoding_agrees(case, tok, data):
    parts = st.sampled_from([*case.texts, *tok.all_special_tokens, " ", "\n", ", "]) | st.text()
    text = "".join(data.draw(st.lists(parts, max_size=4)))
    ids = tok.encode(text)
    assert tok(text)["input_ids"] == ids
    assert tok([text, "x"])["input_ids"][0] == ids
    assert tok(text, return_offsets_mapping=True)["input_ids"] == ids
    assert tok(text, return_tensors="np")["input_ids"].tolist() == [ids]
    assert tok.convert_tokens_to_ids(tok(text).tokens()) == ids
    assert tok.convert_tokens_to_ids(tok.tokenize(text)) == bare(tok, text)


@pytest.mark.parametrize("side", ["left", "right"])
def test_the_short_path_pads_and_truncates_as_transformers_does(case, tok, side):
    tok = copy.copy(tok)
    tok.truncation_side = tok.padding_side = side
    grid = {
        "padding": [False, True, "max_length"],
        "truncation": [None, False, True],
        "max_length": [None, 4, 200],
        "add_special_tokens": [False, True],
        "pad_to_multiple_of": [None, 4],
    }
    for values in itertools.product(*grid.values()):
        options = {key: value for key, value in zip(grid, values, strict=True) if value is not None}
        for text in (case.texts[0], list(case.texts[:3])):
            full = tok(text, return_special_tokens_mask=True, verbose=False, **options)
            del full["special_tokens_mask"]
            assert tok(text, **options).data == full.data, options


def test_truncation_keeps_the_frame(case, tok):
    text, added = case.texts[0], tok.num_special_tokens_to_add()
    ids = tok.encode(text, truncation=True, max_length=added + 3)
    assert ids == tok.frame.prefix + bare(tok, text)[:3] + tok.frame.suffix


def test_pairs(case, tok):
    first, second = case.texts[:2]
    pair = tok(first, second, return_token_type_ids=True, return_special_tokens_mask=True)
    rows = zip(pair["input_ids"], pair["token_type_ids"], pair["special_tokens_mask"], strict=True)
    words = [(token_id, kind) for token_id, kind, is_special in rows if not is_special]
    assert words == [(i, 0) for i in bare(tok, first)] + [(i, 1) for i in bare(tok, second)]
    assert sum(pair["special_tokens_mask"]) == tok.num_special_tokens_to_add(pair=True)
    assert pair.sequence_ids().count(1) == len(bare(tok, second))
    cut = tok(
        [first] * 2,
        [second] * 2,
        truncation="only_second",
        max_length=len(pair["input_ids"]) - 2,
        return_tensors="pt",
    )
    assert cut["input_ids"].shape == (2, len(pair["input_ids"]) - 2)


def test_overflow_holds_the_rest(case, tok):
    options = {"truncation": True, "max_length": 3, "add_special_tokens": False}
    windows = tok(case.texts[0], return_overflowing_tokens=True, **options)["input_ids"]
    assert list(itertools.chain(*windows)) == bare(tok, case.texts[0])


@where(lambda case: case.name != "backend")  # There the added space has the first letter's offsets.
def test_offsets_point_at_the_text(case, tok):
    for text in case.texts:
        found = tok(text, return_offsets_mapping=True, add_special_tokens=False)
        for token_id, (start, end) in zip(found["input_ids"], found["offset_mapping"], strict=True):
            if "\ufffd" not in (piece := tok.decode(token_id)):
                assert text[start:end].strip() == piece.strip()


def test_words_given_split(case, tok):
    words = ["solo", "smile", "sun"]
    found = tok(words, is_split_into_words=True, add_special_tokens=False)
    assert found["input_ids"] == [i for word in words for i in bare(tok, word)]
    assert found.word_ids() == [n for n, word in enumerate(words) for _ in bare(tok, word)]


@free_text
def test_special_text_can_stay_text_or_become_its_id(tok):
    options = {"add_special_tokens": False}
    assert tok.encode(tok.eos_token, split_special_tokens=False, **options) == [tok.eos_token_id]
    assert tok.eos_token_id not in tok.encode(tok.eos_token, split_special_tokens=True, **options)


def test_half_a_surrogate_pair_is_a_replacement_character(tok):
    expected = tok.encode("a\ufffdb")
    assert tok.encode("a\ud83db") == expected
    assert tok(["a\ud83db"])["input_ids"] == [expected]
    assert tok("a\ud83db", return_offsets_mapping=True)["input_ids"] == expected


def saved_and_loaded(tok, tmp_path):
    tok.save_pretrained(tmp_path)
    return tokendock.load(tmp_path)


@pytest.mark.parametrize(
    "duplicate",
    [
        lambda tok, _: pickle.loads(pickle.dumps(tok)),
        lambda tok, _: copy.deepcopy(tok),
        saved_and_loaded,
    ],
    ids=["pickle", "deepcopy", "save"],
)
def test_a_duplicate_is_the_same_tokenizer(case, tok, duplicate, tmp_path):
    twin = duplicate(tok, tmp_path)
    texts = [*case.texts, tok.eos_token + case.texts[0]]
    assert type(twin) is type(tok)
    assert twin(texts).data == tok(texts).data
    assert twin.token_bytes == tok.token_bytes
    assert twin.special_ids == tok.special_ids
    assert twin.special_tokens_map == tok.special_tokens_map
    assert twin.chat_template == tok.chat_template


def test_an_encoding_pickles_without_its_tokenizer(case, tok):
    found = tok(case.texts[0])
    assert len(pickled := pickle.dumps(found)) < 20_000
    assert pickle.loads(pickled).tokens() == found.tokens()


def test_tokens_describe_the_texts_as_they_were_in_the_call(case, tok):
    texts = [case.texts[0]]
    found, expected = tok(texts), tok(case.texts[0]).tokens()
    texts[0] = case.texts[1]
    assert found.tokens(0) == expected


def test_options_can_go_by_position(case, tok):
    text = case.texts[0]
    assert tok.encode(text, None, True, False) == tok.encode(text)
    assert tok.encode(text, None, False, False, True, 2) == bare(tok, text)[:2]


def test_added_tokens_work_and_leave_copies_alone(case, tok, tmp_path):
    grown = copy.deepcopy(tok)
    assert grown.add_tokens(["<brand new>"]) == 1
    assert grown.add_tokens(["<brand new>"]) == 0
    assert grown.add_special_tokens({"mask_token": "<blank>"}) == 1
    for each in (grown, saved_and_loaded(grown, tmp_path)):
        ids = each.encode(
            "<brand new><blank>", add_special_tokens=False, split_special_tokens=False
        )
        assert ids == [len(tok), len(tok) + 1]
        assert each.decode(ids, skip_special_tokens=True) == "<brand new>"
    assert "<brand new>" not in tok.get_vocab()


def test_eight_threads_get_the_single_threaded_results(case, tok):
    """Shared truncation gives "Already borrowed", and a shared language gives wrong tags."""
    languages = ["de", "ja", "ru", "vi", "fr"]

    def encode(number):
        options = {
            "truncation": number % 2 == 0,
            "max_length": 4 + number % 7 if number % 2 == 0 else None,
        }
        if case.mode == "mitre":
            options["target_language"] = languages[number % 5]
        if number % 3 == 0:
            options |= {"return_offsets_mapping": True, "split_special_tokens": number % 4 == 0}
        text = tok.eos_token + case.texts[number % len(case.texts)]
        return tok([text, text[:9]], padding=number % 5 == 0, **options).data

    expected = list(map(encode, range(1000)))
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(encode, range(1000))) == expected


@where(lambda case: case.name in ("mitre", "tiktoken", "logos"))
def test_memory_grows_linearly_up_to_ten_megabytes(case, tok):
    paragraph = " ".join(case.texts) + " "

    def peak(megabytes):
        text = (paragraph * (megabytes * 2**20 // len(paragraph.encode()))).strip()
        tracemalloc.start()
        try:
            assert tok.decode(bare(tok, text)) == text
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    tok.decode(bare(tok, paragraph * 100))
    assert peak(10) < 11 * peak(1)


def test_changing_what_a_tokenizer_gave_does_not_change_the_tokenizer(case, folder):
    tok = tokendock.load(folder, case.mode)
    before = tok.get_vocab().copy(), tok.get_added_vocab().copy(), tok.encode(tok.eos_token)
    tok.get_vocab().clear()
    tok.get_added_vocab().clear()
    tok.added_tokens_decoder[tok.eos_token_id].special = False
    assert (tok.get_vocab(), tok.get_added_vocab(), tok.encode(tok.eos_token)) == before
    assert tok.added_tokens_decoder[tok.eos_token_id].special
