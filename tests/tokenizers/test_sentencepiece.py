import pytest
import sentencepiece
from hypothesis import assume, given
from transformers import AutoTokenizer

import tokendock
from tests.tokenizers import builders
from tests.tokenizers.real_text import any_text, real_texts
from tokendock.errors import LoadError
from tokendock.formats.files import ModelFiles
from tokendock.formats.sentencepiece.schema import ModelProto

HUB = {
    "google-t5/t5-small": "spiece.model",
    "FacebookAI/xlm-roberta-base": "sentencepiece.bpe.model",
}


def bare(tok, text):
    return tok.encode(text, add_special_tokens=False)


@pytest.fixture(scope="module", params=HUB)
def hub(request):
    """Ours, the hub's, and sentencepiece itself with the hub's ids."""
    theirs = AutoTokenizer.from_pretrained(request.param)
    path = ModelFiles(request.param).path(HUB[request.param])
    raw = sentencepiece.SentencePieceProcessor(str(path))

    def by_sentencepiece(text):
        return theirs.convert_tokens_to_ids(raw.id_to_piece(raw.encode(text)))

    return tokendock.load(request.param, "sentencepiece"), theirs, by_sentencepiece


def test_ids_are_the_hubs_or_else_sentencepieces(hub):
    ours, theirs, by_sentencepiece = hub
    texts = real_texts()
    assert ours(texts, add_special_tokens=False)["input_ids"] == list(map(by_sentencepiece, texts))
    assert ours.get_vocab() == theirs.get_vocab()
    special = f"Hello {theirs.all_special_tokens[-1]} world"
    for text in [*builders.TEXTS[:3], special]:
        assert ours(text, "a pair").data == theirs(text, "a pair").data


@given(text=any_text)
def test_ids_are_sentencepieces_on_any_text(hub, text):
    ours, _, by_sentencepiece = hub
    assert bare(ours, text) == by_sentencepiece(text)


@pytest.fixture(scope="module")
def bpe(tmp_path_factory):
    return tokendock.load(builders.write_bpe_pieces(tmp_path_factory.mktemp("bpe")))


@given(text=any_text)
def test_bpe_with_byte_fallback_is_sentencepieces(bpe, text):
    assume(not any(token in text for token in bpe.get_added_vocab()))
    raw = sentencepiece.SentencePieceProcessor(model_proto=builders.bpe_model())
    assert bpe.encode(text) == raw.encode(text, add_bos=True)
    assert bpe.decode(bare(bpe, text)) == text.replace("▁", " ")


def test_a_declared_token_replaces_the_piece_at_its_id(bpe):
    assert bare(bpe, "<|im_start|><|im_end|>") == [3, 4]
    assert bpe.decode([3]) == "<|im_start|>"
    assert 3 not in bare(bpe, "[UNUSED_0]")
    assert "[UNUSED_0]" not in bpe.get_vocab()


@pytest.mark.parametrize(
    ("config", "frame"),
    [
        ({}, ([], [])),
        ({"add_bos_token": True, "add_eos_token": True}, ([1], [2])),
        ({"tokenizer_class": "LlamaTokenizer"}, ([1], [])),
        ({"tokenizer_class": "LlamaTokenizerFast", "add_bos_token": False}, ([], [])),
        ({"tokenizer_class": "T5Tokenizer"}, ([], [2])),
    ],
)
def test_bos_and_eos_follow_the_config(tmp_path, config, frame):
    (tmp_path / "any_name").write_bytes(builders.bpe_model())
    tok = tokendock.load(builders.edit_config(tmp_path, **config))
    assert tok.encode("fox") == frame[0] + bare(tok, "fox") + frame[1]


@pytest.mark.parametrize(
    ("config", "text"),
    [({}, "a</s> a"), ({"legacy": False}, "a</s>a"), ({"add_prefix_space": False}, "a</s>a")],
)
def test_the_config_decides_on_a_space_after_a_special(tmp_path, config, text):
    tok = tokendock.load(builders.edit_config(builders.write_bpe_pieces(tmp_path), **config))
    assert tok.decode(bare(tok, "a</s>a")) == text


def test_a_vocab_json_may_drop_pieces_and_add_characters(tmp_path):
    builders.write_unigram_pieces(tmp_path)
    vocab = builders.fairseq_vocab(builders.unigram_model())
    vocab["Ω"] = vocab.pop("Z")
    builders.write_json(tmp_path / "vocab.json", vocab)
    tok = tokendock.load(tmp_path)
    assert tok.tokenize("XZΩ")[-2:] == ["<unk>", "Ω"]
    assert tok(["XZΩ"])["input_ids"][0][-3:-1] == [vocab["<unk>"], vocab["Ω"]]


def test_a_class_that_shifts_ids_in_code_is_refused(tmp_path):
    (tmp_path / "sentencepiece.bpe.model").write_bytes(builders.unigram_model())
    builders.edit_config(tmp_path, tokenizer_class="XLMRobertaTokenizer")
    with pytest.raises(LoadError, match="Use the hf mode"):
        tokendock.load(tmp_path, "sentencepiece")


def test_a_control_piece_that_nothing_names_stays_text(tmp_path):
    model = builders.trained_pieces(vocab_size=300, control_symbols="<|human|>")
    (tmp_path / "tokenizer.model").write_bytes(model)
    tokendock.load(tmp_path).save_pretrained(tmp_path / "saved")
    raw = sentencepiece.SentencePieceProcessor(model_proto=model)
    for tok in map(tokendock.load, (tmp_path, tmp_path / "saved")):
        assert tok.encode("<|human|>") == raw.encode("<|human|>")
        assert tok.decode([raw.piece_to_id("<|human|>")], skip_special_tokens=True) == ""


def test_our_schema_reads_what_sentencepieces_does_and_keeps_the_rest():
    from sentencepiece.sentencepiece_model_pb2 import ModelProto as Theirs

    def assert_same_fields(ours, theirs):
        for field in ours.fields:
            other = theirs.fields_by_name[field.name]
            assert (field.number, field.type) == (other.number, other.type)
            if field.message_type:
                assert_same_fields(field.message_type, other.message_type)
            else:
                assert field.default_value == other.default_value

    assert_same_fields(ModelProto.DESCRIPTOR, Theirs.DESCRIPTOR)
    again = ModelProto.FromString(builders.bpe_model()).SerializeToString()
    assert Theirs.FromString(again) == Theirs.FromString(builders.bpe_model())
