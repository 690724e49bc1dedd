"""An output file that a killed run can go on with.

After each batch, the output is synced and then a small progress file is replaced. Resuming cuts
the output back to the size recorded there, so a half-written batch is neither lost nor doubled.
"""

import fcntl
import hashlib
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from tokendock.errors import InputError
from tokendock.offline.generate import new_seed
from tokendock.offline.read import Row
from tokendock.writing import write_whole

OUTPUT_VERSION = 2
"""Raised whenever the same rows and settings give other output."""


class Progress(BaseModel):
    version: int = 1
    settings: dict[str, Any]
    seed: int
    rows: int = 0
    bad_rows: int = 0
    rows_digest: str = hashlib.sha256().hexdigest()
    output_bytes: int = 0
    is_resumed: bool = Field(default=False, exclude=True)


def progress_path(output: Path) -> Path:
    return output.with_name(output.name + ".progress")


def read_progress(output: Path) -> Progress | None:
    path = progress_path(output)
    try:
        return Progress.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, ValidationError) as error:
        raise InputError(
            f"{path} is damaged, so the run cannot resume. Use --overwrite."
        ) from error


class Journal:
    def __init__(
        self, output: Path, progress: Progress, rows: Iterator[Row], *, may_exist: bool
    ) -> None:
        """Takes the finished rows out of `rows`, and checks that they have not changed."""
        self.progress = progress
        self._path = progress_path(output)
        self._digest = hashlib.sha256()
        for row in islice(rows, progress.rows):
            self._digest.update(repr(row).encode())
        if self._digest.hexdigest() != progress.rows_digest:
            raise InputError(
                f"The first {progress.rows} input rows have changed since the last run."
            )
        if (output.stat().st_size if output.exists() else 0) < progress.output_bytes:
            raise InputError(f"{output} is shorter than the last run left it. Use --overwrite.")
        self._file = output.open("ab")
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another run is writing {output}.") from None
        if self._file.tell() and not may_exist:
            raise InputError(f"{output} appeared while the model loaded. Pass --overwrite.")
        self._save()
        self._file.truncate(progress.output_bytes)

    def commit(self, text: str, rows: list[Row], bad_rows: int) -> None:
        self.progress.output_bytes += self._file.write(text.encode())
        self._file.flush()
        os.fsync(self._file.fileno())
        for row in rows:
            self._digest.update(repr(row).encode())
        self.progress.rows += len(rows)
        self.progress.bad_rows += bad_rows
        self.progress.rows_digest = self._digest.hexdigest()
        self._save()

    def finish(self) -> None:
        self._path.unlink()

    def close(self) -> None:
        self._file.close()

    def _save(self) -> None:
        write_whole(self._path, self.progress.model_dump_json())


def file_progress(
    output: Path | None,
    settings: dict[str, Any],
    seed: int | None,
    *,
    resume: bool,
    overwrite: bool,
) -> Progress | None:
    """None if `output` has no run to resume."""
    if resume and (overwrite or not output):
        raise InputError("--resume needs --output, and cannot go with --overwrite.")
    if output and output.exists() and not output.is_file():
        raise InputError(f"{output} is not a regular file. Leave out --output to write to stdout.")
    if output and resume and (earlier := read_progress(output)):
        if earlier.version != OUTPUT_VERSION:
            raise InputError(
                f"Another release began {output}, and wrote other text. Finish it with that "
                "release, or start again with --overwrite."
            )
        before = earlier.settings | {"seed": earlier.seed}
        for name, value in (settings | {"seed": earlier.seed if seed is None else seed}).items():
            if before.get(name) != value:
                raise InputError(
                    f"The run began with {name} = {before.get(name)!r}, not {value!r}."
                )
        return earlier.model_copy(update={"is_resumed": True})
    if output and output.exists() and output.stat().st_size and not overwrite:
        if not resume:
            raise InputError(f"{output} exists. Pass --resume to go on with it, or --overwrite.")
        return None
    return new_progress(settings, seed)


def new_progress(settings: dict[str, Any], seed: int | None) -> Progress:
    seed = new_seed() if seed is None else seed
    return Progress(version=OUTPUT_VERSION, settings=settings, seed=seed)
