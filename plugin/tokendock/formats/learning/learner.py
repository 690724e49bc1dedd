"""Improves a draft, one setting at a time, until it answers as the class does."""

from collections.abc import Callable, Iterable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

from tokendock.errors import LoadError
from tokendock.formats.learning import chat_templates
from tokendock.formats.learning.draft import PIECES_FILE, STOCK_CLASS, first_draft, write_folder
from tokendock.formats.learning.proof import Answers, Exam, first_difference, framed_ids
from tokendock.formats.learning.witness import Witness
from tokendock.formats.modes import load_files
from tokendock.formats.sentencepiece.schema import ModelProto
from tokendock.tokenizer.splitting import any_of

Changes = dict[str, Any]
"""Config keys, and files by name as bytes."""

PROOF_KEY = "tokendock_proof"
_NORMALIZATIONS = ("NFC", "NFKC", "NFD", "NFKD", "lower", ["NFC", "lower"], ["NFKC", "lower"])


def learn(witness: Witness, folder: Path, known: Changes | None = None) -> str:
    """Writes into the new `folder` what gives the class's ids, and says what it was compared on.

    `known` has config keys that need no learning. Raises `DifferenceError` if the best that any
    format can do still differs from the class.
    """
    folder.mkdir()
    learner = _Learner(witness, folder)
    learner.learn_texts()
    learner.keep(known or {})
    learner.learn_chats()
    proof = f"{witness.describe()['name']}: {learner.exam.prove(learner.tokenizer)}"
    learner.keep({PROOF_KEY: proof})
    return proof


class _Learner:
    def __init__(self, witness: Witness, folder: Path) -> None:
        draft = first_draft(witness)
        self._witness, self._folder = witness, folder
        self._kept: Changes = {}
        self.tokenizer = self.keep(draft.files | draft.config)
        self._is_stock = draft.config["tokenizer_class"] == STOCK_CLASS
        self.exam = Exam(witness, self.tokenizer)

    def _load(self, changes: Changes) -> Any:
        write_folder(self._folder, self._kept | changes)
        return load_files(self._folder)

    def keep(self, changes: Changes) -> Any:
        try:
            self.tokenizer = self._load(changes)
        except LoadError as error:
            problem = str(error).replace(f"{self._folder}/", "")
            raise LoadError(f"No format of tokendock's can express the class: {problem}") from error
        self._kept |= changes
        return self.tokenizer

    def _improve(
        self, misses: Callable[[Any], int], options: Callable[[], Iterable[Changes]]
    ) -> None:
        """Takes each option that lowers `misses`, for as long as one does."""
        fewest, is_better = misses(self.tokenizer), True
        while fewest and is_better:
            is_better = False
            for changes in options():
                if (count := misses(tokenizer := self._load(changes))) < fewest:
                    fewest, is_better, self.tokenizer = count, True, tokenizer
                    self._kept |= changes
                if not fewest:
                    return

    def learn_texts(self) -> None:
        def misses(answers: Answers) -> Callable[[Any], int]:
            return lambda ours: len(answers.missed_by(lambda text: framed_ids(ours, text)))

        if not self._is_stock:
            self._improve(misses(self.exam.texts), self._text_options)
        if not self._is_stock and not misses(self.exam.texts)(self.tokenizer):
            self._improve(misses(self.exam.long_texts), self._cut_options)

    def _text_options(self) -> Iterator[Changes]:
        yield from ({"normalization": steps} for steps in _NORMALIZATIONS)
        yield from self._matching_options()
        bare = {"lstrip": False, "rstrip": False, "single_word": False}
        added = self._kept["added_tokens_decoder"].items()
        yield {"added_tokens_decoder": {token_id: token | bare for token_id, token in added}}
        if PIECES_FILE in self._kept:
            model = ModelProto.FromString(self._kept[PIECES_FILE])
            for spaced, legacy in [(True, False), (True, True), (False, True)]:
                model.normalizer_spec.add_dummy_prefix = spaced
                yield {PIECES_FILE: model.SerializeToString(), "legacy": legacy}

    def _matching_options(self) -> Iterator[Changes]:
        """The class's library may find some tokens, or all, after the class has prepared a text."""
        unread = {k: kind for k, kind in self._kept["token_matching"].items() if kind == "never"}
        added = {token["content"]: "early" for _, token in self._witness.describe()["added"]}
        yield {"token_matching": {"*": "late"} | unread}
        yield {"token_matching": {"*": "late"} | added | unread}

    def _cut_options(self) -> Iterator[Changes]:
        if not (self._kept.get("max_run") or self._kept.get("max_chunk")):
            cuts: dict[str, int] = {}
            for text, theirs in self.exam.long_texts.known:
                if (ours := framed_ids(self.tokenizer, text)) != theirs:
                    key = "max_chunk" if len(text.split()) > 2 else "max_run"
                    cuts[key] = min(self._first_cut(ours, theirs), cuts.get(key, len(text)))
            # The first cuts may have fallen between two tokens, unseen.
            yield from ({"max_chunk": min(cuts.values()) // count} for count in (1, 2, 3))
            yield {"max_chunk": None} | cuts
        yield from self._matching_options()

    def _first_cut(self, ours: list[int], theirs: list[int]) -> int:
        """A number of characters near where the ids part: one of the class's, or the roundest."""
        agreed = ours[: first_difference(ours, theirs)]
        start = len(self.tokenizer.decode(agreed, skip_special_tokens=True))
        # The class's last token before the cut, or ours across it, may be the longest of all.
        places = range(max(start - 4, 1), start + max(self.tokenizer.max_chars_per_token, 64) + 1)
        named = set(self.exam.constants).intersection(places)
        return max(places, key=lambda place: (place in named, place % 1000 == 0, place & -place))

    def learn_chats(self) -> None:
        if not self.exam.chats.known:
            return
        table = chat_templates.text_between_roles(self._witness, self.tokenizer)
        own = self._kept.get("chat_template")

        def options() -> Iterator[Changes]:
            templates = list(chat_templates.candidates(own, table))
            if self._is_stock:
                yield from ({"chat_template": template} for template in templates)
                return
            yield {"sort_tools": True}
            if "never" in (matching := self._kept["token_matching"]).values():
                written = any_of(matching).findall(" ".join(table.values()))
                unread = [name for name in written if matching[name] == "never"]
                self.keep({"token_matching": matching | dict.fromkeys(unread, "chat")})
            for header_end, template in product([None, "\n"], templates):
                yield {"chat_template": template, "chat_header_end": header_end}

        self._improve(lambda ours: len(self.exam.missed_chats(ours)), options)
        if not self._is_stock:
            specials = self.tokenizer.convert_ids_to_tokens(sorted(self.tokenizer.special_ids))
            ends = chat_templates.texts_after_a_reply(self._witness, self.tokenizer)
            stops = [name for text in ends for name in any_of(specials).findall(text)[:1]]
            self.keep({"stop_tokens": list(dict.fromkeys(stops))})
