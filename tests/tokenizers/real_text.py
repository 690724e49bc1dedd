"""Real text in many languages, from the translations that the system's programs ship."""

import gettext
import unicodedata
from functools import cache
from pathlib import Path

from hypothesis import strategies as st

from tests.tokenizers.builders import TEXTS

AWKWARD = [
    *("", " ", "  a  b  ", "a\n\n  ", "\r\n\t x", "1234567 ٣٤٥٦", "I'M can'T", "ｆｕｌｌ ﬁ ½"),
    *("ᠮᠣᠩᠭ\u180eᠣᠯ \u180e a", "👩‍👩‍👧\ufffd\x00\x85", "▁a ▁", "e\u0301\u0323 ǅ"),
]
# Whitespace, apostrophes and digits are where patterns differ, so they come up often.
any_text = st.lists(st.text() | st.text(" \n\r\t'sSt019aZ.") | st.sampled_from(AWKWARD)).map(
    "".join
)


@cache
def real_texts():
    """Without such translations, only the sentences written here."""
    texts = list(TEXTS)
    for path in sorted(Path("/usr/share/locale").glob("*/LC_MESSAGES/coreutils.mo")):
        with path.open("rb") as file:
            texts += list(gettext.GNUTranslations(file)._catalog.values())[1::12]
    return texts + [unicodedata.normalize("NFD", text) for text in texts[::3]] + AWKWARD
