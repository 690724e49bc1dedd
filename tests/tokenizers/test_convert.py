"""`tokendock convert`, and live tokenizers, on classes that no record knows."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

import tokendock
from tests.commands import command
from tests.tokenizers import classes
from tests.tokenizers.real_text import real_texts
from tokendock.check import check_model
from tokendock.errors import LoadError

__all__ = ["command"]

TRUST = "--trust-remote-code"


def assert_equal(ours, theirs):
    texts = [*real_texts()[::5], "a </s> b</s>", "the fox " * 2000]
    assert ours(texts)["input_ids"] == [theirs(text)["input_ids"] for text in texts]
    assert ours("a b", "c")["input_ids"] == theirs("a b", "c")["input_ids"]


@pytest.mark.parametrize("name", classes.EXPRESSIBLE)
def test_a_live_class_is_learnt(name, tmp_path):
    theirs = classes.live(classes.write_class(tmp_path, classes.EXPRESSIBLE[name]))
    ours = tokendock.load(theirs)
    assert ours.is_fast
    assert_equal(ours, theirs)
    ours.save_pretrained(tmp_path / "saved")
    assert_equal(tokendock.load(tmp_path / "saved"), theirs)


def test_tokenizer_info_learns_a_live_class(tmp_path):
    source = classes.EXPRESSIBLE["shifted ranks, cut into chunks"]
    theirs = classes.live(classes.write_class(tmp_path, source))
    table = tokendock.tokenizer_info(theirs).decoded_vocab
    ids = theirs.encode("the 今日 fox", add_special_tokens=False)
    assert b"".join(table[i] for i in ids).decode() == "the 今日 fox"


def test_convert_writes_a_folder_with_no_code_that_chats_as_the_class(command, tmp_path):
    model = classes.write_class(tmp_path / "model", classes.EXPRESSIBLE["chats built in code"])
    out = tmp_path / "new/out"
    with pytest.raises(LoadError, match=r"tokendock convert .* OUT --trust-remote-code"):
        tokendock.load(model)
    done = command("convert", model, out, TRUST)
    assert done.status == 0 and "with every code point" in done.out, done.err
    assert not list(out.glob("*.py"))

    ours, theirs = tokendock.load(out), classes.live(model)
    assert_equal(ours, theirs)
    roles = ["system", "user", "assistant", "user"]
    chat = [{"role": role, "content": f" {role} says\n"} for role in roles]
    ids = ours.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
    assert ids == theirs.apply_chat_template(chat, True)
    assert ours.convert_ids_to_tokens(ours.stop_token_ids) == ["</s>", "<|end|>"]
    [found] = [row.served for row in check_model(str(out)).checks if row.name == "ids"]
    assert "when it was converted, with Custom" in found.detail


def test_a_difference_writes_nothing_and_shows_the_smallest_text(command, tmp_path):
    model = classes.write_class(tmp_path / "model", classes.SWAPS_A_WORD)
    done = command("convert", model, tmp_path / "out", TRUST)
    assert done.status == 2 and "differ on the text 'fox':" in done.err
    assert list(tmp_path.iterdir()) == [model]


# What a class may do to `text`, which no random text would show, and the refusal that it gets.
RARE_EDITS = {
    "a quote": ("text.replace('’', chr(39))", "differ on the text '’'"),
    "a tag": ("text.replace('<br>', chr(10))", "differ on the text '<br>'"),
    "a pattern": (
        r"regex.sub(r'ID-[0-9]{4}(x|y)', 'ID', text)",
        r"differ on the text 'ID-\d{4}[xy]'",
    ),
    "a pair of tags": (
        "text[1:] if 0 <= text.find('<a>') < text.find('</a>') else text",
        "differ on the text '<a></a>'",
    ),
    "a length": ("text + '.' * (len(text) == 777)", "777 characters"),
    "a branch": (
        "'x' if hash(text) % 2**40 == 1 else text",
        r"treats some texts apart at .*:\d+, and no text",
    ),
}


@pytest.mark.parametrize("name", RARE_EDITS)
def test_what_only_a_rare_text_shows_is_found(name, tmp_path):
    edit, message = RARE_EDITS[name]
    source = classes.SWAPS_A_WORD.replace('text.replace("fox", "dog")', edit)
    with pytest.raises(LoadError, match=message):
        tokendock.load(classes.live(classes.write_class(tmp_path, source)))


@pytest.mark.every_code_point
def test_a_character_that_the_source_does_not_spell_is_found(tmp_path):
    source = classes.SWAPS_A_WORD.replace('"fox", "dog"', "chr(int('e004d', 16)), ''")
    with pytest.raises(LoadError, match=r"differ on the text '\\U000e004d'"):
        tokendock.load(classes.live(classes.write_class(tmp_path, source)))


def test_a_branch_on_tokens_that_none_took_is_named(command, tmp_path):
    method = "def _convert_token_to_id(self, token):\n"
    method += "        return self.ids.get(token, 0) if hash(token) != 5 else 1"
    model = classes.write_class(tmp_path / "model", f"class Custom(Pieces):\n    {method}")
    done = command("convert", model, tmp_path / "out", TRUST)
    assert done.status == 0 and "No text took the other way at tokenization_custom.py" in done.out


HANGS = """
import subprocess, sys, time
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
with open(os.environ["PID_FILE"], "w") as file:
    file.write(f"{os.getpid()} {child.pid} ")
