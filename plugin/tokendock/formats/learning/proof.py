"""Compares a tokenizer with a model's own class."""

import random
import reprlib
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, chain, groupby
from typing import Any

from jinja2 import TemplateError

from tokendock.errors import LoadError
from tokendock.formats.learning import aimed, corpus
from tokendock.formats.learning.witness import Witness

Ids = list[int]
_SHRINKING_STEPS = 400
_DECODED_TEXTS = 500
_BATCH_CHARACTERS = 200_000
_short = reprlib.Repr()
_short.maxstring, _short.maxlist, _short.maxdict, _short.maxlevel = 200, 16, 8, 4


class DifferenceError(LoadError):
    """Shows the smallest input on which a tokenizer and a class were found to differ."""


class Answers:
    """What the class gave for some inputs. Those that it refuses are left out."""

    def __init__(self, inputs: Sequence[Any], ids: Sequence[Ids | None]) -> None:
        self.known = [(a, b) for a, b in zip(inputs, ids, strict=True) if b is not None]

    def missed_by(self, encode: Callable[[Any], Ids | None]) -> list[Any]:
        return [given for given, ids in self.known if encode(given) != ids]


def framed_ids(tokenizer: Any, text: str | list[str]) -> Ids:
    return tokenizer(*[text] if isinstance(text, str) else text)["input_ids"]


def _bare_ids(tokenizer: Any, text: str) -> Ids:
    return tokenizer.encode(text, add_special_tokens=False)


def chat_ids(tokenizer: Any, chat: dict[str, Any]) -> Ids | None:
    try:
        return tokenizer.apply_chat_template(**chat, tokenize=True, return_dict=False)
    except (TemplateError, ValueError, TypeError):
        return None


