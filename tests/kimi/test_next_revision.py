"""A revision that no record knows is refused, and with `trust_remote_code` it is followed."""

import ast
import copy
import pickle

import pytest
import transformers

import tokendock
from tests.kimi.revisions import TOOL, TYPED, chat_ids, controls, ours, tool_history
from tests.tokenizers.real_models import copy_of
from tokendock.errors import LoadError
from tokendock.formats.learning import corpus

# The revision, its file, the edit, and whether only the chat code is new.
EDITS = {
    "k3's chats": ("kimi-k3", "encoding_k3.py", ('"tool-declare"', '"tools-declared"'), True),
    "k2.6's tools": ("kimi-k26", "tool_declaration_ts.py", ("## functions", "## calls"), True),
    "k3's pattern": ("kimi-k3", "tokenization_kimi.py", (r"\p{N}{1,3}", r"\p{N}{1,2}"), False),
    "k2.6's pattern": ("kimi-k26", "tokenization_kimi.py", (r"\p{N}{1,3}", r"\p{N}{1,2}"), False),
}


def edited(folder, name, file, edit):
    path = copy_of(name, folder) / file
    assert edit[0] in path.read_text()
    path.write_text(path.read_text().replace(*edit))
    return folder


def test_a_copy_with_another_layout_and_other_docstrings_is_known(tmp_path):
    for path in copy_of("kimi-k3", tmp_path).glob("*.py"):
        tree = ast.parse(path.read_text())
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                node.body.insert(0, ast.Expr(ast.Constant("K3.1")))
        path.write_text(ast.unparse(tree))
    tok = tokendock.load(tmp_path)
    assert tok.mode == "tiktoken"
    assert chat_ids(tok, tool_history()) == chat_ids(ours("kimi-k3"), tool_history())


@pytest.mark.parametrize("change", EDITS)
def test_an_edit_is_refused_without_the_flag_and_followed_with_it(change, tmp_path):
    name, file, edit, has_our_encoder = EDITS[change]
    folder = edited(tmp_path / "model", name, file, edit)
    with pytest.raises(LoadError, match=r"--trust-remote-code to run it.*tokendock convert"):
        tokendock.load(folder)

    theirs = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    loaded = tokendock.load(folder, trust_remote_code=True)
    assert loaded.is_fast == has_our_encoder
    messages, texts = tool_history("1234567 " + "7" * 30_000), list(corpus.SENTENCES)
    expected = chat_ids(theirs, messages, tools=[TOOL], thinking=False)
    assert expected != chat_ids(ours(name), messages, tools=[TOOL], thinking=False)
    for tok in (loaded, copy.deepcopy(loaded), pickle.loads(pickle.dumps(loaded))):
        assert chat_ids(tok, messages, tools=[TOOL], thinking=False) == expected
        assert tok(texts)["input_ids"] == theirs(texts)["input_ids"]

    text = theirs.apply_chat_template(messages, tools=[TOOL], thinking=False)
    assert loaded.apply_chat_template(messages, [TOOL], thinking=False, tokenize=False) == text
    assert loaded.stream_decoder().step(expected) == text
    assert loaded.token_bytes == ours(name).token_bytes
    assert tokendock.tokenizer_info(loaded).vocab_size == 163_840
    typed = chat_ids(loaded, tool_history(TYPED))
    assert controls(loaded, typed) == controls(loaded, chat_ids(loaded, tool_history()))
    padded = loaded.apply_chat_template([messages, messages[:1]], padding=True, return_dict=False)
    assert padded[0] == chat_ids(theirs, messages) and padded[1][-1] == loaded.pad_token_id


def test_a_second_edit_of_one_folder_is_followed_too(tmp_path):
    for word in ("first", "second"):
        edited(tmp_path, "kimi-k3", "encoding_k3.py", ('"thinking-effort"', f'"{word}"'))
        tok = tokendock.load(tmp_path, trust_remote_code=True)
        assert f'type="{word}"' in tok.decode(chat_ids(tok, tool_history()))


def test_a_known_revision_runs_no_code_even_with_the_flag(tmp_path, monkeypatch):
    monkeypatch.setattr("tokendock.formats.trusted.load_class", None)
    assert tokendock.load(copy_of("kimi-k3", tmp_path), trust_remote_code=True).mode == "tiktoken"


@pytest.mark.skipif(transformers.__version__ < "5", reason="K2's class runs on transformers 4.")
def test_a_class_that_does_not_run_here_gets_the_convert_command(tmp_path):
    edited(tmp_path, "kimi-k2", "tokenization_kimi.py", ("400_000", "300_000"))
    with pytest.raises(LoadError, match=r"(?s)ImportError.*tokendock convert .* OUT.*--python"):
        tokendock.load(tmp_path, trust_remote_code=True)
