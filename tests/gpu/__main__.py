"""Runs all that a GPU can show: the checks side by side, then each benchmark alone.

A failure stops nothing, and one table comes last. With no GPU the same code runs at small sizes.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import psutil
import torch

from tests.engine import engine_env, has_gpu

PYTEST = ["-m", "pytest", "-q", "-s", "--tb=short", "-p", "no:cacheprovider"]
KERNELS = ["-m", "gpu"] if has_gpu() else ["-k", "interpreter and agree"]
CHECKS = {
    "kernels": [*PYTEST, "tests/dart/test_mask.py", *KERNELS],
    "demo": ["-m", "tokendock.cli", "demo"],
    **{
        f"dart-{name}": [*PYTEST, f"tests/gpu/checks.py::test_dart[{name}]"]
        for name in ("v1", "v2", "mixtral")
    },
    "mitre": [*PYTEST, "tests/gpu/checks.py::test_mitre"],
    "kimi": [*PYTEST, "tests/kimi/test_serve.py", "-k", "thinks_and_calls and k3"],
}
SUITES = {
    "mask-step": "gpu",
    "mask-cost": "generation",
    "generate": "batches",
    "translate": "translation",
    "streaming": "streaming",
}
COLUMNS = ["Part", "Result", "Ours", "Against", "Median", "Target"]
MOST_SECONDS = 470 if has_gpu() else 900
# Of that time, so that one part that hangs leaves some for the others.
SHARE_OF_ONE_PART = 0.45


class Session:
    def __init__(self, logs, seconds):
        self.logs, self.has_failed = logs, False
        self.deadline, self.longest = time.monotonic() + seconds, SHARE_OF_ONE_PART * seconds
        # Each has a share of the cores, or their threads would spin on one another's.
        crowded = {"OMP_NUM_THREADS": "2" if has_gpu() else "1"}
        self.for_checks = engine_env(TOKENDOCK_TEST_GPU=str(int(has_gpu())), **crowded)
        small = {"TOKENDOCK_BENCH_SMALL": "1", **crowded}
        self.for_suites = engine_env(**({} if has_gpu() else small))

    def check(self, name):
        fault, lines = self.run(name, CHECKS[name], self.for_checks)
        found = [line.removeprefix("Found: ") for line in lines if line.startswith("Found: ")]
        if fault is None and " skipped" in lines[-1] and " passed" not in lines[-1]:
            return [[name, "skipped: needs TOKENDOCK_SHARED"]]
        return [[name, fault or ": ".join(["passed", *found])]]

    def suite(self, name):
        (file := self.logs / f"{name}.jsonl").write_text("")
        command = ["-m", "benchmarks", SUITES[name], "--rows", file]
        fault, lines = self.run(name, command, self.for_suites)
        rows = []
        for line in file.read_text().splitlines():
            work, case, ours, against, median, _, target, met = json.loads(line)
            verdict = f"{target}: {'met' if met == 'yes' else 'MISSED'}" if target else ""
            rows.append([name, f"{work}, {case}", ours, against, median, verdict * has_gpu()])
        return rows + ([[name, fault or lines[-1]]] if fault or not rows else [])

    def run(self, name, arguments, environment):
        """What went wrong, if anything, and the lines of the log."""
        log, start = self.logs / f"{name}.log", time.monotonic()
        seconds, status = min(self.longest, self.deadline - start), None
        with log.open("w") as file:
            if seconds > 0:
                pipes = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
                status = wait(
                    psutil.Popen([sys.executable, *arguments], env=environment, **pipes), seconds
                )
        lines = log.read_text(errors="replace").strip().splitlines() or [""]
        print(f"{name}: {time.monotonic() - start:.0f} s", flush=True)
        if status == 0:
            return None, lines
        self.has_failed = True
        print(*lines[-25:], sep="\n", flush=True)
        if status is None:
            return f"OUT OF TIME: run scripts/gpu {name}", lines
        causes = [line for line in lines if line.startswith("E  ") or "Error: " in line]
        return f"FAILED: {(causes or lines[-1:])[0].removeprefix('E ').strip():.70}", lines


def wait(process, seconds):
    """Its exit status, or None if it had to be killed, with every engine that it started."""
    try:
        return process.wait(seconds)
    except psutil.TimeoutExpired:
        for each in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        return None


def machine():
    found = [torch.cuda.get_device_name() if has_gpu() else "No GPU: the figures mean nothing"]
    for package in ("vllm", "torch", "triton", "transformers", "xgrammar", "flashinfer-python"):
        with suppress(PackageNotFoundError):
            found.append(f"{package} {version(package)}")
    return "; ".join(found)


def print_table(rows):
    rows = [[*row, *[""] * (len(COLUMNS) - len(row))] for row in [COLUMNS, *rows]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def main():
    known = [*CHECKS, *SUITES]
    parser = argparse.ArgumentParser(prog="scripts/gpu", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(known)}; default: all")
    parser.add_argument("--logs", type=Path, help="a folder for each part's log")
    parser.add_argument("--seconds", type=float, default=MOST_SECONDS, help="the most to take")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(known):
        parser.error(f"no part named {', '.join(sorted(unknown))}")
    logs = arguments.logs or Path(tempfile.mkdtemp(prefix="tokendock-gpu-"))
    logs.mkdir(parents=True, exist_ok=True)

    start, session = time.monotonic(), Session(logs, arguments.seconds)
    checks, suites = (
        [n for n in each if n in (arguments.parts or known)] for each in (CHECKS, SUITES)
    )
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        # Small sizes are not timed, so they need not wait for one another.
        each_suite = map if has_gpu() else pool.map
        checked, measured = pool.map(session.check, checks), each_suite(session.suite, suites)
        rows = [row for part in (checked, measured) for found in part for row in found]
    print(f"\n{machine()}\n{time.monotonic() - start:.0f} s. The logs are in {logs}.\n")
    print_table(rows)
    sys.exit(session.has_failed)


if __name__ == "__main__":
    main()
