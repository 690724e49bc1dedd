from vllm.platforms.cpu import CpuPlatform


class PortableCpuPlatform(CpuPlatform):
    """vLLM's CPU platform without its compiled extension."""

    @classmethod
    def import_kernels(cls) -> None:
        pass

    @classmethod
    def get_attn_backend_cls(cls, *args, **kwargs) -> str:
        return "tokendock.portable_cpu.attention.TorchAttentionBackend"

    @classmethod
    def check_and_update_config(cls, vllm_config) -> None:
        from vllm.config import CompilationMode

        vllm_config.compilation_config.mode = CompilationMode.NONE
        vllm_config.compilation_config.custom_ops = ["none"]
        vllm_config.kernel_config.enable_jit_warmup = False
        vllm_config.parallel_config.worker_cls = "tokendock.portable_cpu.worker.PortableWorker"
        overlapped = vllm_config.scheduler_config.async_scheduling
        super().check_and_update_config(vllm_config)
        # The CPU platform turns this off, but it is the default on GPUs, so tests need it.
        vllm_config.scheduler_config.async_scheduling = overlapped
