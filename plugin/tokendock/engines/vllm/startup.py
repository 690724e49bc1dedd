"""Gets a Dart model ready as the engine starts, or says why it cannot be served."""

import os
from pathlib import Path

import numpy as np
from vllm import envs
from vllm.config import VllmConfig
from vllm.logger import init_logger
from vllm.platforms import current_platform
from vllm.tokenizers.registry import cached_get_tokenizer, cached_tokenizer_from_config

from tokendock.dart import DartOptions, DartRules
from tokendock.dart.mask import layout
from tokendock.dart.tag_lists import read_list
from tokendock.engines.vllm.configuration import BANS_VARIABLE, DART_PROCESSOR

logger = init_logger("vllm.tokendock")


def prepare(config: VllmConfig) -> DartRules:
    model = config.model_config
    if model.runner_type == "generate" and (reason := why_unmasked(config)):
        raise ValueError(f"The Dart mask would not hold: {reason}.")
    tokenizer = cached_tokenizer_from_config(model)
    if tokenizer is None:  # The mask needs the rules even under --skip-tokenizer-init.
        tokenizer = cached_get_tokenizer(
            model.tokenizer, tokenizer_mode="dart", revision=model.tokenizer_revision
        )
    rules: DartRules = tokenizer.rules
    if model.get_vocab_size() < rules.compiled.min_width:
        raise ValueError(
            f"The model has {model.get_vocab_size()} logits, but the tokenizer's control tokens "
            f"need {rules.compiled.min_width}. They do not belong together."
        )
    rules.states.warm_up()
    return rules


def server_bans(rules: DartRules) -> np.ndarray | None:
    """A bitset with no tag that the environment's file bans. No request lifts those bans."""
    if not (path := os.environ.get(BANS_VARIABLE)):
        return None
    try:
        bans = DartOptions(ban=list(read_list(Path(path))))
        state = rules.states.new(bans)
    except (OSError, ValueError) as error:
        raise ValueError(f"{BANS_VARIABLE}={path}: {error}") from error
    if not bans.ban:  # A failed export leaves an empty file.
        raise ValueError(f"{BANS_VARIABLE}={path}: the file has no bans.")
    if missed := [pattern for pattern in bans.ban if rules.matches_nothing(pattern)]:
        logger.warning("%d bans in %s match no tag, such as %r.", len(missed), path, missed[:5])
    return rules.states.plane(state, layout.OPEN)


def why_unmasked(config: VllmConfig) -> str | None:
    drafts = config.speculative_config
    if DART_PROCESSOR not in (config.model_config.logits_processors or ()):
        return (
            f"a ModelConfig that EngineArgs did not make needs logits_processors={[DART_PROCESSOR]}"
        )
    if current_platform.uses_standalone_cpu_model_runner():
        return "vLLM's standalone CPU runner skips logits processors from plugins"
    if envs.VLLM_USE_RUST_FRONTEND is not False:
        return "the Rust frontend skips plugins; unset VLLM_USE_RUST_FRONTEND"
    if config.model_config.is_diffusion:
        return "a diffusion model does not generate from left to right"
    if drafts is not None and drafts.rejection_sample_method in ("synthetic", "fly"):
        return (
            f"rejection_sample_method={drafts.rejection_sample_method!r} accepts forbidden drafts"
        )
    return None
