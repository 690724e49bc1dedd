"""Files from image tools and spreadsheets, through the command."""

import csv
import json
import os
import zipfile

import pytest

from tests.shared import shared_path

SUN = ["--allow=sun", "--min-tags=1"]


def test_a_job_sheet_keeps_its_columns(generate, tmp_path):
    (source := tmp_path / "jobs.csv").write_text(
        "File,Prompt,Negative Prompt,Width,Height,Seed\n"
        "a.png,solo,sun,1216,832,7\nb.png,(solo:1.1),,832,1216,-1\nc.png,solo,,832,,-1\n"
    )
    done = generate("-i", source, "--format=csv", *SUN)
    first, second = csv.DictReader(done.out.splitlines())
    assert (first["text"], first["seed"], first["File"]) == ("solo", "7", "a.png")
    assert (second["text"], second["prompt"]) == ("(solo:1.1), sun", "(solo:1.1)")
    assert (second["input_Seed"], second["Width"]) == ("-1", "832") and int(second["seed"]) >= 0
    assert "line 4: width and height go together" in done.err


def test_a_spreadsheets_quotes_are_no_part_of_a_prompt_or_a_ban(generate, tmp_path):
    (source := tmp_path / "prompts.txt").write_bytes(b'"1girl, solo"\r\n')
    (bans := tmp_path / "bans.txt").write_bytes(b'\xef\xbb\xbf"sun, smile"\r\n\r\n@mine\r\n')
    (groups := tmp_path / "groups.toml").write_text('mine = "flower"')
    flags = ["--allow=sun*, smile, flower, solo", "--min-tags=9", "--groups", groups]
    assert generate("-i", source, "--ban-file", bans, *flags).out == "1girl, solo, sunflower\n"


def test_groups_can_come_through_a_pipe(generate):
    """A second reading would find it empty, and the built-in group would stand in."""
    reading, writing = os.pipe()
    os.write(writing, b'text = "sun"')
    os.close(writing)
    done = generate("solo", "--allow=@text", "--min-tags=1", "--groups", f"/dev/fd/{reading}")
    os.close(reading)
    assert done.out == "solo, sun\n"


def test_a_data_row_is_no_header_and_a_workbook_is_no_text(generate, tmp_path):
    (source := tmp_path / "rows.csv").write_text("1girl,solo\nmiku,character\nsun,flower\n")
    assert "expected a header row" in generate("-i", source).err
    with zipfile.ZipFile(book := tmp_path / "book.csv", "w") as archive:
        archive.writestr("xl/workbook.xml", "\nsolo\n")
    done = generate("-i", book)
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1) and "workbook" in done.err


def test_a_folder_of_captions(generate, tmp_path):
    source, output = tmp_path / "in", tmp_path / "out"
    (source / "more").mkdir(parents=True)
    files = {"a.txt": b"solo\r\n", "a.png": b"", "more/b.caption": b"smile", "c.txt": b"\xff"}
    for name, content in files.items():
        (source / name).write_bytes(content)

    def written():
        return {str(path.relative_to(output)): path.read_text() for path in output.rglob("*.*")}

    done = generate("-i", source, "-o", output, *SUN)
    assert done.status == 1 and "c.txt: The file is not UTF-8" in done.err
    assert written() == {"a.txt": "solo, sun\n", "more/b.caption": "smile, sun\n"}
    assert "not empty" in generate("-i", source, "-o", output).err
    (source / "c.txt").write_text("flower")
    (output / "a.txt").write_text("edited")
    assert generate("-i", source, "-o", output, "--resume", *SUN).status == 0
    assert (written()["a.txt"], written()["c.txt"]) == ("edited", "flower, sun\n")
    for place in (source, source / "more", tmp_path):
        assert "another place" in generate("-i", source, "-o", place, "--overwrite").err


@pytest.mark.parametrize("name", ["pasted.txt", "image_jobs.csv", "saved_by_excel.txt"])
def test_collected_files_come_back_whole(generate, name):
    path = shared_path(f"cases/{name}")
    lines = path.read_text("utf-8-sig").splitlines()
    if name.endswith(".csv"):
        lines = [row["Prompt"] for row in csv.DictReader(lines)]
    done = generate("-i", path, "--format=jsonl", "--min-tags=2")
    assert done.status == 0
    for line, result in zip(lines, map(json.loads, done.out.splitlines()), strict=True):
        assert result["text"].startswith(line.strip('"'))
        assert result["text"].endswith(", ".join(result["generated"]))
