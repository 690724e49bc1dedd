"""What each known tokenizer class does, as config keys.

To add a family, write its record, list the `fingerprint` of each revision of its source, and run
`tokendock check MODEL --trust-remote-code` on each.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from importlib.resources import files
from typing import Any

from tokendock.formats.config import TokenizerConfig

Keys = dict[str, Any]


@dataclass(frozen=True)
class Family:
    name: str
    mode: str
    classes: Mapping[str, tuple[str, ...]]
    """The fingerprints of the files in which each class is known."""
    record: Callable[[TokenizerConfig], Keys] = lambda _: {}
    """What the class does, whatever else the config says."""
    defaults: Keys = field(default_factory=dict)
    """The class's default arguments, which the config overrides."""
    unknown_options: tuple[str, ...] = ()
    """Arguments of the class that the record does not cover."""
    ignored_options: tuple[str, ...] = ()
    """Arguments of transformers' base class that this one overrules."""
    obeys_token_flags: bool = False
    """Whether `lstrip`, `rstrip` and `single_word` do in the record what they do in the class."""
    uncovered: Callable[[TokenizerConfig], str | None] = lambda _: None
    """Names any other key whose value the record does not cover."""
    encoders: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The fingerprints without the chat code, for a class whose next revision will change that."""
    chat_format: str | None = None


def template(name: str) -> str:
    return files(__package__).joinpath("templates", f"{name}.jinja").read_text("utf-8")


def _cl100k_pattern(digits: str) -> str:
    return (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
        + digits
        + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )


def _declared(config: TokenizerConfig) -> list[str]:
    return [token.content for token in config.added_tokens_decoder.values()]


def _present(config: TokenizerConfig, *names: str) -> list[str]:
    return [name for name in names if name in _declared(config)]


_PYTHON_CLASS = {"single_word_rule": "spaces"}
_SPLITTING = ("split_special_tokens",)
_UNFRAMED = {"add_bos_token": None, "add_eos_token": None}
_PIECES = {**_PYTHON_CLASS, "vocab_file": "tokenizer.model", "replaces_pieces": False}
_PLAIN_PIECES = {**_PIECES, "legacy": None, "add_prefix_space": None}
_LLAMA_ROLES = {
    "bos_token": "<s>",
    "eos_token": "</s>",
    "unk_token": "<unk>",
    "add_bos_token": True,
}
_GLM_ROLES = ["<|system|>", "<|user|>", "<|assistant|>", "<|observation|>"]
_GLM_STOPS = ["<|user|>", "<|observation|>"]


def _chatglm2(config: TokenizerConfig, roles: tuple[str, ...] = ()) -> Keys:
    # The class fixes these three roles, and does not look for them in a text.
    fixed = dict.fromkeys(["eos_token", "unk_token", "pad_token"])
    named = config.model_copy(update=fixed).named_specials()
    declared = dict.fromkeys([*_declared(config), *named], "early")
    never = dict.fromkeys(["<s>", "</s>", "<unk>"], "never")
    return {
        **_PLAIN_PIECES,
        **_UNFRAMED,
        "appended_tokens": ["[MASK]", "[gMASK]", "[sMASK]", "sop", "eop", *roles],
        "token_matching": {"*": "chat"} | never | declared,
        "eos_token": "</s>",
        "unk_token": "<unk>",
        "pad_token": "<unk>",
        "prefix_tokens": ["[gMASK]", "sop"],
        "pair_tokens": [[], ["</s>"]],
        "chat_template": config.chat_template or template("chatglm2"),
    }


def _chatglm3(config: TokenizerConfig) -> Keys:
    # The first template that ChatGLM3 shipped has spaces that the class's own chats lack.
    is_sound = config.chat_template and "|> \n {{" not in config.chat_template
    return _chatglm2(config, tuple(_GLM_ROLES)) | {
        "stop_tokens": _GLM_STOPS,
        "chat_template": config.chat_template if is_sound else template("chatglm3"),
    }


def _glm4(config: TokenizerConfig, chats_in_code: bool) -> Keys:
    chat = {"chat_template": template("glm4"), "chat_header_end": "\n"}
    return {
        **_PYTHON_CLASS,
        **_UNFRAMED,
        **(chat if chats_in_code or not config.chat_template else {}),
        "vocab_file": "tokenizer.model",
        "pat_str": _cl100k_pattern(r"\p{N}{1,3}"),
        "prefix_tokens": ["[gMASK]", "<sop>"],
        "stop_tokens": _present(config, *_GLM_STOPS),
    }


def _kimi(config: TokenizerConfig, is_k2: bool, others: str = "late", **chats: Any) -> Keys:
    """K2 reserves two ids more than its model has, and finds fewer tokens before it cuts a text.

    It finds the `others` afterwards, but at its launch it never did.
    """
    early = [*config.named_specials(), *(() if is_k2 else _declared(config))]
    early = [] if config.split_special_tokens else early
    upper, lower = (
        rf"[{letters}\p{{Lm}}\p{{Lo}}\p{{M}}&&[^\p{{Han}}]]"
        for letters in (r"\p{Lu}\p{Lt}", r"\p{Ll}")
    )
    lead, ending = r"[^\r\n\p{L}\p{N}]?", "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    words = f"{lead}{upper}*{lower}+{ending}|{lead}{upper}+{lower}*{ending}"
    rest = r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    return {
        **_UNFRAMED,
        "split_special_tokens": None,
        "vocab_file": "tiktoken.model",
        "pat_str": rf"[\p{{Han}}]+|{words}|{rest}",
        "appended_tokens": ["<|reserved_token_{id}|>"] * (258 if is_k2 else 256),
        "token_matching": {"*": others} | dict.fromkeys(early, "early"),
        "max_run": 25_000,
        "max_chunk": 400_000,
        "stop_tokens": _present(config, "<|im_end|>", "<|end_of_msg|>"),
        **chats,
    }


def _beyond_k2s_names(config: TokenizerConfig) -> str | None:
    """K2's class takes from the config only the names of its reserved ids."""
    is_named = all(163_584 <= token_id < 163_842 for token_id in config.added_tokens_decoder)
    return None if is_named else "added_tokens_decoder"


