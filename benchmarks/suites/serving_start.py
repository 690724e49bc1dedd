"""How much longer `vllm serve` takes to be healthy in each mode than with a stock tokenizer."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import Row, added, race
from benchmarks.served_models import MODELS, ServedModel, Start


def _start_and_kill(start: Callable[[], Start], _: None) -> None:
    with start():
        pass


def rows() -> Iterator[Row]:
    for mode in MODELS:
        with tempfile.TemporaryDirectory() as name:
            model = ServedModel(mode, Path(name))
            starts = {"tokendock": model.ours, "stock": model.stock}
            contenders = {key: partial(_start_and_kill, each) for key, each in starts.items()}
            times = race(contenders, lambda _: None, rounds=3)
        yield added("Start of vllm serve", f"{mode}, {model.name}", times, "stock", target=1)
