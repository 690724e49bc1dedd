"""What a run reads and where it writes, and the formats that their names give."""

from dataclasses import dataclass
from pathlib import Path

from tokendock.errors import InputError

KINDS_WITH_FIELDS = ("csv", "tsv", "json", "jsonl")
SUBTITLES = ("srt", "vtt")
KINDS = {
    **{f".{kind}": kind for kind in (*KINDS_WITH_FIELDS, *SUBTITLES)},
    ".ndjson": "jsonl",
    ".txt": "text",
}
# Any other suffix is text, since a corpus is often named for its language, as in news.de.
_OTHER_FORMATS = """
    .adoc .ass .dfxp .epub .htm .html .ini .ipynb .json5 .lrc .markdown .md .mdx .po .pot
    .properties .resx .rst .rtf .sbv .sgm .sgml .smi .ssa .strings .sub .svg .tex .tmx .toml .ttml
    .xhtml .xlf .xliff .xml .yaml .yml
    .arrow .avro .db .dta .duckdb .feather .h5 .hdf5 .msgpack .npy .npz .orc .parquet .pickle .pkl
    .pq .psv .sav .sql .sqlite .sqlite3 .tab
    .doc .docx .numbers .odp .ods .odt .pages .pdf .ppt .pptx .xls .xlsb .xlsm .xlsx
    .7z .bz2 .gz .lz4 .rar .tar .tgz .xz .zip .zst .gif .jpeg .jpg .png .webp
"""


@dataclass(frozen=True)
class Files:
    arguments: list[str]
    """Texts that stand in place of a `source`."""
    source: Path | None
    input_format: str | None
    has_quotes: bool | None
    """Whether quotes in a table wrap cells. None asks where that is in doubt."""
    output: Path | None
    output_format: str | None
    resume: bool
    overwrite: bool
    other_inputs: tuple[Path, ...] = ()
    """Such as lists of bans. The output may not replace them."""

    @property
    def is_captions(self) -> bool:
        return self.source is not None and self.source.is_dir()

    @property
    def output_folder(self) -> Path | None:
        """A folder's results go to a folder, unless the output is named as a file."""
        if not (self.is_captions and self.output):
            return None
        is_file = self.output_format or names_a_format(self.output.name)
        return self.output if self.output.is_dir() or not is_file else None

    @property
    def input_kind(self) -> str:
        if self.arguments or self.is_captions:
            return "text"
        return self.input_format or _kind_of(self.source, "read", "--input-format") or "text"

    @property
    def output_kind(self) -> str:
        """Subtitles stay subtitles, unless another format is asked for."""
        named = None if self.output_folder else self.output
        kind = self.output_format or _kind_of(named, "write", "--format")
        if kind in SUBTITLES and kind != self.input_kind:
            raise InputError(f"The output can be {kind} only if the input is.")
        return kind or (self.input_kind if self.input_kind in SUBTITLES else "text")


def names_a_format(name: str) -> bool:
    suffix = Path(name).suffix.lower()
    return suffix in KINDS or suffix in _OTHER_FORMATS.split()


def _kind_of(path: Path | None, verb: str, flag: str) -> str | None:
    if path is None or not names_a_format(path.name):
        return None
    if (suffix := path.suffix.lower()) not in KINDS:
        raise InputError(
            f"{path}: tokendock does not {verb} {suffix} files. Use one of {', '.join(KINDS)}, or "
            f"name the file's real format with {flag}."
        )
    return KINDS[suffix]
