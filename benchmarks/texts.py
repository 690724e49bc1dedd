"""Fresh text in several scripts, drawn from the word pieces of a real multilingual model.

No text comes twice, so no library can answer from a cache of whole texts.
"""

import re
from functools import cache

import numpy as np
import sentencepiece

from tests.shared import shared_path

SCRIPTS = {
    "Latin": "a-zA-Z\u00c0-\u024f",
    "Cyrillic": "\u0400-\u04ff",
    "CJK": "\u3000-\u30ff\u4e00-\u9fff\uac00-\ud7af",
}
PROMPT_PIECES = 32
# How many texts make one round, and how many pieces each has.
WORKLOADS = {"prompts": (200, PROMPT_PIECES), "documents": (2, 8_000)}

_random = np.random.default_rng(0)


@cache
def _pieces(script: str) -> tuple[np.ndarray, np.ndarray]:
    """The script's pieces, and the running total of how often the model expects them."""
    model = sentencepiece.SentencePieceProcessor(str(shared_path("assets/mitre/mitre_spm.model")))
    in_script = re.compile(f"▁?[{SCRIPTS[script]}]+" + ("" if script == "CJK" else "|[,.]"))
    ids = [i for i in range(len(model)) if in_script.fullmatch(model.id_to_piece(i))]
    weights = np.exp(model.get_score(ids))
    pieces = [piece.replace("▁", " ") for piece in model.id_to_piece(ids)]
    return np.array(pieces, object), np.cumsum(weights / weights.sum())


def fresh_texts(script: str, count: int, pieces_each: int) -> list[str]:
    pieces, totals = _pieces(script)
    drawn = pieces.take(totals.searchsorted(_random.random((count, pieces_each))), mode="clip")
    return ["".join(row).strip() for row in drawn]
