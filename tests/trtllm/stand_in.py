"""The parts of TensorRT-LLM that we wrap, under the engine's own module names.

Written from the engine's source, whose functions each docstring names. It imports nothing of ours.
"""

import sys
from abc import ABC, abstractmethod
from copy import deepcopy
from enum import Enum
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import SimpleNamespace
from typing import Literal, NamedTuple

import llguidance
import xgrammar
from pydantic import BaseModel
from transformers import PreTrainedTokenizerBase

from tests.trtllm.contract import llguidance_tokenizer, xgrammar_tokenizer_info

GuideType = Enum("GuideType", ["REGEX", "EBNF_GRAMMAR"])


class GuidedDecodingParams(NamedTuple):
    """bindings.executor"""

    guide: str
    guide_type: GuideType = GuideType.EBNF_GRAMMAR
    GuideType = GuideType


class GrammarMatcher(ABC):
    """_torch/pyexecutor/grammar_matcher.py"""

    @abstractmethod
    def accept_token(self, token_id): ...

    @abstractmethod
    def rollback(self, num_tokens): ...

    @abstractmethod
    def fill_next_token_bitmask(self, next_token_bitmask, index): ...

    @abstractmethod
    def is_terminated(self): ...


class XGrammarMatcherFactory:
    """_torch/pyexecutor/grammar_matcher.py. Release 1.2 passes no `stop_token_ids`."""

    def __init__(self, tokenizer, width):
        self.compiler = xgrammar.GrammarCompiler(xgrammar_tokenizer_info(tokenizer, width))

    def create(self, guided_decoding_params, stop_token_ids=None):
        guide, kind = guided_decoding_params
        is_regex = kind == GuideType.REGEX
        compiled = (self.compiler.compile_regex if is_regex else self.compiler.compile_grammar)(
            guide
        )
        return xgrammar.GrammarMatcher(compiled, override_stop_tokens=stop_token_ids)


class LLGuidanceMatcherFactory:
    """_torch/pyexecutor/grammar_matcher.py, which reads a grammar as Lark."""

    def __init__(self, tokenizer, width):
        self.tokenizer = llguidance_tokenizer(tokenizer, width)

    def create(self, guided_decoding_params, stop_token_ids=None):
        grammar = llguidance.LLMatcher.grammar_from_lark(guided_decoding_params.guide)
        matcher = llguidance.LLMatcher(self.tokenizer, grammar, log_level=0)
        if matcher.is_error():
            raise ValueError(matcher.get_error())
        return matcher


def resolve_hf_chat_template(tokenizer, processor, chat_template, tools):
    """inputs/utils.py of release 1.2, where even a processor with no template has the last word."""
    if chat_template is None and processor and not tools:
        return processor.chat_template
    return chat_template or tokenizer.get_chat_template(None, tools=tools)


Policy = Enum("Policy", ["MAX_UTILIZATION", "GUARANTEED_NO_EVICT", "STATIC_BATCH"])


class OldKvCacheConfig(BaseModel):
    """llmapi/llm_args.py of release 1.2"""


class KvCacheConfig(BaseModel):
    """llmapi/llm_args.py. The model decides what "auto" is."""

    use_kv_cache_manager_v2: bool | Literal["auto"] = "auto"


class BaseLLM:
    """llmapi/llm.py. Reading the arguments loads the tokenizer, and building starts the workers."""

    def __init__(self, load_tokenizer, policy=Policy.GUARANTEED_NO_EVICT, **given):
        defaults = dict.fromkeys(
            ["guided_decoding_backend", "speculative_config", "max_beam_width"]
        )
        self.args = SimpleNamespace(
            **{"kv_cache_config": KvCacheConfig(), **defaults, **given},
            scheduler_config=SimpleNamespace(capacity_scheduler_policy=policy),
            tokenizer=load_tokenizer(),
        )
        self._build_model()

    def _build_model(self):
        self.workers_args = deepcopy(vars(self.args) | {"tokenizer": None})


class Engine:
    """Each instance has parts of its own to be wrapped."""

    def __init__(self):
        self.modules = {}
        self.matchers = self._module(
            "_torch.pyexecutor.grammar_matcher",
            GrammarMatcher=GrammarMatcher,
            XGrammarMatcherFactory=type("Factory", (XGrammarMatcherFactory,), {}),
            LLGuidanceMatcherFactory=type("Factory", (LLGuidanceMatcherFactory,), {}),
        )
        self.inputs = self._module(
            "inputs.utils", resolve_hf_chat_template=resolve_hf_chat_template
        )
        self.llm = self._module("llmapi.llm", BaseLLM=type("LLM", (BaseLLM,), {}))
        self._module("bindings.executor", GuidedDecodingParams=GuidedDecodingParams)
        self._module("tokenizer.tokenizer", TokenizerBase=PreTrainedTokenizerBase)

    def install(self, monkeypatch):
        for name, module in self.modules.items():
            monkeypatch.setitem(sys.modules, name, module)

    def _module(self, name, **members):
        parts = ["tensorrt_llm", *name.split(".")]
        for depth in range(1, len(parts) + 1):
            path = ".".join(parts[:depth])
            self.modules.setdefault(path, module_from_spec(ModuleSpec(path, None, is_package=True)))
        vars(self.modules[path]).update(members)
        return self.modules[path]

    def factory(self, tokenizer, width, backend="XGrammar"):
        """`GuidedDecoder.__init__` of _torch/pyexecutor/guided_decoder.py"""
        return getattr(self.matchers, f"{backend}MatcherFactory")(tokenizer, width)

    def chat_prompt_ids(self, tokenizer, messages, *, native, processor=None, flag=None, **fields):
        """`apply_chat_template` of inputs/utils.py renders text, which inputs/registry.py encodes.

        Args:
            native: Whether Python may render a chat that has no template. Not in release 1.2.
            processor: What serve/openai_server.py gets from `AutoProcessor`.
            flag: The text of `--chat_template`.
        """
        arguments = {"tools": None, "tokenize": False, "add_generation_prompt": True}
        templates = [flag, getattr(processor, "chat_template", None), tokenizer.chat_template]
        stock = type(tokenizer).apply_chat_template is PreTrainedTokenizerBase.apply_chat_template
        if native and not stock and not any(templates):
            text = tokenizer.apply_chat_template(messages, **arguments, **fields)
        else:
            template = self.inputs.resolve_hf_chat_template(tokenizer, processor, flag, None)
            if template is None:
                raise ValueError("No chat template found")
            if native:
                assert all(key in template for key in fields), "the template must read it"
            arguments |= {"documents": None, "chat_template": template, "return_dict": False}
            text = tokenizer.apply_chat_template(conversation=messages, **arguments, **fields)
        return tokenizer.encode(text, add_special_tokens=False)
