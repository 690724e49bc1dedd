"""What a tokenizer's ids can be compared with, and how they compare."""

from collections.abc import Sequence
from typing import Any

from tokendock.check.findings import Finding
from tokendock.formats import families
from tokendock.formats.config import read_config
from tokendock.formats.files import ModelFiles
from tokendock.formats.learning import corpus
from tokendock.formats.learning.learner import PROOF_KEY
from tokendock.formats.learning.proof import DifferenceError, Exam, prove_plain_texts
from tokendock.formats.learning.witness import Witness
from tokendock.formats.objects import OWN_FORMATS
from tokendock.formats.vocabulary import BACKEND_FILE, read_backend


def against_class(tokenizer: Any, witness: Witness) -> Finding:
    name = f"the class itself, {witness.describe()['name']}"
    try:
        if getattr(tokenizer, "mode", "hf") in OWN_FORMATS:
            return Finding("ok", f"the same as {name}: {prove_plain_texts(witness, tokenizer)}")
        return Finding("ok", f"the same as {name}: {Exam(witness, tokenizer).prove(tokenizer)}")
    except DifferenceError as error:
        return Finding("fail", f"compared with {name}. {error}")


def against_files(tokenizer: Any, files: ModelFiles, samples: Sequence[str]) -> Finding:
    config = read_config(files)
    family = families.identify(files, config)
    if family and family.mode == getattr(tokenizer, "mode", None):
        return Finding("ok", f"from the record of {family.name}, whose code this folder's matches")
    if proof := getattr(config, PROOF_KEY, None):
        return Finding("ok", f"compared when it was converted, with {proof}")
    if BACKEND_FILE not in files:
        advice = "--trust-remote-code compares them with the model's class, if it has one"
        return Finding("warn", f"compared with nothing. {advice}")

    backend, texts = read_backend(files), [*samples, *corpus.plain_texts()]
    backend.no_truncation()
    backend.no_padding()
    theirs = backend.encode_batch(texts, add_special_tokens=False)
    ours = tokenizer(texts, add_special_tokens=False)["input_ids"]
    differing = [text for text, a, b in zip(texts, theirs, ours, strict=True) if a.ids != b]
    if not differing:
        return Finding("ok", f"equal to the folder's {BACKEND_FILE} on {len(texts):,} texts")
    detail = (
        f"differ from the folder's {BACKEND_FILE} on {len(differing):,} of {len(texts):,} texts"
    )
    # A tokenizer.json that was converted from sentencepiece is itself off on odd text.
    ordinary = [text for text in differing if text in samples]
    example = min(ordinary or differing, key=len)
    return Finding("fail" if ordinary else "warn", f"{detail}, such as {example!r:.60}")
