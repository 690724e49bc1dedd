"""An output file that a killed run can go on with.

After each batch, the output is synced and then a small progress file is replaced. Resuming cuts
the output back to the size recorded there, so a half-written batch is neither lost nor doubled.
"""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from tokendock.errors import InputError
from tokendock.offline.files import Files
from tokendock.offline.row import Row
from tokendock.offline.write.formats import Formatter
from tokendock.writing import write_whole

OUTPUT_VERSION = 3
"""Raised whenever the same rows and settings give other output."""


class Progress(BaseModel):
    version: int = 1
    settings: dict[str, Any]
    seed: int
    rows: int = 0
    bad_rows: int = 0
    results: int = 0
    rows_digest: str = hashlib.sha256().hexdigest()
    output_bytes: int = 0
    """Without the format's tail, such as the bracket that closes a JSON array."""
    finished_bytes: int | None = None
    """The output's whole size, once every row is done."""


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
    """Nothing is written before `begin`, so a run that is refused leaves the output untouched."""

    def __init__(self, files: Files, output: Path, fresh: Progress, cleanup: ExitStack) -> None:
        """`fresh` is where the run starts unless it resumes. Its `settings` must then match."""
        if output.exists() and not output.is_file():
            raise InputError(
                f"{output} is not a regular file. Leave out --output to write to stdout."
            )
        if not output.parent.is_dir():
            raise InputError(f"There is no folder {output.parent}.")
        cleanup.enter_context(_locked(output))
        self._files, self._output, self._cleanup = files, output, cleanup
        self._digest = hashlib.sha256()
        earlier = self._earlier(fresh.settings) if files.resume else None
        self.progress, self.is_resumed = earlier or fresh, earlier is not None
        if not (earlier or files.overwrite) and self._size():
            raise InputError(
                f"{output} has no record of a run, so the rows that it holds are not known. It is "
                "left as it is. Pass --overwrite to start again."
                if files.resume
                else f"{output} exists. Pass --resume to go on with it, or --overwrite."
            )

    def due(self, rows: Iterator[Row]) -> Iterator[tuple[int, Row]]:
        """Passes over the finished rows, and checks that they have not changed."""
        done = self.progress.rows
        for row in islice(rows, done):
            self._digest.update(row.fingerprint())
        if self._digest.hexdigest() != self.progress.rows_digest:
            raise InputError(f"The first {done} input rows have changed since the last run.")
        return enumerate(rows, done)

    def begin(self, formatter: Formatter) -> None:
        self._formatter = formatter
        self._file = self._cleanup.enter_context(self._output.open("ab"))
        if self._file.tell() and not (self.is_resumed or self._files.overwrite):
            raise InputError(f"{self._output} appeared while the model loaded. Pass --overwrite.")
        self.progress.finished_bytes = None
        self._save()
        self._file.truncate(self.progress.output_bytes)
        if not self.progress.output_bytes:
            self.progress.output_bytes = self._append(formatter.head)

    def write(self, rows: Sequence[Row]) -> None:
        progress = self.progress
        text = self._formatter.text(rows, is_first=not progress.results)
        progress.output_bytes += self._append(text)
        for row in rows:
            self._digest.update(row.fingerprint())
            progress.rows += 1
            progress.bad_rows += row.fault is not None
            progress.results += len(row.results)
        progress.rows_digest = self._digest.hexdigest()
        self._save()

    def finish(self) -> None:
        """Under `--resume` the record stays, so that the same command can do rows added later."""
        tail_bytes = self._append(self._formatter.tail)
        self.progress.finished_bytes = self.progress.output_bytes + tail_bytes
        if self._files.resume:
            self._save()
        else:
            progress_path(self._output).unlink()

    def _earlier(self, settings: dict[str, Any]) -> Progress | None:
        earlier, output = read_progress(self._output), self._output
        if earlier is None or (earlier.finished_bytes is not None and not output.exists()):
            return None
        if earlier.version != OUTPUT_VERSION:
            raise InputError(
                f"Another release began {output}, and wrote other text. Finish it with that "
                "release, or start again with --overwrite."
            )
        began_with = earlier.settings | {"seed": earlier.seed}
        for name, value in settings.items():
            if (before := began_with.get(name)) != value:
                raise InputError(
                    f"The run began with {name} = {before!r:.200}, not {value!r:.200}."
                )
        if self._size() < earlier.output_bytes or earlier.finished_bytes not in (
            None,
            self._size(),
        ):
            raise InputError(f"{output} is not as the last run left it. Use --overwrite.")
        return earlier

    def _size(self) -> int:
        return self._output.stat().st_size if self._output.exists() else 0

    def _append(self, text: str) -> int:
        size = self._file.write(text.encode())
        self._file.flush()
        os.fsync(self._file.fileno())
        return size

    def _save(self) -> None:
        write_whole(progress_path(self._output), self.progress.model_dump_json())


@contextmanager
def _locked(output: Path) -> Iterator[None]:
    from filelock import FileLock, Timeout

    path = progress_path(output.resolve()).with_suffix(".progress.lock")
    try:
        with FileLock(path, timeout=0):
            try:
                yield
            finally:
                with suppress(OSError):  # Windows refuses while it is held, and filelock then does.
                    path.unlink()
    except Timeout:
        raise InputError(f"Another run is writing {output}.") from None
