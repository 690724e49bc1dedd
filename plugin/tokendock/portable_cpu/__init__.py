import os


def detect() -> str | None:
    if os.environ.get("TOKENDOCK_PORTABLE_CPU") != "1":
        return None
    # An empty device list keeps vLLM from disabling Triton when it finds no GPU driver.
    os.environ.update(TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="")
    os.environ.setdefault("VLLM_CPU_KVCACHE_SPACE", "1")
    return "tokendock.portable_cpu.platform.PortableCpuPlatform"
