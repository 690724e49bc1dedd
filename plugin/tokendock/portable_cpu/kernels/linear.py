"""Linear layers on torch's oneDNN kernels, with each weight packed once instead of per call."""

from typing import Any

import torch
from torch import Tensor

TYPICAL_BATCH = 64


def pack_weight(layer: Any, remove_weight: bool) -> None:
    if not _can_pack(layer.weight):
        layer.cpu_linear = torch.nn.functional.linear
        return
    packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), TYPICAL_BATCH)

    def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise.default(x, packed, bias, "none", [], "")

    layer.cpu_linear = linear
    if remove_weight:
        layer.weight = torch.nn.Parameter(layer.weight.new_empty(0), requires_grad=False)


def _can_pack(weight: Tensor) -> bool:
    if weight.is_meta or weight.ndim != 2 or not torch.backends.mkldnn.is_available():
        return False
    if weight.dtype == torch.bfloat16:
        return torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return weight.dtype == torch.float32
