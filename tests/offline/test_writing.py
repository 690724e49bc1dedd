"""What the output holds, what it may replace, and how a run goes on."""

import csv
import io
import json
import os
import pty
import subprocess
import sys

import pytest

from tests.commands import ROOT, run_python
from tokendock.offline import TagGenerator

SUN = ["--allow=sun", "--min-tags=1"]


@pytest.mark.parametrize(
    ("suffix", "parse"),
    [
        (".TSV", lambda text: list(csv.DictReader(io.StringIO(text), delimiter="\t"))),
        (".json", json.loads),
    ],
)
def test_an_output_is_what_its_suffix_says(generate, tmp_path, suffix, parse):
    output = tmp_path / f"out{suffix}"
    assert generate("solo", "smile", "-o", output, "--batch-size=1", *SUN).status == 0
    assert [row["text"] for row in parse(output.read_text())] == ["solo, sun", "smile, sun"]


@pytest.mark.parametrize("name", ["x.parquet", "x.xlsx", "x.csv.gz", "x.srt", "none/x.txt"])
def test_any_other_format_is_refused(generate, tmp_path, name):
    assert generate("solo", "-o", tmp_path / name).status == 2 and not any(tmp_path.iterdir())


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
@pytest.mark.parametrize("flag", ["--ban-file", "--groups"])
def test_the_output_replaces_no_other_input(generate, tmp_path, flag, link):
    (path := tmp_path / "mine.txt").write_text('mine = "sun"')
    output = tmp_path / "link.txt" if link else path
    if link:
        link(path, output)
    done = generate("solo", flag, path, "-o", output, "--overwrite")
    assert done.status == 2 and path.read_text() == 'mine = "sun"'


@pytest.mark.parametrize(
    ("link", "target", "output"),
    [
        ("out/more/a.txt", "in/more/a.txt", "out"),
        ("out/more", "in/more", "out"),
        ("in/b.txt", "out/b.txt", "out"),
        ("in/b.txt", "all.txt", "all.txt"),
        ("out/more/a.txt", "theirs.txt", "out"),
    ],
)
def test_no_link_lets_a_caption_be_replaced(generate, tmp_path, link, target, output):
    originals = [tmp_path / name for name in ("in/more/a.txt", target) if name.endswith(".txt")]
    for path in [*originals, tmp_path / link]:
        path.parent.mkdir(parents=True, exist_ok=True)
    for path in originals:
        path.write_text("solo")
    (tmp_path / link).symlink_to(tmp_path / target)
    done = generate("-i", tmp_path / "in", "-o", tmp_path / output, "--overwrite", *SUN)
    assert done.status == 2 and {path.read_text() for path in originals} == {"solo"}


@pytest.mark.parametrize("suffix", [".txt", ".csv", ".json"])
def test_resuming_does_the_rows_that_were_added(generate, tmp_path, suffix):
    source, output, whole = tmp_path / "in.txt", tmp_path / f"o{suffix}", tmp_path / f"w{suffix}"
    flags = ["-i", source, "--seed=1", "--max-tags=3", "-o"]
    source.write_text("solo")
    assert generate(*flags, output, "--resume").status == 0
    assert "has every row already" in generate(*flags, output, "--resume").err
    source.write_text("solo\nsmile\n")
    assert generate(*flags, output, "--resume").status == generate(*flags, whole).status == 0
    assert output.read_bytes() == whole.read_bytes()
    assert {path.name for path in tmp_path.iterdir()} == {
        *(path.name for path in (source, output, whole)),
        f"{output.name}.progress",
    }


def test_resuming_never_guesses_at_a_finished_output(generate, tmp_path):
    plain, edited = tmp_path / "plain.txt", tmp_path / "edited.txt"
    assert generate("solo", "-o", plain, *SUN).status == 0
    assert generate("solo", "-o", edited, *SUN, "--resume").status == 0
    edited.write_text("solo, sun\nmy own line\n")
    for output in (plain, edited):
        before = output.read_bytes()
        assert generate("solo", "smile", "-o", output, *SUN, "--resume").status == 2
        assert output.read_bytes() == before
    edited.unlink()
    assert generate("smile", "-o", edited, *SUN, "--resume").status == 0
    assert edited.read_text() == "smile, sun\n"


