"""The rule methods that Dart's own tokenizer class has, with the same names and return shapes."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from tokendock.dart.mask import layout
from tokendock.dart.rule_files import Category, RuleFile, SpecialMapping
from tokendock.dart.rules import DartRules

CategoryMasks = dict[str, np.ndarray]


class RuleMethods:
    """A mask is a uint8 array with one entry for each token, 1 where it is allowed."""

    rules: DartRules

    @property
    def tag_category_config(self) -> RuleFile:
        return self.rules.file

    @property
    def category_bos_map(self) -> dict[int, str]:
        return {category.bos_token_id: key for key, category in self.rules.categories.items()}

    @property
    def category_eos_map(self) -> dict[int, str]:
        return {category.eos_token_id: key for key, category in self.rules.categories.items()}

    @property
    def category_mask(self) -> CategoryMasks:
        return self.create_category_vocab_mask()

    def create_vocab_mask(self, value: int = 1) -> np.ndarray:
        """A mask that is `value` for every token."""
        return np.full(self.rules.vocab_size, value, np.uint8)

    def create_category_vocab_mask(self) -> CategoryMasks:
        """Each category's mask before any token, by the category's id."""
        categories = self.rules.categories.items()
        return {key: self.create_vocab_mask(category.default_mask) for key, category in categories}

    def get_token_ids_in_category(self, category_id: int | str) -> list[int]:
        """The ids of the tags that the rules list under `category_id`."""
        return list(self.rules.file.category_tags_pairs[str(category_id)])

    def get_category(self, category_id: int | str) -> Category:
        """The name, delimiters, successors and limit that the rules give `category_id`."""
        return self.rules.categories[str(category_id)]

    def get_special_mapping(self, token_id: int | str) -> dict[str, SpecialMapping]:
        """The tags that `token_id` enables and disables, by the category's id."""
        return self.rules.file.special_mapping[str(token_id)]

    def get_banned_tokens_mask(self, tokens: str | int | Sequence[str | int]) -> np.ndarray:
        """0 for `tokens`, which are names and ids. A name that is not a token bans nothing."""
        given = [tokens] if isinstance(tokens, str | int | np.integer) else tokens
        names, tags = self.rules.vocabulary.ids, self.rules.spellings
        ids = [
            names.get(each, tags.find(each)) if isinstance(each, str) else each for each in given
        ]
        mask = self.create_vocab_mask()
        mask[self._checked([id_ for id_ in ids if id_ is not None])] = 0
        return mask

    def convert_ids_to_category_ids(self, token_ids: int | Sequence[int]) -> np.ndarray:
        """The first category that lists each of `token_ids`, or 0 where none does."""
        return self._category_ids[self._checked(token_ids)]

    def get_next_tokens_mask(
        self, input_ids: Sequence[int], category_mask: CategoryMasks | None = None
    ) -> tuple[np.ndarray, CategoryMasks]:
        """The mask for the token after `input_ids`, and each category's enabled tags there.

        `category_mask` replaces the defaults, and is not changed. For speed, use `MaskBatch`.
        """
        rules = self.rules
        state = rules.states.after(input_ids)
        enabled = self.category_mask
        enabled.update(
            {key: np.array(mask, np.uint8) for key, mask in (category_mask or {}).items()}
        )
        for id_ in input_ids:
            for key, mapping in rules.file.special_mapping.get(str(int(id_)), {}).items():
                enabled[key][mapping.allow] = 1
                enabled[key][mapping.disallow] = 0

        position = state[layout.POSITION]
        if category_mask and (current := rules.compiled.category_at(position)) is not None:
            index = rules.compiled.tables.limits[position, layout.ENABLED_PLANE]
            plane, given = rules.states.plane(state, index), layout.pack(enabled[current])
            plane[:] = plane & given if index == layout.OPEN else given
        return rules.states.allowed(state), enabled

    @cached_property
    def _category_ids(self) -> np.ndarray:
        ids = np.zeros(self.rules.vocab_size, np.int32)
        for key, tags in reversed(self.rules.file.category_tags_pairs.items()):
            ids[tags] = int(key)
        return ids

    def _checked(self, token_ids: int | Sequence[int]) -> np.ndarray:
        ids = np.asarray(token_ids, np.int64)
        if (outside := ids[(ids < 0) | (ids >= self.rules.vocab_size)]).size:
            raise ValueError(
                f"Token id {outside[0]} is outside the {self.rules.vocab_size} tokens."
            )
        return ids
