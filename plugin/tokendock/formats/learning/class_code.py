"""What a live class's own code holds and does: its constants, and the branches that texts take.

Like `witness.py`, it also runs under the class's own Python, and so imports nothing of tokendock.
"""

from __future__ import annotations

import dis
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

_SEARCH_DEPTH = 4
_LARGEST_TABLE = 1000  # A larger one is a vocabulary.
_MOST_LIMITS = 32  # More numbers than this in one table are ids.
_STEPS_TO_WATCH = 3_000_000
_LONGEST_TOKEN = 300


def own_scopes(tokenizer: Any) -> list[dict[str, Any]]:
    """The globals of each module of the model's own code."""
    classes = [
        cls
        for cls in type(tokenizer).__mro__
        if cls.__module__.partition(".")[0] not in ("transformers", "builtins")
    ]
    methods = (each for cls in classes for each in vars(cls).values())
    scopes = [each.__globals__ for each in methods if isinstance(each, FunctionType)]
    packages = {cls.__module__.rpartition(".")[0] for cls in classes} - {""}
    modules = list(sys.modules.items())
    scopes += [vars(module) for name, module in modules if name.rpartition(".")[0] in packages]
    return list({id(scope): scope for scope in scopes}.values())


def constants(tokenizer: Any) -> list[str | int]:
    """The strings, patterns and whole numbers in the class's code, and in what it has made."""
    scopes = own_scopes(tokenizer)
    names = {scope.get("__name__") for scope in scopes}
    found: dict[str | int, None] = {}

    def visit(value: Any, depth: int) -> None:
        if isinstance(value, bytes):
            value = value.decode(errors="ignore")
        if type(value) in (str, int):
            found[value] = None
        elif isinstance(value, CodeType):
            for each in value.co_consts:
                visit(each, depth)
        elif depth and not isinstance(value, ModuleType):
            for each in _held_by(value, names):
                visit(each, depth - 1)

    for scope in scopes:
        visit([value for name, value in scope.items() if not name.startswith("__")], _SEARCH_DEPTH)
    visit(tokenizer, _SEARCH_DEPTH)
    return list(found)


def _held_by(value: Any, own_modules: set[Any]) -> list[Any]:
    if isinstance(value, (list, tuple, set, frozenset, dict)):
        if len(value) > _LARGEST_TABLE:
            return []
        items = [*value, *value.values()] if isinstance(value, dict) else list(value)
        if sum(type(each) is int for each in items) > _MOST_LIMITS:
            items = [each for each in items if type(each) is not int]
        return sorted(items, key=repr) if isinstance(value, (set, frozenset)) else items
    if type(value).__name__ == "Pattern":
        return [value.pattern]
    if isinstance(value, (staticmethod, classmethod, property)):
        return [getattr(value, "__func__", None), getattr(value, "fget", None)]
    if getattr(value, "__module__", None) not in own_modules:
        return []
    if isinstance(value, FunctionType):
        return [value.__code__, *(value.__defaults__ or ())]
    return list(getattr(value, "__dict__", {}).values())


class _Branch:
    """A conditional jump, and the locals that decide it."""

    def __init__(self, steps: list[dis.Instruction], at: int) -> None:
        def is_in_the_test(step: dis.Instruction) -> bool:
            return not any(word in step.opname for word in ("STORE", "JUMP", "POP_TOP", "RETURN"))

        test = [steps[at], *takewhile(is_in_the_test, reversed(steps[:at]))]
        loads = (step.argval for step in test if "FAST" in step.opname or "DEREF" in step.opname)
        self.locals = {
            name for each in loads for name in ([each] if isinstance(each, str) else each)
        }
        others = [step.argval for step in test if step.opname.startswith("LOAD_")]
        others = [each for each in others if not (isinstance(each, str) and each in self.locals)]
        # A test of a type, or of whether one value is empty, is about no particular text.
        self.is_idle = (
            any(each in ("isinstance", "type", "hasattr") for each in others)
            or any("NONE" in step.opname or step.opname == "IS_OP" for step in test)
            or (len(self.locals) < 2 and all(each in ("len", 0) for each in others))
        )
        target = next(i for i, step in enumerate(steps) if step.offset == steps[at].argval)
        # Where a way only raises, the class has no ids to agree with.
        self.ways_left = 2 - _raises(steps[at + 1 :]) - _raises(steps[target:])
        self.ways: set[int] = set()
        self.line = 0
        self.reads_text = False
        self.first: dict[str, Any] | None = None
        self.varies = False

    def see(self, frame: FrameType) -> None:
        self.line = frame.f_lineno
        if not self.reads_text:
            known = frame.f_locals
            values = {name: known.get(name) for name in self.locals - {"self"}}
            texts = (value for value in values.values() if isinstance(value, str))
            self.first = values if self.first is None else self.first
            is_other = repr(values) != repr(self.first)
            self.varies |= is_other
            self.reads_text = is_other and any(len(text) > _LONGEST_TOKEN for text in texts)

    @property
    def is_open(self) -> bool:
        return not self.is_idle and len(self.ways) < self.ways_left


def _raises(steps: list[dis.Instruction]) -> bool:
    ends = (s.opname for s in steps if any(w in s.opname for w in ("RAISE", "RETURN", "JUMP")))
    return "RAISE" in next(ends, "")


class Branches:
    """Notes which way each branch of the class's own code goes."""

    def __init__(self, tokenizer: Any) -> None:
        self._scopes = {id(scope) for scope in own_scopes(tokenizer)}
        self._open: dict[CodeType, dict[int, _Branch]] = {}
        self._steps_left = _STEPS_TO_WATCH

    @contextmanager
    def watched(self) -> Iterator[None]:
        before = sys.gettrace()
        self._steps_left = _STEPS_TO_WATCH
        sys._getframe().f_trace_opcodes = True  # Python 3.12 traces none unless some frame asks.
        sys.settrace(self._enter if self._scopes else before)
        try:
            yield
        finally:
            sys.settrace(before)

    def _enter(self, frame: FrameType, *_: Any) -> Any:
        if id(frame.f_globals) not in self._scopes:
            return None
        if (code := frame.f_code) not in self._open:
            steps = list(dis.get_instructions(code))
            jumps = {s.offset: _Branch(steps, i) for i, s in enumerate(steps) if "_IF_" in s.opname}
            self._open[code] = {at: branch for at, branch in jumps.items() if branch.is_open}
        branches, last = self._open[code], -1

        def step(frame: FrameType, event: str, _: Any) -> Any:
            nonlocal last
            if event == "opcode":
                self._steps_left -= 1
                if last in branches:
                    branches[last].ways.add(frame.f_lasti)
                    if not branches[last].is_open:
                        del branches[last]
                if (last := frame.f_lasti) in branches:
                    branches[last].see(frame)
                frame.f_trace_opcodes = bool(branches) and self._steps_left > 0
            return step

        frame.f_trace_lines, frame.f_trace_opcodes = False, True
        return step if branches and self._steps_left > 0 else None

    def untaken(self) -> list[tuple[str, bool]]:
        """Each place where all inputs went one way, and whether the text itself decides it."""
        return [
            (f"{Path(code.co_filename).name}:{branch.line}", branch.reads_text)
            for code, branches in self._open.items()
            for branch in branches.values()
            if branch.varies
        ]
