import copy
import json
import logging
import pickle
import random

import pytest
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream
from transformers import AutoTokenizer

import tokendock
from tests.dart.builders import TAGS, made_up_tags, write_dart
from tokendock.dart import inferred
from tokendock.demo.files import V2_CONTROLS, write_tokenizer
from tokendock.errors import LoadError

PROMPT = (
    "<|bos|><rating>rating:sfw, rating:general</rating><copyright>vocaloid</copyright>"
    "<character></character><general><|long|>1girl, >_<, <|> <|>, long hair<|input_end|>"
)


def next_tags(tokenizer, text):
    mask, _ = tokenizer.get_next_tokens_mask(tokenizer.encode(text))
    return set(tokenizer.convert_ids_to_tokens(mask.nonzero()[0]))


def test_no_tag_is_lost_from_a_prompt(v1):
    assert v1.mode == "dart"
    ids = v1.encode(PROMPT)
    assert ids == Tokenizer.from_file(f"{v1.name_or_path}/tokenizer.json").encode(PROMPT).ids
    assert v1.unk_token_id not in ids
    assert v1.decode(ids) == PROMPT
    assert v1.decode(ids, skip_special_tokens=True) == (
        "rating:sfw, rating:general, vocaloid, 1girl, >_<, <|> <|>, long hair"
    )


def test_an_unknown_tag_keeps_its_place(v1):
    assert v1.decode(v1.encode("SOLO,nonsense,  smile")) == "solo, <|unknown|>, smile"


@pytest.mark.parametrize("skip", [False, True])
def test_every_way_of_decoding_agrees(v1, skip):
    rng = random.Random(0)
    for _ in range(200):
        ids = rng.choices([*range(len(v1) + 3), *range(12)], k=rng.randint(1, 12))
        whole = v1.decode(ids, skip_special_tokens=skip)
        native, ours = (
            DecodeStream(skip_special_tokens=skip),
            v1.stream_decoder(skip_special_tokens=skip),
        )
        assert "".join(native.step(v1.backend_tokenizer, id_) or "" for id_ in ids) == whole
        assert "".join(ours.step([id_]) for id_ in ids) == whole
        assert v1.backend_tokenizer.decode(ids, skip_special_tokens=skip) == whole


@pytest.mark.parametrize("how", ["pickle", "deepcopy", "save"])
def test_a_copy_keeps_its_text_and_its_rules(v1, how, tmp_path):
    if how == "save":
        v1.save_pretrained(tmp_path)
        twin = tokendock.load(tmp_path)
        assert AutoTokenizer.from_pretrained(tmp_path).encode(PROMPT) == v1.encode(PROMPT)
    else:
        twin = pickle.loads(pickle.dumps(v1)) if how == "pickle" else copy.deepcopy(v1)
    assert twin.decode(twin.encode(PROMPT)) == PROMPT
    assert twin.rules.file == v1.rules.file
    assert twin.build_prompt("solo") == v1.build_prompt("solo")


def test_it_loads_from_the_hub_cache_by_revision(tmp_path):
    commit = "a" * 40
    repository = tmp_path / "models--someone--dart-v2-base"
    write_dart(repository / "snapshots" / commit, "v2")
    (repository / "refs").mkdir()
    (repository / "refs/older").write_text(commit)
    hub = {"cache_dir": tmp_path, "local_files_only": True}
    tokenizer = tokendock.load("someone/dart-v2-base", "dart", revision="older", **hub)
    assert next_tags(tokenizer, "<character>") == {*TAGS["character"], "</character>"}
    assert not tokenizer.instruct
    with pytest.raises(LoadError, match="someone/dart-v2-base"):
        tokendock.load("someone/dart-v2-base", "dart", revision="newer", **hub)


@pytest.mark.parametrize("source", [".", "./", "sub/..", "../link"])
def test_a_base_model_is_one_by_whatever_path(source, tmp_path, monkeypatch):
    (write_dart(folder := tmp_path / "dart-v2-base", "v2") / "sub").mkdir()
    (tmp_path / "link").symlink_to(folder)
    monkeypatch.chdir(folder)
    assert not tokendock.load(source).instruct


