"""The frontend's side of `--tokenizer-mode mitre`."""

import hashlib
from functools import partial
from typing import Any

import numpy as np
from vllm.config import VllmConfig
from vllm.exceptions import VLLMValidationError
from vllm.renderers.params import ChatParams

from tokendock.engines.vllm import internals
from tokendock.engines.vllm.bounds import fit_into
from tokendock.engines.vllm.mitre.config import MODEL_TYPE
from tokendock.engines.vllm.mitre.requests import check_engine, read_body, source_length
from tokendock.engines.vllm.renderer import OWN_REPLY, Process, Rendered
from tokendock.engines.vllm.template_renderer import TemplateRenderer
from tokendock.formats.sentencepiece.mitre import refuse_other_language_keys

# The keys of a prompt that hold an item for each token, and the item that the start tag gets.
_PER_TOKEN = {"prompt_token_offsets": (0, 0), "prompt_echo_mask": False}


class MitreRenderer(TemplateRenderer):
    """With another model's weights, this mode is the tokenizer alone."""

    def __init__(self, config: VllmConfig, tokenizer: Any) -> None:
        self._config = config.model_config.hf_config
        self._is_mitre = self._config.model_type == MODEL_TYPE
        if self._is_mitre:
            check_engine(config)
            internals.read_bodies_through(partial(read_body, config.model_config))
        super().__init__(config, tokenizer)

    def render_messages(self, messages: list[Any], params: ChatParams) -> Rendered:
        # vLLM passes on only the options that the template uses.
        refuse_other_language_keys(params.chat_template_kwargs)
        return super().render_messages(messages, params)

    async def render_messages_async(self, messages: list[Any], params: ChatParams) -> Rendered:
        refuse_other_language_keys(params.chat_template_kwargs)
        return await super().render_messages_async(messages, params)

    def finish_prompt(self, rendered: dict[str, Any], prompt: dict[str, Any]) -> dict[str, Any]:
        """Beam search builds on this, so the start tag cannot wait for `admit`."""
        return self._with_start_tag(prompt)

    def _with_start_tag(self, prompt: dict[str, Any]) -> dict[str, Any]:
        ids = list(prompt.get("prompt_token_ids") or ())
        if not self._is_mitre or len(ids) > source_length(self._config, ids):
            return prompt
        longer = {key: [*prompt[key], item] for key, item in _PER_TOKEN.items() if key in prompt}
        return prompt | longer | {"prompt_token_ids": [*ids, ids[0]]}

    def admit(self, process: Process, prompt: Any, params: Any) -> Any:
        if not self._is_mitre:
            return super().admit(process, prompt, params)
        if params.prompt_logprobs is not None or params.prompt_logprob_token_ids is not None:
            raise VLLMValidationError(
                "MITRE does not predict its source, so it has no prompt_logprobs."
            )
        if isinstance(prompt, dict) and "type" in prompt:  # It may be ready-made, and not rendered.
            prompt = self._with_start_tag(prompt)
        request = super().admit(process, prompt, params)

        ids, params = request.prompt_token_ids, request.sampling_params
        length = source_length(self._config, ids)
        started = len(ids) - length - 1
        if length == 2:
            raise VLLMValidationError("There is no text to translate.")
        fit_into(params, self._config.max_position_embeddings - started)
        # A grammar counts the space before the first word, so there it stays.
        if not started and params.structured_outputs is None:
            params.extra_args = (params.extra_args or {}) | {OWN_REPLY: True}
        # Each register depends on the whole source, so only equal sources may share cached blocks.
        digest = hashlib.sha256(np.array(ids[:length], np.int64).tobytes()).hexdigest()
        request.cache_salt = digest + (request.cache_salt or "")
        return request
