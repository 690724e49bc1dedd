"""A model's files, in a folder or on the hub. Only the files that are read get downloaded."""

import copy
import json
import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from tokendock.errors import LoadError

if TYPE_CHECKING:
    from tokendock.formats.hub import HubFolder

Shape = TypeVar("Shape")

HUB_OPTIONS = ("revision", "cache_dir", "token", "local_files_only", "force_download")
MAX_FILE_BYTES = 256 * 2**20
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_NEVER_A_VOCABULARY = (
    *(".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".gguf", ".onnx", ".onnx_data", ".h5"),
    *(".msgpack", ".ot", ".tflite", ".mlmodel", ".engine", ".npy", ".npz", ".pkl", ".parquet"),
    *(".json", ".jinja", ".py", ".md", ".yaml", ".yml", ".csv", ".png", ".jpg", ".gif", ".pdf"),
    *(".mp4", ".wav", ".zip", ".gz", ".tar", ".nemo"),
)


class ModelFiles:
    def __init__(self, source: str | os.PathLike[str], subfolder: str = "", **hub: Any) -> None:
        """`hub` takes the `HUB_OPTIONS`, as `huggingface_hub.hf_hub_download` does."""
        self.source = os.fspath(source)
        self._subfolder = subfolder or ""
        self._options = hub
        self._hidden: frozenset[str] = frozenset()
        folder = Path(self.source).expanduser()
        self._folder = folder / self._subfolder if folder.is_dir() else None
        if folder.is_file():
            raise LoadError(f"{self.source} is a file. Give the model's folder or hub id.")

    @cached_property
    def _hub(self) -> "HubFolder":
        from tokendock.formats.hub import HubFolder  # A folder needs none of the hub's library.

        return HubFolder(self.source, self._subfolder, self._options)

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The size of each file at the top of the model's folder."""
        if self._folder is None:
            return self._hub.sizes
        try:
            paths = sorted(self._folder.iterdir())
        except OSError as error:
            raise LoadError(f"{self._folder}: {error.strerror}") from error
        dangling = {path.name: 0 for path in paths if path.is_symlink() and not path.exists()}
        return {path.name: path.stat().st_size for path in paths if path.is_file()} | dangling

    def __contains__(self, name: str) -> bool:
        if name in self.sizes:
            return True
        return self._folder is None and name not in self._hidden and self._hub.has(name)

    def without(self, *names: str) -> "ModelFiles":
        sizes = {name: size for name, size in self.sizes.items() if name not in names}
        twin = copy.copy(self)
        twin.sizes, twin._hidden = sizes, self._hidden.union(names)
        return twin

    def of_other_model(self, hub_id: str) -> "ModelFiles":
        return ModelFiles(hub_id, **{k: v for k, v in self._options.items() if k != "revision"})

    def check_links(self) -> None:
        """For a reader that would take a dangling link for an absent file."""
        for name, size in self.sizes.items():
            if self._folder and not size and name.endswith((".json", ".jinja", ".model", ".txt")):
                self.path(name)

    def possible_vocabularies(self) -> list[str]:
        """The files worth looking into for a vocabulary that may have any name."""
        return [
            name
            for name, size in self.sizes.items()
            if size <= MAX_FILE_BYTES
            and not name.startswith(".")
            and not name.lower().endswith(_NEVER_A_VOCABULARY)
        ]

    def error(self, name: str, problem: str) -> LoadError:
        return LoadError(f"{Path(self.source, self._subfolder, name)}: {problem}")

    def path(self, name: str) -> Path:
        if name not in self:
            raise self.error(name, "the file is missing.")
        if self.sizes.get(name, 0) > MAX_FILE_BYTES:
            raise self.error(name, f"the file is over the limit of {MAX_FILE_BYTES >> 20} MiB.")
        if self._folder is None:
            return self._hub.path(name)
        path = self._folder / name
        if path.is_symlink() and not path.exists():
            raise self.error(name, f"it is a link to {path.readlink()}, which is missing.")
        return path

    def head(self, name: str, count: int = -1) -> bytes:
        """The first `count` bytes, whatever they are."""
        try:
            with self.path(name).open("rb") as file:
                return file.read(count)
        except OSError as error:
            raise self.error(name, f"cannot be read: {error.strerror}.") from error

    def read_bytes(self, name: str) -> bytes:
        data = self.head(name)
        if not data:
            raise self.error(name, "the file is empty. Download it again.")
        if data.startswith(_LFS_POINTER):
            raise self.error(name, "this is a Git LFS pointer, not the file. Run `git lfs pull`.")
        return data

    def read_text(self, name: str) -> str:
        try:
            return self.read_bytes(name).decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise self.error(name, f"not UTF-8 text, or truncated: {error}.") from error

    def read_as(self, name: str, shape: type[Shape]) -> Shape:
        """Reads JSON as a type that pydantic knows. An error names the file and the field."""
        text = self.read_text(name)
        try:
            return TypeAdapter(shape).validate_python(json.loads(text))
        except ValidationError as error:
            raise self.error(name, first_problem(error)) from error
        except (ValueError, RecursionError) as error:
            raise self.error(name, f"not valid JSON, or truncated: {error}.") from error


def first_problem(error: ValidationError) -> str:
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc'])) or 'the top level'}: {first['msg']}."


def open_files(source: str | os.PathLike[str], options: dict[str, Any]) -> ModelFiles:
    """Takes the options that say where the files are out of `options`."""
    hub = {key: options.pop(key) for key in (*HUB_OPTIONS, "subfolder") if key in options}
    return ModelFiles(source, **hub)
