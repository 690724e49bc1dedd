"""A prompt's new tags, and the text that goes back into an image tool."""

from dataclasses import dataclass

from tokendock.dart import spelling
from tokendock.dart.pasted import ends_in_comment
from tokendock.dart.vocabulary import SEPARATOR


@dataclass(frozen=True)
class TagResult:
    index: int
    """The prompt's place in the input."""
    variation: int
    seed: int
    """As a request's own `seed`, it gives these tags again."""
    sections: dict[str, list[str]]
    """The prompt's tags, then the new ones."""
    generated: list[str]
    unknown: list[str]
    """Entries of the prompt that the model never saw."""
    finished: bool
    """False if `max_tokens` cut it short."""
    prompt: str
    """As it was typed."""
    leading: list[str]
    """The entries of the character and copyright fields that the prompt lacks."""

    def text(self, *, escape: bool = False, new_only: bool = False, one_line: bool = False) -> str:
        """The `leading` entries, the prompt untouched, and the new tags.

        Args:
            escape: Escapes the brackets of the tags that are added.
            new_only: Gives the new tags alone.
            one_line: Adds no line break, not even to end a `# comment`.
        """
        new = SEPARATOR.join(map(spelling.escape, self.generated) if escape else self.generated)
        if new_only:
            return new
        leading = [
            spelling.escape(entry) if escape and not spelling.may_have_emphasis(entry) else entry
            for entry in self.leading
        ]
        text = SEPARATOR.join([*leading, self.prompt] if self.prompt else leading)
        if not new:
            return text
        if ends_in_comment(text) and not one_line:
            return f"{text}\n{SEPARATOR}{new}"
        if not text.strip() or text.rstrip().endswith(","):
            return text + " " * text.endswith(",") + new
        return text + SEPARATOR + new
