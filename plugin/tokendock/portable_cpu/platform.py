"""The platform class: vLLM's CPU platform without its compiled extension."""

from __future__ import annotations

import ctypes
import os
from typing import TYPE_CHECKING, Any

import torch
from vllm.platforms.cpu import CpuPlatform

from tokendock.portable_cpu.limits import check_config, refuse

if TYPE_CHECKING:
    from vllm.config import VllmConfig
    from vllm.v1.attention.selector import AttentionSelectorConfig

# Engines are forked, and a child would wait for ever on its parent's OpenMP threads.
# So they are ended first. The parent starts new ones when it next needs them.
_OMP_PAUSE_HARD = 2
os.register_at_fork(before=lambda: ctypes.CDLL(None).omp_pause_resource_all(_OMP_PAUSE_HARD))


# vLLM imports this module while it is still loading itself, hence the late imports.
class PortableCpuPlatform(CpuPlatform):
    @property
    def supported_dtypes(self) -> list[torch.dtype]:
        """What `--dtype auto` picks from. A half type that the CPU must emulate is far slower."""
        if torch.cpu._is_avx512_bf16_supported():
            return [torch.float32, torch.bfloat16]
        return [torch.float32]

    @classmethod
    def import_kernels(cls) -> None:
        """The wheel's compiled kernels are all for CUDA."""

    @classmethod
    def pre_register_and_update(cls, parser: Any = None) -> None:
        from vllm.model_executor.models import registry

        # vLLM inspects a new architecture in a second interpreter only to keep CUDA untouched.
        registry._run_in_subprocess = lambda inspect: inspect()

    @classmethod
    def check_and_update_config(cls, vllm_config: VllmConfig) -> None:
        """Unlike the CPU platform, this keeps the GPU's executor and async scheduling."""
        from vllm.config import CompilationMode

        check_config(vllm_config)
        compilation = vllm_config.compilation_config
        compilation.mode = CompilationMode.NONE
        compilation.custom_ops = ["none"]
        compilation.cudagraph_capture_sizes = []
        compilation.ir_enable_torch_wrap = False
        vllm_config.kernel_config.enable_jit_warmup = False
        if vllm_config.parallel_config.worker_cls == "auto":
            vllm_config.parallel_config.worker_cls = "tokendock.portable_cpu.worker.PortableWorker"

    @classmethod
    def update_block_size_for_backend(cls, vllm_config: VllmConfig) -> None:
        """Any size works, so the GPU's default stays."""

    @classmethod
    def opaque_attention_op(cls) -> bool:
        return False

    @classmethod
    def get_attn_backend_cls(
        cls, selected_backend: Any, attn_selector_config: AttentionSelectorConfig, **_: Any
    ) -> str:
        wanted = attn_selector_config
        refuse(
            {
                "attention sinks": wanted.has_sink,
                "sparse attention": wanted.use_sparse,
                "prefix attention": wanted.use_mm_prefix or wanted.use_rswa,
                "batch invariance": wanted.use_batch_invariant,
            }
        )
        return "tokendock.portable_cpu.attention.TorchAttentionBackend"

    @classmethod
    def register_triton_kernel_overrides(cls) -> None:
        from tokendock.portable_cpu.patches import install

        install()
