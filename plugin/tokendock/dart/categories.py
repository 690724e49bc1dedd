"""What a vocabulary and its rule file say: the categories, and the tags of each."""

from functools import cached_property

import numpy as np

from tokendock.dart.inferred import infer_rules
from tokendock.dart.rule_files import RuleFile
from tokendock.dart.spelling import Spellings
from tokendock.dart.vocabulary import SECTIONS, Vocabulary


class CategorizedTags:
    """The part of `DartRules` that prompts and the mask's tables are made from."""

    def __init__(self, vocabulary: Vocabulary, file: RuleFile | None = None) -> None:
        """Without `file`, the sections come from the vocabulary's own tokens."""
        self.vocabulary = vocabulary
        self.file = file or infer_rules(vocabulary)
        self.categories = self.file.categories

    @property
    def vocab_size(self) -> int:
        return len(self.vocabulary)

    @cached_property
    def delimiters(self) -> frozenset[int]:
        """Every category's opener and closer."""
        return frozenset(
            id_
            for category in self.categories.values()
            for id_ in (category.bos_token_id, category.eos_token_id)
        )

    @cached_property
    def controls(self) -> frozenset[int]:
        """Every id that is not a tag."""
        return frozenset(np.flatnonzero(~self.is_tag).tolist())

    @cached_property
    def listed(self) -> dict[str, np.ndarray]:
        """For each category, a flag per id. A token with a structural job is never a tag."""
        gaps = [id_ for id_ in self.vocabulary.controls if not self.vocabulary.tokens[id_]]
        structural = [*self.vocabulary.reserved, *self.delimiters, *gaps]
        flags = {key: np.zeros(self.vocab_size, bool) for key in self.categories}
        for key, listed in flags.items():
            listed[self.file.category_tags_pairs[key]] = True
            listed[structural] = False
        return flags

    @cached_property
    def is_tag(self) -> np.ndarray:
        flags = np.ones(self.vocab_size, bool)
        flags[[*self.vocabulary.controls, *self.delimiters]] = False
        for listed in self.listed.values():
            flags |= listed
        return flags

    @cached_property
    def names(self) -> dict[str, str]:
        """Each category's section name. An opener such as `<general>` overrides the file's."""
        openers = {f"<{name}>": name for name in SECTIONS}
        return {
            key: openers.get(
                self.vocabulary.tokens[category.bos_token_id], category.name.strip().lower()
            )
            for key, category in self.categories.items()
        }

    def key_of(self, section: str) -> str | None:
        """The key in `categories` of a `section` such as `general`, if the model has it."""
        return next((key for key, name in self.names.items() if name == section), None)

    @cached_property
    def spellings(self) -> Spellings:
        aliases = {name: id_ for name, id_ in self.file.aliases.items() if self.is_tag[id_]}
        return Spellings(self.vocabulary.without(self.controls), aliases)
