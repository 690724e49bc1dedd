"""A class is known by what its code does. Any other is refused."""

import pytest

import tokendock
from tests.tokenizers import builders
from tests.tokenizers.builders import PATTERN, edit_config
from tokendock.errors import LoadError
from tokendock.formats import families
from tokendock.formats.families.fingerprint import fingerprint
from tokendock.formats.families.records import Family

SOURCE = """
import re
from re import findall
from transformers import PreTrainedTokenizer

from .helpers import strip

LIMIT = 10

def clean(text):
    return findall('.', strip(text[:LIMIT]))

class Custom(PreTrainedTokenizer):
    def _tokenize(self, text):
        words = re.findall(f"a{LIMIT}+", clean(text))
        return words

    def _pad(self, inputs):
        return inputs
"""
HELPERS = {"helpers": "from .deeper import strip", "deeper": "strip = str.strip"}
METHOD = "    def _pad"
HARMLESS = {
    "comments": ("LIMIT = 10", "# Why.\nLIMIT = (10)  # Because."),
    "a docstring": ("        words =", '        """Splits."""\n        words ='),
    "annotations": ("(self, text):", "(self, text: str) -> list[str]:"),
    "unused imports": ("import re\n", "import os, re\nfrom typing import List\n"),
    "the order of imports": (
        "import re\nfrom re import findall",
        "from re import findall\nimport re",
    ),
    "an ignored padding_side": ("(self, inputs)", "(self, inputs, padding_side=None)"),
    "line ends": ("\n", "\r\n"),
}
EDITS = {
    "a constant": ("LIMIT = 10", "LIMIT = 11"),
    "a pattern": ('"a{', '"b{'),
    "a helper": ("text[:LIMIT]", "text[:LIMIT].lower()"),
    "the base": ("Custom(PreTrainedTokenizer)", "Custom(PreTrainedTokenizerFast)"),
    "an alias": ("import re\n", "import regex as re\n"),
    "another library's function": ("from re import", "from regex import"),
    "an import for its effect": ("import re\n", "import re, patches\n"),
    "a property that the base reads": (
        METHOD,
        f"    @property\n    def do_lower_case(self): return 1\n{METHOD}",
    ),
    "padding that appends": ("return inputs\n", "return inputs + [2]\n"),
    "an annotation that acts": ("(self, text):", "(self, text: setattr(re, 'findall', print)):"),
    "a name that was built in": ("LIMIT = 10", "LIMIT = 10\ndef str(value): return ''"),
    "a neighbour's code": ("from transformers import", "from .patched import"),
    "a public hook": (METHOD, f"    def tokenize(self, text): return []\n{METHOD}"),
    "a private hook": (METHOD, f"    def _encode_plus(self): return []\n{METHOD}"),
    "an old hook": (METHOD, f"    def prepare_for_model(self): return []\n{METHOD}"),
    "a patch": ("return inputs\n", "return inputs\nCustom.encode = print\n"),
    "an effect in a log": (
        "        return words",
        "        print(words.pop())\n        return words",
    ),
    "a shadowed name": ("words", "clean"),
}


def digest_of(source):
    return fingerprint("main", {"main": source, **HELPERS}.get)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    record = {"pat_str": PATTERN, "prefix_tokens": ["[BOS]"], "stop_tokens": ["<|im_end|>"]}
    classes = {"Custom": (digest_of(SOURCE),)}
    family = Family("Test", "tiktoken", classes, lambda _: record, unknown_options=("extra",))
    monkeypatch.setattr(families, "FAMILIES", [family])
    builders.write_tiktoken(tmp_path).joinpath("tokenization_custom.py").write_text(SOURCE)
    for name, source in HELPERS.items():
        (tmp_path / f"{name}.py").write_text(source)
    return edit_config(tmp_path, pat_str=..., normalization=..., prefix_tokens=...)


def rewrite(folder, old, new):
    assert old in SOURCE
    (folder / "tokenization_custom.py").write_bytes(SOURCE.replace(old, new).encode())


@pytest.mark.parametrize("change", HARMLESS)
def test_a_harmless_revision_is_the_same_class(folder, change):
    rewrite(folder, *HARMLESS[change])
    tok = tokendock.load(folder)
    assert tok.convert_ids_to_tokens(tok.encode("") + tok.stop_token_ids) == [
        *("[BOS]", "[EOS]", "<|im_end|>")
    ]


@pytest.mark.parametrize("change", EDITS)
def test_an_edited_class_is_refused(folder, change):
    rewrite(folder, *EDITS[change])
    with pytest.raises(LoadError, match=r"add --trust-remote-code to run it.*tokendock convert"):
        tokendock.load(folder)


@pytest.mark.parametrize("module", HELPERS)
@pytest.mark.parametrize("change", ["edited", "absent"])
def test_every_module_that_the_class_imports_counts(folder, module, change):
    path = folder / f"{module}.py"
    path.write_text(f"# A note.\n{HELPERS[module]}")
    assert tokendock.load(folder).mode == "tiktoken"
    path.write_text("strip = str.lower") if change == "edited" else path.unlink()
    with pytest.raises(LoadError, match="tokendock convert"):
        tokendock.load(folder)


@pytest.mark.parametrize("source", ["(", "\0", "(" * 5000, "a" + "+a" * 50_000, "#" * 2**21])
def test_what_is_not_python_is_no_known_class(source):
    assert digest_of(source) is None


def test_the_digest_is_the_same_on_every_python_and_transformers():
    assert digest_of(SOURCE) == "32ac1a260d9c64e9c0d9424f"


def test_a_name_alone_is_no_evidence(folder):
    (folder / "tokenization_custom.py").unlink()
    for changes in ({}, {"auto_map": ..., "tokenizer_class": "Custom"}):
        with pytest.raises(LoadError, match="tokendock convert"):
            tokendock.load(edit_config(folder, **changes))


def test_an_option_that_the_record_lacks_is_refused(folder):
    with pytest.raises(LoadError, match="does not cover this extra"):
        tokendock.load(edit_config(folder, extra=True))


def test_the_wrong_mode_names_the_right_one(folder):
    with pytest.raises(LoadError, match="Use the tiktoken mode"):
        tokendock.load(folder, "sentencepiece")


def test_a_config_must_state_everything_that_unknown_code_might_do(tmp_path):
    edit_config(builders.write_tiktoken(tmp_path), normalization=...)
    with pytest.raises(LoadError, match=r"in the config: normalization\.$"):
        tokendock.load(tmp_path)
    assert tokendock.load(tmp_path, normalization="NFC").mode == "tiktoken"


@pytest.mark.parametrize("where", ["tokenizer_config.json", "config.json"])
def test_remote_code_is_refused_beside_a_tokenizer_json_too(tmp_path, where):
    builders.small_backend().save(str(tmp_path / "tokenizer.json"))
    builders.write_json(tmp_path / where, {"auto_map": {"AutoTokenizer": [None, "a.B"]}})
    with pytest.raises(LoadError, match=r"class a\.B.*tokendock convert"):
        tokendock.load(tmp_path)


def test_an_edited_mitre_class_is_refused(tmp_path):
    edit_config(builders.write_mitre(tmp_path), auto_map={"AutoTokenizer": ["m.MitreTokenizer"]})
    assert tokendock.load(tmp_path).mode == "mitre"
    (tmp_path / "m.py").write_text("class MitreTokenizer: ...")
    with pytest.raises(LoadError, match="remove auto_map"):
        tokendock.load(tmp_path)
