"""Prompt files as people and spreadsheets save them."""

import itertools
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokendock.errors import InputError
from tokendock.offline.fields import TAG_ROWS
from tokendock.offline.read import read_rows
from tokendock.text_files import open_text

CLEAN = 'prompt,character,max_tags\n"1girl, café",hatsune miku,3\nsolo,,\n'
FIELDS = [
    {"general": "1girl, café", "character": "hatsune miku", "max_tags": 3},
    {"general": "solo"},
]


@pytest.fixture
def read(tmp_path):
    def read(content, kind="csv"):
        path = tmp_path / "prompts"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        with open_text(path) as file:
            return list(read_rows(file, "prompts.csv", kind, TAG_ROWS))

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        f"```csv\n{CLEAN}```\n",
        "sep=;\nprompt;character;max_tags\n1girl, café;hatsune miku;3,0\nsolo;;",
        "prompt\tcharacter\tmax_tags\n1girl, café\thatsune miku\t3.0\nsolo\n",
        "Prompts\n,,\n Prompt , CHARACTER, Max Tags,\n"
        '"1girl, café", hatsune miku , 3,\n\n,,\nsolo,,\n',
        ',prompt,character,dart_max_tags,notes\n0,"1girl, café",hatsune miku,3,x\n1,solo,,,\n',
    ],
)
def test_csv_variants_give_the_clean_result(read, content):
    assert [row.fields for row in read(content)] == FIELDS


@pytest.mark.parametrize("title", ["", "Tags\n\n", "My list\n,\n"])
def test_a_single_column_needs_no_quotes(read, title):
    rows = read(title + "prompt\n1girl, solo\n;)\n")
    assert [row.fields for row in rows] == [{"general": "1girl, solo"}, {"general": ";)"}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1girl,solo\nsmile,sun\n", "expected a header row"),
        ("prompt,charactr\n", "line 1: Unknown field 'charactr'. Did you mean 'character'"),
        ("prompts,tags\n", "'prompts' and 'tags' both give general. Name one with --field"),
        ("prompt,ban,ban\n", "Two columns are named 'ban'"),
        ("id,caption\n1,solo\n", "no field such as prompt.* Its fields are 'id', 'caption'"),
        (CLEAN.encode("utf-16"), "save the file as UTF-8"),
    ],
    ids=range(6),
)
def test_an_ambiguous_file_names_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_bad_csv_row_costs_only_itself(read):
    rows = read(b'prompt,one_of,one_of_2\n"a\nb",c,d\n"open,e\nf,g,h,i\ncaf\xe9\n\x1b[2J\n"j, k"\n')
    assert [(row.line, row.fault and row.fault[:22]) for row in rows] == [
        (2, None),
        (4, "The row is not valid C"),
        (5, "It has more cells than"),
        (6, "The row is not UTF-8 t"),
        (7, None),
        (8, None),
    ]
    assert rows[0].fields == {"general": "a\nb", "one_of": ["c", "d"]}


def test_json_lines(read):
    rows = read(
        '\ufeff{"Prompt": "a", "ban": ["b"], "id": 7}\r\n\r\n"c"\n{"prompt"\n[]\n{"text": "d"}',
        "jsonl",
    )
    assert [row.fields for row in rows[:2]] == [
        {"general": "a", "ban": ["b"]},
        {"general": "c"},
    ]
    assert [row.line for row in rows if row.fault] == [4, 5, 6]


def test_text(read):
    rows = read('\ufeffa, b\r\n\r\n{"prompt": "c"}\n' + "d" * 2_000_000 + "\n{e}", "text")
    assert [(row.line, row.fields.get("general")) for row in rows] == [
        (1, "a, b"),
        (3, None),
        (4, None),
        (5, "{e}"),
    ]


@settings(max_examples=300)
@given(
    st.sampled_from(["csv", "tsv", "json", "jsonl", "text"]),
    st.lists(
        st.sampled_from(
            [
                b'"',
                b",",
                b";",
                b"\t",
                b" ",
                b"[",
                b"\n",
                b"\r",
                b"prompt",
                b"{",
                b"}",
                b":",
                b"\xff",
                b"\0",
                b"1",
            ]
        )
    ),
)
def test_any_bytes_give_rows_or_one_clear_error(read, kind, pieces):
    try:
        lines = [row.line for row in read(b"".join(pieces), kind)]
    except InputError as error:
        assert "prompts.csv" in str(error)
    else:
        assert lines == sorted(set(lines))


def test_reading_takes_constant_memory(tmp_path):
    (path := tmp_path / "big.csv").write_text("prompt,seed\n" + '"1girl, solo",1\n' * 30_000)
    with open_text(path) as file:
        rows = read_rows(file, "big.csv", "csv", TAG_ROWS)
        tracemalloc.start()
        assert sum(1 for _ in itertools.filterfalse(lambda row: row.fault, rows)) == 30_000
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < 200_000


def test_a_row_of_totals_or_a_repeated_header_gets_a_warning(read):
    good, totals, header = read("file,prompt,width\na,solo,8\nTotal,,8\nfile,prompt,width\n")
    assert not good.warnings and "has no text" in totals.warnings[0]
    assert "repeats the header" in header.warnings[0]


@pytest.mark.parametrize("value", ['1, "n": 2', '"\\ud800"', "[" * 600 + "]" * 600], ids=range(3))
def test_json_that_could_not_come_back_is_a_bad_row(read, value):
    rows = read(f'{{"prompt": "a", "n": {value}}}\n"b"', "jsonl")
    assert [bool(each.fault) for each in rows] == [True, False]
