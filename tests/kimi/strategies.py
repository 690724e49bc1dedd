"""Random chats and tool schemas, well formed and not."""

import json

from hypothesis import strategies as st

_WORDS = [
    "a",
    "Hi",
    " ",
    "\n",
    "\n\n",
    "é",
    "天气",
    '"',
    "&",
    "<",
    "[",
    "|>",
    "\\",
    "1",
    "\ud800",
    "//",
]
texts = st.lists(st.sampled_from(_WORDS), max_size=5).map("".join)
names = st.sampled_from(["a", "b", "get_x", 'q"&', "é", "type", "P"])
scalars = (
    st.none() | st.booleans() | st.integers(-2, 99) | st.sampled_from([0.5, 1e2, 1e22]) | texts
)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner, max_size=2),
    max_leaves=4,
)
_KINDS = st.sampled_from(["string", "number", "integer", "boolean", "null", "object", "array"])
_NOTES = {"description": texts | st.none(), "default": values}


def _keys(required, /, **optional):
    return st.fixed_dictionaries(required, optional=optional)


def _objects(inner):
    return _keys(
        {"type": st.just("object")},
        properties=st.dictionaries(names, inner, max_size=3),
        required=st.lists(names, max_size=2),
        additionalProperties=inner,
        **{"$defs": st.dictionaries(st.sampled_from("PQ"), inner, max_size=2)},
        **_NOTES,
    )


_BOUNDS = dict.fromkeys(["minimum", "maximum", "minLength", "maxLength", "maxItems"], scalars)
_REFERENCES = st.sampled_from(["#", "#", "#/$defs/P", "#/$defs/x/P", "#/definitions/P"])
_leaves = st.one_of(
    _keys({"type": _KINDS}, pattern=texts, **_BOUNDS, **_NOTES),
    _keys({"type": _KINDS}, **_NOTES),
    _keys({"type": st.lists(_KINDS, max_size=3)}, **_NOTES),
    _keys({"enum": st.lists(scalars, max_size=3)}, type=_KINDS | st.lists(_KINDS, max_size=2)),
    _keys({"$ref": _REFERENCES}, **_NOTES),
    st.sampled_from([True, False, {}, {"const": 1}]),
)
schemas = st.recursive(
    _leaves,
    lambda inner: st.one_of(
        _objects(inner),
        _keys({"type": st.just("array"), "items": inner}, minItems=scalars, **_NOTES),
        _keys({"anyOf": st.lists(inner, max_size=2)}, **_NOTES),
    ),
    max_leaves=5,
)
# One keyword of a schema holds something else than it should.
_KEYWORDS = ["type", "items", "properties", "required", "additionalProperties", "description"]
_spoilt = st.builds(
    lambda schema, key, value: schema | {key: value},
    _objects(schemas),
    st.sampled_from([*_KEYWORDS, "$defs", "enum", "anyOf", "$ref"]),
    values,
)
parameters = _objects(schemas) | _objects(_spoilt) | _spoilt
_functions = _keys({"name": names}, description=texts | st.none(), parameters=parameters)
tools = st.lists(
    _keys({"type": st.sampled_from(["function"] * 9 + ["_plugin"]), "function": _functions}),
    max_size=2,
)

_objects_as_text = st.builds(
    lambda value, indent, cut, tail: json.dumps(value, indent=indent)[:cut] + tail,
    st.dictionaries(names, values, max_size=3),
    st.sampled_from([None, 1]),
    st.sampled_from([None, None, None, -1, 5]),
    st.sampled_from(["", "", " ", "x", ",}"]),
)
_ODD_ARGUMENTS = [
    "",
    " ",
    "[1]",
    '{"a": 1e2, "a": [1,2]}',
    '{"a": "\n"}',
    "{1: 2}",
    '{"a" 1}',
    None,
]
_arguments = st.dictionaries(names, values, max_size=3) | _objects_as_text
_ids = st.sampled_from(["c0", "c1", "functions.a:0"])
_called = _keys({"name": names, "arguments": _arguments | st.sampled_from(_ODD_ARGUMENTS)})
_calls = st.lists(_keys({"id": _ids, "type": st.just("function"), "function": _called}), max_size=3)
_parts = _keys({"type": st.just("text"), "text": texts}) | st.sampled_from(
    [{"type": "image"}, {"type": "image_url", "image_url": {"url": "x"}}, {"type": "video"}]
)
_contents = texts | st.none() | st.lists(_parts, max_size=3)
_reasoning = dict.fromkeys(["reasoning", "reasoning_content", "thinking"], texts | st.none())
_replies = _keys({"role": st.just("assistant")}, content=_contents, tool_calls=_calls, **_reasoning)
_results = _keys({"role": st.just("tool"), "content": _contents}, tool_call_id=_ids, name=names)
_roles = st.sampled_from(["user"] * 6 + ["system"] * 3 + ["developer"])
_others = _keys({"role": _roles, "content": _contents}, name=names | st.none())
_new_tools = _keys({"role": st.just("system"), "tools": tools}, content=texts)
_turns = st.one_of(
    st.tuples(_others),
    st.tuples(_others, _replies),
    st.tuples(_replies, _results, _results),
    st.tuples(_replies, _results),
    st.tuples(_new_tools),
)
messages = st.lists(_turns, min_size=1, max_size=3).map(lambda turns: [*sum(turns, ())])

_formats = st.sampled_from(["json_object", {"type": "json_object"}, {"type": "text"}]) | _keys(
    {"type": st.just("json_schema")}, json_schema=_keys({"name": names}, schema=schemas)
)
options = _keys(
    {},
    tools=tools,
    add_generation_prompt=st.booleans(),
    thinking=st.sampled_from([True, False, None]),
    preserve_thinking=st.sampled_from([True, False, None]),
    thinking_effort=st.sampled_from(["low", "high", "max", "max", None, "medium"]),
    tool_choice=st.sampled_from(["auto", "none", "required", {"type": "function"}]),
    response_format=_formats,
)
