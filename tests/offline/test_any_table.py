"""Any table that Python's csv or json writes comes back whole, through either command."""

import csv
import io
import json
import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tokendock.offline import TagGenerator, Translator
from tokendock.offline.fields import TAG_ROWS, TEXT_ROWS

TRICKY = [*'""\',,;;\t\t||\n\n\r  =-\\\x1b\x85\u2028\ufeff', "\r\n", "```", "text", "prompt", "id"]
# A NUL is how UTF-16 is told from UTF-8.
CHARACTERS = st.characters(exclude_categories=["Cs"], exclude_characters="\0")
CELLS = st.lists(st.sampled_from(TRICKY) | CHARACTERS, max_size=5).map("".join)
VALUES = st.recursive(
    CELLS | st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(CELLS, inner, max_size=2),
    max_leaves=3,
)
NAMES = (CELLS | st.sampled_from(["line", "Finished", "input_line", "input_input_line"])).filter(
    lambda name: name.strip() and not (TAG_ROWS.field(name) or TEXT_ROWS.field(name))
)
OUTPUTS = st.sampled_from(["csv", "tsv", "json", "jsonl"])
DIALECTS = st.fixed_dictionaries(
    {
        "delimiter": st.sampled_from(",;\t|"),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    }
)


@pytest.fixture(params=["generate", "translate"])
def through(request, generate, translate, echo, model, v2_model, tmp_path, monkeypatch):
    """Runs the command on a file, and gives each result's copy of its row."""
    if is_dart := request.param == "generate":
        loaded = TagGenerator(v2_model, engine="transformers")
        monkeypatch.setattr("tokendock.offline.TagGenerator", lambda *_, **__: loaded)
    else:
        loaded, echo.left, echo.positions = Translator(model), float("inf"), 999
        monkeypatch.setattr("tokendock.offline.translate.Translator", lambda *_, **__: loaded)

    def run(name, content, kind):
        (source := tmp_path / name).write_bytes(content.encode())
        output = tmp_path / f"out.{kind}"
        flags = ["-i", source, "-o", output, "--overwrite", "--field=mine", "--quotes"]
        done = generate(*flags, "--max-tags=0") if is_dart else translate(*flags)
        assert done.status == 0, done.err
        text = output.read_bytes().decode()
        if kind in ("csv", "tsv"):
            dialect = "excel" if kind == "csv" else "excel-tab"
            results = list(csv.DictReader(io.StringIO(text, newline=""), dialect=dialect))
        else:
            results = json.loads(text if kind == "json" else f"[{text[:-1]}]".replace("\n", ","))
        return [each | {"mine": each["prompt" if is_dart else "source_text"]} for each in results]

    return run


def in_a_table(value):
    """As the manual has it. The apostrophe is the one change, and keeps a formula from running."""
    if not isinstance(value, str):
        is_nested = isinstance(value, list | dict)
        return (
            json.dumps(value, ensure_ascii=False) if is_nested else str(value).replace("None", "")
        )
    is_formula = value.startswith(tuple("=+-@\t\r")) and not re.fullmatch(r"-[0-9.]+", value)
    return "'" * is_formula + value


def assert_whole(rows, results, kind):
    spelt = in_a_table if kind in ("csv", "tsv") else lambda value: value
    for row, result in zip(rows, results, strict=True):
        for name, value in row.items():
            is_taken = name.lower().replace("input_", "") in ("line", "finished")
            assert result[spelt("input_" * is_taken + name)] == spelt(value)


@settings(max_examples=150)
@given(data=st.data(), dialect=DIALECTS, kind=OUTPUTS)
def test_csv(through, data, dialect, kind):
    others = data.draw(st.lists(NAMES | st.just("id"), max_size=3, unique_by=in_a_table))
    names = data.draw(st.permutations(["mine", *others]))
    assume(names[0][0] != "\ufeff")  # That would be a BOM.
    row = st.fixed_dictionaries(dict.fromkeys(names, CELLS))
    rows = data.draw(st.lists(row.filter(lambda row: "".join(row.values()).strip()), max_size=4))
    writer = csv.DictWriter(content := io.StringIO(), names, **dialect)
    writer.writeheader()
    writer.writerows(rows)
    assert_whole(rows, through("in.csv", content.getvalue(), kind), kind)


@settings(max_examples=100)
@given(data=st.data(), is_array=st.booleans(), ensure_ascii=st.booleans(), kind=OUTPUTS)
def test_json(through, data, is_array, ensure_ascii, kind):
    names = data.draw(st.lists(NAMES | st.just("id"), max_size=4, unique_by=in_a_table))
    row = st.fixed_dictionaries({"mine": CELLS}, optional=dict.fromkeys(names, VALUES))
    rows = data.draw(st.lists(row, max_size=4))
    if is_array:
        name, content = "in.json", json.dumps(rows, ensure_ascii=ensure_ascii, indent=1)
    else:
        name = "in.jsonl"
        content = "".join(json.dumps(each, ensure_ascii=ensure_ascii) + "\n" for each in rows)
    assert_whole(rows, through(name, content, kind), kind)
