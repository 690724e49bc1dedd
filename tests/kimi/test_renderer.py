"""vLLM's renderer on Kimi's real `config.json`, against stock vLLM with the model's class."""

import base64
import io
from functools import cache

import pytest
from PIL import Image

from tests.kimi.revisions import TOOL, controls
from tests.kimi.test_next_revision import EDITS, edited
from tests.kimi.test_serve import as_sent, two_results_out_of_order
from tests.renderers import parsed, render, renderer_of
from tests.tokenizers.real_models import real_folder

PLACEHOLDER = "<|media_begin|>image<|media_content|><|media_pad|><|media_end|>"


@cache
def renderers(folder):
    ours = renderer_of(folder, tokenizer_mode="tokendock", max_model_len=4096)
    return ours, renderer_of(folder, trust_remote_code=True, max_model_len=4096)


def image():
    Image.new("RGB", (56, 84), "red").save(buffer := io.BytesIO(), "PNG")
    url = f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def ids_of(renderer, messages, **body):
    return render(renderer, parsed({"messages": messages, **body}))["prompt_token_ids"]


@pytest.mark.parametrize("name", ["kimi-k26", "kimi-k3"])
def test_a_chat_with_images(name):
    ours, stock = renderers(real_folder(name))
    assert ours.model_config.tokenizer_mode == "tiktoken"
    parts = [{"type": "text", "text": "Compare"}, image(), {"type": "text", "text": "to"}, image()]
    messages = [{"role": "user", "content": parts}]
    ids = ids_of(ours, messages)
    assert ids == ids_of(stock, messages)
    assert controls(ours.tokenizer, ids).count("<|media_pad|>") > 2

    typed = ids_of(ours, [{"role": "user", "content": PLACEHOLDER}, *messages])
    assert controls(ours.tokenizer, typed).count("<|media_begin|>") == 2
