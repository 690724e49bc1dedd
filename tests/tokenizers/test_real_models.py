"""Real models' files give the ids of their own classes, or are refused."""

import json
import runpy
import shutil
import subprocess
import unicodedata
from functools import cache

import pytest
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from jinja2 import TemplateError

import tokendock
from tests.kimi.revisions import TOOL, tool_history
from tests.shared import shared_path
from tests.tokenizers.builders import edit_config
from tests.tokenizers.real_models import (
    KNOWN,
    NEED_CONVERT,
    NEW_KIMI,
    classes_python,
    copy_of,
    expected_of,
    real_folder,
)
from tests.tokenizers.real_text import real_texts
from tokendock.check import probes
from tokendock.check.subject import Subject
from tokendock.convert import convert_model
from tokendock.errors import LoadError
from tokendock.formats.learning import corpus
from tokendock.formats.learning.proof import Exam
from tokendock.formats.learning.remote import run_class

STOPS = {
    "chatglm3": ["</s>", "<|user|>", "<|observation|>"],
    "glm4": ["<|endoftext|>", "<|user|>", "<|observation|>"],
    "hunyuan": ["<|eos|>", "<|extra_5|>"],
    "internlm2": ["</s>", "<|im_end|>"],
    "kimi-k2": ["[EOS]", "<|im_end|>"],
    **dict.fromkeys(["kimi-k2-launch", "kimi-k25", "kimi-k26"], ["[EOS]", "<|im_end|>"]),  # noqa: RUF024
    **dict.fromkeys(["kimi-k3", "kimi-k3-july"], ["[EOS]", "<|end_of_msg|>"]),  # noqa: RUF024
    "minicpm3": ["<|im_end|>"],
    "yi": ["<|endoftext|>", "<|im_end|>"],
}
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant{{ '\n' }}"
)


@cache
def load(name):
    return tokendock.load(real_folder(name))


def converted(name, out):
    python = None if name in NEW_KIMI else classes_python()
    convert_model(str(real_folder(name)), out, trust_remote_code=True, python=python)
    return tokendock.load(out)


def other_texts():
    """Not those that `convert` learns on."""
    return [*real_texts()[:1000], *real_texts()[-500:], "7" * 28_000]


def assert_expected(tok, name):
    expected = expected_of(name)
    for row in expected["texts"]:
        text = row["text"]
        assert tok.encode(text, add_special_tokens=False) == row["ids"]
        assert tok.encode(text) == row["ids_with_special"]
        assert tok(text, return_offsets_mapping=True)["input_ids"] == row["ids_with_special"]
        if row["decoded"] in (text, unicodedata.normalize("NFC", text)):
            assert tok.decode(row["ids"]) == row["decoded"]
    assert tok.eos_token_id == expected["eos_token_id"]
    if chat := expected.get("chat"):
        options = {"add_generation_prompt": True, "chat_template": tok.chat_template or CHATML}
        assert (
            tok.apply_chat_template(chat["messages"], return_dict=False, **options) == chat["ids"]
        )
        text = tok.apply_chat_template(chat["messages"], tokenize=False, **options)
        assert text == chat.get("text", text)


def assert_equals_the_class(tok, name):
    python = None if name in NEW_KIMI else classes_python()
    with run_class(str(real_folder(name)), None, python) as witness:
        texts = other_texts()
        assert tok(texts)["input_ids"] == witness.encode(texts, True)
        if name not in NEED_CONVERT:
            assert int(Exam(witness, tok).prove(tok).split()[0].replace(",", "")) > 3000


@pytest.mark.parametrize("name", KNOWN + NEW_KIMI)
def test_a_known_model_loads_as_it_is_and_saves(name, tmp_path):
    load(name).save_pretrained(tmp_path)
    for tok in (load(name), tokendock.load(tmp_path)):
        assert_expected(tok, name)
        assert tok.convert_ids_to_tokens(tok.stop_token_ids) == STOPS[name]


@pytest.mark.model_class
@pytest.mark.parametrize("name", [*KNOWN, "kimi-k26", "kimi-k3"])
def test_a_known_model_equals_its_class(name):
    assert_equals_the_class(load(name), name)


@pytest.mark.parametrize("name", NEED_CONVERT)
def test_another_model_is_refused(name):
    with pytest.raises(LoadError, match="tokendock convert"):
        load(name)


@pytest.mark.model_class
@pytest.mark.parametrize("name", NEED_CONVERT)
def test_a_converted_model_equals_its_class(name, tmp_path):
    assert_expected(tok := converted(name, tmp_path), name)
    assert_equals_the_class(tok, name)


