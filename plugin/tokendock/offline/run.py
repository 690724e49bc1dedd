"""Turns rows into output, a batch at a time."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from tokendock.offline.generator import TagGenerator
from tokendock.offline.output import Formatter
from tokendock.offline.rows import Row


class Batch(NamedTuple):
    rows: list[Row]
    text: str
    faults: list[tuple[int, str]]
    """The line and the cause for each row that gave no output."""


def run_batches(
    generator: TagGenerator,
    rows: Iterator[Row],
    formatter: Formatter,
    *,
    n: int,
    seed: int,
    shared: Mapping[str, Any],
    first_index: int = 0,
) -> Iterator[Batch]:
    """Batches begin at the same rows in a resumed run, so the model sees the same tensors."""
    numbered = enumerate(rows, first_index)
    while batch := dict(islice(numbered, generator.requests_per_batch(n))):
        prepared, faults = [], []
        for index, row in batch.items():
            try:
                if row.fault:
                    raise ValueError(row.fault)
                fields = {name: value for name, value in row.fields.items() if name != "id"}
                prepared.append(generator.prepare(index, fields, seed, shared))
            except ValueError as error:
                faults.append((row.line, str(error)))
        lines = [formatter.line(batch[each.index], each) for each in generator.run(prepared, n)]
        yield Batch(list(batch.values()), "".join(lines), faults)
