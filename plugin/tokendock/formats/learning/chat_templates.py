"""Templates that might write a class's chats."""

import json
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from tokendock.formats.families.records import template
from tokendock.formats.learning import corpus
from tokendock.formats.learning.witness import Witness
from tokendock.tokenizer.splitting import any_of

_CONTENTS = ("alpha", "bravo", "charlie", "delta", "echo", "foxtrot")
_FROM_TABLE = """\
{%- macro between(key) -%}
  {{ table[key] if key in table else raise_exception('The model has no such order of roles.') }}
{%- endmacro -%}
{%- for message in messages -%}
  {{ between(('' if loop.first else loop.previtem['role']) ~ '>' ~ message['role']) }}
  {{- message['content'] }}
{%- endfor -%}
{{ between(messages[-1]['role'] ~ ('>prompt' if add_generation_prompt else '>')) }}"""


def text_between_roles(
    witness: Witness, tokenizer: Any, orders: Any = corpus.ROLE_ORDERS
) -> dict[str, str]:
    """What the class writes between messages, by keys such as `>user` and `user>assistant`."""
    markers = any_of(token.content for token in tokenizer.added_tokens_decoder.values())
    adds_spaces = getattr(getattr(tokenizer, "codec", None), "strips_leading_space", False)
    table: dict[str, str] = {}
    for roles in orders:
        for prompt in (True, False):
            [ids] = witness.chat([corpus.chat(roles, _CONTENTS, prompt)])
            text = tokenizer.decode(ids or [])
            if adds_spaces:
                text = re.sub(f"({markers.pattern}) ", r"\1", text)
            if len(gaps := re.split("|".join(_CONTENTS), text)) == len(roles) + 1:
                keys = map(">".join, pairwise(["", *roles, "prompt" if prompt else ""]))
                table |= dict(zip(keys, gaps, strict=True))
    return table


def texts_after_a_reply(witness: Witness, tokenizer: Any) -> list[str]:
    """A model ends its reply with the first of one, as ChatGLM does with `<|observation|>`."""
    orders = [("user", "assistant", role, "user") for role in ("observation", "tool")]
    table = text_between_roles(witness, tokenizer, [("user", "assistant", "user"), *orders])
    return [text for key, text in table.items() if re.fullmatch("assistant>(?!prompt).+", key)]


def candidates(own: Any, table: dict[str, str]) -> Iterator[str]:
    """The likeliest come first."""
    refusing, trimming = template("no_tools"), template("trimmed")
    if isinstance(own, str):
        yield from (refusing + own, refusing + trimming + own)
    yield from map(template, ("chatglm2", "chatglm3", "glm4"))
    learnt = f"{{%- set table = {json.dumps(table, ensure_ascii=False)} -%}}\n{_FROM_TABLE}"
    yield from (refusing + learnt, refusing + trimming + learnt)
