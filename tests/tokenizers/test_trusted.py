"""With `trust_remote_code`, a class that no record knows runs, however it encodes."""

import pytest

import tokendock
from tests.tokenizers import classes
from tests.tokenizers.real_text import real_texts
from tokendock.errors import LoadError

SOURCES = {**classes.EXPRESSIBLE, "swaps a word": classes.SWAPS_A_WORD}


def load(folder, source, **options):
    return tokendock.load(classes.write_class(folder, source), trust_remote_code=True, **options)


@pytest.mark.parametrize("name", SOURCES)
def test_the_ids_are_the_classes_and_the_bytes_are_ours(name, tmp_path):
    ours, theirs = load(tmp_path, SOURCES[name]), classes.live(tmp_path)
    texts = [*real_texts()[::50], "the fox </s>"]
    assert ours.mode == "class"
    assert ours(texts)["input_ids"] == theirs(texts)["input_ids"]
    assert ours.encode("a b", "c") == theirs.encode("a b", "c")
    ids = ours.encode("the quick dog", add_special_tokens=False)
    table = tokendock.tokenizer_info(ours).decoded_vocab
    assert b"".join(table[i] for i in ids).strip() == b"the quick dog"
    assert ours.stream_decoder().step(ids) == "the quick dog"


def test_a_chat_that_no_template_can_write_is_the_classes(tmp_path):
    chat = [{"role": "user", "content": "the fox"}]
    ids = load(tmp_path, classes.DROPS_OLD_TURNS).apply_chat_template(chat, return_dict=False)
    assert ids == classes.live(tmp_path).apply_chat_template(chat)


def test_options_and_added_tokens_reach_the_class(tmp_path):
    tok = load(tmp_path, classes.SWAPS_A_WORD, truncation_side="left")
    whole, before = tok.encode("the quick fox"), tok.__copy__()
    assert tok.encode("the quick fox", truncation=True, max_length=2) == whole[-2:]
    assert tok.add_tokens(["<new>"]) == 1
    assert tok.encode("<new>") == [len(tok) - 1] != before.encode("<new>")


def test_a_key_that_the_class_would_ignore_is_refused(tmp_path):
    with pytest.raises(LoadError, match="tokendock convert"):
        load(tmp_path, classes.SWAPS_A_WORD, max_run=5)


def test_a_class_whose_bytes_cannot_be_known_is_refused(tmp_path):
    with pytest.raises(LoadError, match="serve it without tokendock"):
        load(tmp_path, classes.CHARACTERS)
