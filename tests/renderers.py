"""vLLM's renderer alone, in this process. It needs no weights and no device."""

import pytest


def renderer_of(model, **arguments):
    pytest.importorskip("vllm")
    from vllm import EngineArgs
    from vllm.config import DeviceConfig, VllmConfig
    from vllm.renderers.registry import renderer_from_config

    model_config = EngineArgs(model=str(model), **arguments).create_model_config()
    return renderer_from_config(
        VllmConfig(model_config=model_config, device_config=DeviceConfig("cpu"))
    )


def parsed(body):
    """A chat completion's body as vLLM's server has read it."""
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest

    return ChatCompletionRequest.model_validate(body)


def render(renderer, request):
    """The engine's input, made as the server makes it."""
    tools = request.tools and [tool.model_dump() for tool in request.tools]
    params = renderer.resolve_chat_params(
        request.build_chat_params(), template_kwargs={"tools": tools, "tokenize": False}
    )
    tokenizing = request.build_tok_params(renderer.model_config)
    return renderer.render_chat([request.messages], params, tokenizing)[1][0]
