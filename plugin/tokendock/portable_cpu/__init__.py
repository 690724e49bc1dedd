"""Runs the official vLLM wheel without a GPU. This is the only code that patches vLLM.

vLLM calls `detect` in every process, so this module imports nothing heavy.
"""

import os


def detect() -> str | None:
    if os.environ.get("TOKENDOCK_PORTABLE_CPU") != "1":
        return None
    # An empty device list keeps vLLM from disabling Triton when it finds no GPU driver.
    os.environ.update(TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="")
    # There is no CUDA context to protect, and a forked engine need not import vLLM again.
    os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "fork")
    # Binding would put the first worker of every engine on the same core.
    os.environ.setdefault("VLLM_CPU_OMP_THREADS_BIND", "nobind")
    return "tokendock.portable_cpu.platform.PortableCpuPlatform"
