"""Tools as the TypeScript declarations on which Kimi K2.5 and K2.6 were trained.

The oddities are the model's: `True` in an enum, or `interface` before a type that is no object.
"""

import json
from typing import Any

_STEP = "  "
_NUMBER_BOUNDS = ("maximum", "minimum")
_BOUNDS = {
    "string": ("maxLength", "minLength", "pattern"),
    "number": _NUMBER_BOUNDS,
    "integer": _NUMBER_BOUNDS,
    "array": ("maxItems", "minItems"),
}
_IN_A_UNION = {name: name for name in ("string", "number", "boolean", "null")}
_IN_A_UNION |= {"integer": "number", "object": "{}", "array": "Array<any>"}
_ENUM_MEMBERS: dict[str, Any] = {
    "string": str,
    "number": (int, float),
    "integer": int,
    "boolean": bool,
}
_ROOT = "parameters"


def declare_tools(tools: Any) -> str | None:
    """None if a schema has no such form, as with `oneOf`. The model then reads them all as JSON."""
    try:
        functions = (tool.get("function") for tool in tools if tool.get("type") == "function")
        declarations = [_Function().declare(function) + "\n" for function in functions if function]
    except (ValueError, TypeError, KeyError, AttributeError):
        return None
    body = "".join(declarations)
    return body and f"# Tools\n\n## functions\nnamespace functions {{\n{body}}}\n"


def _comment(text: Any, indent: str = "") -> str:
    """Whole lines, or nothing."""
    lines = text.split("\n") if text else ()
    return "".join(f"{indent}// {line}\n" if line else "\n" for line in lines)


def _notes(schema: Any, indent: str) -> str:
    if isinstance(schema, bool):
        return ""
    kind = None if schema.keys() & {"$ref", "anyOf", "enum"} else schema.get("type")
    keys = _BOUNDS.get(kind, ()) if isinstance(kind, str) else ()
    bounds = ", ".join(f"{key}: {schema[key]}" for key in keys if key in schema)
    return _comment(schema.get("description"), indent) + (bounds and f"{indent}// {bounds}\n")


def _braces(members: list[str], indent: str) -> str:
    return "{\n" + ",\n".join(members) + f"\n{indent}}}" if members else "{}"


def _enum(schema: dict[str, Any]) -> str:
    kind = schema.get("type")
    if isinstance(kind, list):
        kinds = list(kind)
        if len(kinds) == 2:
            kinds.remove("null")
        [kind] = kinds
    members = _ENUM_MEMBERS.get(kind, object) if isinstance(kind, str) else object
    if not all(value is None or isinstance(value, members) for value in schema["enum"]):
        raise ValueError("An enum's value is not of its type.")
    return " | ".join(
        f'"{each}"' if isinstance(each, str) else str(each) for each in schema["enum"]
    )


class _Function:
    """One declaration. A reference can name only a definition that came before it."""

    def __init__(self) -> None:
        self._definitions: dict[str, Any] = {}
        self._refers_to_root = False

    def declare(self, function: dict[str, Any]) -> str:
        schema = function.get("parameters") or {}
        fields, others = self._members(schema, _STEP)
        lines = []
        if self._refers_to_root:
            lines.append(f"interface {_ROOT} {_braces(list(fields.values()), '')}\n")
        argument = _ROOT if self._refers_to_root else self._object(schema, fields, others, "")
        for name, definition in list(self._definitions.items()):
            comment = _comment(definition.get("description"))
            lines.append(f"{comment}interface {name} {self._type(definition, '')}\n")
        lines.append(_comment(function.get("description")))
        return "".join(lines) + f"type {function.get('name', 'function')} = (_: {argument}) => any;"

    def _members(self, schema: dict[str, Any], indent: str) -> tuple[dict[str, str], Any]:
        """Each property's lines, and the type of any further property."""
        self._definitions.update((schema.get("$defs") or {}).items())
        others = schema.get("additionalProperties")
        if isinstance(others, dict):
            others = [self._type(others, indent)]
        elif others is not None:
            others = ["any" if others else "never"] if isinstance(others, bool) else []
        required = set(schema.get("required", ())) if "properties" in schema else set()
        fields = {
            name: self._field(f"{name}" if name in required else f"{name}?", member, indent)
            for name, member in schema.get("properties", {}).items()
        }
        return fields, others

    def _field(self, label: str, schema: Any, indent: str) -> str:
        lines = _notes(schema, indent)
        if isinstance(schema, dict) and (default := schema.get("default")) is not None:
            is_number = isinstance(default, int | float)
            shown = repr(default) if is_number else json.dumps(default, ensure_ascii=False)
            lines += f"{indent}// Default: {shown}\n"
        return f"{lines}{indent}{label}: {self._type(schema, indent)}"

    def _object(self, schema: dict[str, Any], fields: dict[str, str], others: Any, at: str) -> str:
        required = set(schema.get("required", ())) if fields else set()
        members = [fields[name] for name in sorted(fields, key=lambda n: (n not in required, n))]
        if others is not None:
            [kind] = others  # It is empty where additionalProperties is no schema.
            members.append(f"{at}{_STEP}[k: string]: {kind}")
        return _braces(members, at)

    def _type(self, schema: Any, indent: str) -> str:
        if isinstance(schema, bool) or schema == {}:
            return "null" if schema is False else "any"
        if "$ref" in schema.keys():  # noqa: SIM118  A list or a string is no schema.
            return self._reference(schema["$ref"])
        if "anyOf" in schema:
            return " | ".join([self._type(each, indent) for each in schema["anyOf"]])
        if "enum" in schema:
            return _enum(schema)
        kind = schema["type"]
        if isinstance(kind, list):
            return " | ".join(_IN_A_UNION[each] for each in kind)
        if kind == "object":
            return self._object(schema, *self._members(schema, indent + _STEP), indent)
        if kind == "array":
            return self._array(schema.get("items") or True, indent)
        return "number" if kind == "integer" else kind

    def _array(self, items: Any, indent: str) -> str:
        if notes := _notes(items, inner := indent + _STEP):
            return f"Array<\n{notes}{inner}" + self._type(items, inner) + f"\n{indent}>"
        return f"Array<{self._type(items, indent)}>"

    def _reference(self, target: str) -> str:
        if target == "#":
            self._refers_to_root = True
            return _ROOT
        name = target.rpartition("/")[2]
        if not (target.startswith("#/$defs/") and isinstance(self._definitions.get(name), dict)):
            raise ValueError(f"{target} names no definition.")
        return name
