"""Generation on a running `vllm serve`. It imports neither torch nor transformers."""

import logging
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, TypeVar

import urllib3
from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from tokendock.dart.options import MASK_KEY, DartOptions
from tokendock.dart.rules import DartRules
from tokendock.dart.vocabulary import SEPARATOR
from tokendock.offline.backends.base import Job, Sampling

logger = logging.getLogger(__name__)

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


class _Card(BaseModel):
    id: str
    root: str | None = None
    """The folder or hub id that the server loaded, where `id` is `--served-model-name`."""
    max_model_len: int | None = None


class _Cards(BaseModel):
    data: list[_Card] = Field(min_length=1)


class _Choice(BaseModel):
    text: str
    token_ids: list[NonNegativeInt]
    finish_reason: str | None


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)


class _Error(BaseModel):
    message: str


class _Refusal(BaseModel):
    error: _Error


Body = TypeVar("Body", bound=BaseModel)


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
        card = self._card_of(model, self._ask("GET", "models", _Cards, at_once).data)
        # With no length given, the server still refuses what is too long.
        self._model, self.context = card.id, card.max_model_len or sys.maxsize
        # In any other mode vLLM ignores our options, and so would not refuse a bad one.
        if f"{MASK_KEY} must be" not in (self._refusal({MASK_KEY: 2}) or ""):
            raise ValueError(f"{self._url} is not vLLM with --tokenizer-mode dart.")

    def check(self, options: DartOptions) -> None:
        if (xargs := options.to_xargs()) and (refusal := self._refusal(xargs)):
            raise RefusedError(refusal)

    def run(self, jobs: Sequence[Job], sampling: Sampling) -> list[list[int] | str]:
        def run_numbered(numbered: tuple[int, Job]) -> tuple[int, list[int] | str]:
            return numbered[0], self._run_one(sampling, numbered[1])

        # Unlike an executor's threads, these do not make Ctrl-C or an error wait for slow replies.
        with ThreadPool(min(IN_FLIGHT, len(jobs)) or 1) as threads:
            outputs = dict(threads.imap_unordered(run_numbered, enumerate(jobs)))
        return [outputs[index] for index in range(len(jobs))]

    def _card_of(self, model: str, cards: list[_Card]) -> _Card:
        names = {model, str(Path(model).resolve())}
        matches = [each for each in cards if each.id in names]
        if matches := matches or [each for each in cards if each.root in names]:
            return matches[0]
        served = cards[0].root or cards[0].id
        logger.warning("%s serves %r, not %r. The tags are that model's.", self._url, served, model)
        return cards[0]

    def _run_one(self, sampling: Sampling, job: Job) -> list[int] | str:
        settings = {**vars(sampling), "seed": job.seed, "repetition_penalty": 1}
        try:
            choice = self._complete(job.prompt_ids, job.options.to_xargs(), settings)
        except RefusedError as error:
            return str(error)
        if choice.finish_reason not in ("stop", "length"):
            # The row is not at fault, so the run stops, and can resume with it.
            raise ConnectionError(f"{self._url} broke off a reply: {choice.finish_reason!r:.64}.")
        ids, tokens = choice.token_ids, self._rules.vocabulary.tokens
        tags = (tokens[id_] for id_ in ids if self._rules.is_tag[id_])
        is_known = max(ids, default=0) < len(tokens)
        if not is_known or choice.text.removeprefix(SEPARATOR) != SEPARATOR.join(tags):
            raise ValueError(f"{self._url} serves {self._model!r}, whose tags are another model's.")
        return ids

    def _refusal(self, xargs: dict[str, Any]) -> str | None:
        try:
            self._complete([self._rules.vocabulary.bos], xargs, {"max_tokens": 1})
        except RefusedError as error:
            return str(error)
        return None

    def _complete(
        self, prompt: list[int], xargs: dict[str, Any], settings: dict[str, Any]
    ) -> _Choice:
        body = {"model": self._model, "prompt": prompt, "vllm_xargs": xargs, **settings}
        reply = self._ask(
            "POST", "completions", _Completion, json=body | {"return_token_ids": True}
        )
        return reply.choices[0]

    def _ask(
        self,
        method: str,
        path: str,
        kind: type[Body],
        retries: urllib3.Retry = _RETRIES,
        **body: Any,
    ) -> Body:
        url = f"{self._url}/{path}"
        try:
            reply = self._pool.request(method, url, retries=retries, **body)
        except urllib3.exceptions.HTTPError as error:
            raise ConnectionError(f"{url}: {getattr(error, 'reason', error)}") from error
        if reply.status in (401, 403):
            raise PermissionError(f"{self._url} wants its API key. Put that in {KEY_VARIABLE}.")
        with suppress(ValidationError):
            if reply.status == 200:
                return kind.model_validate_json(reply.data)
            if reply.status == 400:
                raise RefusedError(_Refusal.model_validate_json(reply.data).error.message)
        raise ConnectionError(
            f"{url} did not answer as vLLM does: {reply.status} {reply.data[:200]!r}"
        )
