"""Imports point one way, with no circles."""

import ast
import graphlib
from pathlib import Path

import tokendock

PACKAGE = Path(tokendock.__file__).parent
LAYERS = [
    ["errors", "csv_files", "text_files", "compiling", "writing"],
    ["portable_cpu"],
    ["tokenizer"],
    ["dart"],
    ["formats"],
    ["engines"],
    ["offline", "check", "convert"],
    ["demo"],
    ["cli"],
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
    if path != PACKAGE / "__init__.py"
}


def imports_of(path):
    """Late imports count, and so do those for annotations."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("tokendock."):
            module = node.module.removeprefix("tokendock.")
            for alias in node.names:
                yield f"{module}.{alias.name}" if f"{module}.{alias.name}" in MODULES else module


GRAPH = {name: set(imports_of(path)) for name, path in MODULES.items()}


def test_no_layer_imports_one_above_it():
    upwards = [
        (module, imported)
        for module, imports in GRAPH.items()
        for imported in imports
        if LEVEL[imported.partition(".")[0]] > LEVEL[module.partition(".")[0]]
    ]
    assert upwards == []


def test_there_is_no_circle():
    assert set(graphlib.TopologicalSorter(GRAPH).static_order()) == set(MODULES)
