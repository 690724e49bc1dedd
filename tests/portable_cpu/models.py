"""Tiny random models, and what transformers computes with them."""

from functools import cache

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

EOS = 256
_SHAPE = {
    "vocab_size": EOS + 1,
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 128,
    "bos_token_id": EOS,
    "eos_token_id": EOS,
    # Weights this large make every logit depend on the context, so that wrong attention shows.
    "initializer_range": 0.2,
}
_GATED = {"intermediate_size": 96, "num_key_value_heads": 2}
_SETTINGS = {
    "llama": _GATED,
    "mistral": {**_GATED, "sliding_window": 20},
    "gpt2": {},
    "opt": {"ffn_dim": 96, "word_embed_proj_dim": 64, "init_std": 0.2},
    "qwen3": {**_GATED, "head_dim": 16},
    "gemma3_text": {
        **_GATED,
        "head_dim": 16,
        "sliding_window": 20,
        "layer_types": ["sliding_attention", "full_attention"],
    },
    "bert": {"intermediate_size": 96},
    "mixtral": {**_GATED, "num_local_experts": 2},
    "gemma2": {**_GATED, "head_dim": 16},
    "bloom": {},
}


def save_model(kind, folder):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **_SHAPE, **_SETTINGS[kind])
    factory = transformers.AutoModel if kind == "bert" else transformers.AutoModelForCausalLM
    factory.from_config(config).save_pretrained(folder)

    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({letter: id_ for id_, letter in enumerate(letters)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>")
    tokenizer.save_pretrained(folder)
    return str(folder)


def random_prompts(*lengths):
    generator = torch.Generator().manual_seed(1)
    return [torch.randint(2, EOS, (length,), generator=generator).tolist() for length in lengths]


@cache
def _causal_model(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder)


@torch.no_grad()
def assert_greedy_like_transformers(folder, prompt, tokens, logprobs):
    logits = _causal_model(folder)(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1]
    best = logits.log_softmax(-1).max(-1)
    assert tokens == best.indices.tolist()
    torch.testing.assert_close(torch.tensor(logprobs), best.values, atol=1e-3, rtol=0)
