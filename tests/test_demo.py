import re

import pytest

from tests.commands import run_python


@pytest.mark.engine
def test_the_demo_breaks_rules_only_without_the_mask():
    # With two threads, training leaves OpenMP threads behind for the engine's fork to meet.
    printed = run_python("-m", "tokendock.cli", "demo", OMP_NUM_THREADS="2").out
    without, masked = map(int, re.findall(r"(\d+) rule violations", printed))
    assert without > 0 and masked == 0