_HUNYUAN_SPECIALS = [
    *("<|endoftext|>", "<|startoftext|>", "<|bos|>", "<|eos|>", "<|pad|>"),
    *(f"<|extra_{number}|>" for number in range(205)),
]


def _hunyuan(config: TokenizerConfig) -> Keys:
    return {
        **_UNFRAMED,
        "split_special_tokens": None,
        "vocab_file": "hy.tiktoken",
        "pat_str": _cl100k_pattern(r"\p{N}"),
        "normalization": "NFC",
        "appended_tokens": _HUNYUAN_SPECIALS,
        "token_matching": {"*": "late"},
    }


def _beyond_hunyuans_names(config: TokenizerConfig) -> str | None:
    """The class ignores the config's added tokens."""
    own = set(enumerate(_HUNYUAN_SPECIALS, 127_957))
    declared = {(i, token.content) for i, token in config.added_tokens_decoder.items()}
    return None if declared <= own else "added_tokens_decoder"


def _internlm2(config: TokenizerConfig) -> Keys:
    """It frames with the first pieces, whatever the config calls BOS and EOS."""
    declared = {token_id: token.content for token_id, token in config.added_tokens_decoder.items()}
    bos, eos = declared.get(1, "<s>"), declared.get(2, "</s>")
    suffix = [eos] if config.add_eos_token else []
    return {
        **_PLAIN_PIECES,
        "prefix_tokens": [bos] if config.add_bos_token else [],
        "suffix_tokens": suffix,
        "pair_tokens": [[], suffix],
        "stop_tokens": _present(config, eos, "<|im_end|>"),
    }


