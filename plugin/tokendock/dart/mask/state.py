"""Makes the state row that a request starts with."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from tokendock.dart.categories import CategorizedTags
from tokendock.dart.mask import cpu, layout
from tokendock.dart.mask.compiler import Compiled
from tokendock.dart.options import MAX_GROUP_MEMBERS, MAX_MATCHING_WORK, DartOptions, OptionError
from tokendock.dart.patterns import Match, PatternIndex

CACHED_PATTERN_LISTS = 256
CACHED_LONG_LISTS = 4
LONG_LIST = 256  # Patterns. A cached list stays in memory, so few longer ones are kept.

History = Sequence[int] | np.ndarray


class StateFactory:
    def __init__(self, rules: CategorizedTags, compiled: Compiled, patterns: PatternIndex) -> None:
        self._rules = rules
        self._compiled = compiled
        self.members_at = layout.COUNTERS + compiled.planes.size
        self.row_size = self.members_at + MAX_GROUP_MEMBERS
        self._blank = np.zeros(self.row_size, np.int32)
        self._blank[[layout.MAX_TAGS, layout.FINISH_AT]] = layout.UNLIMITED
        self._blank[layout.COUNTERS : self.members_at] = compiled.planes.ravel()
        self._most_work = max(MAX_MATCHING_WORK, 7 * rules.vocab_size)
        match = partial(patterns.match_within, most_work=self._most_work)
        self._match_short = lru_cache(CACHED_PATTERN_LISTS)(match)
        self._match_long = lru_cache(CACHED_LONG_LISTS)(match)

    def warm_up(self) -> None:
        """Builds the tables for patterns and compiles the kernels, so that no request waits."""
        self.allowed(self.after([], DartOptions(ban="*a, (no such tag), No_such_tag")))

    def new(self, options: DartOptions | None = None, prompt_length: int = 0) -> np.ndarray:
        """A state that has seen no token. Raises ValueError for options that these rules refuse."""
        state = self._blank.copy()
        state[layout.PROMPT_LENGTH] = prompt_length
        if options is not None:
            self._add_options(state, options)
        return state

    def for_request(self, options: DartOptions) -> np.ndarray:
        """Like `new`, but an `allow` that leaves no tag is taken for the user's mistake."""
        state = self.new(options)
        if options.allow is not None:
            general = self._rules.listed[self._rules.key_of("general") or ""]
            if not (self.plane(state, layout.ALLOWED) & layout.pack(general)).any():
                raise OptionError("allow", "matches no general tag of this model")
        return state

    def after(
        self, history: History, options: DartOptions | None = None, prompt_length: int | None = None
    ) -> np.ndarray:
        """The state after a history, all of which is prompt unless `prompt_length` says less."""
        state = self.new(options, len(history) if prompt_length is None else prompt_length)
        self.advance(state, history)
        return state

    def advance(self, state: np.ndarray, history: History) -> None:
        tokens = np.array(history, np.int64)
        if tokens.ndim != 1:
            raise ValueError(f"A history is one list of token ids, not of shape {tokens.shape}.")
        if len(tokens) and tokens.min() < 0:
            raise ValueError(f"Token id {tokens.min()} is negative.")
        cpu.advance(self._compiled.tables, state, tokens)

    def fixed(self, position: int) -> np.ndarray:
        """A state that no token moves: UNMASKED, FINISH or ANY_TAG."""
        state = self.new()
        state[layout.POSITION] = position
        return state

    def choosing(self, tags: np.ndarray, prompt_length: int) -> np.ndarray:
        """A state that generates one of `tags`, whatever the rules say, and then EOS."""
        state = self.fixed(layout.ANY_TAG)
        flags = np.zeros(self._rules.vocab_size, bool)
        flags[tags] = True
        self.plane(state, layout.OPEN)[:] &= layout.pack(flags)
        state[[layout.LENGTH, layout.PROMPT_LENGTH]] = prompt_length
        state[layout.FINISH_AT] = prompt_length + 1
        return state

    def allowed(self, state: np.ndarray) -> np.ndarray:
        """One uint8 flag for each token."""
        words = np.empty(self._compiled.words, np.int32)
        cpu.fill(self._compiled.tables, state, words)
        return layout.unpack(words, self._rules.vocab_size)

    def plane(self, state: np.ndarray, index: int) -> np.ndarray:
        words = self._compiled.words
        return state[layout.COUNTERS + index * words :][:words]

    def match(self, patterns: tuple[str, ...]) -> Match:
        """Cached, so the caller must not change it."""
        return (self._match_long if len(patterns) > LONG_LIST else self._match_short)(patterns)

    def _add_options(self, state: np.ndarray, options: DartOptions) -> None:
        for field in ("allow", "min_tags", "max_tags"):
            if getattr(options, field) is not None and self._rules.key_of("general") is None:
                raise OptionError(field, "is for the general section, which this model lacks")
        work = 0

        def bits_of(field: str, patterns: tuple[str, ...]) -> np.ndarray:
            nonlocal work
            found = self.match(patterns)
            if (work := work + found.work) > self._most_work:
                raise OptionError(
                    field,
                    "would take too long to match. Use fewer broad wildcards such as *a*e*, and "
                    "fewer tags in emphasis brackets",
                )
            return found.bits

        if options.ban:
            self.plane(state, layout.OPEN)[:] &= ~bits_of("ban", options.ban)
        if options.allow is not None:
            self.plane(state, layout.ALLOWED)[:] = bits_of("allow", options.allow)
            state[layout.ALLOW_PLANE] = layout.ALLOWED
        if options.min_tags is not None:
            state[layout.MIN_TAGS] = options.min_tags
        if options.max_tags is not None:
            state[layout.MAX_TAGS] = options.max_tags
        for group, patterns in enumerate(options.one_of):
            flags = layout.unpack(bits_of("one_of", patterns), self._rules.vocab_size)
            tags = np.flatnonzero(flags.view(bool))
            free = state[self.members_at + state[layout.MEMBER_COUNT] :]
            if len(tags) > len(free):
                raise OptionError(
                    "one_of", f"matches more than the limit of {MAX_GROUP_MEMBERS:,} tags in all"
                )
            free[: len(tags)] = tags << layout.GROUP_BITS | group
            state[layout.MEMBER_COUNT] += len(tags)