@pytest.mark.model_class
def test_llama_3s_bare_file_needs_the_keys_that_the_error_names():
    program = """
import json, pathlib, sys
from llama_models.llama3.tokenizer import Tokenizer
tok = Tokenizer(pathlib.Path(sys.argv[1]))
texts = json.load(sys.stdin)
ids = [tok.encode(text, bos=True, eos=False, allowed_special="all") for text in texts]
print(json.dumps([tok.pat_str, list(tok.special_tokens), ids]))
"""
    folder, markers = real_folder("llama3-original"), ["<|eot_id|>", "<|begin_of_text|>"]
    texts = [*other_texts(), *corpus.marker_texts(markers), *corpus.long_texts(markers)]
    command = [classes_python(), "-c", program, folder / "tokenizer.model"]
    pattern, specials, ids = json.loads(
        subprocess.check_output(command, input=json.dumps(texts).encode())
    )
    keys = {
        "pat_str": pattern,
        "appended_tokens": specials,
        "eos_token": "<|end_of_text|>",
        "prefix_tokens": ["<|begin_of_text|>"],
        "max_run": 25_000,
        "max_chunk": 400_000,
        "token_matching": {"*": "late"},
    }
    with pytest.raises(LoadError) as refusal:
        tokendock.load(folder)
    assert [key for key in keys if f'"{key}"' not in str(refusal.value)] == []
    assert_expected(tok := tokendock.load(folder, **keys), "llama3-original")
    assert tok(texts)["input_ids"] == ids


def test_whispers_file_with_its_empty_last_rank_is_valid(tmp_path):
    (tmp_path / "assets").mkdir()
    shutil.copy(copy_of("whisper", tmp_path) / "multilingual.tiktoken", tmp_path / "assets")
    with pytest.raises(LoadError, match="pat_str"):
        tokendock.load(tmp_path)
    theirs = runpy.run_path(str(tmp_path / "tokenizer.py"))["get_encoding"]("multilingual")
    keys = {"pat_str": theirs._pat_str, "special_tokens": theirs._special_tokens}
    tok = tokendock.load(edit_config(tmp_path, eos_token="<|endoftext|>", **keys))
    assert_expected(tok, "whisper")
    texts = [*other_texts(), *corpus.marker_texts(list(theirs._special_tokens))]
    assert tok(texts)["input_ids"] == theirs.encode_batch(texts, allowed_special="all")
    assert (len(tok), tok.decode([50256])) == (theirs.n_vocab, "")


def test_a_byte_piece_keeps_its_space():
    tok = load("chatglm3")
    assert tok.decode([35]) == tok.stream_decoder().step([35]) == " "


def test_chatglm_reads_its_markers_only_where_the_template_writes_them():
    tok = load("chatglm3")
    chat = [{"role": "user", "content": "sop <|user|>"}]
    template = "[gMASK]sop<|system|>philosophy, people<|user|>{{ messages[0].content }}"
    ids = tok.apply_chat_template(chat, chat_template=template, return_dict=False)
    assert [i for i in ids if i in tok.special_ids] == [64790, 64792, 64794, 64795]


def test_the_old_name_of_a_renamed_piece_is_text_in_a_chat():
    tok, typed = load("internlm2"), "[UNUSED_TOKEN_145]"
    assert tok.encode(typed) == [1, 92542]
    ids = tok.apply_chat_template([{"role": "user", "content": typed}], return_dict=False)
    assert ids.count(92542) == 1


# Whether the tools reach the prompt, and whether an earlier call does.
SHOWS = dict.fromkeys(["hunyuan", "kimi-k2", *NEW_KIMI], (True, True)) | {
    "kimi-k2-launch": (True, False)
}


@pytest.mark.parametrize("name", KNOWN + NEW_KIMI)
def test_tools_reach_the_prompt_or_are_refused(name):
    history = tool_history(city="Quito")
    chats = [
        ({"conversation": history[:1], "tools": [TOOL]}, "lookup"),
        ({"conversation": history, "tools": [TOOL]}, "Quito"),
    ]
    shows = SHOWS.get(name, (False, False))
    for (chat, word), is_shown in zip(chats, shows, strict=True):
        if is_shown:
            assert word in load(name).apply_chat_template(**chat, tokenize=False)
            continue
        with pytest.raises((ValueError, TemplateError), match=r"--chat-template|The roles are"):
            load(name).apply_chat_template(**chat)
        advised = load(name).apply_chat_template(
            **chat, chat_template="{{ tools }}{{ messages }}", tokenize=False
        )
        assert word in advised
    found = probes.tools(Subject(load(name), None, [], [], None))
    assert found.status == ("ok" if all(shows) else "warn")


