"""A live tokenizer becomes one of ours."""

import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from transformers import PreTrainedTokenizerBase

from tokendock.errors import LoadError
from tokendock.formats.config import read_config
from tokendock.formats.files import ModelFiles
from tokendock.formats.learning.draft import NoVocabularyError
from tokendock.formats.learning.learner import learn
from tokendock.formats.learning.proof import prove_plain_texts
from tokendock.formats.learning.witness import Witness
from tokendock.formats.modes import format_class, load_files

# These add to what their classes do, so they are read from files and not learnt.
OWN_FORMATS = ("dart", "mitre", "logos")


def is_fast(tokenizer: PreTrainedTokenizerBase) -> bool:
    """Asks the class, since one of ours would build its backend to answer."""
    return hasattr(type(tokenizer), "backend_tokenizer")


def load_object(tokenizer: PreTrainedTokenizerBase, mode: str, options: dict[str, Any]) -> Any:
    current_mode = getattr(tokenizer, "mode", "hf")
    if mode == current_mode or (mode == "auto" and current_mode != "hf"):
        return tokenizer
    options = {"name_or_path": tokenizer.name_or_path, **options}
    with TemporaryDirectory() as temporary:
        saved, learnt = Path(temporary, "saved"), Path(temporary, "learnt")
        files = _saved(tokenizer, saved)
        if mode == "auto":
            config = read_config(files)
            found = (own for own in OWN_FORMATS if format_class(own).detect(files, config))
            mode = next(found, "auto")
        if mode in OWN_FORMATS or (is_fast(tokenizer) and mode != "auto"):
            ours = load_files(saved, mode, **{"auto_map": None, **options})
            prove_plain_texts(Witness(tokenizer), ours)
            return ours
        if is_fast(tokenizer):
            return tokenizer
        try:
            learn(Witness(tokenizer), learnt)
        except NoVocabularyError:
            if mode == "auto":
                return tokenizer
            raise
        return load_files(learnt, mode, **options)


def _saved(tokenizer: PreTrainedTokenizerBase, folder: Path) -> ModelFiles:
    folder.mkdir()
    with suppress(Exception):  # Many a model's class cannot save, or saves only its config.
        tokenizer.save_pretrained(folder)
    for attribute, name in tokenizer.vocab_files_names.items():
        if Path(str(path := getattr(tokenizer, attribute, None))).is_file():
            shutil.copyfile(str(path), folder / name)
    try:
        read_config(files := ModelFiles(folder))
    except LoadError:
        return files.without(*files.sizes)
    return files
