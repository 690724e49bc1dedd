"""The engine renders a chat to a string, and encodes that string in a second call."""

from tokendock.tokenizer.rendered import Chat


class ChatText(str):
    """A rendered chat that still knows which special tokens a user typed.

    The engine passes nothing else from the one call to the other.
    """

    chat: Chat

    def __new__(cls, chat: Chat) -> "ChatText":
        self = super().__new__(cls, chat.text)
        self.chat = chat
        return self

    def __reduce__(self) -> tuple[type, tuple[Chat]]:
        return ChatText, (self.chat,)
