"""Makes a row of values that have names, as a table's and JSON's do."""

from collections.abc import Mapping
from typing import Any

from tokendock.offline.fields import Schema
from tokendock.offline.row import Row


def named_row(line: int, values: Mapping[str, Any], schema: Schema) -> Row:
    """Raises ValueError if the names leave a doubt."""
    row = Row(line, schema.fields(values), others=dict(values))
    for key, field in schema.columns(values).items():
        if field == "id":
            row.id = row.others.pop(key)
        elif field == schema.main and isinstance(values[key], str):
            del row.others[key]  # Each result holds the text that it came from.
    return row
