"""Turns rows into output, a batch at a time."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple, Protocol

from tokendock.offline.read import Row
from tokendock.offline.write import Record


class Outcome(NamedTuple):
    index: int  # type: ignore[assignment]
    record: Record | None
    fault: str | None = None


class Task(Protocol):
    """What a command does with its rows."""

    columns: list[str]
    """Those of its records, in CSV."""
    rows_per_batch: int

    def prepare(self, index: int, fields: dict[str, Any]) -> Any:
        """Raises ValueError for a row that cannot run."""

    def run(self, prepared: Sequence[Any]) -> Iterator[Outcome]: ...


class Batch(NamedTuple):
    rows: list[Row]
    records: list[list[Record]]
    """For each row. A bad one may have none."""
    faults: list[tuple[Row, str]]
    """Each row that went wrong, and the cause."""


def copied(row: Row, columns: Sequence[str]) -> Record:
    """The row's other columns, under names that a task's own `columns` leave free."""
    taken = {"line", "id", "sections", "generated", *columns}
    return {
        f"input_{name}" if name.lower().removeprefix("input_") in taken else name: value
        for name, value in row.others.items()
    }


def run_batches(task: Task, numbered: Iterator[tuple[int, Row]]) -> Iterator[Batch]:
    """Each row comes with its place in the input, which gives its seed."""
    while batch := dict(islice(numbered, task.rows_per_batch)):
        prepared, faults = [], []
        for index, row in batch.items():
            try:
                if row.fault:
                    raise ValueError(row.fault)
                fields = {name: value for name, value in row.fields.items() if name != "id"}
                prepared.append(task.prepare(index, fields))
            except ValueError as error:
                faults.append((row, str(error)))
        records: dict[int, list[Record]] = {index: [] for index in batch}
        for index, record, fault in task.run(prepared):
            row = batch[index]
            if record is not None:
                own = {"line": row.line, "id": row.fields.get("id"), **record}
                records[index].append(own | copied(row, task.columns))
            faults += [(row, fault)] if fault else []
        faults.sort(key=lambda each: each[0].line)
        yield Batch(list(batch.values()), list(records.values()), faults)
