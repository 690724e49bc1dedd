"""Times contenders side by side, and turns the times into ratios."""

import gc
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch

Input = TypeVar("Input")
Times = Mapping[str, np.ndarray]

DEVICE = "cuda" if torch.cuda.device_count() else "cpu"
IS_SMALL = os.environ.get("TOKENDOCK_BENCH_SMALL") == "1"
"""Such a run shows that the code works, and its figures mean nothing."""


def sized(*, gpu: Input, cpu: Input, small: Input) -> Input:
    return small if IS_SMALL else gpu if DEVICE == "cuda" else cpu


@dataclass(frozen=True)
class Row:
    work: str
    case: str
    against: str
    seconds: float
    """Our median time."""
    figures: Sequence[float]
    """One for each round, in `unit`."""
    target: float | None = None
    at_most: bool = False
    unit: str = "x"

    @property
    def figure(self) -> float:
        return float(np.median(self.figures))

    @property
    def met(self) -> bool:
        if self.target is None:
            return True
        return self.figure <= self.target if self.at_most else self.figure >= self.target


def race(
    contenders: Mapping[str, Callable[[Input], object]],
    fresh: Callable[[int], Input],
    *,
    rounds: int = 9,
    before: Callable[[Input], object] | None = None,
) -> Times:
    """Gives each contender the same new input in every round, after one round of warm-up.

    The order rotates, so that no contender always inherits another's caches.
    `before` runs untimed ahead of each contender.
    """
    names = list(contenders)
    times = {name: np.zeros(rounds + 1) for name in names}
    for round_ in range(rounds + 1):
        given = fresh(round_)
        first = round_ % len(names)
        for name in names[first:] + names[:first]:
            if before:
                before(given)
            gc.disable()
            start = time.perf_counter()
            contenders[name](given)
            times[name][round_] = time.perf_counter() - start
            gc.enable()
    return {name: seconds[1:] for name, seconds in times.items()}


def speedup(
    work: str, case: str, times: Times, *peers: str, target: float | None, ours: str = "tokendock"
) -> Row:
    """How many times faster we are than the fastest of `peers`."""
    peer = min(peers, key=lambda name: float(np.median(times[name])))
    ratios = times[peer] / times[ours]
    return Row(work, case, peer, float(np.median(times[ours])), ratios.tolist(), target)


def overhead(
    work: str, case: str, times: Times, floor: str, *, target: float | None, ours: str = "tokendock"
) -> Row:
    """How many times longer we take than `floor`."""
    ratios = times[ours] / times[floor]
    return Row(work, case, floor, float(np.median(times[ours])), ratios.tolist(), target, True)


def added(work: str, case: str, times: Times, floor: str, *, target: float | None) -> Row:
    """How many seconds longer we take than `floor`."""
    ours = times["tokendock"]
    more = (ours - times[floor]).tolist()
    return Row(work, case, floor, float(np.median(ours)), more, target, True, " s more")