def _internlm3(config: TokenizerConfig) -> Keys:
    return {**_PLAIN_PIECES, "stop_tokens": _present(config, "<|im_end|>")}


def _minicpm(config: TokenizerConfig, trims_messages: bool) -> Keys:
    # The class makes its frame anew, and ignores that of tokenizer.json.
    roles = config.roles()
    prefix = [roles["bos_token"]] if config.add_bos_token else []
    suffix = [roles["eos_token"]] if config.add_eos_token else []
    keys: Keys = {
        "vocab_file": "tokenizer.json",
        "prefix_tokens": prefix,
        "suffix_tokens": suffix,
        "pair_tokens": [suffix + prefix, suffix],
        "stop_tokens": _present(config, "<|im_end|>"),
    }
    if trims_messages and isinstance(config.chat_template, str):
        keys["chat_template"] = template("no_tools") + template("trimmed") + config.chat_template
    return keys


def _converts_the_pieces(config: TokenizerConfig) -> str | None:
    """With either key, transformers leaves tokenizer.json aside, and makes another."""
    if config.add_prefix_space is not None:
        return "add_prefix_space"
    return "from_slow" if getattr(config, "from_slow", False) else None


def _stock(config: TokenizerConfig) -> Keys:
    return {**_PYTHON_CLASS, "replaces_pieces": False}


def _unsure_of_the_space(config: TokenizerConfig) -> str | None:
    """transformers' slow class then adds the space all the same, and its fast one does not."""
    is_unsure = config.add_prefix_space is False and config.legacy is not False
    return "add_prefix_space without legacy set to false" if is_unsure else None


def _t5(config: TokenizerConfig) -> Keys:
    count = getattr(config, "extra_ids", 100)
    sentinels = range(count if isinstance(count, int) and count < 2**16 else 0)
    return _stock(config) | {"appended_tokens": [f"<extra_id_{i}>" for i in reversed(sentinels)]}


def _kimi_family(
    name: str,
    classes: tuple[str, ...],
    encoders: tuple[str, ...],
    is_k2: bool = False,
    **chats: Any,
) -> Family:
    return Family(
        f"Kimi {name}",
        "tiktoken",
        {"TikTokenTokenizer": classes},
        partial(_kimi, is_k2=is_k2, **chats),
        {"bos_token": "[BOS]", "eos_token": "[EOS]"},
        ignored_options=_SPLITTING,
        uncovered=_beyond_k2s_names if is_k2 else Family.uncovered,
        encoders={"TikTokenTokenizer": encoders},
        chat_format=chats.get("chat_format"),
    )


_LEFT = {"padding_side": "left"}
_K2_LAUNCH = ("bfea5f49d18377ad5f4f8485",)
_K2 = ("e79a1b50ccf8b2b36393b6ad", "47813c50aece46a53b317d98")

