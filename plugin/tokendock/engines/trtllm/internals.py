"""Every use of a private part of TensorRT-LLM, which has no public hook for any of these.

Each part is checked before it is wrapped, so an engine that has changed one fails at start-up.
Each wrapper passes the calls that are not ours straight through.
"""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from transformers import PreTrainedTokenizerBase

from tokendock.engines.wrapping import ChangedEngineError, part, wrap

_MATCHERS = "tensorrt_llm._torch.pyexecutor.grammar_matcher"
_FACTORIES = (f"{_MATCHERS}:XGrammarMatcherFactory", f"{_MATCHERS}:LLGuidanceMatcherFactory")
_MATCHER_BASE = f"{_MATCHERS}:GrammarMatcher"
_EBNF = "tensorrt_llm.bindings.executor:GuidedDecodingParams.GuideType.EBNF_GRAMMAR"
_BUILD = "tensorrt_llm.llmapi.llm.BaseLLM._build_model"
_CHAT_TEMPLATE = "tensorrt_llm.inputs.utils.resolve_hf_chat_template"


def is_installed() -> bool:
    """False in a process that is only a client of a server."""
    return find_spec("tensorrt_llm") is not None


def tokenizer_base() -> type:
    """Not the engine's TransformersTokenizer: chat would unwrap that, and bypass a subclass."""
    if not is_installed():
        return PreTrainedTokenizerBase
    return part("tensorrt_llm.tokenizer.tokenizer:TokenizerBase")


def match_through(matcher_class: type, matcher_for: Callable[[str], Any]) -> None:
    """Has the guided decoder use `matcher_for(grammar)`, wherever that is not None."""
    for method in part(f"{_MATCHER_BASE}.__abstractmethods__"):
        if not hasattr(matcher_class, method):
            raise ChangedEngineError(f"{_MATCHER_BASE}.{method}")
    ebnf = part(_EBNF)

    def create(stock: Any, self: Any, guided_decoding_params: Any, *a: Any, **k: Any) -> Any:
        params = guided_decoding_params
        ours = matcher_for(params.guide) if params.guide_type == ebnf else None
        return stock(self, params, *a, **k) if ours is None else ours

    for factory in _FACTORIES:
        wrap(f"{factory}.create", create, "self", "guided_decoding_params")


def settle_through(is_ours: Callable[[Any], bool], settle: Callable[[Any], None]) -> None:
    """Has `settle` change or refuse the arguments of an engine whose tokenizer `is_ours`.

    The engine loads its tokenizer as it reads them, and its workers get them afterwards.
    """

    def build_model(stock: Any, self: Any, *a: Any, **k: Any) -> Any:
        if is_ours(self.args.tokenizer):
            settle(self.args)
        return stock(self, *a, **k)

    wrap(_BUILD, build_model, "self")


def ask_for_chat_template(tokenizer_class: type) -> None:
    """Has the server ask such a tokenizer for a template, where it finds none elsewhere.

    Release 1.2 takes the word of a stock tokenizer, which it loads as the model's processor.
    """

    def resolve(stock: Any, tokenizer: Any, processor: Any, *a: Any, **k: Any) -> Any:
        template = stock(tokenizer, processor, *a, **k)
        if template is None and isinstance(tokenizer, tokenizer_class):
            return stock(tokenizer, None, *a, **k)
        return template

    wrap(_CHAT_TEMPLATE, resolve, "tokenizer", "processor")
