"""A folder of results, with one file for each caption file of the input."""

from pathlib import Path

from tokendock.offline.run import Batch
from tokendock.writing import write_whole


def write_captions(folder: Path, batch: Batch, *, replace: bool) -> None:
    """A file is whole or absent, so a killed run needs no journal."""
    for row, records in zip(batch.rows, batch.records, strict=True):
        if records:
            path = folder / row.fields["id"]
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, "".join(each["text"] + "\n" for each in records), replace=replace)
