"""What TensorRT-LLM does with a tokenizer.

Written from the engine's source, whose files each docstring names. It imports nothing of ours.
"""

import importlib
import pickle
from types import SimpleNamespace

import llguidance
import xgrammar
from transformers import PreTrainedTokenizerFast


def load_custom_tokenizer(import_path, model_dir):
    """tokenizer/tokenizer.py"""
    module, name = import_path.rsplit(".", 1)
    cls = getattr(importlib.import_module(module), name)
    return cls.from_pretrained(model_dir, trust_remote_code=True, use_fast=True)


def workers_tokenizer(model_dir, pickled=None, custom_tokenizer=None):
    """Release 1.2 pickles the frontend's tokenizer. Newer ones drop it in executor/proxy.py, and
    `_create_py_executor` of _torch/pyexecutor/py_executor_creator.py loads one again.
    """
    if pickled:
        return pickle.loads(pickled)
    if custom_tokenizer:
        return load_custom_tokenizer(custom_tokenizer, model_dir)
    return SimpleNamespace(tokenizer=PreTrainedTokenizerFast.from_pretrained(model_dir))


def detokenize_stream(tokenizer, chunks, skip_special_tokens):
    """executor/result.py. Returns the pieces that the server sends."""
    text, states, pieces = "", None, []
    for number, chunk in enumerate(chunks, 1):
        sent = text
        text, states = tokenizer.decode_incrementally(
            chunk,
            prev_text=text,
            states=states,
            flush=number == len(chunks),
            stream_interval=1,
            skip_special_tokens=skip_special_tokens,
            spaces_between_special_tokens=True,
        )
        pieces.append(text[len(sent) :])
    return pieces


def guided_decoding_config(tokenizer):
    """tokenizer/tokenizer.py: the vocabulary, the backend's JSON and the stop ids."""
    inner = tokenizer.tokenizer
    assert isinstance(inner, PreTrainedTokenizerFast)
    ids = inner.get_vocab()
    return sorted(ids, key=ids.get), inner.backend_tokenizer.to_str(), [inner.eos_token_id]


def xgrammar_tokenizer_info(tokenizer, padded_width):
    """_torch/pyexecutor/grammar_matcher.py"""
    vocabulary, backend_json, stop_ids = guided_decoding_config(tokenizer)
    detected = xgrammar.TokenizerInfo._detect_metadata_from_hf(backend_json)
    return xgrammar.TokenizerInfo(
        vocabulary,
        detected["vocab_type"],
        vocab_size=padded_width,
        stop_token_ids=stop_ids,
        add_prefix_space=detected["add_prefix_space"],
    )


def llguidance_tokenizer(tokenizer, padded_width):
    """_torch/pyexecutor/grammar_matcher.py"""
    _, backend_json, (eos,) = guided_decoding_config(tokenizer)
    return llguidance.LLTokenizer(backend_json, n_vocab=padded_width, eos_token=eos)
