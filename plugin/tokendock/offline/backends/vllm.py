"""Offline generation with vLLM."""

import os
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from tokendock.engines.vllm.installation import has_real_kernels, require_vllm
from tokendock.errors import weights_error
from tokendock.offline.backends.base import Job, Sampling
from tokendock.offline.backends.memory import with_memory_limits

_USUAL_PROMPT_TOKENS = 32
_OWN_PROCESS = "VLLM_ENABLE_V1_MULTIPROCESSING"


@contextmanager
def _in_this_process() -> Iterator[None]:
    """A forked engine could not use CUDA once its parent had, and a spawned one would run a user's
    script again. Either could outlive a killed parent.
    """
    before = os.environ.get(_OWN_PROCESS)
    os.environ[_OWN_PROCESS] = before or "0"
    # vLLM seeds these, which are the caller's.
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])
        if before is None:
            del os.environ[_OWN_PROCESS]


def start_llm(
    model: str,
    mode: str,
    sequences: int,
    usual_tokens: int,
    *,
    cache_dir: str | None = None,
    **options: Any,
) -> Any:
    """A `vllm.LLM` that takes `options`, on the portable platform if there are no real kernels.

    It has the memory for `sequences` of `usual_tokens` at once. More, or longer ones, take turns.
    """
    require_vllm()
    if not has_real_kernels():
        os.environ.setdefault("TOKENDOCK_PORTABLE_CPU", "1")
    from safetensors import SafetensorError
    from vllm import LLM

    try:
        with _in_this_process():
            options |= {"tokenizer_mode": mode, "download_dir": cache_dir}
            return LLM(model, **with_memory_limits(model, options, sequences, usual_tokens))
    except SafetensorError as error:
        raise weights_error(model, error) from error


class VllmEngine:
    batch_size = 4096

    def __init__(
        self, model: str, most_jobs: int | None = None, new_tokens: int = 128, **options: Any
    ) -> None:
        tokens = _USUAL_PROMPT_TOKENS + new_tokens
        self.llm = start_llm(model, "dart", most_jobs or self.batch_size, tokens, **options)
        self.context = self.llm.model_config.max_model_len

    def run(self, jobs: Sequence[Job], sampling: Sampling) -> list[list[int]]:
        from vllm import SamplingParams

        params = [
            SamplingParams(
                **vars(sampling),
                seed=job.seed,
                extra_args=job.options.to_xargs(),
                detokenize=False,
                skip_clone=True,
            )
            for job in jobs
        ]
        prompts = [{"prompt_token_ids": job.prompt_ids} for job in jobs]
        results = self.llm.generate(prompts, params, use_tqdm=False)
        return [list(result.outputs[0].token_ids) for result in results]
