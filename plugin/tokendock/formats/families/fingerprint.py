"""A digest of a tokenizer's source and of every module that it imports, made without running it.

It ignores only what cannot change an id: comments, docstrings, layout, the annotations of
functions, the order of the opening imports, and those of them that nothing uses.
"""

import ast
import hashlib
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import takewhile
from typing import Any, NamedTuple

MAX_SOURCE_CHARACTERS = 2**20
_MAX_MODULES = 16

# Importing one of these changes nothing else.
_LIBRARIES = sys.stdlib_module_names | {
    *("transformers", "tokenizers", "tiktoken", "sentencepiece", "torch", "numpy", "regex")
}
_IMPORTS = (ast.Import, ast.ImportFrom)
_IGNORED_FIELDS = ("type_comment", "kind", "ctx")

Read = Callable[[str], str | None]
"""Gives the source of a module in the model's folder, or None if the folder has no such module."""


class _Module(NamedTuple):
    digest: str
    imported: tuple[str, ...]
    """A name that starts with a dot must be in the model's folder."""


def fingerprint(name: str, read: Read, *, without_chats: bool = False) -> str | None:
    """None if a module is absent, too long or not Python.

    `without_chats` leaves out `apply_chat_template`, and all that nothing else uses.
    """
    digests: dict[str, str] = {}
    wanted = [f".{name}"]
    for reference in wanted:
        module = reference.removeprefix(".")
        if module in digests or ((source := read(module)) is None and module == reference):
            continue
        found = source is not None and _module(source, without_chats and module == name)
        if not found or len(digests) == _MAX_MODULES:
            return None
        digests[module] = found.digest
        wanted += found.imported
    return _hashed(list(digests.values()))


def _hashed(data: Any) -> str:
    return hashlib.sha256(ascii(data).encode()).hexdigest()[:24]


@lru_cache(8)  # A load asks as it picks the mode, and again as that mode reads the files.
def _module(source: str, without_chats: bool) -> _Module | None:
    if len(source) > MAX_SOURCE_CHARACTERS:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):  # Such as for "\p" without an r.
            body = _Tidier().visit(ast.parse(source)).body
        body = _without_chats(body) if without_chats else body
        opening = list(takewhile(_is_plain_import, body))
        rest = body[len(opening) :]
        used = _names_in(rest)
        bindings = {
            name: origin
            for name, origin in _bindings(opening)
            if name.partition(".")[0] in used
            or (not without_chats and origin.partition(".")[0] not in _LIBRARIES)
        }
        later = (node for statement in rest for node in ast.walk(statement))
        origins = {*bindings.values(), *(origin for _, origin in _bindings(later))}
        digest = _hashed([sorted(bindings.items()), _as_data(rest)])
        return _Module(digest, tuple(sorted(set(map(_module_of, origins)) - _LIBRARIES)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


class _Tidier(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else node

    def visit_Pass(self, node: ast.Pass) -> None:
        return None

    def visit_arg(self, node: ast.arg) -> ast.AST:
        node.annotation = _if_it_acts(node.annotation)
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = _if_it_acts(node.returns)
        # transformers 4.45 made many classes take this keyword, which they then ignore.
        if node.name == "_pad" and "padding_side" not in _names_in(node.body):
            _drop_option(node.args, "padding_side")
        return self.generic_visit(node)


def _if_it_acts(annotation: ast.expr | None) -> ast.expr | None:
    parts = ast.walk(annotation) if annotation else ()
    return annotation if any(isinstance(p, ast.Call | ast.NamedExpr) for p in parts) else None


def _drop_option(signature: ast.arguments, name: str) -> None:
    for back in range(1, len(signature.defaults) + 1):
        if signature.args[-back].arg == name and isinstance(
            signature.defaults[-back], ast.Constant
        ):
            del signature.args[-back], signature.defaults[-back]
            return


def _without_chats(body: list[ast.stmt]) -> list[ast.stmt]:
    for node in body:
        if isinstance(node, ast.ClassDef):
            node.body = [m for m in node.body if getattr(m, "name", "") != "apply_chat_template"]
    # A statement that only defines names counts only if code that counts uses one of them.
    kept = [node for node in body if _names_defined_by(node) is None]
    while True:
        used = _names_in(kept)
        more = [n for n in body if n not in kept and used & (_names_defined_by(n) or set())]
        if not more:
            return [node for node in body if node in kept]
        kept += more


def _names_defined_by(node: ast.stmt) -> set[str] | None:
    if isinstance(node, ast.FunctionDef) and not node.decorator_list:
        return {node.name}
    statements = [part for part in ast.walk(node) if isinstance(part, ast.stmt)]
    if all(isinstance(each, ast.Try) or _is_plain_import(each) for each in statements):
        return {name.partition(".")[0] for name, _ in _bindings(statements)}
    return None


def _is_plain_import(node: ast.AST) -> bool:
    return isinstance(node, _IMPORTS) and node.names[0].name != "*"


def _bindings(nodes: Iterable[ast.AST]) -> Iterator[tuple[str, str]]:
    """Each name that the imports among `nodes` give, and the dotted name of what it stands for."""
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from ((alias.asname or alias.name, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = "." * node.level + (f"{node.module}." if node.module else "")
            yield from ((alias.asname or alias.name, package + alias.name) for alias in node.names)


def _module_of(origin: str) -> str:
    """`.helpers.clean` gives `.helpers`, and `os.path` gives `os`."""
    name = origin.lstrip(".")
    return origin.removesuffix(name) + name.partition(".")[0]


def _names_in(nodes: Iterable[ast.AST]) -> set[str]:
    return {part.id for node in nodes for part in ast.walk(node) if isinstance(part, ast.Name)}


def _as_data(node: Any) -> Any:
    """Unlike `ast.dump`, the same in every version of Python."""
    if isinstance(node, list):
        return [_as_data(item) for item in node]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):
        return ["f", *(_as_data(part) for part in node.values if getattr(part, "value", 0) != "")]
    if not isinstance(node, ast.AST):
        return node
    fields = (field for field in ast.iter_fields(node) if field[0] not in _IGNORED_FIELDS)
    return [type(node).__name__, *((k, _as_data(v)) for k, v in fields if v not in (None, []))]
