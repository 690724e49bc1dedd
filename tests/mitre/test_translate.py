"""`tokendock translate` and `Translator`."""

import csv
import json

import pytest

import tokendock
from tests.commands import run_python
from tests.mitre import builders
from tests.mitre.reference import EOS
from tokendock.offline import Translator

LONG = "The quick brown fox jumps. " * 4 + "我们明天一起去图书馆看书。" * 2


@pytest.mark.engine
def test_the_command_and_the_api_give_the_references_translations(model):
    tok, reference = tokendock.load(model), builders.reference_of(model)
    texts = ["the quick fox", "", "a lazy dog jumps over it", "the lazy fox jumps"]

    def expected(language, beam):
        sources = [tok.encode(text, target_language=language) for text in texts]
        best = [reference.beams(source, beam, 48, ends=True)[0][0] for source in sources]
        assert all(ids[-1] == EOS for ids in best) and max(map(len, best)) > 9
        return [
            tok.decode(ids, True) if text else "" for text, ids in zip(texts, best, strict=True)
        ]

    done = run_python(
        "-m", "tokendock.cli", "translate", model, "--to", "de", stdin="\n".join(texts)
    )
    assert done.out.split("\n") == [*expected("de", 1), ""]
    program = f"""
from tokendock.offline import Translator
print([each.text for each in Translator({str(model)!r}).translate({texts!r}, "ja", beam=5)])
"""
    assert str(expected("ja", 5)) in run_python("-c", program).out


def test_one_line_in_gives_one_line_out(command, echo, model, tmp_path):
    lines = ["the fox", "", "  ", "a " * 30 + "b" * 99, LONG, "a " * 22, "the dog"]
    (source := tmp_path / "in.txt").write_text("\r\n".join(lines), "utf-8-sig")
    done = command("translate", model, "-i", source, "--to", "en")
    found = done.out.split("\n")
    assert found[:4] + found[6:] == ["the fox", "", "", "", "the dog", ""]
    assert found[4].replace(" ", "") == LONG.replace(" ", "")
    assert done.status == 1
    assert "line 4: A sentence has" in done.err and "line 6: The translation ran past" in done.err


def test_a_row_names_its_own_language(command, echo, model, tmp_path):
    (source := tmp_path / "in.csv").write_text("id;Text;To\na;the fox;JA\nb;a, dog;\nc;x;xx\n")
    done = command("translate", model, "-i", source, "--to", "de", "--format", "csv")
    rows = [(row["id"], row["to"], row["text"]) for row in csv.DictReader(done.out.splitlines())]
    assert rows == [("a", "ja", "the fox"), ("b", "de", "a, dog")]
    assert "line 4: Unknown target language 'xx'" in done.err


def test_a_killed_run_resumes_with_nothing_twice(command, echo, model, tmp_path):
    lines = [f"the fox {number}" for number in range(7)]
    (source := tmp_path / "in.txt").write_text("\n".join(lines))
    arguments = ["translate", model, "-i", source, "-o", tmp_path / "out.jsonl", "--resume", "--to"]
    echo.left = 2
    assert command(*arguments, "de").status == 2
    echo.left = 99
    assert "began with to = 'de'" in command(*arguments, "fr").err
    assert command(*arguments, "de").status == 0
    written = (tmp_path / "out.jsonl").read_text().splitlines()
    assert [json.loads(line)["text"] for line in written] == lines


@pytest.mark.parametrize(("flags", "message"), [([], "Give --to"), (["--to", "xx"], "en, de, nl")])
def test_a_bad_language_is_one_error(command, echo, model, flags, message):
    done = command("translate", model, "a", "b", *flags)
    assert done.status == 2 and done.err.count(message) == 1


def test_typed_markers_stay_text(echo, model):
    translator = Translator(model)
    [[[tag, *ids, eos]]] = translator.prepare(0, {"text": "__fr__ a </s>"}, "de").lines
    assert (tag, eos) == (translator.tokenizer.get_lang_id("de"), EOS)
    assert not translator.tokenizer.special_ids.intersection(ids)


def test_each_sentence_goes_alone_and_the_breaks_stay(echo, model):
    text = "The fox jumps. The dog jumps.\r\n\nThe lazy dog\n"
    [result] = Translator(model).translate(text, "de")
    assert (result.text, echo.seen) == (text, ["The fox jumps.", "The dog jumps.", "The lazy dog"])


@pytest.mark.parametrize(
    ("flags", "sentences"), [([], 3), (["--from", "DE"], 2), (["--no-split"], 1)]
)
def test_the_source_language_says_where_sentences_end(translate, echo, flags, sentences):
    assert translate("Er kam am 3. Mai. **Ja.**", *flags).status == 0
    assert len(echo.seen) == sentences


def test_an_unknown_source_language_is_one_error(translate):
    done = translate("a", "b", "--from=xx")
    assert done.status == 2 and done.err.count("Unknown source language 'xx'") == 1


def test_a_stray_cr_ends_no_line_and_lost_characters_are_named(translate, model, tmp_path):
    (source := tmp_path / "in.txt").write_bytes("the\rfox.\nthe dog.\nthe 𠮷 fox 🫠\n".encode())
    done = translate("-i", source)
    assert (done.status, done.out.split("\n")[:2]) == (0, ["the fox.", "the dog."])
    assert done.out.count("\n") == 3
    assert "line 3: The model's vocabulary lacks 𠮷 🫠" in done.err
    assert next(Translator(model).translate("🫠 a 🫠", "de")).unknown == ("🫠",)


def test_python_takes_a_csvs_names_and_pandas(echo, model):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"Sentence": ["the fox", None], "tgt_lang": [None, "ja"], "n": [1, 2]})
    results = Translator(model).translate(frame, "de")
    assert [(each.text, each.language) for each in results] == [("the fox", "de"), ("", "ja")]


def test_a_very_long_line_is_split_as_a_short_one_is(echo, model):
    sentences = [f"The fox {number} jumps." for number in range(900)]
    [result] = Translator(model).translate(" ".join(sentences), "de")
    assert (result.text, echo.seen) == (" ".join(sentences), sentences)