class Exam:
    """The corpus for one vocabulary, with the class's answers, each asked for once."""

    def __init__(self, witness: Witness, tokenizer: Any) -> None:
        """`tokenizer` supplies markers and words, so it need not be right yet."""
        self.witness = witness
        described = witness.describe()
        added = sorted(tokenizer.added_tokens_decoder.items())
        theirs = [token["content"] for _, token in described["added"]]
        renamed = getattr(getattr(tokenizer, "codec", None), "renamed_tokens", [])
        ours = [token.content for _, token in added]
        self._markers = list(dict.fromkeys([*described["specials"], *theirs, *ours, *renamed]))
        ids = random.Random(0).choices(range(len(tokenizer)), k=2000)
        words = (tokenizer.decode([token_id]) for token_id in ids)
        self._words = [word for word in words if word not in self._markers]

    def _asked(self, texts: list[Any], watched: bool = True) -> Answers:
        """In batches, so that only a class that hangs meets the time limit."""
        encode = self.witness.encode_watched if watched else self.witness.encode
        ends = accumulate(map(len, texts))
        batches = groupby(zip(texts, ends, strict=True), lambda each: each[1] // _BATCH_CHARACTERS)
        rows = (encode([text for text, _ in batch], True) for _, batch in batches)
        return Answers(texts, list(chain.from_iterable(rows)))

    @cached_property
    def texts(self) -> Answers:
        texts = [*corpus.plain_texts(self._words), *corpus.marker_texts(self._markers)]
        return self._asked([*dict.fromkeys(texts), ["a b", "c d"], ["Hello", "世界"]])

    @cached_property
    def long_texts(self) -> Answers:
        return self._asked(corpus.long_texts(self._markers))

    @cached_property
    def constants(self) -> list[str | int]:
        return self.witness.constants()

    def _aimed_texts(self) -> Iterator[Answers]:
        known = set(self._markers)
        constants = [each for each in self.constants if not _is_reserved(each, known)]
        yield self._asked(aimed.constant_texts(constants))
        yield self._asked(aimed.every_code_point(), watched=False)

    @cached_property
    def chats(self) -> Answers:
        chats = corpus.chats(self._markers)
        return Answers(chats, self.witness.chat(chats))

    def missed_chats(self, tokenizer: Any) -> list[dict[str, Any]]:
        """A chat with tools may be refused instead."""
        missed = self.chats.missed_by(lambda chat: chat_ids(tokenizer, chat))
        return [chat for chat in missed if "tools" not in chat or chat_ids(tokenizer, chat)]

    def prove(self, tokenizer: Any) -> str:
        """Raises `DifferenceError`, or says how much was compared."""
        count = 0
        for answers in chain([self.texts, self.long_texts], self._aimed_texts()):
            count += len(answers.known)
            if missed := answers.missed_by(lambda text: framed_ids(tokenizer, text)):
                raise _text_difference(self.witness, tokenizer, min(missed, key=len), framed=True)
        texts = [text for text, _ in self.texts.known if isinstance(text, str)]
        if len(texts) < len(corpus.SENTENCES):
            raise DifferenceError("The class refuses nearly every text, so nothing can be proved.")
        _prove_bare(self.witness, tokenizer, texts[:_DECODED_TEXTS])
        prove_decoding(self.witness, tokenizer, texts[:_DECODED_TEXTS])
        if missed := self.missed_chats(tokenizer):
            chat = min(missed, key=lambda chat: len(str(chat)))
            [theirs] = self.witness.chat([chat])
            raise _difference(f"the chat {_short.repr(chat)}", theirs, chat_ids(tokenizer, chat))
        compared = f"{count:,} texts, with every code point, and {len(self.chats.known):,} chats"
        return compared + self._untaken_branches()

    def _untaken_branches(self) -> str:
        untaken = self.witness.untaken_branches()
        if by_text := sorted({place for place, reads_text in untaken if reads_text}):
            raise DifferenceError(
                f"The model's class treats some texts apart at {', '.join(by_text)}, and no text "
                "that was tried is one of them. So its ids cannot be known without running it."
            )
        places = ", ".join(sorted({place for place, _ in untaken}))
        return places and f". No text took the other way at {places}, so that was not compared"


def _is_reserved(constant: str | int, markers: Collection[str]) -> bool:
    """Hundreds of numbered markers, which the corpus has anyway, would crowd out the other tags."""
    return constant in markers and any(map(str.isdigit, str(constant)))


def prove_plain_texts(witness: Witness, tokenizer: Any) -> str:
    """For a format that frames, marks and chats in its own way. It raises as `Exam.prove` does."""
    texts = corpus.plain_texts()
    _prove_bare(witness, tokenizer, texts)
    return f"{len(texts):,} texts with no special tokens"


def _prove_bare(witness: Witness, tokenizer: Any, texts: list[str]) -> None:
    answers = Answers(texts, witness.encode(texts, False))
    if missed := answers.missed_by(lambda text: _bare_ids(tokenizer, text)):
        raise _text_difference(witness, tokenizer, min(missed, key=len), framed=False)


def prove_decoding(witness: Witness, tokenizer: Any, texts: list[str]) -> None:
    """Classes add and drop spaces as they decode, so only a text that comes back whole binds us."""
    answers = Answers(texts, witness.encode(texts, False))
    known = sorted(answers.known, key=lambda pair: len(pair[0]))
    decoded = witness.decode([ids for _, ids in known])
    for (text, ids), theirs in zip(known, decoded, strict=True):
        if theirs == text and (ours := tokenizer.decode(ids)).strip() != text.strip():
            raise _difference(f"decoding {_short.repr(ids)}", theirs, ours)


def _text_difference(witness: Witness, tokenizer: Any, text: Any, framed: bool) -> DifferenceError:
    def both(text: Any) -> tuple[Ids | None, Ids]:
        ours = framed_ids(tokenizer, text) if framed else _bare_ids(tokenizer, text)
        return witness.encode([text], framed)[0], ours

    def differs(text: str) -> bool:
        theirs, ours = both(text)
        return theirs not in (None, ours)

    text = _shrunk(text, differs) if isinstance(text, str) else text
    length = f" ({len(text):,} characters)" if len(text) > _short.maxstring else ""
    return _difference(f"the text {_short.repr(text)}{length}", *both(text))


def _shrunk(text: str, differs: Callable[[str], bool]) -> str:
    """Takes out ever smaller stretches, as long as the difference stays."""
    size, start = max(len(text) // 2, 1), 0
    for _ in range(_SHRINKING_STEPS if len(text) < 10_000 else _SHRINKING_STEPS // 10):
        if start >= len(text):
            if size == 1:
                break
            size, start = size // 2, 0
        if differs(shorter := text[:start] + text[start + size :]):
            text = shorter
        else:
            start += size
    return text


def first_difference(first: Sequence[Any], second: Sequence[Any]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((place for place, (a, b) in pairs if a != b), min(len(first), len(second)))


def _difference(what: str, theirs: Any, ours: Any) -> DifferenceError:
    start = max(first_difference(theirs or (), ours or ()) - 8, 0)
    where = f", from token {start:,} on" if start else ""
    shown = ["a refusal" if each is None else _short.repr(each[start:]) for each in (theirs, ours)]
    return DifferenceError(
        f"The model's class and tokendock differ on {what}{where}:\n"
        f"  the class: {shown[0]}\n  tokendock: {shown[1]}"
    )
