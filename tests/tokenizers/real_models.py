"""Real models' tokenizer folders, and the interpreter that their classes run in."""

import fcntl
import json
import shutil
import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.shared import shared_path

KNOWN = ("chatglm3", "glm4", "hunyuan", "internlm2", "kimi-k2", "kimi-k2-launch", "minicpm3", "yi")
# Their classes run on the installed transformers.
NEW_KIMI = ("kimi-k25", "kimi-k26", "kimi-k3", "kimi-k3-july")
NEED_CONVERT = ("baichuan2", "qwen1", "telechat1")


_ROOT = Path(__file__).parents[2]
_assembled = TemporaryDirectory(prefix="tokendock-tests-")


@cache
def real_folder(name):
    """Shared between tests, so not to be changed."""
    if name in ("qwen-vl", "chinese-alpaca"):
        return shared_path(f"assets/more-tokenizers/{name}")
    if not name.startswith("kimi-"):
        return shared_path(f"assets/real-tokenizers/{name}")
    # All of Kimi's revisions share one rank file.
    kimi, folder = shared_path("assets/kimi"), Path(_assembled.name, name)
    folder.mkdir()
    for path in [*(kimi / name.removeprefix("kimi-")).iterdir(), kimi / "tiktoken.model"]:
        shutil.copyfile(path, folder / path.name)
    return folder


def expected_of(name):
    return json.loads((real_folder(name) / "expected.json").read_bytes())


def copy_of(name, folder):
    folder.mkdir(exist_ok=True)
    for path in real_folder(name).glob("*.*"):
        shutil.copyfile(path, folder / path.name)
    return folder


@cache
def classes_python():
    script = _ROOT / "scripts/environment"
    with script.open() as lock:  # Two test processes may both get here.
        fcntl.flock(lock, fcntl.LOCK_EX)
        subprocess.run([script, "classes"], check=True)
    return str(_ROOT / ".venv-classes/bin/python")
