"""The mask for a whole batch of requests."""

import os

import numpy as np
import torch

from tokendock.dart.mask.backends import BLOCKED, NumbaBackend, Rows, TritonBackend
from tokendock.dart.mask.state import History
from tokendock.dart.options import DartOptions
from tokendock.dart.rules import DartRules


class MaskBatch:
    """The Dart mask for many requests at once, each in a slot of its own.

    `start` a slot from a prompt. Then, for each token, `apply` the mask, sample, and `accept`.
    A step never loops over requests in Python, and never waits for the device.

    Args:
        rules: `tokenizer.rules`.
        size: The number of slots. All start with no history.
        device: Where the logits are.
    """

    def __init__(self, rules: DartRules, size: int, device: torch.device | str = "cpu") -> None:
        self.rules = rules
        self.size = size
        self._min_width = rules.compiled.min_width
        # numpy asks for huge pages, which spares the CPU kernel a page walk for each row.
        self._states = torch.from_numpy(np.tile(rules.states.new(), (size, 1))).to(device)
        self.device = self._states.device
        # The variable lets Triton's interpreter run the GPU kernels on a CPU.
        use_numba = self._states.is_cpu and os.environ.get("TOKENDOCK_MASK_KERNEL") != "triton"
        self._backend = (NumbaBackend if use_numba else TritonBackend)(rules, self._states)

    @property
    def bytes_per_slot(self) -> int:
        return self._states[0].nbytes

    def start(
        self,
        slot: int,
        token_ids: History | torch.Tensor,
        options: DartOptions | None = None,
        *,
        prompt_length: int | None = None,
    ) -> None:
        """(Re)starts one slot from a whole history.

        Args:
            slot: From 0 to `size - 1`.
            token_ids: The prompt, and any tokens that were generated after it.
            options: The request's bans, groups and bounds.
            prompt_length: Where `min_tags` and `max_tags` start counting, if not at the end.
        """
        history = token_ids.cpu().numpy() if isinstance(token_ids, torch.Tensor) else token_ids
        self.set_state(slot, self.rules.states.after(history, options, prompt_length))

    def accept(self, token_ids: torch.Tensor) -> None:
        """Moves each slot past its id in `token_ids`. A negative one leaves the slot as it is."""
        if token_ids.shape != (self.size,) or token_ids.dtype not in (torch.int64, torch.int32):
            raise ValueError(
                f"Expected {self.size} int32 or int64 ids, not {_describe(token_ids)}."
            )
        if token_ids.device != self.device:
            token_ids = token_ids.to(self.device)
        self._backend.accept(token_ids.contiguous())

    def apply(self, logits: torch.Tensor) -> None:
        """Sets what each slot forbids to -inf, in place. Row `i` of `logits` is slot `i`'s."""
        self._mask(logits, self.size, None)

    def step(self, logits: torch.Tensor, rows: Rows) -> None:
        """Accept and apply, for an engine that keeps the histories and reorders its rows.

        `rows` says whose each row of `logits` is. Drafts narrow their own rows only, so a rejected
        draft needs no rollback.
        """
        self._mask(logits, rows.slots.shape[0], rows)

    def set_state(self, slot: int, state: np.ndarray) -> None:
        """Gives a slot a state that `rules.states` made."""
        if not 0 <= slot < self.size:
            raise IndexError(f"Slot {slot} is outside a batch of {self.size}.")
        self._backend.write(slot, state)

    def flush(self) -> None:
        """Sends started slots to the device now, rather than in the next step."""
        self._backend.flush()

    def reorder(self, parents: torch.Tensor) -> None:
        """Slot `i` becomes a copy of slot `parents[i]`, as beam search needs."""
        self.flush()
        self._states.copy_(self._states[parents.to(self.device)])

    def _mask(self, logits: torch.Tensor, count: int, rows: Rows | None) -> None:
        shape = logits.shape
        if (
            len(shape) != 2
            or shape[0] != count
            or shape[1] < self._min_width
            or logits.dtype not in BLOCKED
            or logits.device != self.device
        ):
            raise ValueError(
                f"Expected floating-point logits of shape [{count}, {self._min_width} or more] "
                f"on {self.device}, not {_describe(logits)}."
            )
        if logits.stride(1) != 1:
            packed = logits.contiguous()
            self._backend.apply(packed, rows)
            logits.copy_(packed)
        elif count:
            self._backend.apply(logits, rows)


def _describe(tensor: torch.Tensor) -> str:
    return f"{tensor.dtype} of shape {list(tensor.shape)} on {tensor.device}"
