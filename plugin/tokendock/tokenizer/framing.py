"""The special tokens that go around a text or a pair."""

from collections.abc import Sequence

from tokenizers import Tokenizer, models
from tokenizers.processors import PostProcessor, TemplateProcessing

Token = tuple[str, int]


def finisher(processor: PostProcessor | None) -> Tokenizer:
    """A tokenizer with no vocabulary. It is cheap, so each call can have its own."""
    tokenizer = Tokenizer(models.WordLevel({"?": 0}, "?"))
    tokenizer.post_processor = processor
    return tokenizer


class Frame:
    def __init__(self, processor: PostProcessor | None) -> None:
        self.processor = processor or TemplateProcessing(single="$A", pair="$A $B:1")
        probe = finisher(processor).encode("?")
        text_at = probe.special_tokens_mask.index(0)
        self.prefix: list[int] = probe.ids[:text_at]
        self.suffix: list[int] = probe.ids[text_at + 1 :]
        self.length = len(probe) - 1

    @classmethod
    def around(
        cls,
        prefix: Sequence[Token],
        suffix: Sequence[Token],
        pair: Sequence[Sequence[Token]] | None = None,
    ) -> "Frame":
        """`pair` is what stands between two texts, and after them. Without it, each is framed."""
        between, after = pair or ([*suffix, *prefix], suffix)
        # The template refers to tokens by id, since its syntax cannot spell every string.
        specials = [
            {"id": f"token{token_id}", "ids": [token_id], "tokens": [token]}
            for token, token_id in dict.fromkeys([*prefix, *suffix, *between, *after])
        ]

        def names(tokens: Sequence[Token], kind: int = 0) -> list[str]:
            return [f"token{token_id}:{kind}" for _, token_id in tokens]

        closing = len(suffix) if list(between[: len(suffix)]) == list(suffix) else 0
        second = [*names(between[closing:], 1), "$B:1", *names(after, 1)]
        return cls(
            TemplateProcessing(
                single=[*names(prefix), "$A", *names(suffix)],
                pair=[*names(prefix), "$A", *names(between[:closing]), *second],
                special_tokens=specials,
            )
        )

    def fill(self, ids: list[int], limit: int | None, side: str) -> list[int]:
        """`ids` in the frame, cut on `side` so that the whole has at most `limit` tokens."""
        if limit is not None and len(ids) + self.length > limit:
            kept = max(limit - self.length, 0)
            ids = ids[:kept] if side == "right" else ids[len(ids) - kept :]
        return [*self.prefix, *ids, *self.suffix] if self.length else ids
