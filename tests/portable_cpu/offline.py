"""Runs jobs on the portable platform, each in a fork of one process that has imported vLLM.

An engine then starts in about a second, and its patches never reach the process of the tests.
"""

import contextlib
import multiprocessing
import os
import pkgutil
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

from tests.engine import engine_env

_SLOW_IMPORTS = (
    "vllm:LLM",
    "vllm.v1.worker.cpu_worker",
    "vllm.model_executor.models.transformers",
    "numba",
)


@contextlib.contextmanager
def portable_process():
    """Yields `run(job, *args, **kwargs)`. A job is a function of a module."""
    env = engine_env(
        TOKENDOCK_PORTABLE_CPU="1", VLLM_ENABLE_V1_MULTIPROCESSING="0", OMP_NUM_THREADS="1"
    )
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _prepare, (env,)) as parent:
        yield lambda job, *args, **kwargs: parent.submit(_in_fork, job, args, kwargs).result()


def _prepare(env):
    os.environ.clear()
    os.environ.update(env)
    for name in _SLOW_IMPORTS:
        pkgutil.resolve_name(name)


def _in_fork(job, args, kwargs):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        return child.submit(_with_plain_errors, job, args, kwargs).result()


def _with_plain_errors(job, args, kwargs):
    try:
        return job(*args, **kwargs)
    except Exception as error:
        # vLLM's own errors do not all survive pickling.
        raise RuntimeError(str(error)) from error


@dataclass
class Run:
    tokens: list
    texts: list
    logprobs: list
    """For each output and step: token -> (logprob, rank)."""
    prompt_logprobs: list
    counters: dict


def generate(model, requests, **engine_args):
    """A job. Each request is a prompt's ids and the arguments of its SamplingParams."""
    from vllm import LLM, SamplingParams
    from vllm.sampling_params import StructuredOutputsParams

    def params(regex=None, **sampling):
        return SamplingParams(
            **sampling, structured_outputs=regex and StructuredOutputsParams(regex=regex)
        )

    def plain(steps):
        return [
            {token: (score.logprob, score.rank) for token, score in step.items()}
            for step in steps or ()
            if step
        ]

    llm = LLM(model, disable_log_stats=False, **engine_args)
    results = llm.generate(
        [{"prompt_token_ids": prompt} for prompt, _ in requests],
        [params(**sampling) for _, sampling in requests],
        use_tqdm=False,
    )
    outputs = [output for result in results for output in result.outputs]
    return Run(
        [list(output.token_ids) for output in outputs],
        [output.text for output in outputs],
        [plain(output.logprobs) for output in outputs],
        [plain(result.prompt_logprobs) for result in results],
        {metric.name: metric.value for metric in llm.get_metrics() if hasattr(metric, "value")},
    )