def test_the_models_code_never_runs(tmp_path):
    write_dart(tmp_path)
    (tmp_path / "tokenization_dart.py").write_text("raise SystemExit('ran')")
    config = json.loads((tmp_path / "tokenizer_config.json").read_text())
    config["auto_map"] = {"AutoTokenizer": [None, "tokenization_dart.DartTokenizer"]}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    tokenizer = tokendock.load(tmp_path, trust_remote_code=True)
    assert tokenizer.decode(tokenizer.encode(PROMPT)) == PROMPT


def test_the_short_rule_file_runs_in_the_order_of_its_keys(tmp_path):
    full = write_dart(tmp_path) / "tag_category.json"
    rules = json.loads(full.read_text())
    full.unlink()
    keys = ("name", "bos_token_id", "eos_token_id")
    short = {
        "categories": {
            k: {key: each[key] for key in keys} for k, each in reversed(rules["categories"].items())
        },
        "category_to_token_ids": rules["category_tags_pairs"],
    }
    (tmp_path / "category_config.json").write_text(json.dumps(short))
    assert tokendock.load(tmp_path).rules.file.model_dump(exclude_defaults=True) == rules


def test_with_no_rule_file_any_tag_goes_in_any_section(tmp_path, caplog):
    inferred._report_no_categories.cache_clear()
    with caplog.at_level(logging.WARNING):
        tokendock.load(write_dart(tmp_path, "v2", rules=False))
        tokenizer = tokendock.load(tmp_path)
    assert caplog.text.count("any tag is allowed in any section") == 1
    tags = {*TAGS["copyright"], *TAGS["character"], *TAGS["general"]}
    assert next_tags(tokenizer, "<|bos|>") == {"<copyright>"}
    assert next_tags(tokenizer, "<character>") == tags | {"</character>"}
    assert next_tags(tokenizer, "</general>") == {"<|eos|>"}


@pytest.mark.parametrize("confirmed", [True, False])
def test_v2s_id_ranges_need_its_size_and_its_tags(tmp_path, confirmed):
    controls = V2_CONTROLS + [f"<|reserved_{n}|>" for n in range(103 - len(V2_CONTROLS))]
    tokens = controls + made_up_tags(30_649 - 103)
    tokens[200:203] = "1girl", "solo", "long hair"
    tokens[14_000:14_003] = "original", "touhou", "vocaloid"
    tokens[20_000], tokens[20_001 if confirmed else 300] = "hatsune miku", "hakurei reimu"
    write_tokenizer(tmp_path, tokens, controls)
    expected = tokens[17_233:] if confirmed else tokens[103:]
    assert next_tags(tokendock.load(tmp_path), "<character>") == {*expected, "</character>"}


def test_v2_generates_the_fields_that_a_prompt_lacks(v2):
    def kinds(text):
        return {token.partition(":")[0] for token in next_tags(v2, "</character>" + text)}

    assert kinds("") == {"<|rating"}
    assert kinds("<|rating:sfw|>") == {"<|aspect_ratio"}
    assert kinds("<|rating:sfw|><|aspect_ratio:tall|>") == {"<|length"}
    assert kinds("<|aspect_ratio:tall|><|rating:sfw|>") == {"<|length"}
    assert kinds("<|rating:sfw|><|aspect_ratio:tall|><|length:long|>") == {"<general>"}


def test_another_kind_of_tokenizer_is_refused(tmp_path):
    controls = ["<|bos|>", "<|eos|>", "<|pad|>", "<|unk|>"]
    write_tokenizer(tmp_path, [*controls, "word"], controls)
    with pytest.raises(LoadError, match="no <general> and </general> tokens"):
        tokendock.load(tmp_path, "dart")


def test_a_choice_of_tags_works_under_xgrammar(v1):
    import xgrammar

    info = tokendock.tokenizer_info(v1, len(v1) + 40)
    grammar = xgrammar.GrammarCompiler(info).compile_grammar(
        'root ::= "long hair" | "<general>" | "café"'
    )
    matcher, bitmask = (
        xgrammar.GrammarMatcher(grammar),
        xgrammar.allocate_token_bitmask(1, info.vocab_size),
    )
    matcher.fill_next_token_bitmask(bitmask)
    allowed = [id_ for id_ in range(info.vocab_size) if bitmask[0, id_ // 32] >> id_ % 32 & 1]
    assert set(v1.convert_ids_to_tokens(allowed)) == {"long hair", "café"}
    assert matcher.accept_token(allowed[0]) and matcher.accept_token(v1.eos_token_id)
