"""A model's files on the hub, or in its cache. A file that is out of reach is never "absent"."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import constants
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

from tokendock.errors import LoadError

# How long to wait for the hub where its cache may do instead.
PATIENCE_SECONDS = 10


class HubFolder:
    def __init__(self, repository: str, subfolder: str, options: dict[str, Any]) -> None:
        """`options` are those of `huggingface_hub.hf_hub_download`."""
        self._repository, self._subfolder, self._options = repository, subfolder, options
        self._is_offline = bool(options.get("local_files_only") or constants.HF_HUB_OFFLINE)
        self._where: dict[str, Any] = {key: options.get(key) for key in ("revision", "cache_dir")}
        self._commit: str | None = None
        self._failure = "it is offline"
        self._notes_absence = not self._is_offline
        self._paths: dict[str, Path | None] = {}

    @cached_property
    def _snapshot(self) -> Path | None:
        """What the cache has of this revision."""
        try:
            where: dict[str, Any] = {**self._where, "local_files_only": True, "allow_patterns": []}
            return Path(huggingface_hub.snapshot_download(self._repository, **where))
        except (OSError, ValueError):
            return None

    @property
    def _timeout(self) -> float:
        return PATIENCE_SECONDS if self._snapshot else constants.HF_HUB_ETAG_TIMEOUT

    @cached_property
    def _listing(self) -> dict[str, int] | None:
        """Every file's size, as the hub says or once said."""
        paths = None if self._is_offline else self._listed_by_the_hub()
        if paths is None and hasattr(huggingface_hub, "get_cached_repo_tree"):
            with suppress(Exception):  # Only a download of the whole model leaves a tree.
                tree = huggingface_hub.get_cached_repo_tree(self._repository, **self._where)
                paths = {Path(file.path): file.size for file in tree}
        if paths is None:
            return None
        return {path.name: size for path, size in paths.items() if path.parent == self._here}

    @property
    def _here(self) -> Path:
        return Path(self._subfolder)

    def _listed_by_the_hub(self) -> dict[Path, int] | None:
        try:
            model = huggingface_hub.model_info(
                self._repository,
                revision=self._options.get("revision"),
                token=self._options.get("token"),
                files_metadata=True,
                timeout=self._timeout,
            )
        except Exception as error:  # Its HTTP library, and so its errors, vary by version.
            self._failure, self._notes_absence = str(error), False
            return None
        self._commit = model.sha
        return {Path(file.rfilename): file.size or 0 for file in model.siblings or ()}

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The files that are known to be there. Without a listing, there may be more."""
        if self._listing is not None:
            return self._listing
        if self._snapshot is None:
            raise LoadError(
                f"{self._repository} is not a folder, and not a model that the hub or its cache "
                f"has: {self._failure}"
            )
        paths = sorted((self._snapshot / self._here).glob("*"))
        return {path.name: path.stat().st_size for path in paths if path.is_file()}

    def has(self, name: str) -> bool:
        if name in self.sizes:
            return True
        if self._listing is None:
            return self._find(name) is not None
        if self._notes_absence:
            try:  # huggingface_hub notes the answer in its cache, for when the hub is down.
                self._find(name)
            except LoadError:
                self._notes_absence = False
        return False

    def path(self, name: str) -> Path:
        if (path := self._find(name)) is None:
            raise self._error(name, "the file is not in the cache, and the hub does not give it.")
        return path

    def _find(self, name: str) -> Path | None:
        if name not in self._paths:
            self._paths[name] = self._fetch(name)
        return self._paths[name]

    def _fetch(self, name: str) -> Path | None:
        file, options = (self._here / name).as_posix(), dict(self._options)
        is_current = self._snapshot and self._commit in (None, self._snapshot.name)
        if is_current and not options.get("force_download"):
            cached = huggingface_hub.try_to_load_from_cache(self._repository, file, **self._where)
            if cached is not None:  # It is a path, or the mark of a file that the model lacks.
                return Path(cached) if isinstance(cached, str) else None
        if self._is_offline:
            return None
        try:
            if self._commit is None and self._snapshot:
                options["revision"] = self._snapshot.name  # All files must be of one revision.
                self._ask_once(file, options)
            options["etag_timeout"] = self._timeout
            return Path(huggingface_hub.hf_hub_download(self._repository, file, **options))
        except Exception as error:
            if isinstance(error, EntryNotFoundError) and not isinstance(
                error, LocalEntryNotFoundError
            ):
                return None
            advice = "If the cache has the whole model, set HF_HUB_OFFLINE=1."
            problem = f"it is not in the cache, and the hub did not answer ({error}). {advice}"
            raise self._error(name, problem) from error

    def _ask_once(self, file: str, options: dict[str, Any]) -> None:
        """Raises at once where the hub is down. A download would try again for minutes."""
        url = huggingface_hub.hf_hub_url(self._repository, file, revision=options["revision"])
        with suppress(EntryNotFoundError):
            huggingface_hub.get_hf_file_metadata(url, options.get("token"), timeout=self._timeout)

    def _error(self, name: str, problem: str) -> LoadError:
        return LoadError(f"{Path(self._repository, self._subfolder, name)}: {problem}")
