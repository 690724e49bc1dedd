"""A model's linear layers on `matmul`'s kernel."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tokendock.offline.backends.cpu.matmul import LANES, PANEL, multiply


class PanelLinear(nn.Module):
    """Takes and gives float32, and keeps its weights in bfloat16 if that loses no bit of them."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        self._outputs, self._inputs = weight.shape
        self._bias = None if bias is None else bias.detach().float()
        self._weights = _in_panels(weight.detach())
        self._all_panels = np.arange(len(self._weights))

    def forward(self, x: Tensor) -> Tensor:
        out = self.product(x, self._all_panels)
        if out.shape[-1] != self._outputs:
            out = out[..., : self._outputs]
        return out if self._bias is None else out + self._bias

    def product(self, x: Tensor, panels: np.ndarray) -> Tensor:
        """Only these panels' outputs, side by side and without the bias."""
        given = np.ascontiguousarray(x.numpy())
        out = np.empty((*given.shape[:-1], len(panels) * PANEL), np.float32)
        if given.dtype != np.float32 or given.shape[-1] != self._inputs:
            raise ValueError(f"Expected {self._inputs} float32 inputs, not {x.dtype} {x.shape}.")
        multiply(
            given.reshape(-1, self._inputs), self._weights, panels, out.reshape(-1, out.shape[-1])
        )
        return torch.from_numpy(out)


class PanelExperts(nn.Module):
    """transformers 5 holds a mixture's experts in two tensors, and not as linear layers."""

    def __init__(self, experts: Any) -> None:
        super().__init__()
        self.activation = experts.act_fn
        self.ups = nn.ModuleList(map(PanelLinear, experts.gate_up_proj))
        self.downs = nn.ModuleList(map(PanelLinear, experts.down_proj))

    def forward(self, x: Tensor, chosen: Tensor, shares: Tensor) -> Tensor:
        out = torch.zeros_like(x)
        for expert in chosen.unique().tolist():
            rows, ranks = torch.where(chosen == expert)
            gate, up = self.ups[expert](x[rows]).chunk(2, -1)
            found = self.downs[expert](self.activation(gate) * up)
            out.index_add_(0, rows, found * shares[rows, ranks, None])
        return out


def use_panels(module: nn.Module) -> None:
    """Replaces the linear layers within `module`."""
    for name, child in module.named_children():
        if isinstance(child, nn.Linear):
            setattr(module, name, PanelLinear(child.weight, child.bias))
        elif type(child).__name__ == "MixtralExperts":
            setattr(module, name, PanelExperts(child))
        else:
            use_panels(child)


def _in_panels(weight: Tensor) -> np.ndarray:
    if missing := -len(weight) % PANEL:
        weight = nn.functional.pad(weight, (0, 0, 0, missing))
    narrow = weight.bfloat16()
    if weight.dtype == torch.bfloat16 or torch.equal(narrow.to(weight.dtype), weight):
        pairs = narrow.unflatten(0, (-1, 2, LANES)).permute(0, 3, 2, 1).contiguous()
        return pairs.view(torch.int32).squeeze(-1).numpy()
    return weight.float().unflatten(0, (-1, PANEL)).transpose(1, 2).contiguous().numpy()
