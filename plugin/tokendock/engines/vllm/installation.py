"""Whether the installed vLLM is a tested version, and a build for this machine."""

import os
from importlib import metadata
from importlib.util import find_spec

TESTED = ("0.35", "0.36")


def is_tested(version: str) -> bool:
    return ".".join(version.split(".")[:2]) in TESTED


def require_tested_version(version: str) -> None:
    if not is_tested(version):
        raise ValueError(
            f"tokendock's modes need vLLM {' or '.join(TESTED)}, but this is vLLM {version}. "
            f"Install tokendock with its [vllm] extra, or install 'vllm=={TESTED[-1]}.*'."
        )


def require_vllm() -> None:
    if find_spec("vllm") is None:
        raise ValueError("vLLM is not installed. Install tokendock with its [vllm] extra.")
    require_tested_version(metadata.version("vllm"))


def has_real_kernels() -> bool:
    """Whether vLLM is installed in a build for this machine."""
    if find_spec("vllm") is None or os.environ.get("TOKENDOCK_PORTABLE_CPU") == "1":
        return False
    import torch

    # Unlike is_available, this asks NVML and leaves CUDA alone, so vLLM can still fork.
    return torch.cuda.device_count() > 0 or "cpu" in metadata.version("vllm")
