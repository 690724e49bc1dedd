"""The texts and chats on which two tokenizers must agree. The same every time."""

import random
import string
import unicodedata
from collections.abc import Sequence
from itertools import product
from typing import Any

SENTENCES = (
    "The quick brown fox doesn't jump over 1,234.56 lazy dogs!",
    "I'M sure THEY'LL say it's philosophy, people.",
    "Größere Bäume wachsen langsam, n'est-ce pas? ¿Qué año?",
    "Съешь ещё этих мягких булок. ΟΔΟΣ και οδός. İstanbul'da",
    "今日は天気がいいので、散歩に行きます。ｶﾀｶﾅ",
    "我们明天一起去图书馆，好吗？繁體中文：𠮷",
    "한국어와 中文 함께 씁니다.",
    "Tiếng Việt có rất nhiều dấu thanh.",
    "مرحبا بالعالم ٣٤٥٦ שלום עולם",
    "नमस्ते दुनिया। வணக்கம் สวัสดีครับ ສະບາຍດີ",
    "ᠮᠣᠩᠭ\u180eᠣᠯ ሰላም გამარჯობა Բարեւ བོད་",
    "ｆｕｌｌ ﬁ ½ Ⅷ ǅ ² Å ™ …",
    "👩‍👩‍👧 🇯🇵 🙂\ufe0f \ufffd",
    '{"a": "b c", "d": [1, -2.5e10], "e": null}',
    "def f(x):\n    return x**2  # camelCaseHTTP snake_case\n\n\tpass\r\n",
    '<p class="x">a &amp; b</p><img/> https://example.com/a?b=1#c',
    "1234567890123 3.14159 $100 2024-02-29 12:30:45",
    "▁a ▁ Ġb Ċ <0x41> \\n",
)
SPACES = (" ", "  ", "\n", "\n\n", "\t", "\r\n", "\u00a0", "\u3000", "\u2028", "\x85", "\x1c", "\0")
TOOL = {
    "type": "function",
    "function": {
        "name": "weather",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
        "description": "Gives the 天气.",
    },
}
ROLE_ORDERS = (
    ("user",),
    ("system", "user"),
    ("user", "assistant", "user"),
    ("system", "user", "assistant", "user", "assistant", "user"),
    ("user", "assistant"),
    ("user", "user"),
)
_MARKERS_IN_EVERY_PLACE = 24
_BLOCKS = [(0x20, 0x24F), (0x300, 0x6FF), (0x900, 0xEFF), (0x1AB0, 0x27FF), (0x3000, 0xD7A3)]
_BLOCKS += [(0xF900, 0xFFFD), (0x10000, 0x11FFF), (0x1D400, 0x1FAFF)]


def plain_texts(words: Sequence[str] = ()) -> list[str]:
    """`words` are tokens of the vocabulary, as text."""
    rng = random.Random(0)
    forms = [unicodedata.normalize("NFD", text) for text in SENTENCES]
    texts = ["", *SENTENCES, *forms, *map(str.upper, SENTENCES), *string.printable]
    for first, second in product(SPACES, repeat=2):
        texts += [first + second, f"{first}a{second}", f"a.{first}{second}B"]
    texts += [piece * count for piece in (" ", "\n", "7", "a", "-", "中") for count in range(2, 40)]

    def fragment() -> str:
        sentence, start = rng.choice([*SENTENCES, *forms]), rng.randrange(30)
        return rng.choice(
            [
                sentence[start : start + rng.randint(1, 30)],
                rng.choice(SPACES),
                "".join(chr(rng.randint(*rng.choice(_BLOCKS))) for _ in range(rng.randint(1, 4))),
                "".join(rng.choices(words or string.punctuation, k=4)),
            ]
        )

    return texts + ["".join(fragment() for _ in range(rng.randint(1, 8))) for _ in range(2000)]


def marker_texts(markers: Sequence[str]) -> list[str]:
    rng = random.Random(0)
    texts = [text for marker in markers for text in (marker, f"a{marker} b")]
    chosen = rng.sample(list(markers), min(len(markers), _MARKERS_IN_EVERY_PLACE))
    sides = ("", " ", "  ", "a", "a ", " a", "\n", "é")
    for marker in dict.fromkeys([*markers[:8], *chosen]):
        texts += [left + marker + right for left, right in product(sides, repeat=2)]
        wide = "".join(chr(ord(c) + 0xFEE0) if "!" <= c <= "~" else c for c in marker)
        texts += [marker[:-1], marker[1:], marker.swapcase(), marker + "\u0338", wide]
    for _ in range(300 if markers else 0):
        texts.append("".join(rng.choices([*markers[:8], *chosen, *sides * 4], k=rng.randint(2, 6))))
    return texts


def long_texts(markers: Sequence[str]) -> list[str]:
    """Classes cut long texts to spare their library. A cut shows only if it falls in a token."""
    units = ("7", "hello,world;", "天气很好，", " ", "\n")
    runs = ["x" * lead + unit * (60_000 // len(unit)) for unit in units for lead in (0, 1)]
    marked = [
        ("hello,world;" * 1500 + marker) * 3
        for marker in dict.fromkeys([*markers[:2], *markers[-1:]])
    ]
    prose = ["x" * lead + "international " * 75_000 for lead in (0, 3)]
    return [*runs, *marked, *prose, " ".join(SENTENCES * 10)]


def chat(roles: Sequence[str], contents: Sequence[str], prompt: bool = True) -> dict[str, Any]:
    messages = [
        {"role": role, "content": text} for role, text in zip(roles, contents, strict=False)
    ]
    return {"conversation": messages, "add_generation_prompt": prompt}


def chats(markers: Sequence[str]) -> list[dict[str, Any]]:
    """No message holds a marker, since there a typed one stays text whatever the class does."""
    rng = random.Random(0)
    edges = ["", *(text for space in SPACES[:6] for text in (f"{space}a", f"a{space}", space))]
    contents = [text for text in (*SENTENCES, *edges) if not any(map(text.__contains__, markers))]
    found = [chat(["user"], [text]) for text in contents]
    for roles, prompt in product(ROLE_ORDERS, [True] * 20 + [False] * 5):
        found.append(chat(roles, rng.choices(contents, k=len(roles)), prompt))
    called = {"name": "weather", "arguments": {"city": "Oslo"}}
    history = chat(["user", "assistant", "tool"], ["Hi", "Wait.", "Rain."])
    history["conversation"][1]["tool_calls"] = [{"id": "a", "type": "function", "function": called}]
    history["conversation"][2]["tool_call_id"] = "a"
    with_tools = [history, *(chat(roles, ["Hi"] * 6) for roles in ROLE_ORDERS[:3])]
    return found + [each | {"tools": [TOOL]} for each in with_tools]
