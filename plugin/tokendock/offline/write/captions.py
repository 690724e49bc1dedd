"""A folder of results, with one file for each caption of the input.

A file is whole or absent, so a killed run needs no record of its progress.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tokendock.errors import InputError
from tokendock.offline.files import Files
from tokendock.offline.read import captions
from tokendock.offline.row import Row
from tokendock.offline.write.formats import Formatter
from tokendock.writing import write_whole


class CaptionFolder:
    def __init__(self, files: Files, source: Path, folder: Path) -> None:
        self._files, self._folder = files, folder
        if source.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{folder} holds the input folder. Write to another place.")
        if files.output_kind != "text":
            raise InputError(f"{folder} is a folder, whose files are text. Leave out --format.")
        if not folder.exists() or not any(folder.iterdir()):
            return
        if not (files.resume or files.overwrite):
            raise InputError(
                f"{folder} is not empty. Pass --resume to go on with it, or --overwrite."
            )
        paths, within = captions.find(source), folder.resolve()
        inputs = {path.resolve() for path in (*paths, *files.other_inputs)}
        for target in (folder / path.relative_to(source) for path in paths):
            if (real := target.resolve()) in inputs:
                raise InputError(f"{target} is also an input. Write to another place.")
            if not real.is_relative_to(within):
                raise InputError(f"{target} leads out of {folder}. Remove that link.")

    def due(self, rows: Iterator[Row]) -> Iterator[tuple[int, Row]]:
        for index, row in enumerate(rows):
            if not (self._files.resume and self._path(row).exists()):
                yield index, row

    def begin(self, formatter: Formatter) -> None:
        self._formatter = formatter

    def write(self, rows: Sequence[Row]) -> None:
        for row in rows:
            if row.results:
                self._path(row).parent.mkdir(parents=True, exist_ok=True)
                text = self._formatter.text([row], is_first=True)
                write_whole(self._path(row), text, replace=self._files.overwrite)

    def finish(self) -> None:
        """Each file is whole already."""

    def _path(self, row: Row) -> Path:
        return self._folder / str(row.file_name)
