"""vLLM's renderer on Kimi's real `config.json`, against stock vLLM with the model's class."""

import base64
import io
import shutil

import pytest
from PIL import Image

from tests.dart.builders import write_dart, write_model
from tests.kimi import models
from tests.kimi.revisions import TOOL, TYPED, controls, tool_history
from tests.kimi.test_next_revision import EDITS, edited
from tests.kimi.test_serve import as_sent, two_results_out_of_order
from tests.renderers import parsed, render, renderer_of
from tests.tokenizers.real_models import copy_of, real_folder
from tokendock.errors import LoadError

PLACEHOLDER = "<|media_begin|>image<|media_content|><|media_pad|><|media_end|>"


def with_processor(folder):
    """K2.6's own is not at hand, and vLLM reads K3's with the same class."""
    shutil.copy(real_folder("kimi-k3") / "preprocessor_config.json", folder)
    return folder


def renderers(folder, **options):
    ours = renderer_of(folder, tokenizer_mode="tokendock", max_model_len=2048, **options)
    return ours, renderer_of(folder, trust_remote_code=True, max_model_len=2048)


def image():
    Image.new("RGB", (56, 84), "red").save(buffer := io.BytesIO(), "PNG")
    url = f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def ids_of(renderer, messages, **body):
    return render(renderer, parsed({"messages": as_sent(messages), **body}))["prompt_token_ids"]


@pytest.mark.parametrize("name", ["kimi-k26", "kimi-k3"])
def test_a_chat_with_images(name, tmp_path):
    ours, stock = renderers(with_processor(copy_of(name, tmp_path)))
    assert ours.model_config.tokenizer_mode == "tiktoken"
    parts = [{"type": "text", "text": "Compare"}, image(), {"type": "text", "text": "to"}, image()]
    messages = [{"role": "user", "content": parts}]
    for chat in (messages, tool_history([image()])):
        assert (ids := ids_of(ours, chat)) == ids_of(stock, chat)
        assert controls(ours.tokenizer, ids).count("<|media_pad|>") > 2

    typed = ids_of(ours, [{"role": "user", "content": PLACEHOLDER}, *messages])
    assert controls(ours.tokenizer, typed).count("<|media_begin|>") == 2


@pytest.mark.parametrize("change", EDITS)
def test_the_next_revision_is_refused_without_the_flag_and_followed_with_it(change, tmp_path):
    folder = with_processor(edited(tmp_path, *EDITS[change][:3]))
    with pytest.raises(LoadError, match="add --trust-remote-code"):
        renderer_of(folder, tokenizer_mode="tokendock")
    ours, stock = renderers(folder, trust_remote_code=True)
    assert ours.tokenizer.mode == "class"
    messages = [
        *two_results_out_of_order(),
        {"role": "user", "content": [{"type": "text", "text": "12345"}, image()]},
    ]
    for options in ({"reasoning_effort": "low"}, {"chat_template_kwargs": {"thinking": False}}):
        body = {"tools": [TOOL], **options}
        assert ids_of(ours, messages, **body) == ids_of(stock, messages, **body)
    typed, plain = (ids_of(ours, tool_history(text)) for text in (TYPED, "x"))
    assert controls(ours.tokenizer, typed) == controls(ours.tokenizer, plain)


def test_an_option_that_only_the_new_code_reads_reaches_it(tmp_path):
    new = "preserve_thinking: bool = False, terse=False,"
    edited(tmp_path, "kimi-k26", "tokenization_kimi.py", ("preserve_thinking: bool = False,", new))
    path = models.write_weights(tmp_path) / "tokenization_kimi.py"
    path.write_text(path.read_text().replace("thinking=thinking,", "thinking=not terse,"))
    ours, stock = renderers(tmp_path, trust_remote_code=True)
    terse = ids_of(ours, tool_history(), chat_template_kwargs={"terse": True})
    assert terse == ids_of(stock, tool_history(), chat_template_kwargs={"terse": True})
    assert terse != ids_of(ours, tool_history())


def test_one_flag_picks_each_models_mode(tmp_path):
    from vllm import EngineArgs

    def config_of(model):
        return EngineArgs(model=str(model), tokenizer_mode="tokendock").create_model_config()

    dart = config_of(write_model(write_dart(tmp_path)))
    assert dart.tokenizer_mode == "dart" and "DartProcessor" in dart.logits_processors[0]
    assert config_of("openai-community/gpt2").tokenizer_mode == "auto"
