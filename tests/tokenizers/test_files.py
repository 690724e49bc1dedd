"""Loading: where files come from, and one clear message for each bad one."""

import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokendock
from tests.tokenizers import builders
from tests.tokenizers.builders import RANK_COUNT, declared, edit_config, write_json
from tests.tokenizers.cases import free_text, where
from tokendock.errors import LoadError

LFS_POINTER = (
    b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12\n"
)
DAMAGE = {
    "empty": (lambda data: b"", "empty"),
    "pointer": (lambda data: LFS_POINTER, "Git LFS pointer"),
    "truncated": (lambda data: data[: len(data) // 3], "truncated"),
    "web page": (lambda data: b"<!DOCTYPE html><title>404</title>", "not "),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("auto", [False, True])
def test_a_damaged_file_is_named(case, tmp_path, damage, auto):
    change, cause = DAMAGE[damage]
    path = case.write(tmp_path) / case.vocabulary_file
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(LoadError, match=f"{case.vocabulary_file}: .*{cause}"):
        tokendock.load(tmp_path, "auto" if auto else case.mode)


def test_a_dangling_link_is_no_absent_file(case, tmp_path):
    for name in (case.vocabulary_file, "tokenizer_config.json", "generation_config.json"):
        folder = tmp_path / name.replace(".", "-")
        folder.mkdir()
        (case.write(folder) / name).unlink(missing_ok=True)
        (folder / name).symlink_to("gone")
        for mode in ("auto", "hf"):
            with pytest.raises(LoadError, match=f"{name}: it is a link to gone"):
                tokendock.load(folder, mode)


@pytest.mark.parametrize(
    "key",
    [
        {"prefix_tokens": ["EOS"]},
        {"suffix_tokens": ["EOS", "EOS"]},
        {"normalization": "lower"},
        {"max_run": 2},
        {"pat_str": "."},
        {"encoding_name": "gpt2"},
        {"target_language": "de"},
        {"sp_model_kwargs": {"enable_sampling": True}},
    ],
    ids=lambda key: next(iter(key)),
)
def test_a_config_key_works_or_is_refused(case, tok, folder, key):
    [(name, value)] = key.items()
    text = "Hatsune Miku 1234567"
    try:
        changed = tokendock.load(
            folder,
            case.mode,
            **{name: [tok.eos_token] * len(value) if name.endswith("_tokens") else value},
        )
    except LoadError as error:
        assert name in str(error) or "cannot change" in str(error)
    else:
        assert changed.encode(text) != tok.encode(text)


def test_a_missing_file_is_reported(case, tmp_path):
    case.write(tmp_path).joinpath(case.vocabulary_file).unlink()
    with pytest.raises(LoadError, match=r"is missing|no file in it is a|no encoding is named"):
        tokendock.load(tmp_path, case.mode)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"eos_token": ', "not valid JSON"),
        (b"[]", "the top level"),
        (b'{"model_max_length": NaN}', "model_max_length"),
        (b'{"eos_token": 5}', "eos_token"),
        (b'{"added_tokens_decoder": {"99999999999": {"content": "x"}}}', "added_tokens_decoder"),
        (b"\xff\xfe{\x00}\x00", "not UTF-8"),
        (LFS_POINTER, "Git LFS"),
    ],
)
def test_a_bad_config_names_its_fault(case, tmp_path, content, cause):
    case.write(tmp_path).joinpath("tokenizer_config.json").write_bytes(content)
    with pytest.raises(LoadError, match=f"tokenizer_config.json: .*{cause}"):
        tokendock.load(tmp_path)


def test_files_saved_on_windows_load(case, tok, tmp_path):
    for path in case.write(tmp_path).iterdir():
        if path.suffix in (".json", ".py") or path.name == "tiktoken.model":
            path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert tokendock.load(tmp_path).encode(case.texts[0]) == tok.encode(case.texts[0])


@free_text
def test_another_models_tokenizer_is_refused(case, tmp_path):
    write_json(case.write(tmp_path) / "config.json", {"vocab_size": 100})
    with pytest.raises(LoadError, match="not this model's"):
        tokendock.load(tmp_path)


def test_a_rank_file_cut_at_a_line_end_is_caught(tmp_path):
    edit_config(
        builders.write_tiktoken(tmp_path),
        added_tokens_decoder=declared(RANK_COUNT + 5000, "[BOS]", "[EOS]", "[PAD]"),
    )
    with pytest.raises(LoadError, match=r"tiktoken.model: .*truncated"):
        tokendock.load(tmp_path)


def test_a_vocab_json_of_another_model_is_refused(tmp_path):
    write_json(builders.write_mitre(tmp_path) / "vocab.json", {"<unk>": 0, "x": 1})
    with pytest.raises(LoadError, match=r"vocab.json: .*do not belong together"):
        tokendock.load(tmp_path)


def test_two_candidates_ask_for_vocab_file(tmp_path):
    builders.write_bpe_pieces(tmp_path).joinpath("other.model").write_bytes(
        builders.unigram_model()
    )
    with pytest.raises(LoadError, match=r"vocab_file.*other.model, tokenizer.model"):
        tokendock.load(tmp_path)
    assert tokendock.load(
        edit_config(tmp_path, vocab_file="/elsewhere/tokenizer.model")
    ).add_bos_token


@where(lambda case: case.name in ("mitre", "tiktoken", "bpe"))
@settings(max_examples=150)
@given(data=st.data())
def test_corruption_loads_or_gives_a_load_error(case, tmp_path_factory, data):
    folder = case.write(tmp_path_factory.mktemp("corrupt"))
    path = data.draw(st.sampled_from(sorted(folder.iterdir())))
    content = path.read_bytes()
    at = data.draw(st.integers(0, min(len(content), 8000)))
    path.write_bytes(content[:at] + data.draw(st.binary(max_size=2)) + content[at + 1 :])
    try:
        tok = tokendock.load(folder, case.mode)
    except LoadError as error:
        assert str(folder) in str(error)
    else:
        assert isinstance(tok.decode(tok.encode("the fox")), str)


def test_remote_code_runs_only_with_the_flag(tmp_path):
    (tmp_path / "tokenization_x.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit_config(
        tmp_path, tokenizer_class="X", auto_map={"AutoTokenizer": ["tokenization_x.X", None]}
    )
    for flag in (None, False, "false", True):
        with pytest.raises(LoadError):
            tokendock.load(tmp_path, trust_remote_code=flag)
        assert (tmp_path / "ran").exists() == (flag is True)


def test_a_hub_id_fetches_no_weights_and_then_works_offline(tmp_path):
    options = {"revision": "main", "cache_dir": tmp_path}
    tok = tokendock.load("google-t5/t5-small", "sentencepiece", **options)
    assert [path for path in tmp_path.rglob("*") if path.stat().st_size > 2**22] == []
    again = tokendock.load("google-t5/t5-small", "sentencepiece", local_files_only=True, **options)
    assert again.encode("Hello") == tok.encode("Hello") == [8774, 1]


def test_anything_else_is_an_ordinary_tokenizer():
    tok = tokendock.load("openai-community/gpt2")
    assert type(tok).__module__.startswith("transformers.")
    assert tokendock.load(tok) is tok


def test_what_cannot_be_loaded_says_why(tmp_path):
    with pytest.raises(LoadError, match="not a folder"):
        tokendock.load(tmp_path / "absent")
    with pytest.raises(ValueError, match="auto, dart, mitre"):
        tokendock.load(tmp_path, "wordpiece")
    with pytest.raises(TypeError, match="a folder, a hub id or a tokenizer"):
        tokendock.load(5)


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, tokendock; print({'transformers', 'torch', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
