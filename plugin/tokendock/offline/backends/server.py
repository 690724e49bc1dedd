"""Generation on a running `vllm serve`. It imports neither torch nor transformers."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import urllib3

from tokendock.dart.options import MASK_KEY, DartOptions
from tokendock.dart.rules import DartRules
from tokendock.dart.vocabulary import SEPARATOR
from tokendock.offline.backends.base import Job, Sampling

KEY_VARIABLE = "VLLM_API_KEY"
IN_FLIGHT = 128
# A request has its own seed, so sending it again is safe. These wait 15 s in all.
_RETRIES = urllib3.Retry(
    5,
    allowed_methods=None,
    status_forcelist=(429, 502, 503, 504),
    backoff_factor=0.5,
    raise_on_status=False,
)
_TIMEOUT = urllib3.Timeout(connect=10, read=600)


class RefusedError(ValueError):
    """The server found one request bad."""


class ServerEngine:
    batch_size = 4 * IN_FLIGHT

    def __init__(self, url: str, model: str, rules: DartRules) -> None:
        if not url.startswith(("http://", "https://")):
            raise ValueError("The server's URL must start with http:// or https://.")
        self._url, self._rules = url.rstrip("/").removesuffix("/v1") + "/v1", rules
        key = os.environ.get(KEY_VARIABLE, "").strip()
        self._pool = urllib3.PoolManager(
            headers={"Authorization": f"Bearer {key}"} if key else {},
            maxsize=IN_FLIGHT,
            timeout=_TIMEOUT,
        )
        at_once = _RETRIES.new(connect=0)  # A wrong URL is reported without a wait.
        cards = self._ask("GET", "models", at_once).get("data") or [{}]
        card = next((each for each in cards if each.get("id") == model), cards[0])
        self._model, self.context = card.get("id"), card.get("max_model_len", 0)
        # In any other mode vLLM ignores our options, and so would not refuse a bad one.
        if f"{MASK_KEY} must be" not in (self._refusal({MASK_KEY: 2}) or ""):
            raise ValueError(f"{self._url} is not vLLM with --tokenizer-mode dart.")

    def check(self, options: DartOptions) -> None:
        if (xargs := options.to_xargs()) and (refusal := self._refusal(xargs)):
            raise RefusedError(refusal)

    def run(self, jobs: Sequence[Job], sampling: Sampling) -> list[list[int] | str]:
        with ThreadPoolExecutor(IN_FLIGHT) as threads:
            return list(threads.map(partial(self._run_one, sampling), jobs))

    def _run_one(self, sampling: Sampling, job: Job) -> list[int] | str:
        settings = {**vars(sampling), "seed": job.seed, "repetition_penalty": 1}
        try:
            choice = self._complete(job.prompt_ids, job.options.to_xargs(), settings)
        except RefusedError as error:
            return str(error)
        ids, tokens = choice["token_ids"], self._rules.vocabulary.tokens
        tags = (tokens[id_] for id_ in ids if id_ < len(tokens) and self._rules.is_tag[id_])
        if choice["text"].removeprefix(SEPARATOR) != SEPARATOR.join(tags):
            raise ValueError(f"{self._url} serves {self._model!r}, whose tags are another model's.")
        return ids

    def _refusal(self, xargs: dict[str, Any]) -> str | None:
        try:
            self._complete([self._rules.vocabulary.bos], xargs, {"max_tokens": 1})
        except RefusedError as error:
            return str(error)
        return None

    def _complete(self, prompt: list[int], xargs: dict[str, Any], settings: dict[str, Any]) -> Any:
        body = {"model": self._model, "prompt": prompt, "vllm_xargs": xargs, **settings}
        reply = self._ask("POST", "completions", json=body | {"return_token_ids": True})
        return reply["choices"][0]

    def _ask(self, method: str, path: str, retries: urllib3.Retry = _RETRIES, **body: Any) -> Any:
        url = f"{self._url}/{path}"
        try:
            reply = self._pool.request(method, url, retries=retries, **body)
        except urllib3.exceptions.HTTPError as error:
            raise ConnectionError(f"{url}: {getattr(error, 'reason', error)}") from error
        if reply.status in (401, 403):
            raise PermissionError(f"{self._url} wants its API key. Put that in {KEY_VARIABLE}.")
        is_json = reply.headers.get("Content-Type", "").startswith("application/json")
        if reply.status == 400 and is_json:
            raise RefusedError(reply.json()["error"]["message"])
        if reply.status != 200 or not is_json:
            raise ConnectionError(f"{url} answered {reply.status}: {reply.data[:200]!r}")
        return reply.json()
