"""Where we agree with Dart's own tokenizer class, and the faults of it that we do not share."""

import copy
import random

import numpy as np
import pytest

import tokendock
from tests.dart import reference
from tests.dart.builders import TAGS, random_rules, tie_characters, write_dart
from tests.dart.test_tokenizer import next_tags
from tests.shared import upstream
from tokendock.dart.methods import RuleMethods
from tokendock.errors import LoadError

GENERAL = {*TAGS["general"], "</general>"}


def load_upstream(folder):
    roles = {"bos_token": "<|bos|>", "eos_token": "<|eos|>", "pad_token": "<|pad|>"}
    return upstream("tokenization_dart").DartTokenizer(
        str(folder / "tag_category.json"),
        tokenizer_file=str(folder / "tokenizer.json"),
        unk_token="<|unknown|>",
        **roles,
    )


def test_get_next_tokens_mask_agrees_with_the_reference():
    for seed in range(60):
        rng = random.Random(seed)
        methods = RuleMethods()
        methods.rules = rules = random_rules(rng)
        history, carried = reference.walk(rng, rules, 20, wild=0.2), None
        for length in range(len(history)):
            fresh, _ = methods.get_next_tokens_mask(history[:length])
            threaded, carried = methods.get_next_tokens_mask(history[:length], carried)
            assert set(fresh.nonzero()[0]) == reference.allowed(rules, history[:length])
            assert np.array_equal(fresh, threaded)


def test_well_formed_walks_agree_with_upstream(tmp_path):
    def add_mappings(rules, ids):
        mapping = {"allow": [ids["smile"]], "disallow": [ids["solo"], ids["red hair"]]}
        rules["special_mapping"][str(ids["touhou"])] = {"4": mapping}
        rules["special_mapping"][str(ids["saber (fate)"])] = {
            "4": {"allow": [ids["solo"]], "disallow": []}
        }

    write_dart(tmp_path, "v1-base", edit=add_mappings)
    theirs, ours = load_upstream(tmp_path), tokendock.load(tmp_path)
    for seed in range(50):
        history = reference.walk(random.Random(seed), ours.rules, 40)
        if ours.pad_token_id in history:
            history = history[: history.index(ours.pad_token_id)]
        enabled = theirs.create_category_vocab_mask()
        for length in range(len(history) + 1):
            expected, enabled = theirs.get_next_tokens_mask(history[:length], enabled)
            actual, our_enabled = ours.get_next_tokens_mask(history[:length])
            assert actual.dtype == expected.dtype and np.array_equal(actual, expected)
            assert all(np.array_equal(our_enabled[key], enabled[key]) for key in enabled)

    public = {name for name in vars(type(theirs)) if not name.startswith(("_", "pretrained_"))}
    assert not [name for name in public if not hasattr(ours, name)]
    ids = list(range(len(ours)))
    assert np.array_equal(
        ours.convert_ids_to_category_ids(ids), theirs.convert_ids_to_category_ids(ids)
    )
    assert (
        ours.convert_ids_to_category_ids(20).item() == theirs.convert_ids_to_category_ids(20).item()
    )
    assert np.array_equal(
        ours.get_banned_tokens_mask(["solo", 20]), theirs.get_banned_tokens_mask(["solo", 20])
    )
    assert ours.get_token_ids_in_category(2) == theirs.get_token_ids_in_category(2)
    assert vars(ours.get_category(2)) == vars(theirs.get_category(2))
    assert (ours.category_bos_map, ours.category_eos_map) == (
        theirs.category_bos_map,
        theirs.category_eos_map,
    )


def test_a_given_category_mask_is_honoured_and_left_unchanged(v1):
    given = v1.create_category_vocab_mask()
    given["4"] &= v1.get_banned_tokens_mask("solo")
    given["3"][:] = 1
    before = copy.deepcopy(given)
    general, _ = v1.get_next_tokens_mask(v1.encode("touhou<general>"), given)
    character, _ = v1.get_next_tokens_mask(v1.encode("<character>"), given)
    assert general.sum() == len(GENERAL) - 1 and character.sum() == len(TAGS["character"]) + 1
    assert all(np.array_equal(given[key], before[key]) for key in given)


def test_mappings_do_not_leak_into_the_next_request(v1):
    next_tags(v1, "<copyright>vocaloid")
    assert next_tags(v1, "<character>") == {"</character>"}


def test_every_token_of_a_prompt_applies_its_mapping(v1):
    opened = next_tags(v1, "<copyright>touhou, original</copyright><character>")
    assert opened == {"hakurei reimu", "</character>"}


def test_max_count_holds(v1):
    start = "<copyright>touhou, vocaloid</copyright><character>hakurei reimu"
    assert "kagamine rin" in next_tags(v1, start)
    assert next_tags(v1, start + ", hatsune miku") == {"</character>"}


def test_the_closer_is_open_in_a_disabled_or_reopened_category(v1):
    assert "</character>" in next_tags(v1, "<copyright>touhou</copyright><character>hakurei reimu")
    assert "</general>" in next_tags(v1, "<general>solo</general><general>smile")


def test_no_repeat_holds_right_after_an_opener(v1):
    assert next_tags(v1, "<general>solo</general><general>") == GENERAL - {"solo"}


@pytest.mark.parametrize("last", ["nonsense", "<|input_end|>", "<|pad|>", "touhou"])
def test_unk_controls_pad_and_foreign_tags_leave_the_position(v1, last):
    assert next_tags(v1, f"<general>solo, {last}") == GENERAL - {"solo"}


@pytest.mark.parametrize(("successors", "message"), [([], "dead end"), ([9], "no category 9")])
def test_dead_ends_and_unknown_successors_fail_at_load(tmp_path, successors, message):
    write_dart(
        tmp_path, edit=lambda rules, _: rules["categories"]["2"].update(next_category=successors)
    )
    with pytest.raises(LoadError, match=rf"categories\.2\.next_category.*{message}"):
        tokendock.load(tmp_path)


def test_category_ids_above_255(tmp_path):
    def renumber(rules, _):
        rules["categories"]["3"]["next_category"] = [300]
        for field in ("categories", "category_tags_pairs"):
            rules[field]["300"] = rules[field].pop("4")

    tokenizer = tokendock.load(write_dart(tmp_path, edit=renumber))
    assert tokenizer.convert_ids_to_category_ids(tokenizer.encode("solo")).tolist() == [300]
    assert next_tags(tokenizer, "solo") == GENERAL - {"solo"}


def test_tokens_added_later_are_inside_the_mask(tmp_path):
    tokenizer = tokendock.load(write_dart(tmp_path, edit=tie_characters))
    tokenizer.add_tokens(["<|new|>"])
    mask, _ = tokenizer.get_next_tokens_mask(tokenizer.encode("<general><|new|>"))
    assert len(mask) == len(tokenizer) and mask.sum() == len(GENERAL) and not mask[-1]


def test_negative_ids_are_refused(v1):
    for method in (
        v1.get_next_tokens_mask,
        v1.get_banned_tokens_mask,
        v1.convert_ids_to_category_ids,
    ):
        with pytest.raises(ValueError, match="Token id -1"):
            method([-1])


def test_a_ban_takes_one_string_and_an_unknown_name_bans_nothing(v1):
    assert (v1.get_banned_tokens_mask("solo") == 0).nonzero()[0].tolist() == v1.encode("solo")
    assert v1.get_banned_tokens_mask(["nonsense"]).all()
