import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.dart import reference
from tests.dart.builders import TAGS, full_size_rules
from tokendock.dart import DartOptions, spelling
from tokendock.dart.mask.layout import pack, unpack
from tokendock.dart.mask.state import CACHED_PATTERN_LISTS
from tokendock.dart.patterns import PatternIndex
from tokendock.dart.spelling import Spellings


def matched(tokenizer, text):
    bits = tokenizer.rules.patterns.match(DartOptions(ban=text).ban)
    return set(tokenizer.convert_ids_to_tokens(unpack(bits, len(tokenizer)).nonzero()[0]))


@pytest.mark.parametrize(
    ("text", "tags"),
    [
        ("?", {"?"}),
        ("[bracket], (9)", {"[bracket]", "(9)"}),
        ("hair", set()),
        ("sun*", {"sun", "sunflower"}),
        ("RED_H*", {"red hair", "red hat"}),
        (r"*_\(symbol\)", {"star (symbol)"}),
        ("(red h*:1.2)，Long_Hair\n^_^", {"red hair", "red hat", "long hair", "^_^"}),
        ("*é", {"café"}),
        ("<general>, <|eos|>, <|*", {"<|> <|>"}),
        ("*", {tag for tags in TAGS.values() for tag in tags}),
    ],
)
def test_patterns_match_whole_tags_in_any_spelling(v1, text, tags):
    assert matched(v1, text) == tags


@settings(max_examples=300)
@given(
    st.lists(st.text("abé?[", min_size=1, max_size=6), min_size=1, unique=True),
    st.lists(
        st.text("abé?[**", max_size=6).map(lambda text: text[:2] + "*" + text[2:]), max_size=3
    ),
)
def test_wildcards_agree_with_a_regex(tags, patterns):
    index = PatternIndex(Spellings({tag: id_ for id_, tag in enumerate(tags)}), len(tags))
    assert set(unpack(index.match(patterns), len(tags)).nonzero()[0]) == reference.matching(
        patterns, tags
    )


SPELLINGS = st.text("aAΣ_ \\():^\0é", min_size=1, max_size=5)


@settings(max_examples=300)
@given(st.lists(SPELLINGS, min_size=1, unique=True), st.lists(SPELLINGS), st.data())
def test_a_list_matches_what_its_patterns_do_one_by_one(tags, others, data):
    tags = [tag for tag in tags if "\0" not in tag] or ["_"]
    spellings = Spellings({tag: id_ for id_, tag in enumerate(tags)})
    respell = st.sampled_from([str.upper, spelling.escape, lambda tag: tag.replace(" ", "_")])
    patterns = [*others, *(data.draw(respell)(tag) for tag in tags)]
    bits = PatternIndex(spellings, len(tags)).match(patterns)
    assert set(unpack(bits, len(tags)).nonzero()[0]) == set(map(spellings.find, patterns)) - {None}


def test_a_pattern_that_would_stall_a_backtracking_matcher_finishes():
    index = PatternIndex(Spellings({"a" * 200 + "ba": 0, "a" * 200 + "b": 1}), 2)
    assert unpack(index.match(["*a" * 120 + "*b"]), 2).tolist() == [0, 1]


def test_twenty_thousand_bans():
    rules = full_size_rules()
    banned = rules.vocabulary.tokens[-20_000:]
    opener = [rules.vocabulary.ids["<general>"]]
    with_bans = rules.states.allowed(rules.states.after(opener, DartOptions(ban=banned)))
    without = rules.states.allowed(rules.states.after(opener))
    assert (
        not with_bans[-20_000:].any()
        and (pack(with_bans[:-20_000]) == pack(without[:-20_000])).all()
    )


def test_resolved_patterns_are_cached_within_a_bound(v1):
    states = v1.rules.states
    first = states.match(("*hair",))
    assert states.match(("*hair",)) is first
    for number in range(CACHED_PATTERN_LISTS):
        states.match((f"*{number}",))
    assert states.match(("*hair",)) is not first


