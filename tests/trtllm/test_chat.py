import pickle

import pytest
from transformers import AutoProcessor

from tests.dart.builders import write_dart, write_model
from tests.kimi.revisions import TYPED, chat_ids, controls, tool_history
from tests.tokenizers import classes
from tests.tokenizers.real_models import real_folder
from tests.trtllm.conftest import BY_NAME
from tokendock.engines.trtllm import Tokenizer

MESSAGES = [{"role": "user", "content": "1girl, solo"}]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(write_dart(tmp_path_factory.mktemp("v2"), "v2"))


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize("name", BY_NAME)
def test_chat_keeps_the_templates_ids(engine, folders, name, native):
    template = "{{ messages[0]['content'] }}{{ eos_token }}"
    lacking = {"chat_template": template} if name in ("logos", "unigram", "hf") else {}
    ours = Tokenizer.from_pretrained(folders(name), **lacking)
    messages = [{"role": "user", "content": f"smile, hatsune miku, {ours.eos_token}"}]
    fields = {"dart": {"length": "short"}, "mitre": {"target_language": "de"}}
    fields = fields.get(BY_NAME[name].mode, {})
    expected = ours.wrapped.apply_chat_template(
        messages, add_generation_prompt=True, return_dict=False, **fields
    )
    assert engine.chat_prompt_ids(ours, messages, native=native, **fields) == expected


@pytest.mark.parametrize("name", ["mitre", "tiktoken", "bpe"])
def test_a_typed_special_token_stays_text_when_a_chat_is_truncated(tokenizers, name):
    ours = tokenizers(name)
    messages = [{"role": "user", "content": f"smile {ours.eos_token}"}]
    text = ours.apply_chat_template(messages, tokenize=False)
    ids = ours.encode(text, add_special_tokens=False, truncation=True, max_length=500)
    assert ids == ours.apply_chat_template(messages)


@pytest.mark.parametrize("native", [False, True])
def test_dart_chat_needs_no_flag_beside_the_servers_stock_processor(engine, model, native):
    dart, processor = Tokenizer.from_pretrained(model), AutoProcessor.from_pretrained(model)
    ids = engine.chat_prompt_ids(dart, MESSAGES, native=native, processor=processor, length="short")
    assert ids == dart.build_prompt("1girl, solo", length="short").token_ids


def test_another_tokenizers_template_is_resolved_as_before(engine, model):
    Tokenizer.from_pretrained(model)
    stock = AutoProcessor.from_pretrained(model)
    with pytest.raises(ValueError, match="No chat template found"):
        engine.chat_prompt_ids(stock, MESSAGES, native=False, processor=stock)


@pytest.mark.parametrize("ending", ["", "\n", "\r\n"])
def test_the_placeholder_works_from_a_file(engine, model, ending):
    dart = Tokenizer.from_pretrained(model)
    flag = dart.get_chat_template() + ending
    ids = engine.chat_prompt_ids(dart, MESSAGES, native=False, flag=flag)
    assert ids == dart.build_prompt("1girl, solo").token_ids


def test_a_real_template_in_the_flag_wins(engine, model):
    dart, flag = Tokenizer.from_pretrained(model), "<|bos|><general>{{ messages[0].content }}"
    ids = engine.chat_prompt_ids(dart, MESSAGES, native=False, flag=flag)
    assert dart.convert_ids_to_tokens(ids) == ["<|bos|>", "<general>", "1girl", "solo"]


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize("name", ["kimi-k26", "kimi-k3"])
def test_kimis_chats_keep_their_ids_through_the_text(engine, name, native):
    kimi, messages = Tokenizer.from_pretrained(real_folder(name)), tool_history(TYPED)
    ids = engine.chat_prompt_ids(kimi, messages, native=native, thinking=False)
    assert ids == chat_ids(kimi.wrapped, messages, thinking=False)
    assert controls(kimi, ids) == controls(kimi, chat_ids(kimi, tool_history(), thinking=False))


def test_a_class_that_is_trusted_gives_its_ids_in_every_process(engine, tmp_path):
    folder = classes.write_class(tmp_path, classes.SWAPS_A_WORD)
    classes.builders.edit_config(folder, chat_template="{{ messages[0].content }}</s>")
    loaded = Tokenizer.from_pretrained(folder, trust_remote_code=True)
    expected = classes.live(folder).encode("the dog</s>")
    for tok in (loaded, pickle.loads(pickle.dumps(loaded))):
        messages = [{"role": "user", "content": "the fox"}]
        assert engine.chat_prompt_ids(tok, messages, native=False) == expected
        assert tok.encode("the fox</s>") == expected
