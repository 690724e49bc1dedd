import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.engine import serve
from tests.portable_cpu.models import assert_greedy_like_transformers, random_prompts


@pytest.mark.parametrize(("setting", "wanted"), [("", False), ("0", False), ("1", True)])
def test_entry_point_is_light_and_off_unless_asked_for(setting, wanted):
    script = (
        "import os, sys; from tokendock.portable_cpu import detect; before = dict(os.environ);"
        "print(bool(detect()), os.environ != before, 'torch' in sys.modules)"
    )
    env = {**os.environ, "TOKENDOCK_PORTABLE_CPU": setting, "TRITON_INTERPRET": "0"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
    assert printed.split() == [str(wanted), str(wanted), "False"]


@pytest.mark.engine
def test_data_and_tensor_parallel_workers_match_transformers(tiny_model):
    model, prompts = tiny_model("mistral"), random_prompts(*range(3, 40, 5))
    flags = ["--data-parallel-size=2", "--tensor-parallel-size=2", "--api-server-count=1"]
    with serve(model, *flags, env={"TOKENDOCK_PORTABLE_CPU": "1"}) as server:

        def complete(index):
            return server.client.completions.create(
                model=model,
                prompt=prompts[index],
                temperature=0,
                logprobs=0,
                extra_headers={"X-data-parallel-rank": str(index % 2)},
                extra_body={"return_token_ids": True},
            ).choices[0]

        with ThreadPoolExecutor(len(prompts)) as pool:
            choices = list(pool.map(complete, range(len(prompts))))
    for prompt, choice in zip(prompts, choices, strict=True):
        logprobs = choice.logprobs.token_logprobs
        assert_greedy_like_transformers(model, prompt, choice.token_ids, logprobs)
