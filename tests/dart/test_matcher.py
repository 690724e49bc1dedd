"""`GrammarMatcher`'s other methods. test_mask.py compares the bitmasks with the reference."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import xgrammar

import tokendock
from tokendock.dart import DartMatcher, DartOptions


def bits(matcher, tok):
    bitmask = xgrammar.allocate_token_bitmask(1, len(tok))
    matcher.fill_next_token_bitmask(bitmask)
    return bitmask[0].tolist()


def in_general(tok, options=None):
    return DartMatcher(tok.rules, tok.build_prompt("1girl").token_ids, options)


def accept(matcher, tok, text):
    return all(map(matcher.accept_token, tok.encode(text)))


def test_a_fork_goes_on_by_itself(v2):
    matcher = in_general(v2)
    assert accept(matcher, v2, "solo")
    before, twin = bits(matcher, v2), matcher.fork()
    assert accept(twin, v2, "smile") and bits(twin, v2) != before == bits(matcher, v2)
    twin.rollback(2)
    assert bits(twin, v2) == bits(in_general(v2), v2)


def test_a_forced_token_is_named(v2):
    matcher = in_general(v2, DartOptions(allow="solo", min_tags=1))
    assert [matcher.only_token()] == v2.encode("solo") and in_general(v2).only_token() is None
    assert accept(matcher, v2, "solo</general>")
    assert matcher.is_completed() and not matcher.is_terminated()


def test_it_runs_with_nowhere_to_cache_its_kernels(v2_model, tmp_path):
    """A file in the way of each folder stops even root from writing there."""
    package = Path(tokendock.__file__).parent
    shutil.copytree(package, tmp_path / "tokendock", ignore=shutil.ignore_patterns("__pycache__"))
    for module in tmp_path.rglob("__init__.py"):
        module.with_name("__pycache__").touch()
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], f"{os.devnull}/x")
    program = (
        "import tokendock, tokendock.dart as dart; assert sys.argv[2] in tokendock.__file__;"
        "print(dart.DartMatcher(tokendock.load(sys.argv[1]).rules).is_completed())"
    )
    command = [sys.executable, "-c", f"import sys; {program}", v2_model, tmp_path]
    assert subprocess.check_output(command, cwd=tmp_path, env=os.environ | nowhere) == b"False\n"