time.sleep(600)
"""


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_for(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.1)
    pytest.fail("It never happened.")


@pytest.mark.parametrize("ending", ["time limit", "SIGINT", "SIGTERM", "SIGKILL"])
def test_a_class_that_hangs_leaves_no_process_and_no_folder(ending, tmp_path):
    model, pids = classes.write_class(tmp_path / "model", HANGS), tmp_path / "pids"
    (temporary := tmp_path / "tmp").mkdir()
    limit = ["--time-limit", "30"] if ending == "time limit" else []
    process = subprocess.Popen(
        [
            sys.executable,
            "-m",
            "tokendock.cli",
            "convert",
            model,
            tmp_path / "new/out",
            TRUST,
            *limit,
        ],
        env=os.environ | {"PID_FILE": str(pids), "TMPDIR": str(temporary)},
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background jobs inherit an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_for(lambda: pids.exists() and pids.read_text().endswith(" "))
    if not limit:
        process.send_signal(getattr(signal, ending))
    errors = process.communicate(timeout=120)[1]
    assert process.returncode and ("no answer in 30 seconds" in errors) == bool(limit)
    wait_for(lambda: all(has_ended(int(pid)) for pid in pids.read_text().split()))
    assert set(tmp_path.iterdir()) == {model, pids, temporary}
    assert ending == "SIGKILL" or not list(temporary.glob("tmp*"))


def test_a_chat_that_no_template_can_write_is_refused(tmp_path):
    with pytest.raises(LoadError, match="differ on the chat"):
        tokendock.load(classes.live(classes.write_class(tmp_path, classes.DROPS_OLD_TURNS)))


def test_a_class_with_no_known_vocabulary_is_refused_or_left_as_it_is(tmp_path):
    theirs = classes.live(classes.write_class(tmp_path, classes.CHARACTERS))
    assert tokendock.load(theirs) is theirs
    with pytest.raises(LoadError, match="no format of tokendock's can express it"):
        tokendock.load(theirs, "sentencepiece")
    with pytest.raises(LoadError, match="no vocabulary in a known format"):
        tokendock.tokenizer_info(theirs)


def test_nothing_runs_without_the_flag_or_over_a_full_folder(command, tmp_path, monkeypatch):
    monkeypatch.setenv("RAN_FILE", str(tmp_path / "ran"))
    model = classes.write_class(tmp_path / "model", classes.SWAPS_A_WORD)
    for arguments, message in [
        (["convert", model, tmp_path / "out"], f"add {TRUST}"),
        (["convert", model, model, TRUST], "already exists"),
        (["convert", model, tmp_path / "out", TRUST, "--python", "absent"], "not a program"),
        (["check", model], "tokendock convert"),
        (["check", model, "--python", "python3"], f"needs {TRUST}"),
    ]:
        done = command(*arguments)
        assert done.status == 2 and message in done.err
    assert list(tmp_path.iterdir()) == [model]


def test_a_class_that_does_not_run_says_how_to_get_transformers_4(command, tmp_path):
    source = "print('noise')\nraise ImportError('no such name')"
    done = command("convert", classes.write_class(tmp_path / "m", source), tmp_path / "out", TRUST)
    assert done.status == 2
    assert "ImportError: no such name" in done.err and "install transformers==4.44.2" in done.err


def test_check_catches_a_config_that_misstates_the_class(tmp_path):
    model = classes.write_class(tmp_path, classes.SWAPS_A_WORD)
    classes.builders.edit_config(model, normalization=None, prefix_tokens=[])
    assert "compared with nothing" in check_model(str(model)).checks[0].served.detail
    report = check_model(str(model), trust_remote_code=True)
    assert not report.passed and "the class itself" in report.checks[0].served.detail
