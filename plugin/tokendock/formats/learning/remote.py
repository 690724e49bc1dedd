"""Runs a model's own tokenizer class in another process, as a `Witness`."""

import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Timer
from typing import Any, cast

from tokendock.errors import LoadError
from tokendock.formats.learning import witness

TIME_LIMIT = 120
"""The seconds that the class may take to load, or to answer one batch of texts."""
OLD_PYTHON = (
    "Many classes need transformers 4. Make an interpreter for them with\n\n"
    "  python3 -m venv transformers4 && transformers4/bin/pip install transformers==4.44.2 "
    "jinja2 protobuf sentencepiece tiktoken blobfile torch\n\n"
    "and pass --python transformers4/bin/python. Install there whatever else the class imports."
)


class _RemoteWitness:
    def __init__(self, process: "subprocess.Popen[str]", log: Path, time_limit: float) -> None:
        self._process, self._log, self._time_limit = process, log, time_limit
        self._is_late = False

    def __getattr__(self, method: str) -> Any:
        return partial(self._ask, method)

    def _give_up(self) -> None:
        self._is_late = True
        _kill(self._process)

    def _ask(self, *question: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        (timer := Timer(self._time_limit, self._give_up)).start()
        try:
            with suppress(BrokenPipeError):
                print(json.dumps(question), file=self._process.stdin, flush=True)
            answer = self._process.stdout.readline()
        finally:
            timer.cancel()
        if self._is_late:
            raise LoadError(
                f"The model's class gave no answer in {self._time_limit:g} seconds, and was "
                "stopped. If it is only slow, give `tokendock convert` a longer --time-limit."
            )
        if answer:
            return json.loads(answer)
        status = self._process.wait()
        lines = self._log.read_text("utf-8", "replace").strip().splitlines()
        cause = lines[-1][:500] if lines else f"it ended with the status {status}"
        python = self._process.args[0]  # type: ignore[index]
        raise LoadError(f"The model's class does not run under {python!s}: {cause}\n{OLD_PYTHON}")


def _kill(process: "subprocess.Popen[str]") -> None:
    """Also ends whatever the class has started."""
    if hasattr(os, "killpg"):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()


@contextmanager
def run_class(
    model: str, revision: str | None, python: str | None, time_limit: float = TIME_LIMIT
) -> Iterator[witness.Witness]:
    """Runs the model's code, with all of this user's rights."""
    interpreter = shutil.which(os.path.expanduser(python)) if python else sys.executable  # noqa: PTH111
    if interpreter is None:
        raise LoadError(f"--python {python} is not a program. {OLD_PYTHON}")
    folder = Path(model).expanduser()
    source = str(folder.resolve()) if folder.is_dir() else model
    command = [interpreter, witness.__file__, source, *([revision] if revision else [])]
    with TemporaryDirectory() as scratch, (log := Path(scratch, "log")).open("wb") as errors:
        # transformers' caches could serve another model's code, or ranks, of the same name.
        caches = {"HF_MODULES_CACHE": scratch}
        if folder.is_dir() and "TIKTOKEN_CACHE_DIR" not in os.environ:
            caches["TIKTOKEN_CACHE_DIR"] = scratch
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            env=os.environ | caches,
            text=True,
            start_new_session=True,
        )
        try:
            yield cast(witness.Witness, _RemoteWitness(process, log, time_limit))
        finally:
            _kill(process)
            with suppress(BrokenPipeError):
                process.communicate()
