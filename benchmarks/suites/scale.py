"""Ten times the usual size should cost about ten times the time and memory."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import Row
from tests.dart.builders import write_full_size

_PROGRAM = """
import sys, time, torch, tokendock, tokenizers
from pathlib import Path
from tokendock.dart import DartOptions, MaskBatch
from tokendock.offline.read import read_rows
from tokendock.offline.fields import TAG_ROWS
from tokendock.text_files import open_text

def parse(folder):
    tokenizers.Tokenizer.from_file(folder + "/tokenizer.json").get_vocab()

def load(folder):
    tokenizer = tokendock.load(folder, "dart")
    tokenizer.rules.states.new(DartOptions(ban="*hair, A_b"))
    return tokenizer

def serve(tokenizer):
    batch = MaskBatch(tokenizer.rules, 64)
    logits = torch.zeros(64, len(tokenizer))
    for slot in range(64):
        batch.start(slot, tokenizer.encode("<general>"), DartOptions(ban=f"*hair, *a{slot}, A_b"))
    for step in range(20):
        batch.accept(torch.full((64,), len(tokenizer) - 1 - step))
        batch.apply(logits)

def read(path):
    for _ in read_rows(open_text(Path(path)), path, "csv", TAG_ROWS):
        pass

def kib(name):
    return int(Path("/proc/self/status").read_text().split(name + ":")[1].split()[0])

work = globals()[sys.argv[1]]
warm_up, given = map(load if work is serve else str, sys.argv[2:])
work(warm_up)
Path("/proc/self/clear_refs").write_text("5")
before, start = kib("VmRSS"), time.perf_counter()
work(given)
print(time.perf_counter() - start, max(kib("VmHWM") - before, 1024))
"""


def _rows_file(folder: Path, count: int) -> Path:
    lines = (f'"1girl, solo, tag {n}",hatsune miku,{n % 30}\n' for n in range(count))
    (path := folder / f"{count}.csv").write_text("prompt,character,max_tags\n" + "".join(lines))
    return path


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        models = [write_full_size(folder / str(size), size) for size in (2_000, 70_000, 700_000)]
        lists = [_rows_file(folder, count) for count in (100, 100_000, 1_000_000)]
        for work, case, (warm_up, *inputs) in [
            ("parse", "700,000 tags: the tokenizers library's own load", models),
            ("load", "700,000 tags: load and compile", models),
            ("serve", "700,000 tags: admit 64 requests, 20 steps", models),
            ("read", "1,000,000 CSV rows read", lists),
        ]:
            commands = [[sys.executable, "-c", _PROGRAM, work, warm_up, each] for each in inputs]
            runs = [[subprocess.check_output(each).split() for each in commands] for _ in range(3)]
            small, large = np.array(runs, float).transpose(1, 2, 0)
            for measure, ratios in zip(["Time", "Memory"], large / small, strict=True):
                yield Row(
                    f"{measure} at ten times the size",
                    case,
                    "a tenth",
                    np.median(large[0]),
                    ratios,
                    None if work == "parse" else 12,
                    True,
                )
