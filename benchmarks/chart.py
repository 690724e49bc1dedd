"""Draws the README's chart from one run of the offline and serving suites."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.harness import Row

# For each group of bars: its label, the work and case of its rows, and each bar's peer.
Groups = Mapping[str, tuple[str, str, Sequence[str]]]
_DARTRS = ["dartrs", "dartrs in float16"]
_EACH_CORE = ["a dartrs for each core", "a float16 dartrs for each core"]
_TOKENIZERS = ["its own class", "stock", "stock with fastokens"]
OFFLINE: Groups = {
    "256 prompts, loaded": ("256 prompts", "warm", _EACH_CORE),
    "256 prompts, with our start": ("256 prompts", "the command, with its start", _EACH_CORE),
    "One prompt, loaded": ("One prompt, warm", "Mistral", _DARTRS),
    "One prompt, from a cold start": ("One prompt, cold", "Mistral", _DARTRS[:1]),
}
SERVING: Groups = {
    f"{label}, {model}": (work, model, _TOKENIZERS)
    for label, work in [
        ("Cached long prompts", "Long prompts, cached"),
        ("New long prompts", "Long prompts, all new"),
        ("Streaming", "Streamed tokens"),
    ]
    for model in ("Logos", "Kimi K2")
}
COLOURS = ["#2a78b5", "#e08a2e", "#6a9f58"]


def draw(rows: Sequence[Row], path: Path) -> None:
    found = {(row.work, row.case, row.against): row for row in rows}
    figure, (top, bottom) = plt.subplots(
        2, figsize=(8, 7), height_ratios=[8, 17], layout="constrained"
    )
    top.set_title("Dart v2 offline on two CPU cores, dartrs using both", loc="left")
    _panel(top, OFFLINE, found, ["dartrs in float32", "dartrs in float16"])
    bottom.set_title("vllm serve, with a one-layer model", loc="left")
    _panel(
        bottom,
        SERVING,
        found,
        ["the model's own class", "a stock fast tokenizer", "that, with fastokens"],
    )
    bottom.set_xlabel("Times faster (median and quartiles)")
    figure.savefig(path, dpi=110, metadata={"Software": None})


def _panel(axes: Any, groups: Groups, found: Mapping[Any, Row], peers: Sequence[str]) -> None:
    height = 0.8 / len(peers)
    for place, (work, case, names) in enumerate(groups.values()):
        for index, name in enumerate(names):
            low, median, high = np.quantile(found[work, case, name].figures, [0.25, 0.5, 0.75])
            bar = axes.barh(
                place + (index - (len(names) - 1) / 2) * height,
                median,
                height,
                xerr=[[median - low], [high - median]],
                color=COLOURS[index],
                label=None if place else f"than {peers[index]}",
            )
            axes.bar_label(bar, [f"{median:.1f}x"], padding=4, fontsize=8)
    axes.set_yticks(range(len(groups)), list(groups))
    axes.axvline(1, color="grey", linewidth=0.8, linestyle=":")
    axes.legend(loc="lower right", frameon=False)
    axes.margins(x=0.12)
    axes.invert_yaxis()
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)