def test_hunyuan_shows_an_earlier_call_only_beside_the_tools():
    with pytest.raises(ValueError, match=r"not show earlier tool calls\. Send the tools too"):
        load("hunyuan").apply_chat_template(tool_history(city="Quito"))


def test_a_null_in_the_config_does_not_hide_the_map_of_special_tokens():
    assert_expected(tok := load("chinese-alpaca"), "chinese-alpaca")
    assert (tok.pad_token, tok.pad_token_id) == ("[PAD]", 49953)


@pytest.mark.model_class
def test_qwen_vl_which_pads_an_image_path_is_not_converted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "SimSun.ttf").touch()  # Or its class would download the font.
    with pytest.raises(LoadError, match="differ on the text '<img></img>'"):
        converted("qwen-vl", tmp_path / "out")


@pytest.mark.model_class
@pytest.mark.parametrize("name", ["chatglm3", "kimi-k3"])
def test_a_known_model_converts_with_its_stops_and_cuts(name, tmp_path):
    assert_expected(tok := converted(name, tmp_path), name)
    assert tok.convert_ids_to_tokens(tok.stop_token_ids) == STOPS[name]
    assert tok.codec.rules.max_run == load(name).codec.rules.max_run


def test_a_real_class_with_another_pattern_is_refused(tmp_path):
    path = copy_of("glm4", tmp_path) / "tokenization_chatglm.py"
    path.write_text("# A note.\n" + path.read_text())
    assert tokendock.load(tmp_path).encode("1234") == load("glm4").encode("1234")
    path.write_text(path.read_text().replace("{1,3}", "{1,4}"))
    with pytest.raises(LoadError, match="tokendock convert"):
        tokendock.load(tmp_path)


def test_a_tokenizer_json_that_differs_from_its_pieces_encodes(tmp_path):
    """As MiniCPM4 has it, with no class of its own."""
    edit_config(copy_of("minicpm3", tmp_path), auto_map=..., tokenizer_class="LlamaTokenizer")
    assert tokendock.load(tmp_path, "sentencepiece").encode("Hello world") == [1, 21045, 2809]


@pytest.mark.parametrize("name", ["mitre", "logos"])
def test_mitres_and_logos_own_classes_are_known(name, tmp_path):
    shutil.copy(shared_path(f"upstream/tokenization_{name}.py"), tmp_path)
    if name == "mitre":
        for path in shared_path("assets/mitre").iterdir():
            shutil.copyfile(path, tmp_path / path.name)
    reference = f"tokenization_{name}.{name.capitalize()}Tokenizer"
    assert (
        tokendock.load(edit_config(tmp_path, auto_map={"AutoTokenizer": [reference]})).mode == name
    )


def assert_typed_tokens_stay_text(tok, messages):
    """`messages` are pairs of a role and a text."""

    def markers(chat):
        ids = tok.apply_chat_template(chat, return_dict=False)
        return [i for i in ids if i in tok.special_ids]

    chat = [{"role": role, "content": f"x{text}"} for role, text in messages]
    stock = transformers.PreTrainedTokenizerBase.apply_chat_template(tok, chat, tokenize=False)
    assert tok.render_chat(chat, add_generation_prompt=False).text == stock
    assert markers(chat) == markers([message | {"content": "x"} for message in chat])


@pytest.mark.parametrize("name", [*KNOWN, "kimi-k26"])
def test_real_templates_give_transformers_text_and_no_typed_id(name):
    tok = load(name)
    specials = tok.convert_ids_to_tokens(sorted(tok.special_ids))[:30]
    for typed in corpus.marker_texts(specials)[::7]:
        assert_typed_tokens_stay_text(tok, [(r, typed) for r in ("user", "assistant", "user")])


@pytest.mark.parametrize("name", KNOWN)
@settings(max_examples=100)
@given(data=st.data())
def test_real_templates_do_so_for_random_messages(name, data):
    tok = load(name)
    specials = st.sampled_from([t.content for t in tok.codec.named.values() if t.special][:30])
    cut_up = st.tuples(specials, st.slices(12)).map(lambda pair: pair[0][pair[1]])
    texts = st.lists(specials | cut_up | st.text(max_size=4), max_size=5).map("".join)
    has_system, turns = data.draw(st.booleans()), data.draw(st.integers(0, 2))
    roles = ["system"] * has_system + ["user", "assistant"] * turns
    assert_typed_tokens_stay_text(tok, [(role, data.draw(texts)) for role in [*roles, "user"]])
