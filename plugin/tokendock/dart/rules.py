"""A model's tag rules, with everything that is derived from them."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tokendock.dart.categories import CategorizedTags
from tokendock.dart.rule_files import read_rule_file
from tokendock.dart.vocabulary import Vocabulary

if TYPE_CHECKING:
    from tokendock.dart.mask.compiler import Compiled
    from tokendock.dart.mask.state import StateFactory
    from tokendock.dart.patterns import PatternIndex


class DartRules(CategorizedTags):
    """A model's tag rules, as in `tokenizer.rules`. Read-only, and shared by every request."""

    @classmethod
    def from_file(cls, path: str | Path, vocabulary: Vocabulary) -> "DartRules":
        """Reads the rule file at `path`, and checks it against `vocabulary`."""
        return cls(vocabulary, read_rule_file(Path(path), vocabulary))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.vocabulary, self.file)

    def __deepcopy__(self, memo: dict[int, Any]) -> "DartRules":
        return self

    def matches_nothing(self, pattern: str) -> bool:
        """Whether `pattern`, as an option takes it, stands for no tag."""
        if "*" not in pattern and not pattern.startswith("@"):
            return self.spellings.find(pattern) is None
        return not self.patterns.match([pattern]).any()

    # The rest import numba, which a process that only tokenizes should not wait for.

    @cached_property
    def patterns(self) -> "PatternIndex":
        from tokendock.dart.patterns import PatternIndex

        return PatternIndex(self.spellings, self.vocab_size)

    @cached_property
    def compiled(self) -> "Compiled":
        from tokendock.dart.mask.compiler import compile_rules

        return compile_rules(self)

    @cached_property
    def states(self) -> "StateFactory":
        from tokendock.dart.mask.state import StateFactory

        return StateFactory(self, self.compiled, self.patterns)
