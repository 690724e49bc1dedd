"""What Kimi's classes do to a chat in code."""

from tokendock.formats.families.kimi.k3 import KimiK3Chat
from tokendock.formats.families.kimi.k25 import KimiK25Chat

CHAT_FORMATS = {
    "kimi-k2.5": KimiK25Chat({"thinking": True}),
    "kimi-k2.6": KimiK25Chat({"thinking": True, "preserve_thinking": False}),
    "kimi-k3": KimiK3Chat(),
    "kimi-k3-july": KimiK3Chat(is_july=True),
}
