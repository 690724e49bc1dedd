"""The `vllm.logits_processors` entry point. vLLM loads it for every model, so it stays light."""

import sys
from typing import TYPE_CHECKING, Any

from vllm import __version__

from tokendock.dart.options import DartOptions, dart_keys
from tokendock.engines.vllm.versions import version_fault

try:
    from vllm.v1.worker.gpu.sample.logits_processor import LogitsProcessor
except ImportError as error:
    raise ImportError(version_fault(__version__) or str(error)) from error

if TYPE_CHECKING:
    import torch
    from vllm import SamplingParams
    from vllm.config import VllmConfig
    from vllm.v1.worker.gpu.sample.logits_processor import LogitsContext, LogitsProcRequestState

    from tokendock.engines.vllm.sampler import SamplerMask


class DartProcessor(LogitsProcessor):
    """Runs in the sampler, after the grammar bitmask. For any other model it does nothing."""

    def __init__(self, vllm_config: "VllmConfig", req_states: "LogitsProcRequestState") -> None:
        self._mask: SamplerMask | None = None
        if vllm_config.model_config.tokenizer_mode == "dart":
            from tokendock.engines.vllm import sampler, startup

            self._mask = sampler.SamplerMask(startup.prepare(vllm_config), req_states)

    @classmethod
    def validate_params(cls, sampling_params: "SamplingParams") -> None:
        renderer, prompt = _request_being_admitted()
        if hasattr(renderer, "admit"):
            renderer.admit(sampling_params, prompt)
        elif keys := dart_keys(sampling_params.extra_args):
            if renderer is not None:
                raise ValueError(
                    f"{keys[0]!r:.64} is for Dart models, and this one does not run with "
                    "--tokenizer-mode dart."
                )
            DartOptions.from_xargs(sampling_params.extra_args)

    def add_request(self, req_idx: int, sampling_params: "SamplingParams") -> bool:
        return self._mask is not None and self._mask.add(req_idx, sampling_params)

    def apply_staged_writes(self) -> None:
        if self._mask is not None:
            self._mask.batch.flush()

    def apply(self, logits: "torch.Tensor", ctx: "LogitsContext") -> "torch.Tensor":
        if self._mask is not None:
            self._mask.apply(logits, ctx)
        return logits


def _request_being_admitted() -> tuple[Any, Any]:
    """The renderer and the prompt of the `InputProcessor.process_inputs` call that we are in.

    vLLM gives `validate_params` neither, and a global could not tell two engines in one process
    apart. Only the worker sees both otherwise, and it cannot refuse a request.
    """
    frame = sys._getframe().f_back
    while frame is not None:
        if frame.f_code.co_qualname == "InputProcessor.process_inputs":
            return frame.f_locals["self"].renderer, frame.f_locals["prompt"]
        frame = frame.f_back
    return None, None
