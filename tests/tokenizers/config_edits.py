"""What fine-tuning and hands do to a tokenizer's config, for every key that a class reads."""

import json
import subprocess
import sys
from pathlib import Path

from tests.tokenizers.real_models import NEW_KIMI, classes_python, real_folder
from tokendock.formats.learning import witness

# Each family, a marker that its class knows, and the number of its ids.
FAMILIES = {
    "chatglm3": ("<|user|>", 64798),
    "glm4": ("<|user|>", 151343),
    "hunyuan": ("<|extra_4|>", 128167),
    "internlm2": ("<|im_end|>", 92553),
    "kimi-k2": ("<|im_end|>", 163842),
    "kimi-k26": ("<|im_end|>", 163840),
    "kimi-k3": ("<|end_of_msg|>", 163840),
    "minicpm3": ("<|im_start|>", 73448),
    "yi": ("<|im_end|>", 63992),
    "chinese-alpaca": ("[PAD]", 49954),
}
CONFIG, MAP, ADDED = "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"
_FLAGS = ("lstrip", "rstrip", "single_word", "normalized")
_VALUES = {
    "add_bos_token": [True, False],
    "add_eos_token": [True],
    "add_prefix_space": [True, False],
    "legacy": [True, False],
    "split_special_tokens": [True],
    "do_lower_case": [True],
    "remove_space": [True],
    "encode_special_tokens": [True],
    "from_slow": [True],
    "sp_model_kwargs": [{"add_bos": True}, {"enable_sampling": False}],
    "special_tokens_pattern": ["bos_eos", "none"],
    "decode_with_prefix_space": [True],
    "clean_up_tokenization_spaces": [True],
    "errors": ["ignore"],
    "padding_side": ["left"],
    "truncation_side": ["left"],
    "model_max_length": [5],
    "max_len": [5],
    "vocab_file": ["/elsewhere/other.model"],
    "extra_vocab_file": ["more.tiktoken"],
    "pad_token": [None],
    "bos_token": [None],
    "additional_special_tokens": [[], ...],
    "added_tokens_decoder": [{}, ...],
}


def config_of(name):
    return json.loads((real_folder(name) / CONFIG).read_bytes())


def edits_of(name):
    """Each is a label, and the keys to change by file. An Ellipsis removes a key."""
    (marker, size), config = FAMILIES[name], config_of(name)
    declared = config.get("added_tokens_decoder", {})
    marker_id = next((i for i, token in declared.items() if token["content"] == marker), None)
    others = config.get("additional_special_tokens", [])

    def token(content, **flags):
        return {"content": content, "special": True, **dict.fromkeys(_FLAGS, False), **flags}

    for key, values in _VALUES.items():
        yield from ((f"{key}={value}", {CONFIG: {key: value}}) for value in values)
    for role in witness.ROLES:
        yield f"{role}=marker", {CONFIG: {role: marker}}
    for role in ("bos", "eos"):
        yield f"added {role}", {CONFIG: {f"{role}_token": marker, f"add_{role}_token": True}}
        yield (
            f"mapped {role}",
            {CONFIG: {f"add_{role}_token": True}, MAP: {f"{role}_token": marker}},
        )
    yield "stripping eos", {CONFIG: {"eos_token": token(marker, lstrip=True, __type="AddedToken")}}
    yield "no space", {CONFIG: {"add_prefix_space": False, "legacy": False}}
    yield "new pad", {CONFIG: {"pad_token": "<new>"}}
    yield "plain pad", {CONFIG: {"pad_token": "ight"}}
    yield "mapped pad", {CONFIG: {"pad_token": None}, MAP: {"pad_token": marker}}
    for word in (marker, "<new>", "ight"):
        yield f"special {word}", {CONFIG: {"additional_special_tokens": [*others, word]}}
        yield f"mapped special {word}", {MAP: {"additional_special_tokens": [word]}}
    if name in NEW_KIMI:  # The other classes run on a transformers that came before this key.
        yield "extra special", {CONFIG: {"extra_special_tokens": {"image_token": marker}}}
    yield "added file", {ADDED: {"<new>": size}}
    yield "added file, a word", {ADDED: {"Night": size}}

    new = {"<new>": {}, "<New>": {"special": False, "normalized": True}, "d N": {"special": False}}
    for content, flags in new.items():
        more = {"added_tokens_decoder": declared | {size: token(content, **flags)}}
        yield f"declared {content}", {CONFIG: more}
    more = {"added_tokens_decoder": declared | {size: token("<new>")}}
    yield "declared pad", {CONFIG: more | {"pad_token": "<new>"}}
    far = {"added_tokens_decoder": declared | {size + 9: token("<new>")}}
    yield "declared far", {CONFIG: far}
    yield (
        "declared on a piece",
        {CONFIG: {"added_tokens_decoder": declared | {500: token("<new>")}}},
    )
    for flag in (*_FLAGS, "special") if marker_id else ():
        flagged = declared | {marker_id: token(marker, **{flag: flag != "special"})}
        yield f"marker {flag}", {CONFIG: {"added_tokens_decoder": flagged}}


def write_edited(name, folder, edits):
    folder.mkdir()
    for path in real_folder(name).glob("*.*"):
        if path.name not in (CONFIG, MAP, ADDED) and path.suffix != ".py":
            (folder / path.name).symlink_to(path)
        else:
            (folder / path.name).write_bytes(path.read_bytes())
    for file, changes in (change for edit in edits for change in edit.items()):
        keys = json.loads(path.read_bytes()) if (path := folder / file).exists() else {}
        path.write_text(json.dumps({k: v for k, v in (keys | changes).items() if v is not ...}))
    return folder


def inputs_of(name):
    marker = FAMILIES[name][0]
    texts = ["Good Night 2048", " x\n", "a <new> b<New>c <unk><s> </s>x", "é ＜new＞", ["a b", "c"]]
    texts += [f"a {marker} b{marker}c", f"{marker}\n", f"a  {marker}  b"]
    roles = ("user", "assistant", "user")
    messages = [{"role": role, "content": " Good day"} for role in roles]
    return texts, [{"conversation": messages, "add_generation_prompt": True}]


_ORACLE = """
import json, sys
sys.path.insert(0, sys.argv[1])
from witness import Witness, load_class

def answers(folder, texts, chats):
    try:
        asked = Witness(load_class(folder))
    except Exception:
        return None
    return asked.encode(texts, True) + asked.chat(chats)

folders, inputs = json.load(sys.stdin)
print("\\n" + json.dumps([answers(folder, *inputs) for folder in folders]))
"""


def class_ids(name, folders):
    """For each folder, the ids of `inputs_of`. None where the class does not load or answer."""
    python = sys.executable if name in NEW_KIMI else classes_python()
    command = [python, "-c", _ORACLE, Path(witness.__file__).parent]
    job = json.dumps([list(map(str, folders)), inputs_of(name)])
    return json.loads(subprocess.check_output(command, input=job.encode()).splitlines()[-1])
