"""MITRE's `config.json`. Whatever it holds that the model here does not implement is refused."""

from typing import Any, ClassVar

from transformers import PreTrainedConfig

MODEL_TYPE = "mitre"
ARCHITECTURE = "MitreForConditionalGeneration"

_SIZES = (
    *("d_model", "decoder_ffn_dim", "decoder_layers", "decoder_attention_heads"),
    *("vocab_size", "max_position_embeddings"),
)
_IMPLEMENTED = {
    "activation_function": "relu",
    "scale_embedding": True,
    "tie_word_embeddings": True,
    "bos_token_id": 0,
    "pad_token_id": 1,
    "eos_token_id": 2,
}
# For training, for transformers' own `generate`, or about the file.
_NO_BEARING = frozenset(
    {"dropout", "activation_dropout", "attention_dropout", "decoder_layerdrop", "init_std"}
    | {"use_cache", "decoder_start_token_id", "max_length", "num_beams", "early_stopping"}
    | {"auto_map", "torch_dtype", "name_or_path", "tokenizer_class", "attn_implementation"}
    | {"gradient_checkpointing", "model_max_length"}
)
# transformers 4 saved these for any model. Those that change a model also change its weights.
_FROM_TRANSFORMERS_4 = frozenset(
    {"is_decoder", "add_cross_attention", "cross_attention_hidden_size", "tie_encoder_decoder"}
    | {"torchscript", "use_bfloat16", "tf_legacy_loss", "pruned_heads", "finetuning_task"}
    | {"prefix", "sep_token_id", "task_specific_params", "min_length", "num_beam_groups"}
    | {"do_sample", "temperature", "top_k", "top_p", "typical_p", "num_return_sequences"}
    | {"diversity_penalty", "repetition_penalty", "length_penalty", "no_repeat_ngram_size"}
    | {"encoder_no_repeat_ngram_size", "bad_words_ids", "suppress_tokens", "begin_suppress_tokens"}
    | {"forced_bos_token_id", "forced_eos_token_id", "exponential_decay_length_penalty"}
    | {"output_scores", "return_dict_in_generate", "remove_invalid_values"}
)


class MitreConfig(PreTrainedConfig):
    model_type = MODEL_TYPE
    has_no_defaults_at_init = True
    attribute_map: ClassVar = {
        "hidden_size": "d_model",
        "num_attention_heads": "decoder_attention_heads",
        "num_hidden_layers": "decoder_layers",
    }

    def __init__(self, **values: Any) -> None:
        if fault := _fault(values):
            raise ValueError(f"MITRE's config.json {fault}.")
        fixed = {
            # vLLM counts the source, the start tag and the target together.
            "model_max_length": 2 * values["max_position_embeddings"] + 1,
            "is_encoder_decoder": False,  # True would send vLLM down its cross-attention path.
        }
        kept = {key: value for key, value in values.items() if key not in _FROM_TRANSFORMERS_4}
        super().__init__(**kept | _IMPLEMENTED | fixed)


def room_for_target(model: Any) -> int:
    """The tokens that a vLLM `ModelConfig` has for a translation, if its source has as many."""
    return min(model.hf_config.max_position_embeddings, model.max_model_len // 2)


def translate_by_default(model: Any) -> None:
    """Label smoothing leaves a tenth of the mass on random tokens, so sampling needs asking for."""
    given = {} if model.generation_config == "vllm" else model.try_get_generation_config()
    is_chosen = model.generation_config != "auto" or given.get("do_sample")
    ours = {} if is_chosen else {"temperature": 0}
    # vLLM's beam search goes on for as long as it may, and would pass the positions.
    asked = (given | model.override_generation_config).get("max_new_tokens")
    positions = model.hf_config.max_position_embeddings
    limit = {"max_new_tokens": min(asked or positions, positions)}
    model.override_generation_config = ours | model.override_generation_config | limit


def _fault(values: dict[str, Any]) -> str | None:
    for key in _SIZES:
        if type(values.get(key)) is not int or values[key] < 1:
            return f"must give {key} as a whole number, but has {values.get(key)!r}"
    if values["d_model"] % (2 * values["decoder_attention_heads"]):
        return "has a d_model that its decoder_attention_heads do not divide evenly"
    for key, value in _IMPLEMENTED.items():
        if values.get(key, value) != value:
            return f"has {key} = {values[key]!r}, but only {value!r} is implemented"
    if values.get("num_hidden_layers") not in (None, values["decoder_layers"]):
        return "has a num_hidden_layers that differs from its decoder_layers"
    known = {
        *_SIZES,
        *_IMPLEMENTED,
        *_NO_BEARING,
        *_FROM_TRANSFORMERS_4,
        *PreTrainedConfig().to_dict(),
        "num_hidden_layers",
    }
    unknown = [key for key in values if key not in known and not key.startswith("_")]
    return f"has {unknown[0]}, which is not implemented" if unknown else None
