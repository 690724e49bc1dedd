"""A mask step on the GPU, from its first launch until the device is idle. It needs no vLLM."""

import time
from collections.abc import Callable, Iterator

import numpy as np
import pytest
import torch
import xgrammar

from benchmarks.harness import DEVICE, IS_SMALL, Row, race, speedup
from benchmarks.mask_peers import Section, Xgrammar, check_peer, section

Work = Callable[[torch.Tensor], object]
BATCH, ROUNDS = (8, 3) if IS_SMALL else (256, 51)


def rows() -> Iterator[Row]:
    if DEVICE != "cuda" and not IS_SMALL:
        pytest.skip("there is no GPU")
    for name in ("general", "character"):
        yield from step(section(2_000 if IS_SMALL else 67_996, name))


def step(where: Section) -> Iterator[Row]:
    model_output = torch.randn(BATCH, where.size, device=DEVICE)
    logits = model_output.clone()
    batch, peer = where.batch(BATCH, device=DEVICE), Xgrammar(where, BATCH)
    if DEVICE == "cuda":
        peer.bitmask = peer.bitmask.pin_memory()
    check_peer(where, peer)

    def fresh(_: int) -> torch.Tensor:
        tokens = where.draw(BATCH)
        peer.accept(tokens.tolist())
        return torch.from_numpy(tokens).to(DEVICE)

    def ours(tokens: torch.Tensor) -> None:
        batch.accept(tokens)
        batch.apply(logits)

    def theirs(_: torch.Tensor) -> None:
        xgrammar.apply_token_bitmask_inplace(logits, peer.fill().to(DEVICE, non_blocking=True))

    times = race(
        {"tokendock": _until_idle(ours), "xgrammar": _until_idle(theirs)},
        fresh,
        rounds=ROUNDS,
        before=_until_idle(lambda _: logits.copy_(model_output)),
    )
    case = f"{where}, batch {BATCH}"
    yield speedup("Mask step", case, times, "xgrammar", target=20)

    write = where.write_only(logits, lambda: where.draw(BATCH, 0))["torch fill"]
    (launches, kernels), (_, writes) = (
        np.array([_apart(work, fresh(0)) for _ in range(ROUNDS)]).T for work in (ours, write)
    )
    yield Row("Its kernels", case, "the write", np.median(kernels), kernels / writes, 1.3, True)
    yield Row("Its launches", case, "its kernels", np.median(launches), launches / kernels)


def _until_idle(work: Work) -> Work:
    return lambda tokens: (work(tokens), torch.get_device_module(DEVICE).synchronize())


def _apart(work: Work, tokens: torch.Tensor) -> tuple[float, float]:
    """The seconds of `work` on the host, and on the device."""
    if DEVICE != "cuda":
        start = time.perf_counter()
        work(tokens)
        return (time.perf_counter() - start,) * 2
    first, last = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    # The device is still busy with this when the launches end, so it runs them with no gap.
    torch.mm(square := torch.empty(4096, 4096, device=DEVICE), square)
    first.record()
    start = time.perf_counter()
    work(tokens)
    launching = time.perf_counter() - start
    last.record()
    last.synchronize()
    return launching, first.elapsed_time(last) / 1e3
