"""Runs benchmark suites and prints each row as a ratio, with its spread."""

import argparse
import importlib
import json
import os
import pkgutil
from pathlib import Path

import numpy as np
import pytest
import torch

from benchmarks import suites
from benchmarks.harness import Row
from tests.shared import SHARED

COLUMNS = ["Work", "Case", "Ours", "Against", "Median", "Quartiles", "Target", "Met"]


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{number(seconds * scale)} {unit}"


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def cells(row: Row) -> list[str]:
    low, high = np.quantile(row.figures, [0.25, 0.75])
    bound = "at most" if row.at_most else "at least"
    return [
        row.work,
        row.case,
        duration(row.seconds),
        row.against,
        number(row.figure) + row.unit,
        f"{number(low)} to {number(high)}",
        "" if row.target is None else f"{bound} {row.target:g}{row.unit}",
        "" if row.target is None else "yes" if row.met else "**no**",
    ]


def print_line(line: list[str]) -> None:
    print(f"| {' | '.join(line)} |", flush=True)


def main() -> None:
    known = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(known)}; default: all")
    parser.add_argument("--chart", type=Path, help="draw offline and serving into this PNG file")
    parser.add_argument("--rows", type=Path, help="add each row's cells to this JSON Lines file")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(known):
        parser.error(f"no suite named {', '.join(sorted(unknown))}")
    if SHARED:
        os.environ["TIKTOKEN_CACHE_DIR"] = str(SHARED / "assets/tiktoken")

    measured, threads = [], torch.get_num_threads()
    for name in arguments.suites or known:
        torch.set_num_threads(threads)  # A suite may have changed it.
        print(f"\n## {name}\n")
        print_line(COLUMNS)
        print_line(["---"] * len(COLUMNS))
        try:
            for row in importlib.import_module(f"{suites.__name__}.{name}").rows():
                print_line(cells(row))
                measured.append(row)
                if arguments.rows:
                    with arguments.rows.open("a") as file:
                        print(json.dumps(cells(row)), file=file)
        except pytest.skip.Exception as reason:
            print(f"\nNot measured: {reason}")
    if arguments.chart:
        from benchmarks.chart import draw

        draw(measured, arguments.chart)


if __name__ == "__main__":
    main()
