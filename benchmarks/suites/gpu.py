"""A mask step on the GPU, from its first launch until the device is idle. It needs no vLLM."""

from collections.abc import Callable, Iterator

import pytest
import torch
import xgrammar

from benchmarks.harness import Row, overhead, race, speedup
from benchmarks.mask_peers import Section, Xgrammar, check_peer, section


def rows() -> Iterator[Row]:
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    for size, name, shuffled in [
        (67_996, "general", False),
        (67_996, "character", False),
        (67_996, "general", True),
        (30_649, "general", False),
    ]:
        for count in (1, 16, 256, 1024):
            yield from step(section(size, name, shuffled), count, "cuda")


def step(where: Section, size: int, device: str) -> Iterator[Row]:
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    model_output = torch.randn(size, where.size, device=device)
    logits = model_output.clone()
    batch, peer = where.batch(size, device=device), Xgrammar(where, size)
    if device == "cuda":
        peer.bitmask = peer.bitmask.pin_memory()
    check_peer(where, peer)

    def fresh(_: int) -> torch.Tensor:
        tokens = where.draw(size)
        peer.accept(tokens.tolist())
        return torch.from_numpy(tokens).to(device)

    def until_idle(work: Callable) -> Callable:
        return lambda tokens: (work(tokens), wait())

    contenders = {
        "tokendock": lambda tokens: (batch.accept(tokens), batch.apply(logits)),
        "xgrammar": lambda _: xgrammar.apply_token_bitmask_inplace(
            logits, peer.fill().to(device, non_blocking=True)
        ),
        "torch fill": where.write_only(logits, lambda: where.draw(size, 0))["torch fill"],
    }
    times = race(
        {name: until_idle(work) for name, work in contenders.items()},
        fresh,
        rounds=51,
        before=until_idle(lambda _: logits.copy_(model_output)),
    )
    case, judged = f"{where}, batch {size}", size == 256
    yield speedup("GPU mask step", case, times, "xgrammar", target=20 if judged else None)
    yield overhead(
        "GPU mask step over writing", case, times, "torch fill", target=1.3 if judged else None
    )
