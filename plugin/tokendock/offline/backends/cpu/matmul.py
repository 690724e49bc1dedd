"""A float32 matrix product over weights that are stored in panels, as float32 or bfloat16.

One row is bound by reading the weights. Dart's are published in bfloat16, which widens to float32
exactly, so widening them in registers halves that time and changes no result. torch has no such
product. Each output is summed in one fixed order, whatever the other rows and the threads.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, prange, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from tokendock.compiling import cached_kernel
from tokendock.offline.backends.cpu.vectors import INT32, broadcast, prefetch

# The features that numba compiles for, by which it also keys its cache.
_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 16 if "+avx512f" in _FEATURES else 8
PANEL = 2 * LANES
"""Outputs in a panel. A panel is `[input, PANEL]` floats, or `[input, LANES]` pairs of bfloat16."""
TILE_ROWS = 6  # Their twelve sums and the operands fill AVX2's registers.
BLOCK_BYTES = 256 * 1024  # Of inputs, which stay in the second-level cache as the panels pass.
PREFETCH_BYTES = 2048

_FUSED = ("contract",)
_FLOATS, _PAIRS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(INT32, LANES)


def _tile(rows: int) -> Any:
    """`out[row : row + rows, column : column + PANEL] = x[row : row + rows] @ weights[panel]`"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def address(array: int, *indices: Any) -> Any:
            kind = signature.args[array]
            held = context.make_array(kind)(context, builder, arguments[array])
            return cgutils.get_item_pointer(context, builder, kind, held, indices)

        def vector_at(pointer: Any, kind: Any, index: int = 0) -> Any:
            return builder.gep(builder.bitcast(pointer, kind.as_pointer()), [INT32(index)])

        x, matrix, out = range(3)
        row, panel, column, depth = arguments[3:]
        at_rows = [builder.add(row, row.type(offset)) for offset in range(rows)]
        sums = [[cgutils.alloca_once_value(builder, _FLOATS(None)) for _ in "lr"] for _ in at_rows]
        with cgutils.for_range(builder, depth) as loop:
            weights = address(matrix, panel, loop.index, depth.type(0))
            if signature.args[matrix].dtype == types.float32:
                halves = [builder.load(vector_at(weights, _FLOATS, i), align=4) for i in (0, 1)]
            else:
                pairs = builder.load(vector_at(weights, _PAIRS), align=4)
                widened = builder.shl(pairs, _PAIRS(16)), builder.and_(pairs, _PAIRS(-(1 << 16)))
                halves = [builder.bitcast(half, _FLOATS) for half in widened]
            here = builder.ptrtoint(weights, depth.type)
            prefetch(builder, builder.add(here, depth.type(PREFETCH_BYTES)))
            for at, row_sums in zip(at_rows, sums, strict=True):
                factor = broadcast(builder, builder.load(address(x, at, loop.index)), LANES)
                for half, total in zip(halves, row_sums, strict=True):
                    product = builder.fmul(factor, half, flags=_FUSED)
                    builder.store(builder.fadd(builder.load(total), product, flags=_FUSED), total)
        for at, row_sums in zip(at_rows, sums, strict=True):
            for index, total in enumerate(row_sums):
                target = vector_at(address(out, at, column), _FLOATS, index)
                builder.store(builder.load(total), target, align=4)

    @intrinsic
    def tile(
        typing: Any, x: Any, weights: Any, out: Any, row: Any, panel: Any, column: Any, depth: Any
    ) -> Any:
        return types.void(x, weights, out, *[types.intp] * 4), generate

    return tile


_tile1, _tile2, _tile3, _tile4, _tile5, _tile6 = map(_tile, range(1, TILE_ROWS + 1))


@cached_kernel(parallel=True, nogil=True)
def multiply(x: np.ndarray, weights: np.ndarray, panels: np.ndarray, out: np.ndarray) -> None:
    """Writes the outputs of `panels` side by side. The caller checks the shapes."""
    count, depth = x.shape
    block = max(1, BLOCK_BYTES // (4 * depth * TILE_ROWS)) * TILE_ROWS
    for first in range(0, count, block):
        end = min(first + block, count)
        for place in prange(len(panels)):
            panel, column = panels[place], place * PANEL
            for row in range(first, end, TILE_ROWS):
                if end - row >= 6:
                    _tile6(x, weights, out, row, panel, column, depth)
                elif end - row == 5:
                    _tile5(x, weights, out, row, panel, column, depth)
                elif end - row == 4:
                    _tile4(x, weights, out, row, panel, column, depth)
                elif end - row == 3:
                    _tile3(x, weights, out, row, panel, column, depth)
                elif end - row == 2:
                    _tile2(x, weights, out, row, panel, column, depth)
                else:
                    _tile1(x, weights, out, row, panel, column, depth)
