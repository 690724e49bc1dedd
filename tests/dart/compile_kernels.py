"""Compiles the Triton kernels without a GPU, and checks the machine code. Run it as a module."""

import re
import subprocess
import tempfile

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from tokendock.dart.mask import gpu
from tokendock.dart.mask.layout import Tables

SHAPE = {"WORDS": 2128, "MEMBERS_AT": 16 + 3 * 2128}
SIZES = {"VOCAB": 67_996, "CLASSES": 15, **SHAPE}
STATE = {"tables": ("*i32",) * len(Tables._fields), "states": "*i32"}
ROWS = {"speculative": "*i32", "slots": "*i64", "depths": "*i32"}
HISTORY = {"drafts": "*i32", "histories": "*i32", "history_stride": "i32", "lengths": "*i32"}


def variants():
    yield gpu.accept, STATE | {"tokens": "*i64"}, SIZES
    yield gpu.catch_up, STATE | ROWS | HISTORY | {"rows": "i32"}, SIZES
    for item_bytes, blocked in [(4, -8388608), (2, -128)]:
        logits = {"logits": f"*i{8 * item_bytes}", "stride": "i32", "width": "i32"}
        constants = SHAPE | {"BLOCKED": blocked, "ITEM_BYTES": item_bytes}
        yield gpu.apply, STATE | ROWS | logits, constants
        yield gpu.apply, STATE | logits, constants | dict.fromkeys(ROWS)


def resources(cubin):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        tool = triton.knobs.nvidia.cuobjdump.path
        report = subprocess.check_output([tool, "--dump-resource-usage", file.name], text=True)
    return {name: int(value) for name, value in re.findall(r"(REG|STACK|LOCAL):(\d+)", report)}


for capability in (80, 90):
    for kernel, types, constants in variants():
        signature = {name: types.get(name, "constexpr") for name in kernel.arg_names}
        source = ASTSource(kernel, signature, constants)
        compiled = triton.compile(source, target=GPUTarget("cuda", capability, 32))
        used = resources(compiled.asm["cubin"])
        wide_stores = len(re.findall(r"st\.global\.v4\.b32", compiled.asm["ptx"]))
        print(f"sm_{capability} {kernel.__name__}: {used}, {wide_stores} 16-byte stores")
        assert used["STACK"] == used["LOCAL"] == 0
        assert wide_stores or kernel is not gpu.apply
