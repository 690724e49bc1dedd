"""vLLM's entry point. It registers classes by name, so nothing heavy loads until it is used."""

from tokendock.engines.vllm.versions import version_fault

_TOKENIZERS = "tokendock.engines.vllm.tokenizers"
_STOCK_RENDERER = ("vllm.renderers.hf", "HfRenderer")
_MODES = {
    "dart": ("Dart", ("tokendock.engines.vllm.renderer", "DartRenderer")),
    "mitre": ("Mitre", _STOCK_RENDERER),
    "logos": ("Logos", _STOCK_RENDERER),
    "tiktoken": ("Tiktoken", _STOCK_RENDERER),
    "sentencepiece": ("Sentencepiece", _STOCK_RENDERER),
}


def register() -> None:
    from vllm.logger import init_logger
    from vllm.version import __version__

    if fault := version_fault(__version__):
        init_logger("vllm.tokendock").warning(fault)

    from vllm.renderers.registry import RENDERER_REGISTRY
    from vllm.tokenizers import TokenizerRegistry

    for mode, (factory, renderer) in _MODES.items():
        TokenizerRegistry.register(mode, _TOKENIZERS, factory)
        RENDERER_REGISTRY.register(mode, *renderer)
