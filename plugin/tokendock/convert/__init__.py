"""Turns a model's tokenizer class into a folder with no code."""

import shlex
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from tokendock.errors import InputError
from tokendock.formats import families
from tokendock.formats.config import model_stop_ids, read_config
from tokendock.formats.files import ModelFiles
from tokendock.formats.learning.learner import learn
from tokendock.formats.learning.remote import TIME_LIMIT, run_class


def convert_model(
    model: str,
    out: Path,
    *,
    trust_remote_code: bool,
    python: str | None = None,
    revision: str | None = None,
    time_limit: float = TIME_LIMIT,
) -> str:
    """Writes `out` only if it gives the class's ids on every text tried, and says which those were.

    Args:
        model: A folder or a hub id.
        out: A folder that is absent or empty.
        trust_remote_code: Must be true, since the model's code runs with this user's rights.
        python: The interpreter to run that code with, if not this one.
        revision: A branch, tag or commit on the hub.
        time_limit: The seconds that the class may take to load, or to encode one batch.
    """
    files = ModelFiles(model, revision=revision)
    classes = (config := read_config(files)).remote_classes()
    files.check_links()
    if not trust_remote_code:
        raise InputError(
            f"Converting runs {', '.join(classes) or 'the tokenizer class'} from "
            f"{shlex.quote(model)}. Read that code, and add --trust-remote-code if you trust it."
        )
    out = out.resolve()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} already exists. Name a new or empty folder.")
    known: dict[str, object] = {"stop_token_ids": model_stop_ids(files)}
    # A few chats cannot prove chat code, so ours stands in only for a revision that we know.
    if (family := families.identify(files, config)) and family.chat_format:
        known["chat_format"] = family.chat_format
    with TemporaryDirectory() as learnt:
        with run_class(model, revision, python, time_limit) as witness:
            proof = learn(witness, Path(learnt, "out"), known)
        out.parent.mkdir(parents=True, exist_ok=True)
        # Beside where it will be, so that it can appear whole or not at all.
        with TemporaryDirectory(prefix=".tokendock-", dir=out.parent) as scratch:
            shutil.copytree(Path(learnt, "out"), Path(scratch, "out")).rename(out)
    return proof
