"""The engines and the prompts that MITRE can run with."""

from collections.abc import Sequence
from typing import Any

from vllm import envs
from vllm.config import VllmConfig
from vllm.exceptions import VLLMValidationError
from vllm.platforms import current_platform

from tokendock.engines.vllm import bodies, internals
from tokendock.engines.vllm.mitre.config import room_for_target
from tokendock.formats.sentencepiece.mitre import LANGUAGES, language_key

# These read every key from the cache. Others prefill from the step's own keys, and so would see
# the source in place of its registers.
_BACKENDS = ("FLASH_ATTN", "FLASHINFER", "TRITON_ATTN", "FLEX_ATTENTION")


def check_engine(config: VllmConfig) -> None:
    model, parallel, drafts = config.model_config, config.parallel_config, config.speculative_config
    unusable = {
        f"--tokenizer-mode {model.tokenizer_mode}": model.tokenizer_mode != "mitre",
        "the Rust frontend, which skips plugins": envs.VLLM_USE_RUST_FRONTEND is not False,
        "the standalone CPU runner": current_platform.uses_standalone_cpu_model_runner(),
        f"the {model.runner_type} runner": model.runner_type != "generate",
        "quantization": model.quantization,
        "prompt embeddings": model.enable_prompt_embeds,
        "context parallelism": parallel.decode_context_parallel_size > 1
        or parallel.prefill_context_parallel_size > 1,
        "dual-batch overlap": parallel.enable_dbo,
        "a draft model (ngram works)": drafts and drafts.method not in ("ngram", "ngram_gpu"),
    }
    if used := [name for name, in_use in unusable.items() if in_use]:
        raise ValueError(f"MITRE cannot run with {', '.join(used)}.")


def check_attention(backend: Any) -> None:
    is_portable = backend.__module__.startswith("tokendock.portable_cpu.")
    is_known = is_portable or backend.get_name() in _BACKENDS
    if not (is_known and internals.writes_cache_apart(backend)):
        raise ValueError(
            f"MITRE is not known to be right on the attention backend {backend.get_name()}. "
            f"Give --attention-backend one of {', '.join(_BACKENDS)}."
        )


def read_body(model: Any, body: dict[str, Any], path: str) -> None:
    """Refuses a language that vLLM would pass over, and fills in what a translation needs."""
    keys = [*bodies.top_level_keys(body), *bodies.keys_in(body, "vllm_xargs")]
    if isinstance(messages := body.get("messages"), list):
        keys += (key for message in messages if isinstance(message, dict) for key in message)
    if key := language_key(keys):
        raise VLLMValidationError(
            f"{key!r} has no effect there. Start the text with a tag such as __de__, or send a "
            "chat with target_language in chat_template_kwargs."
        )
    if "prompt" in body and body.get("max_tokens") is None:  # vLLM's default is 16.
        body["max_tokens"] = room_for_target(model)
    # Greedy choices would all be the same, and vLLM refuses them.
    wants_several = type(body.get("n")) is int and body["n"] > 1
    if wants_several and body.get("temperature") is None and not body.get("use_beam_search"):
        body["temperature"] = 1.0


def source_length(config: Any, ids: Sequence[int]) -> int:
    """How many of a prompt's `ids` are the tag, the text and EOS. The rest start the target."""
    if not ids or not config.vocab_size - len(LANGUAGES) <= ids[0] < config.vocab_size:
        raise VLLMValidationError(
            "A MITRE prompt must start with a language's tag, such as __de__. This one does not, "
            "or truncation cut it off."
        )
    if config.eos_token_id not in ids:
        raise VLLMValidationError("A MITRE prompt must end its text with EOS. This one has none.")
    length = ids.index(config.eos_token_id) + 1
    if len(ids) > length and ids[length] != ids[0]:
        raise VLLMValidationError(
            "After its EOS, a MITRE prompt can go on only with the same tag and the start of the "
            "translation. To translate a text that holds </s>, send it as a chat."
        )
    for part, count in [("text", length), ("translation", len(ids) - length)]:
        if count > config.max_position_embeddings:
            raise VLLMValidationError(
                f"The {part} has {count} tokens, past the model's {config.max_position_embeddings} "
                "positions. Send one sentence at a time."
            )
    return length
