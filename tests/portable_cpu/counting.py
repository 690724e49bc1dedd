"""A logits processor with a Triton kernel: it forces the previous token plus one, modulo 4."""

from vllm.triton_utils import tl, triton
from vllm.v1.worker.gpu.sample.logits_processor import LogitsProcessor


@triton.jit
def _count_up(logits, stride, input_ids):
    row = logits + tl.program_id(0) * stride
    wanted = (tl.load(input_ids + tl.program_id(0)) + 1) % 4
    # tl.max is itself a kernel, defined before the platform could turn the interpreter on.
    tl.store(row + wanted, tl.max(tl.load(row + tl.arange(0, 256))) + 100)


class CountUp(LogitsProcessor):
    def apply(self, logits, ctx):
        _count_up[(len(logits),)](logits, logits.stride(0), ctx.input_ids)
        return logits