@pytest.mark.parametrize(
    ("xargs", "message"),
    [
        ({"dart_bans": "solo"}, "Unknown option 'dart_bans'"),
        ({"DART_BAN": "solo"}, "Unknown option 'DART_BAN'"),
        ({"dart_ban": 3}, "dart_ban must be a string or a list"),
        ({"dart_allow": ["solo", 3]}, "dart_allow must hold only text"),
        ({"dart_ban": "\ud800*"}, "dart_ban must hold only text"),
        ({"dart_one_of": [1]}, "dart_one_of must be a string or a list"),
        ({"dart_min_tags": "3"}, "dart_min_tags must be a whole number"),
        ({"dart_min_tags": 1.5}, "dart_min_tags must be a whole number"),
        ({"dart_max_tags": -1}, "dart_max_tags must be a whole number"),
        ({"dart_max_tags": 2**40}, "from 0 to 10,000"),
        ({"dart_min_tags": 3, "dart_max_tags": 2}, "dart_min_tags is 3, which is above max_tags"),
        ({"dart_mask": 2}, "dart_mask must be 0 or 1"),
        ({"dart_mask": 0, "dart_ban": "solo"}, "dart_ban needs the mask"),
        ({"dart_ban": "a" * 257}, "256 characters in one pattern"),
        ({"dart_ban": "a," * 32_769}, "32,768 patterns"),
        ({"dart_ban": "a" * 1_000_001}, "1,000,000 characters"),
        ({"dart_ban": ["a*"] * 300, "dart_allow": ["a*"] * 300}, r"512 patterns with \*"),
        ({"dart_one_of": ["a"] * 65}, "64 groups"),
    ],
    ids=range(18),
)
def test_bad_options_name_the_cause(xargs, message):
    with pytest.raises(ValueError, match=message):
        DartOptions.from_xargs(xargs)


@pytest.mark.parametrize("patterns", [["*a*e*a*e*i*o*u*a*"] * 99, ["((((no such tag))))"] * 999])
def test_patterns_that_would_stall_a_server_are_refused(patterns):
    with pytest.raises(ValueError, match="ban would take too long to match"):
        full_size_rules().states.new(DartOptions(ban=patterns))


def test_long_lists_as_users_write_them_are_within_the_limit():
    rules = full_size_rules()
    tags = rules.vocabulary.tokens[-20_000:]
    escaped = [spelling.escape(tag).replace(" ", "_") for tag in tags]
    unknown = [f"no_{number}_(series)" for number in range(10_000)]
    wildcards = [f"*{tag.split()[0]} ***" for tag in tags[:500]]
    state = rules.states.new(DartOptions(ban=[*escaped, *unknown, *wildcards]))
    assert not unpack(rules.states.plane(state, 0), rules.vocab_size)[-20_000:].any()


def test_groups_past_the_limit_are_refused():
    with pytest.raises(ValueError, match="one_of matches more than the limit of 3,072"):
        full_size_rules().states.new(DartOptions(one_of=["*"]))


def test_options_survive_xargs_and_pickling():
    options = DartOptions(
        ban="a, b", allow=[], one_of=[["c", "d*"], "e, f"], min_tags=0, max_tags=2
    )
    assert DartOptions.from_xargs(options.to_xargs() | {"session_id": "x"}) == options
    assert pickle.loads(pickle.dumps(options)) == options
    assert DartOptions.from_xargs(None) == DartOptions()
    assert DartOptions.from_xargs({"dart_mask": 0}) is None


VALUES = st.text() | st.integers() | st.floats() | st.text(r"*a(:1.)\, _[")


@settings(max_examples=300)
@given(
    st.dictionaries(
        st.sampled_from(["dart_ban", "dart_allow", "dart_one_of", "dart_min_tags", "dart_mask"]),
        VALUES | st.lists(VALUES, max_size=3),
        max_size=2,
    )
)
def test_any_xargs_are_refused_or_leave_a_legal_token(v1, xargs):
    try:
        options = DartOptions.from_xargs(xargs)
    except ValueError as error:
        assert "dart_" in str(error)
        return
    assert v1.rules.states.allowed(v1.rules.states.after(v1.encode("<general>"), options)).any()
