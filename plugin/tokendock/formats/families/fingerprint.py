"""A digest of what a tokenizer's source does, made without running it.

Two files get the same digest if they differ only in ways that cannot change an id: comments,
docstrings, layout, annotations, imports of well-known libraries, logging, the names of local
variables, padding and saving, and public helpers that nothing calls.
"""

import ast
import hashlib
import sys
import warnings
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from transformers import PreTrainedTokenizer, PreTrainedTokenizerFast

MAX_SOURCE_CHARACTERS = 2**20

_LIBRARIES = sys.stdlib_module_names | {
    *("transformers", "tokenizers", "tiktoken", "sentencepiece", "torch", "numpy", "regex"),
    *("jsonschema", "datamodel_code_generator", "typing_extensions"),
}
_NO_BEARING_ON_IDS = frozenset(
    {"_pad", "save_vocabulary", "get_special_tokens_mask", "create_token_type_ids_from_sequences"}
    | {"can_save_slow_tokenizer", "__getstate__", "__setstate__", "__repr__"}
)
# What a chat calls, and what only some versions of transformers call.
_CALLED_FROM_OUTSIDE = frozenset(
    {"build_chat_input", "build_prompt", "build_inputs_with_special_tokens", "prepare_for_model"}
    | {"encode_plus", "batch_encode_plus", "prepare_for_tokenization", "clean_up_tokenization"}
    | {"update_post_processor", "default_chat_template", "truncate_sequences"}
    | {
        f"{role}_token{ending}"
        for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
        for ending in ("", "_id")
    }
    | {"all_special_tokens", "all_special_ids", "all_special_tokens_extended"}
    | {"additional_special_tokens", "sanitize_special_tokens"}
)
_IGNORED_FIELDS = ("annotation", "returns", "type_comment", "type_params", "kind", "ctx")
_EFFECTS = (ast.Call, ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await)


@lru_cache(4)  # A load asks as it picks the mode, and again as that mode reads the files.
def fingerprint(source: str) -> str | None:
    """None if `source` is too long, or is not Python."""
    if len(source) > MAX_SOURCE_CHARACTERS:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):  # Such as for "\p" without an r.
            tree = _Tidier().visit(ast.parse(source))
        _drop_unused_functions(tree)
        _number_locals(tree)
        return hashlib.sha256(repr(_as_data(tree)).encode()).hexdigest()[:24]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


class _Tidier(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        match node.value:
            case ast.Constant():
                return None
            case ast.Call(
                func=ast.Attribute(value=ast.Name(id="logger" | "warnings")) | ast.Name(id="print")
            ) if not any(isinstance(part, _EFFECTS) for part in list(ast.walk(node.value))[1:]):
                return None
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.AST | None:
        makers = ("logging.get_logger", "logging.getLogger", "getLogger")
        is_logger = ast.unparse(node) in [f"logger = {maker}(__name__)" for maker in makers]
        return None if is_logger else node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST | None:
        return node.value and ast.Assign([node.target], node.value)

    def visit_Pass(self, node: ast.Pass) -> None:
        return None

    def visit_If(self, node: ast.If) -> ast.AST | None:
        never_runs = ast.unparse(node.test) in ("__name__ == '__main__'", "TYPE_CHECKING")
        return None if never_runs and not node.orelse else self.generic_visit(node)

    def visit_Import(self, node: ast.Import) -> ast.AST | None:
        node.names = [
            alias
            for alias in node.names
            if alias.asname or alias.name.partition(".")[0] not in _LIBRARIES
        ]
        return node if node.names else None

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST | None:
        if not node.level and str(node.module).partition(".")[0] in _LIBRARIES:
            node.names = [alias for alias in node.names if alias.asname or alias.name == "*"]
        return node if node.names else None


def _functions(tree: ast.Module) -> Iterator[tuple[list[ast.stmt], ast.FunctionDef]]:
    """The functions of the module and of its classes, each with the body that holds it."""
    for body in [tree.body, *(node.body for node in tree.body if isinstance(node, ast.ClassDef))]:
        yield from [(body, node) for node in body if isinstance(node, ast.FunctionDef)]


def _drop_unused_functions(tree: ast.Module) -> None:
    inherited = {*dir(PreTrainedTokenizer), *dir(PreTrainedTokenizerFast), *_CALLED_FROM_OUTSIDE}
    while True:
        mentioned = {getattr(node, key, None) for node in ast.walk(tree) for key in ("id", "attr")}

        def is_unused(function: ast.FunctionDef) -> bool:
            name, decorators = function.name, set(map(ast.unparse, function.decorator_list))
            if name in mentioned or not decorators <= {"property", "staticmethod", "classmethod"}:  # noqa: B023
                return False
            return name in _NO_BEARING_ON_IDS or not (name.startswith("_") or name in inherited)

        unused = [(body, function) for body, function in _functions(tree) if is_unused(function)]
        if not unused:
            return
        for body, function in unused:
            body.remove(function)


def _number_locals(tree: ast.Module) -> None:
    """Leaves alone a name that also means something else, since renaming could join the two."""
    shared = {name.id for name in _module_level_names(tree)}
    for _, function in _functions(tree):
        nodes = list(ast.walk(function))
        kept = shared | {node.arg for node in nodes if isinstance(node, ast.arg)}
        kept |= {
            name for n in nodes if isinstance(n, ast.Global | ast.Nonlocal) for name in n.names
        }
        names = [node for node in nodes if isinstance(node, ast.Name)]
        stored = (name.id for name in names if isinstance(name.ctx, ast.Store))
        numbers = {old: f"#{place}" for place, old in enumerate(dict.fromkeys(stored))}
        for name in names:
            name.id = name.id if name.id in kept else numbers.get(name.id, name.id)


def _module_level_names(tree: ast.Module) -> Iterator[ast.Name]:
    for statement in tree.body:
        if isinstance(statement, ast.Assign):
            yield from (target for target in statement.targets if isinstance(target, ast.Name))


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
