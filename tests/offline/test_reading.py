"""Files that a lenient reader would damage, through the commands."""

import json

import pytest


@pytest.fixture
def sources(translate, tmp_path):
    """The outcome of translating a file, and its results."""

    def run(name, content, *flags):
        (source := tmp_path / name).write_bytes(content.encode())
        done = translate("-i", source, "--format=jsonl", *flags)
        return done, [json.loads(line) for line in done.out.splitlines()]

    return run


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("a.csv", 'id,text\n1,"Run:\n```\nls\n```"\n2,a\n', ["Run:\n```\nls\n```", "a"]),
        ("a.csv", "text\n```\na\n", ["```", "a"]),
        ("a.csv", "text\nsubject\ntext\nbody\n", ["subject", "text", "body"]),
        ("a.csv", "source\ntext\n", ["text"]),
        ("a.csv", 'text\n1,000 dogs,\n"No," he said\n""\n', ["1,000 dogs,", '"No," he said', ""]),
        ("a.csv", "id,text\n1, a \n", [" a "]),
        ("a.csv", 'id, text\n1, "a, b"\n', ["a, b"]),
        ("a.csv", 'id,text\r1,"a\nb"\r2,c\r', ["a\nb", "c"]),
        ("a.csv", "text,n\nid;text;to,1\n", ["id;text;to"]),
        (
            "a.tsv",
            'id\ttext\n1\t"No," he said\n2\t"open\n3\ta\rb\n',
            ['"No," he said', '"open', "a\rb"],
        ),
        ("a.tsv", 'id\ttext\n1\t"a\nb"\n', ["a\nb"]),
        ("a.csv", "text\t ,\na\tb\n", ["a"]),
        ("a.txt", "a\rb\nc\n", ["a\rb", "c"]),
        ("a.txt", "a\rb\r", ["a", "b"]),
        ("a.json", '[\n {"text": "a"},\n "b"\n]', ["a", "b"]),
        ("a.json", '{"text": "a"}\n{"text": "b"}\n', ["a", "b"]),
        ("news.de", "a\n", ["a"]),
    ],
)
def test_a_file_with_one_meaning_is_read_exactly(sources, name, content, texts):
    done, results = sources(name, content)
    assert (done.status, [each["source_text"] for each in results]) == (0, texts)


def test_a_code_fence_in_a_prompt_stays(generate, tmp_path):
    (source := tmp_path / "in.csv").write_text('id,prompt\n1,"solo\n```\nsun"\n')
    assert generate("-i", source, "--max-tags=0").out == "solo\n```\nsun\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "Good morning\nThanks\nSource\nBye\n", "expected a header row"),
        ("a.csv", "Good morning\nText\nBye\n", "--input-format text for a plain list"),
        ("a.csv", "id,to,content\n1,de,the fox\n", "'id', 'to', 'content'. Name one with --field"),
        ("a.json", '[{"text": "a"}', "is not valid JSON"),
        *((f"a{suffix}", "a\n", f"does not read {suffix}") for suffix in (".html", ".md", ".ass")),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_cause(sources, name, content, message):
    done, results = sources(name, content)
    assert (done.status, results) == (2, []) and message in done.err


def test_quotes_that_may_be_text_are_asked_about(sources):
    content = 'id\ttext\n1\t"Open\n2\tsecond\n3\tclose"\n4\tok\n'
    done, results = sources("a.tsv", content)
    assert (done.status, len(results)) == (1, 1) and "Lines 2 to 4 are one row if" in done.err
    for flag, texts in [
        ("--no-quotes", ['"Open', "second", 'close"', "ok"]),
        ("--quotes", ["Open\n2\tsecond\n3\tclose", "ok"]),
    ]:
        assert [each["source_text"] for each in sources("a.tsv", content, flag)[1]] == texts


def test_a_datasets_own_fields_reach_the_output(sources):
    content = '{"id": 1, "text": "a", "source": "opus"}\n{"id": 2, "text": "b", "texts": "x"}\n'
    done, (first, second) = sources("a.jsonl", content)
    assert (done.status, first["source_text"], first["source"]) == (0, "a", "opus")
    assert (second["id"], second["text"], second["texts"]) == (2, "b", "x")

    done, [result] = sources("a.jsonl", content, "--field=source")
    assert (result["source_text"], result["input_text"]) == ("opus", "a")
    assert "line 2: There is no field 'source'" in done.err


def test_a_field_may_be_nested(sources):
    pair = {"en": "the fox", "de": "der Fuchs"}
    _, [result] = sources("a.jsonl", json.dumps({"translation": pair}), "--field=translation.en")
    assert (result["text"], result["translation"]) == ("the fox", pair)


def test_columns_with_no_name_or_the_same_one_are_kept(sources):
    _, [result] = sources("a.csv", ",text,note,note\n0,a,b,c\n")
    assert (result["column_1"], result["note"], result["note_4"]) == ("0", "b", "c")


def test_danboorus_own_spelling_is_read_and_an_unread_prompt_is_named(generate):
    done = generate("1girl long_hair hatsune_miku", "nothing known", "", "--format=jsonl")
    sections = json.loads(done.out.splitlines()[0])["sections"]
    assert sections["general"][:2] == ["1girl", "long hair"] and sections["character"]
    assert done.err.count("knows no tag") == 1 and "line 2: The model knows no tag" in done.err
