"""Draws the README's chart from one run."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.harness import Row

V1, CL100K = "67,996 tokens", "Logos cl100k"
GRAMMARS = ("xgrammar", "llguidance")
# A label, and the work, case and peers of its row.
BARS = [
    ("Dart mask, general tags", "Mask step", f"{V1}, general, batch 256", GRAMMARS),
    ("Dart mask, characters", "Mask step", f"{V1}, character, batch 256", GRAMMARS),
    ("Logos encoding", "Call", f"{CL100K}, Latin documents", ("upstream",)),
    ("Logos encoding", "Call", f"{CL100K}, Latin documents", ("tiktoken",)),
    ("MITRE encoding", "Call", "MITRE, Latin documents", ("upstream",)),
    ("Logos streaming in vLLM", "Stream in vLLM", f"{CL100K}, Latin", ("upstream",)),
    ("MITRE streaming in vLLM", "Stream in vLLM", "MITRE, Latin", ("upstream",)),
    (
        "Logos streaming for TensorRT-LLM",
        "Stream in TensorRT-LLM",
        f"{CL100K}, Latin",
        ("upstream",),
    ),
]


def draw(rows: Sequence[Row], path: Path) -> None:
    bars = {
        f"{label}, against {row.against}": row
        for label, work, case, peers in BARS
        for row in rows
        if (row.work, row.case) == (work, case) and row.against in peers
    }
    medians = np.array([row.figure for row in bars.values()])
    low, high = np.transpose([np.quantile(row.figures, [0.25, 0.75]) for row in bars.values()])
    figure, axes = plt.subplots(figsize=(8, 0.36 * len(bars) + 0.9), layout="constrained")
    drawn = axes.barh(
        list(bars), medians, 0.6, xerr=[medians - low, high - medians], color="#2a78b5"
    )
    axes.bar_label(drawn, [f"{median:.1f}x" for median in medians], padding=4)
    axes.axvline(1, color="grey", linewidth=0.8, linestyle=":")
    axes.set_xlabel("Times faster, on a CPU (median and quartiles)")
    axes.margins(x=0.12)
    axes.invert_yaxis()
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)
    figure.savefig(path, dpi=120, metadata={"Software": None})
