"""LLVM instructions that numba has no name for."""

from typing import Any

from llvmlite import ir

INT32 = ir.IntType(32)


def broadcast(builder: Any, value: Any, count: int) -> Any:
    one = builder.insert_element(ir.VectorType(value.type, count)(None), value, INT32(0))
    return builder.shuffle_vector(one, one, ir.VectorType(INT32, count)(None))


def prefetch(builder: Any, address: Any) -> None:
    pointer = ir.IntType(8).as_pointer()
    kind = ir.FunctionType(ir.VoidType(), [pointer, INT32, INT32, INT32])
    function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
    to_read_from_l2 = map(INT32, (0, 2, 1))
    builder.call(function, [builder.inttoptr(address, pointer), *to_read_from_l2])
