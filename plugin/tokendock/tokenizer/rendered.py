"""A rendered chat, in the three forms that say which of its tokens are structure."""

from typing import NamedTuple


class MarkedChat(NamedTuple):
    """What a template gives."""

    text: str
    markers: str
    """The same text, with each control token that a user typed misspelt."""


class Markup(NamedTuple):
    """A segment whose added tokens become ids."""

    text: str


Segment = str | Markup


class SegmentedChat(NamedTuple):
    """Each segment is encoded apart. A plain string gives no added token, whatever it spells."""

    segments: list[Segment]

    @property
    def text(self) -> str:
        return "".join(each if isinstance(each, str) else each.text for each in self.segments)


class EncodedChat(NamedTuple):
    """What a model's own class gives, where nothing is known of how it got the ids."""

    text: str
    ids: list[int]


Chat = MarkedChat | SegmentedChat | EncodedChat
