"""Holds a batch's states on one device, and launches that device's kernels."""

from typing import NamedTuple

import numpy as np
import torch

from tokendock.dart.mask import cpu
from tokendock.dart.mask.layout import Tables
from tokendock.dart.rules import DartRules

# The kernels write -inf as an integer of the logits' width.
BLOCKED = {
    dtype: torch.tensor(-torch.inf, dtype=dtype).view(integer).numpy()[()]
    for dtype, integer in [
        (torch.float32, torch.int32),
        (torch.float16, torch.int16),
        (torch.bfloat16, torch.int16),
        (torch.float64, torch.int64),
    ]
}
_INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


class Rows(NamedTuple):
    """Says whose each row of logits is, in contiguous integer tensors on the batch's device.

    A request has one row, followed by one for each of its draft tokens.
    """

    slots: torch.Tensor
    """[row]"""
    depths: torch.Tensor
    """[row]: how many draft tokens precede the token that the row is for."""
    drafts: torch.Tensor
    """[row]: the last of those draft tokens. Unused at depth 0."""
    histories: torch.Tensor
    """[slot, index]: the committed tokens. Only those that the slot has not seen are read."""
    lengths: torch.Tensor
    """[slot]"""


class NumbaBackend:
    def __init__(self, rules: DartRules, states: torch.Tensor) -> None:
        self._tables = rules.compiled.tables
        self._states = states.numpy()

    def write(self, slot: int, state: np.ndarray) -> None:
        self._states[slot] = state

    def flush(self) -> None:
        """Writes are not staged on the CPU."""

    def accept(self, tokens: torch.Tensor) -> None:
        cpu.accept(self._tables, self._states, tokens.numpy())

    def apply(self, logits: torch.Tensor, rows: Rows | None) -> None:
        blocked = BLOCKED[logits.dtype]
        (count, width), stride = logits.shape, logits.stride(0)
        # Engines pass a slice of wider logits, whose rows numba would not know to be contiguous.
        flat = logits.as_strided([(count - 1) * stride + width], [1])
        target = flat.view(_INTEGERS[blocked.itemsize]).numpy(), stride, width, blocked
        if rows is None:
            cpu.apply(self._tables, self._states, *target)
        else:
            cpu.step(self._tables, self._states, *target, *[tensor.numpy() for tensor in rows])


class TritonBackend:
    def __init__(self, rules: DartRules, states: torch.Tensor) -> None:
        # Late, because Triton reads TRITON_INTERPRET as kernels are defined.
        from tokendock.dart.mask import gpu

        self._gpu = gpu
        self._states = states
        host: Tables = rules.compiled.tables
        self._tables = tuple(torch.from_numpy(table).to(states.device) for table in host)
        self._shape = {"WORDS": rules.compiled.words, "MEMBERS_AT": rules.states.members_at}
        self._sizes = {"VOCAB": rules.vocab_size, "CLASSES": host.moves.shape[1], **self._shape}
        self._staged: dict[int, np.ndarray] = {}

    def write(self, slot: int, state: np.ndarray) -> None:
        self._staged[slot] = state

    def flush(self) -> None:
        """Uploads all new states together, without waiting for the device."""
        if self._staged:
            slots = self._upload(np.fromiter(self._staged, np.int64))
            self._states.index_copy_(0, slots, self._upload(np.stack(list(self._staged.values()))))
            self._staged.clear()

    def accept(self, tokens: torch.Tensor) -> None:
        self.flush()
        with torch.cuda.device_of(self._states):
            self._gpu.accept[(len(tokens),)](self._tables, self._states, tokens, **self._sizes)

    def apply(self, logits: torch.Tensor, rows: Rows | None) -> None:
        self.flush()
        count, width = logits.shape
        blocked = BLOCKED[logits.dtype]
        lead = self._gpu.VECTOR_BYTES.value // blocked.itemsize - 1
        blocks = -(-(width + lead) // (self._gpu.BLOCK_WORDS.value * 32))
        speculative = slots = depths = None
        with torch.cuda.device_of(self._states):
            if rows is not None:
                slots, depths, drafts, histories, lengths = rows
                # Room for the drafts' copies of their state. No other row of it is read.
                speculative = self._states.new_empty((count, self._shape["MEMBERS_AT"]))
                self._gpu.catch_up[(count,)](
                    *(self._tables, self._states, speculative, slots, depths, drafts),
                    *(histories, histories.stride(0), lengths, count),
                    **self._sizes,
                )
            self._gpu.apply[count, blocks](
                *(self._tables, self._states, speculative, slots, depths),
                *(logits.view(_INTEGERS[blocked.itemsize]), logits.stride(0), width),
                BLOCKED=int(blocked),
                ITEM_BYTES=blocked.itemsize,
                **self._shape,
            )

    def _upload(self, values: np.ndarray) -> torch.Tensor:
        host = torch.from_numpy(values)
        if self._states.is_cpu:
            return host
        return host.pin_memory().to(self._states.device, non_blocking=True)
