"""Rows from CSV and TSV."""

from collections.abc import Iterator
from functools import partial
from itertools import zip_longest
from typing import TextIO

from tokendock.csv_files import DELIMITERS, Record, column_name, read_table
from tokendock.errors import InputError
from tokendock.offline.fields import Schema
from tokendock.offline.read.named import named_row
from tokendock.offline.row import Row
from tokendock.text_files import text_fault

_FIELD_SCORE, _USUAL_NAME_SCORE = 2, 1


def read(
    file: TextIO, name: str, kind: str, schema: Schema, has_quotes: bool | None
) -> Iterator[Row]:
    wanted = f"such as {schema.examples}" if schema.chosen is None else f"named {schema.chosen!r}"
    delimiter, records = read_table(
        file,
        name,
        partial(_header_score, schema),
        f"a header row with a column {wanted}. Name another with --field, or pass "
        "--input-format text for a plain list. A title above a single column needs a blank line "
        "after it",
        sure=_FIELD_SCORE + _USUAL_NAME_SCORE,
        delimiters="\t" + DELIMITERS.replace("\t", "") if kind == "tsv" else DELIMITERS,
        has_quotes=has_quotes is not False,
    )
    header = next(records)
    try:
        table = _Table(header, delimiter, schema, has_quotes)
    except ValueError as error:
        raise InputError(f"{name}, line {header.line}: {error}") from None
    return (row for record in records for row in table.rows(record))


def _header_score(schema: Schema, cells: list[str]) -> int:
    """A title such as "Tags" names a field too, but loses to a header with `prompt`."""
    fields = {schema.field(cell) for cell in cells} - {None}
    usual = column_name(schema.chosen or next(iter(schema.names)))
    return _FIELD_SCORE * len(fields) + _USUAL_NAME_SCORE * (usual in map(column_name, cells))


class _Table:
    def __init__(
        self, header: Record, delimiter: str, schema: Schema, has_quotes: bool | None
    ) -> None:
        if header.fault:
            raise ValueError(f"The header {header.fault}.")
        self._header, self._delimiter, self._schema = header.cells, delimiter, schema
        self._quotes_are_in_doubt = delimiter == "\t" and has_quotes is None
        # Who types spaces around the header's names types them around every cell.
        self._is_padded = any(cell != cell.strip() and schema.field(cell) for cell in header.cells)
        self._names = _column_names(self._trimmed(header.cells), schema)
        self._fields = schema.columns(self._names)

    def rows(self, record: Record) -> Iterator[Row]:
        if self._may_be_several_rows(record):
            last = record.line + len(record.lines) - 1
            fault = (
                f"Lines {record.line} to {last} are one row if their quotes wrap a cell, and "
                "several if the quotes are text. Pass --quotes or --no-quotes."
            )
            yield from (Row(line, fault=fault) for line in range(record.line, last + 1))
            return
        try:
            yield self._row(record.line, self._cells(record))
        except ValueError as error:
            yield Row(record.line, fault=str(error))

    def _may_be_several_rows(self, record: Record) -> bool:
        """Spreadsheets quote the cells of a TSV file, and most corpora do not."""
        tabs = {line.count("\t") for line in record.lines if line.strip()}
        return (
            self._quotes_are_in_doubt and len(record.lines) > 1 and tabs == {len(self._header) - 1}
        )

    def _cells(self, record: Record) -> list[str]:
        """A line that the standard refuses is still read where it has only one meaning."""
        cells, width, typed = record.cells, len(self._names), "".join(record.lines)
        if len(record.lines) == 1 and not text_fault(typed):
            line = typed.rstrip("\r\n")
            is_split = any(cells[1:]) or (len(cells) > len(self._header) and line[0] != '"')
            if width == 1 and (record.fault or is_split):
                return [line.rstrip(self._delimiter) if len(self._header) > 1 else line]
            if record.fault and self._delimiter == "\t" and line.count("\t") == width - 1:
                return line.split("\t")
        if record.fault:
            raise ValueError(f"The row {record.fault}.")
        if any(map(str.strip, cells[width:])):
            raise ValueError("It has more cells than the header. Quote those that hold commas.")
        return cells[:width]

    def _row(self, line: int, cells: list[str]) -> Row:
        values = dict(zip_longest(self._names, self._trimmed(cells), fillvalue=""))
        row = named_row(line, values, self._schema)
        main = self._schema.main
        # A table has no other way to leave a value out.
        row.fields = {name: each for name, each in row.fields.items() if each != "" or name == main}
        given = {name for name, value in row.fields.items() if value != ""}
        if list(values.values()) == self._names and len(self._names) > 1:
            row.warnings.append("It repeats the header, and is read as a row.")
        elif main in self._fields.values() and row.others and given <= set(self._schema.numbers):
            row.warnings.append("It has no text of its own. Is it a total or a note?")
        return row

    def _trimmed(self, cells: list[str]) -> list[str]:
        return [cell.strip() for cell in cells] if self._is_padded else cells


def _column_names(header: list[str], schema: Schema) -> list[str]:
    """A name of its own for each column, up to the last that has one."""
    last = max(index for index, cell in enumerate(header) if cell.strip())
    names: dict[str, None] = {}
    taken = set(header)
    for number, cell in enumerate(header[: last + 1], 1):
        name = cell
        if cell in names and schema.field(cell) not in (None, "one_of"):
            raise ValueError(f"Two columns are named {cell!r:.64}.")
        if cell in names or not cell.strip():
            name = f"{cell.strip() or 'column'}_{number}"
            while name in taken:
                name += "_"
        names[name] = None
        taken.add(name)
    return list(names)
