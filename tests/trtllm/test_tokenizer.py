import os
import pickle
import random
import subprocess
import sys

import pytest
from transformers import PreTrainedTokenizerBase

import tokendock
from tests.trtllm.conftest import BY_NAME
from tests.trtllm.contract import detokenize_stream, load_custom_tokenizer
from tokendock.engines.trtllm import Tokenizer, load_hf_tokenizer, tokenizer_factory
from tokendock.errors import LoadError

TEXT = "smile, café, the 日本語"


@pytest.mark.parametrize("name", BY_NAME)
def test_has_every_member_that_the_engine_calls(folders, name, tmp_path):
    loaded = load_custom_tokenizer("tokendock.engines.trtllm.Tokenizer", folders(name))
    assert getattr(loaded, "mode", "hf") == BY_NAME[name].mode
    ours, plain = pickle.loads(pickle.dumps(loaded)), tokendock.load(folders(name))
    assert type(ours) is Tokenizer
    assert isinstance(ours, PreTrainedTokenizerBase)
    assert ours.is_fast
    assert len(ours) == len(plain)
    assert str(folders(name)) in repr(ours)

    ids = ours.encode(TEXT, add_special_tokens=False)
    assert ids == plain.encode(TEXT, add_special_tokens=False)
    assert ours.encode(TEXT, add_special_tokens=False, truncation=True, max_length=2) == ids[-2:]
    assert ours(TEXT).input_ids == ours.batch_encode_plus([TEXT]).input_ids[0] == plain.encode(TEXT)
    tokens = ours.convert_ids_to_tokens(ids, skip_special_tokens=False)
    assert ours.convert_tokens_to_ids(tokens) == ours.tokenizer.convert_tokens_to_ids(tokens) == ids
    text = ours.decode(ids, skip_special_tokens=True, spaces_between_special_tokens=True)
    assert text == plain.decode(ids, skip_special_tokens=True)
    assert ours.convert_tokens_to_string(tokens, skip_special_tokens=True) == text
    for member in ["eos_token_id", "pad_token_id", "name_or_path", "all_special_tokens"]:
        assert getattr(ours, member) == getattr(ours.tokenizer, member) == getattr(plain, member)
    assert ours.get_added_vocab() == plain.get_added_vocab()
    assert ours.num_special_tokens_to_add() == plain.num_special_tokens_to_add()
    assert ours.tokenizer.vocab_size == max(plain.get_vocab().values()) + 1
    ours.save_pretrained(tmp_path)
    assert Tokenizer.from_pretrained(tmp_path).encode(TEXT) == plain.encode(TEXT)


def test_subclasses_the_engines_base_when_it_is_installed(folders, tmp_path):
    package = tmp_path / "tensorrt_llm/tokenizer"
    package.mkdir(parents=True)
    (package / "tokenizer.py").write_text(
        "import transformers\nclass TokenizerBase(transformers.PreTrainedTokenizerBase): ..."
    )
    script = (
        "import sys; from tokendock.engines.trtllm import Tokenizer;"
        "from tensorrt_llm.tokenizer.tokenizer import TokenizerBase;"
        "ours = Tokenizer.from_pretrained(sys.argv[1]);"
        "print(isinstance(ours, TokenizerBase), 'vllm' in sys.modules)"
    )
    env = {**os.environ, "PYTHONPATH": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", script, folders("bpe")], env=env)
    assert printed.split() == [b"True", b"False"]


@pytest.mark.parametrize("skip", [False, True])
@pytest.mark.parametrize("name", BY_NAME)
def test_any_chunking_streams_the_whole_decoding(tokenizers, name, skip):
    ours, rng = tokenizers(name), random.Random(0)
    width = ours.tokenizer.vocab_size + 9
    phrases = [ours.encode(text, add_special_tokens=False) for text in (TEXT, "it's 🦊 \ufffd  ")]
    for _ in range(300):
        ids = []
        for _ in range(rng.randint(0, 8)):
            phrase = rng.choice(phrases)[rng.randrange(3) :][: rng.randrange(20)]
            strays = [rng.randrange(width), rng.randrange(300), rng.choice(ours.all_special_ids)]
            ids += rng.choice([phrase, [rng.choice(strays)]])
        chunks, rest = [], ids
        while rest or not chunks or rng.random() < 0.3:
            size = rng.choice([0, 1, 1, 1, 1, 2, 5, 40])
            chunks.append(rest[:size])
            rest = rest[size:]
        streamed = "".join(detokenize_stream(ours, chunks, skip))
        assert streamed == ours.decode(ids, skip_special_tokens=skip)
        if name != "hf":  # A stock tokenizer cannot decode its gaps.
            assert streamed == ours.wrapped.decode(ids, skip_special_tokens=skip)


def test_streaming_holds_back_only_unfinished_characters(tokenizers):
    ours = tokenizers("tiktoken")

    def byte_ids(data):
        return [ours.token_bytes.index(bytes([byte])) for byte in data]

    ids = [*byte_ids("it's \ufffd".encode()), ours.eos_token_id, *byte_ids(b"a\xe6")]
    pieces = detokenize_stream(ours, [[id_] for id_ in ids], skip_special_tokens=False)
    assert pieces == [*"it's ", "", "", "\ufffd", "[EOS]", "a", "\ufffd"]
    assert ours.decode_incrementally(byte_ids(b"a ."), clean_up_tokenization_spaces=True)[0] == "a."


def test_factories(folders, tokenizers):
    plain = tokendock.load(folders("mitre"))
    assert tokenizer_factory(None) is None
    assert tokenizer_factory(tokenizers("dart")) is tokenizers("dart")
    assert tokenizer_factory(plain).wrapped is plain
    assert tokenizer_factory(folders("mitre"), target_language="de").target_language == "de"
    assert load_hf_tokenizer(str(folders("mitre"))).padding_side == "left"
    with pytest.raises(TypeError, match="tokenizer"):
        tokenizer_factory(3)
    with pytest.raises(ValueError, match="not a Dart model"):
        tokenizers("mitre").dart_grammar([0])


@pytest.mark.parametrize("factory", [tokenizer_factory, load_hf_tokenizer])
def test_errors_surface_and_the_models_code_runs_only_with_the_flag(tmp_path, factory):
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "tokenizer_config.json").write_text(
        '{"auto_map": {"AutoTokenizer": ["custom.Custom", null]}}'
    )
    for options in ({}, {"trust_remote_code": True}):
        with pytest.raises(LoadError, match=str(tmp_path)):
            factory(tmp_path, **options)
        assert (tmp_path / "ran").exists() == bool(options)


@pytest.mark.parametrize("name", ["tiktoken", "dart"])
def test_a_stream_refuses_a_negative_id_and_passes_over_a_padded_one(folders, name):
    tokenizer = Tokenizer.from_pretrained(folders(name))
    text, states = tokenizer.decode_incrementally(tokenizer.encode("smile"))
    for id_ in (len(tokenizer), 10**6):
        assert tokenizer.decode_incrementally([id_], text, states)[0] == text
    with pytest.raises(ValueError, match="-100"):
        tokenizer.decode_incrementally([-100], text, states)
