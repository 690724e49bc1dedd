"""A Dart model starts with settings under which the mask holds, or does not start."""

from typing import Any

_NEW_CACHE = "use_kv_cache_manager_v2"
_PAUSES = "can pause a request, whose mask then starts again from the prompt"


def make_the_mask_hold(arguments: Any) -> None:
    """Changes only what the user left unset, of the engine's `LlmArgs`."""
    cache, drafts = arguments.kv_cache_config, arguments.speculative_config
    policy = arguments.scheduler_config.capacity_scheduler_policy.name
    asks_for_new_cache = _NEW_CACHE in cache.model_fields_set and getattr(cache, _NEW_CACHE) is True
    drafts_in_one_model = drafts is not None and drafts.spec_dec_mode.use_one_engine()
    has_beams = (arguments.max_beam_width or 1) > 1
    faults = {
        f"capacity_scheduler_policy={policy} {_PAUSES}": policy == "MAX_UTILIZATION",
        f"{_NEW_CACHE} {_PAUSES}": asks_for_new_cache,
        "one-model drafting runs a refused request under another's mask": drafts_in_one_model,
        "with a max_beam_width above 1, it follows only the first beam": has_beams,
    }
    if found := [fault for fault, is_found in faults.items() if is_found]:
        raise ValueError(f"The Dart mask would not hold: {'; '.join(found)}.")
    if hasattr(cache, _NEW_CACHE):
        setattr(cache, _NEW_CACHE, False)
    # Without a backend, the engine accepts a grammar and ignores it.
    arguments.guided_decoding_backend = arguments.guided_decoding_backend or "xgrammar"
