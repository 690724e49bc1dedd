"""Subtitles keep all but their words."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokendock.offline.cues import Cue

SRT = """\
7
00:00:01,000 --> 00:00:03,500 X1:10 X2:20
{\\an8}<font color="red"><i>the quick fox
jumps over it</i></font>

8
00:00:04,000 --> 00:00:05,000

10
0:00:06.0 --> 00:00:07,000
- the fox
- the dog
"""
VTT = """\
WEBVTT en --> de

STYLE
::cue {color: red}

NOTE the fox

first
00:01.000 --> 00:03.500 align:start
<v Bob>the quick fox
jumps over it

00:04.000 --> 00:05.000
<v A>the fox
<v B>the dog

NOTE the end
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(("name", "content"), [("a.srt", SRT), ("a.vtt", VTT)], ids=["srt", "vtt"])
def test_only_the_words_reach_the_model(translate, echo, tmp_path, name, content, newline):
    (source := tmp_path / name).write_text(content, "utf-8-sig", newline=newline)
    assert translate("-i", source).out == content
    assert echo.seen == ["the quick fox jumps over it", "the fox", "the dog"]


def test_a_bad_cue_keeps_its_words_and_a_run_resumes(translate, echo, tmp_path):
    content = SRT + f"\n11\n00:00:08,000 --> 00:00:09,000\n{'b' * 99}\n"
    (source := tmp_path / "a.srt").write_text(content)
    flags = ["-i", source, "-o", tmp_path / "a.de.srt", "--resume"]
    echo.left = 1
    assert translate(*flags).status == 2
    echo.left = 9
    assert "line 16: A sentence has" in translate(*flags).err
    assert (tmp_path / "a.de.srt").read_text() == content


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.srt", "the fox\n", "is not valid SRT"),
        ("a.srt", SRT + "\n11\n00:08 --> 00:09\nthe fox\n", "line 14"),
        ("a.vtt", "WEBVTT\n", "holds no subtitle"),
        ("a.srt", SRT.replace("0 --> 00:00:07", "0 -> 00:00:07"), "line 10"),
        ("a.vtt", SRT, "is not valid VTT"),
        ("a.vtt", VTT + "\nthe fox\n", "line 19"),
    ],
    ids=range(6),
)
def test_a_broken_file_is_refused(translate, tmp_path, name, content, message):
    (source := tmp_path / name).write_text(content)
    done = translate("-i", source)
    assert (done.status, done.out) == (2, "") and message in done.err


@pytest.mark.parametrize(
    ("old", "words", "translated", "new"),
    [
        (
            "<i>Good day,\nmy friend.</i>",
            "Good day, my friend.",
            "Guten Tag, mein Freund.",
            "<i>Guten Tag,\nmein Freund.</i>",
        ),
        (
            "<i>One two</i>\n<i>six ten</i>",
            "One two six ten",
            "一二六十",
            "<i>一二</i>\n<i>六十</i>",
        ),
        ("I <b>do</b> go", "I do go", "Ich will los", "Ich <b>will</b> los"),
        ("Thank\n<i>you</i>", "Thank you", "Danke", "Danke<i></i>"),
        ("-Hi.\n<i>- ♪ Bye ♪</i>", "Hi.\nBye", "Hallo.\nTschüs", "-Hallo.\n<i>- ♪ Tschüs ♪</i>"),
        ("-5 &amp; more", "-5 & more", "-5 & <b>", "-5 &amp; &lt;b&gt;"),
    ],
)
def test_markup_goes_back_about_where_it_was(old, words, translated, new):
    cue = Cue("", old, "", is_webvtt=True)
    assert (cue.words(), cue.with_words(translated)) == (words, new)


@settings(max_examples=300)
@given(
    pieces=st.lists(st.sampled_from(["a", "b ", " ", "\n", "<i>", "</i>", "<v A>", "- ", "♪"])),
    line=st.text("xy 一", max_size=9),
)
def test_no_tag_and_no_word_is_lost(pieces, line):
    cue = Cue("", old := "".join(pieces), "", is_webvtt=False)
    words = "\n".join(line if each else "" for each in cue.words().split("\n"))
    new = cue.with_words(words)
    assert re.findall("<.*?>", new) == re.findall("<.*?>", old) and "\n\n" not in new
    assert re.findall("[xy一ab]", new) == re.findall("[xy一]", words)