def test_two_runs_cannot_share_an_output(generate, v2_model, tmp_path, monkeypatch):
    output, seen = tmp_path / "out.txt", []
    program = [sys.executable, "-m", "tokendock.cli", "generate", v2_model, "sun", "-o", output]

    def start_another(*_):
        seen.append(subprocess.run(program, cwd=ROOT, capture_output=True, text=True).stderr)

    monkeypatch.setattr(TagGenerator, "check", start_another)
    assert generate("solo", "-o", output, *SUN).status == 0
    assert "Another run is writing" in seen[0] and output.read_text() == "solo, sun\n"


def test_it_needs_no_module_that_windows_lacks(v2_model, tmp_path):
    arguments = ["generate", str(v2_model), "solo", "--engine=transformers", "-o", f"{tmp_path}/a"]
    run_python(
        "-c",
        f"import sys; sys.modules['fcntl'] = None; sys.argv[1:] = {arguments!r}\n"
        "from tokendock.cli import main; main()",
    )
    assert (tmp_path / "a").read_text().startswith("solo")


def test_a_table_has_the_fields_of_every_json_row(generate, tmp_path):
    rows = [{"prompt": "solo"}, {"prompt": "sun"}, {"prompt": "smile", "late": ["a", {"b": 1}]}]
    (source := tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    done = generate("-i", source, "--format=csv", "--batch-size=1")
    late = [row["late"] for row in csv.DictReader(done.out.splitlines())]
    assert late == ["", "", '["a", {"b": 1}]']


def test_text_that_is_cut_short_gets_a_notice(generate):
    flags = ["solo", "--min-tags=5", "--max-tokens=2", "-n3"]
    assert "line 1: --max-tokens cut 3 result(s) short" in generate(*flags).err
    assert "cut" not in generate(*flags, "--format=jsonl").err


def test_control_characters_reach_a_file_but_not_a_terminal(generate, v2_model):
    arguments = ["solo, \x1b[2J\x9b", "--max-tags=0"]
    assert generate(*arguments).out == arguments[0] + "\n"
    screen, terminal = pty.openpty()
    program = [sys.executable, "-m", "tokendock.cli", "generate", v2_model, "--engine=transformers"]
    subprocess.run([*program, *arguments], stdout=terminal, cwd=ROOT, check=True)
    assert os.read(screen, 99).strip() == rb"solo, \x1b[2J\x9b"
    os.close(screen), os.close(terminal)


def test_a_seed_of_minus_one_is_random(generate, v2_model):
    flags = ["solo", "--min-tags=20", "--seed=-1"]
    assert generate(*flags).out != generate(*flags).out
    generator = TagGenerator(v2_model, engine="transformers")
    assert len({next(generator.generate("solo", seed=-1)).seed for _ in "ab"}) == 2


def test_adding_a_caption_changes_no_other(generate, tmp_path):
    (source := tmp_path / "in").mkdir()
    for name in "ba":
        (source / f"{name}.txt").write_text("solo")
        assert generate("-i", source, "-o", tmp_path / name, "--seed=1", "--min-tags=9").status == 0
    assert (tmp_path / "a/b.txt").read_text() == (tmp_path / "b/b.txt").read_text()
    assert (tmp_path / "a/a.txt").read_text() != (tmp_path / "a/b.txt").read_text()


def test_python_takes_a_csvs_rows_from_csv_or_pandas(generate, v2_model, tmp_path, caplog):
    pandas = pytest.importorskip("pandas")
    (source := tmp_path / "jobs.csv").write_text(
        "File,Prompt,negative_prompt,Max_Tags,Seed\na.png,solo,sun,3,7\nb.png,nothing known,,,-1\n"
    )
    expected = generate("-i", source, "--seed=1").out.splitlines()
    generator, frame = TagGenerator(v2_model, engine="transformers"), pandas.read_csv(source)

    def texts(requests):
        return [each.text() for each in generator.generate(requests, seed=1)]

    for requests in [
        csv.DictReader(source.read_text().splitlines()),
        frame,
        frame.convert_dtypes(),
        frame.itertuples(),
        (row for _, row in frame.convert_dtypes().iterrows()),
    ]:
        assert texts(requests) == expected
    assert texts(frame.iloc[0]) == expected[:1] and "Request 1: The model knows no" in caplog.text
    assert texts(frame["Prompt"]) == texts(["solo", "nothing known"])
    for bad, message in [(frame.iterrows(), "Expected a string or a row"), ({"bans": 1}, "'ban'")]:
        with pytest.raises(ValueError, match=message):
            texts(bad)
    with pytest.raises(ValueError, match="allow matches no"):
        next(generator.generate("solo", allow=""))
    with pytest.raises(ValueError, match="Unknown field 'temperature'"):
        next(generator.generate("solo", temperature=0))