FAMILIES = [
    Family(
        "ChatGLM2",
        "sentencepiece",
        {"ChatGLMTokenizer": ("6df7e3ca307924dd9c101d74", "e1e0939570328eddd5573763")},
        _chatglm2,
        _LEFT,
        obeys_token_flags=True,
    ),
    Family(
        "ChatGLM3",
        "sentencepiece",
        {
            "ChatGLMTokenizer": (
                "2bdd0f33a3f77ccfe27bdbc9",
                "a2851e5149d704877f369d3f",
                "05204cb0e13a5a360385b308",
                "0d94eb1959ffd1600ec1cfa0",
                "9a44e4e9f0f00474085631a1",
                "04ff92a0cab2d95f91504fa8",
                "a3a3ff421f623f9a88e803cd",
            )
        },
        _chatglm3,
        _LEFT,
        unknown_options=("encode_special_tokens",),
        obeys_token_flags=True,
    ),
    Family(
        "GLM-4",
        "tiktoken",
        {"ChatGLM4Tokenizer": ("893bc4015e0337024d710601",)},
        partial(_glm4, chats_in_code=True),
        _LEFT,
    ),
    Family(
        "GLM-4",
        "tiktoken",
        {"ChatGLM4Tokenizer": ("f487670a14afeb1d2dc6e1f0",)},
        partial(_glm4, chats_in_code=False),
    ),
    _kimi_family("K2 at its launch", _K2_LAUNCH, _K2_LAUNCH, is_k2=True, others="never"),
    _kimi_family("K2", _K2, _K2, is_k2=True),
    _kimi_family(
        "K2 0905",
        ("e5c0537085067d50c3fae43f",),
        ("9ff331ffc8c6f323fa19270f",),
        is_k2=True,
        sort_tools=True,
    ),
    _kimi_family("K2.5", ("20c102b6c32c46bed91db1f3",), (), chat_format="kimi-k2.5"),
    _kimi_family(
        "K2.6",
        ("e6d794cb84440246f2e20571",),
        ("e2fb8c6623bf6a71c054bdc4",),
        chat_format="kimi-k2.6",
    ),
    _kimi_family("K3", ("31f0ac9d8911f230939f4fda",), (), chat_format="kimi-k3-july"),
    _kimi_family(
        "K3", ("d0eebea3cd545a5202abd76c",), ("cca1fcbba80ae8326f82ef81",), chat_format="kimi-k3"
    ),
    Family(
        "Hunyuan",
        "tiktoken",
        {"HYTokenizer": ("f11eefba247dd05387351bd4",)},
        _hunyuan,
        unknown_options=("extra_vocab_file",),
        ignored_options=_SPLITTING,
        uncovered=_beyond_hunyuans_names,
    ),
    Family(
        "InternLM2",
        "sentencepiece",
        {
            "InternLM2Tokenizer": ("ae2a09a2b5dcde398f7e2c65",),
            "InternLM2TokenizerFast": ("56deb953fb46d0b1101a0e6d", "bb2fd6ee0a777ebac3e5b9fa"),
        },
        _internlm2,
        _LLAMA_ROLES | {"pad_token": "</s>"},
        obeys_token_flags=True,
    ),
    Family(
        "InternLM3",
        "sentencepiece",
        {"InternLM3Tokenizer": ("c10d6a88c49be307b031bb94",)},
        _internlm3,
        _LLAMA_ROLES,
        obeys_token_flags=True,
    ),
    Family(
        "MiniCPM3",
        "sentencepiece",
        {"MiniCPMTokenizer": ("72e6562fc1f09ee3732d96aa",)},
        partial(_minicpm, trims_messages=True),
        _LLAMA_ROLES | _LEFT,
        uncovered=_converts_the_pieces,
    ),
    Family(
        "MiniCPM-V 4",
        "sentencepiece",
        {"MiniCPMVTokenizerFast": ("f0eca40a700ae75bf636c11c",)},
        partial(_minicpm, trims_messages=False),
        _LLAMA_ROLES | _LEFT,
        uncovered=_converts_the_pieces,
    ),
    Family("MITRE", "mitre", {"MitreTokenizer": ("d251618be225bef30d53a3a4",)}),
    Family("Logos", "logos", {"LogosTokenizer": ("8c175fd6c308cd0fbf24b4da",)}),
]

# transformers' own classes that do nothing to a sentencepiece model but frame the text.
STOCK_FAMILIES = {
    name: Family(
        name,
        "sentencepiece",
        {},
        record,
        defaults,
        obeys_token_flags=True,
        uncovered=_unsure_of_the_space,
    )
    for name, record, defaults in [
        ("LlamaTokenizer", _stock, {"add_bos_token": True}),
        ("GemmaTokenizer", _stock, {"add_bos_token": True}),
        ("T5Tokenizer", _t5, {"add_eos_token": True}),
    ]
}
