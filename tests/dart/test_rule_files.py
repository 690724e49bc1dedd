import json
from functools import reduce

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokendock
from tests.dart.builders import tie_characters, write_dart
from tokendock.dart import DartRules
from tokendock.errors import LoadError

MISSING = object()


def put(content, path, value):
    parent = reduce(lambda node, key: node[key], path[:-1], content)
    if value is MISSING:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value


@pytest.mark.parametrize(
    ("field", "value", "fault"),
    [
        ("start_category", 7, "no category 7"),
        ("start_category", MISSING, "required"),
        ("categories.1.max_count", -1, "greater than or equal to 0"),
        ("categories.1.max_count", True, "must be a number"),
        ("categories.1.default_mask", 2, "0 or 1"),
        ("categories.1.can_end", "perhaps", "boolean"),
        ("categories.2.bos_token_id", 4, "already categories.1.bos_token_id"),
        ("categories.2.eos_token_id", 1, "already the tokenizer's"),
        ("categories.2.eos_token_id", 9999, "past the tokenizer's"),
        ("categories.3.next_category", [3], "dead end"),
        ("category_tags_pairs.4", [10**30], "past the tokenizer's"),
        ("category_tags_pairs.4", [-1], "greater than or equal to 0"),
        ("category_tags_pairs.4", ["solo"], "integer"),
        ("category_tags_pairs.4", MISSING, "is missing"),
        ("category_tags_pairs.8", [], "no category 8"),
        ("special_mapping.solo", {}, "whole number"),
        ("special_mapping.9999", {}, "past the tokenizer's"),
        ("special_mapping.20", {"8": {"allow": [], "disallow": []}}, "no category 8"),
        ("special_mapping.20", {"4": {"allow": [9999], "disallow": []}}, "past the tokenizer's"),
    ],
)
def test_a_broken_rule_names_the_file_and_the_field(tmp_path, field, value, fault):
    write_dart(tmp_path, edit=lambda rules, _: put(rules, field.split("."), value))
    with pytest.raises(LoadError, match=rf"tag_category\.json: '{field}.*{fault}"):
        tokendock.load(tmp_path)


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (b"", "empty"),
        (b'{"start_category": 1, "categ', "not valid JSON"),
        (b'{"start_category": 1, "start_category": 2}', "appears twice"),
        (b"[" * 100_000, "not valid JSON"),
        (b"[]", "JSON object"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer"),
    ],
    ids=range(6),
)
def test_a_damaged_file_is_named(tmp_path, content, fault):
    (write_dart(tmp_path) / "tag_category.json").write_bytes(content)
    with pytest.raises(LoadError, match=rf"tag_category\.json.*{fault}"):
        tokendock.load(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(v1, tmp_path, encoding):
    path = write_dart(tmp_path, edit=tie_characters) / "tag_category.json"
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2), encoding, newline="\r\n")
    assert tokendock.load(tmp_path).rules.file == v1.rules.file


def paths(node, path=()):
    children = (
        node.items()
        if isinstance(node, dict)
        else enumerate(node[:2])
        if isinstance(node, list)
        else ()
    )
    for key, child in children:
        yield (*path, key)
        yield from paths(child, (*path, key))


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-2, 90)
    | st.integers()
    | st.floats()
    | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("0149x"), inner),
    max_leaves=4,
)


@settings(max_examples=300)
@given(data=st.data())
def test_any_edit_is_refused_or_gives_a_mask_that_is_never_empty(v1, tmp_path, data):
    content = v1.rules.file.model_dump()
    put(
        content,
        data.draw(st.sampled_from(list(paths(content)))),
        data.draw(JSON | st.just(MISSING)),
    )
    (tmp_path / "rules.json").write_text(json.dumps(content))
    try:
        rules = DartRules.from_file(tmp_path / "rules.json", v1.rules.vocabulary)
    except LoadError as error:
        assert "rules.json" in str(error)
        return
    history = data.draw(st.lists(st.integers(0, len(v1)), max_size=8))
    assert rules.states.allowed(rules.states.after(history)).any()
