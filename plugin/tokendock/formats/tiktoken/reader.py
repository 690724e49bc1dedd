"""A tiktoken rank file under any name, as Kimi, GLM-4 and Qwen 1 have."""

import binascii
import re
from typing import Any, Self

import tiktoken
from tokenizers import AddedToken

from tokendock.formats.base import FormatTokenizer
from tokendock.formats.config import CONFIG_FILE, MAX_TOKEN_ID, TextKeys, TokenizerConfig
from tokendock.formats.files import ModelFiles
from tokendock.formats.tiktoken.codec import RankCodec, oniguruma_pattern
from tokendock.formats.vocabulary import (
    check_width,
    declared_tokens,
    stock_serves,
    the_vocabulary,
    with_appended,
    with_specials,
)

_FIRST_LINE = re.compile(rb"(\xef\xbb\xbf)?[A-Za-z0-9+/]{2,}={0,2} \d+\r?\n")
_MAX_GAP = 1024  # Between the last rank and the first special token.
_BARE_FILE = (
    'a rank file does not say how text is split. Add "pat_str", the regular expression that the '
    'model gives to tiktoken. Where the model has them, add "special_tokens" or "appended_tokens", '
    '"eos_token", "prefix_tokens", "normalization", "max_run", "max_chunk" and "token_matching" '
    "too."
)


def _is_rank_file(files: ModelFiles, name: str) -> bool:
    head = files.head(name, 256)
    return bool(_FIRST_LINE.match(head)) and b"=" in head  # Base64 pads a one-byte token.


def read_ranks(files: ModelFiles, name: str) -> dict[bytes, int]:
    ranks: dict[bytes, int] = {}
    taken = set()
    for number, line in enumerate(files.read_text(name).splitlines(), start=1):
        if not line.strip():
            continue
        try:
            spelling, digits = line.split()
            spelling = "" if spelling == "=" else spelling  # Whisper's last rank is empty.
            token, rank = binascii.a2b_base64(spelling, strict_mode=True), int(digits)
        except ValueError:
            problem = "is not a base64 token and its rank"
        else:
            if 0 <= rank <= MAX_TOKEN_ID and token not in ranks and rank not in taken:
                ranks[token] = rank
                taken.add(rank)
                continue
            problem = f"repeats a token or a rank, or its rank is not in 0 to {MAX_TOKEN_ID:,}"
        raise files.error(name, f"line {number} {problem}. The file is damaged or truncated.")
    return ranks


def _encoding(files: ModelFiles, pattern: str, ranks: dict[bytes, int]) -> tiktoken.Encoding:
    try:
        oniguruma_pattern(pattern)
        return tiktoken.Encoding("ranks", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    except Exception as error:  # `tokenizers` raises nothing narrower.
        raise files.error(CONFIG_FILE, f"pat_str is not a valid pattern: {error}") from error


def _check_complete(
    files: ModelFiles, name: str, ranks: dict[bytes, int], added: dict[int, AddedToken]
) -> None:
    if missing := [byte for byte in range(256) if bytes([byte]) not in ranks]:
        problem = f"no rank is left for the byte 0x{missing[0]:02X}"
        raise files.error(
            name, f"{problem}. The file is truncated, or a special token has that id."
        )
    last = max(ranks.values())
    following = min((token_id for token_id in added if token_id > last), default=last)
    if following - last > _MAX_GAP:
        raise files.error(
            name,
            f"its ranks end at {last:,}, but the config's special tokens start at {following:,}. "
            "The file is truncated, or is another model's.",
        )
    check_width(files, name, last)


class TiktokenTokenizer(FormatTokenizer):
    mode = "tiktoken"
    keys = frozenset({*TextKeys.model_fields, "pat_str", "appended_tokens"})

    @classmethod
    def detect(cls, files: ModelFiles, config: TokenizerConfig) -> bool:
        if stock_serves(files, config):
            return False
        names = files.possible_vocabularies()
        return any("tiktoken" in name or _is_rank_file(files, name) for name in names)

    @classmethod
    def from_files(cls, files: ModelFiles, config: TokenizerConfig, **options: Any) -> Self:
        name = the_vocabulary(files, config, "tiktoken rank file", _is_rank_file)
        ranks = read_ranks(files, name)
        if not config.pat_str:
            raise files.error(CONFIG_FILE, _BARE_FILE)
        if config.appended_tokens and max(ranks.values()) >= len(ranks):
            raise files.error(name, "its ranks have gaps, so appended tokens have no sure ids.")
        added = with_appended(config, declared_tokens(files, config), {}, len(ranks))
        added = with_specials(files, config, added, {})
        if not added.keys().isdisjoint(ranks.values()):
            ranks = {token: rank for token, rank in ranks.items() if rank not in added}
        _check_complete(files, name, ranks, added)
        codec = RankCodec(_encoding(files, config.pat_str, ranks), added, config.text_rules())
        config = config.updated(files, {"vocab_file": name})
        return cls(codec, files, config, {name: files.read_bytes(name)}, **options)
