import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokendock
from tests.dart.builders import TAGS, write_dart
from tests.shared import shared_path
from tokendock.dart.spelling import escape
from tokendock.demo.files import V2_CONTROLS, write_tokenizer

V1_START = (
    "<|bos|><rating>rating:sfw, rating:general</rating><copyright>vocaloid</copyright>"
    "<character>hatsune miku</character><general>"
)
V2_START = (
    "<|bos|><copyright>vocaloid</copyright><character>hatsune miku</character>"
    "<|rating:sfw|><|aspect_ratio:tall|><|length:long|><general>"
)


def text_of(tokenizer, *tags, **fields):
    return tokenizer.decode(tokenizer.build_prompt(*tags, **fields).token_ids)


@pytest.mark.parametrize(
    ("name", "version", "expected"),
    [
        ("dart-v1-sft", "v1", V1_START + "<|long|>1girl<|input_end|>"),
        ("dart-v1", "v1-base", V1_START + "1girl"),
        ("dart-v2-sft", "v2", V2_START + "1girl<|identity:none|><|input_end|>"),
        ("dart-v2-base", "v2", V2_START + "1girl"),
    ],
)
def test_each_model_gets_its_own_format_also_after_saving(tmp_path, name, version, expected):
    tokenizer = tokendock.load(write_dart(tmp_path / name, version))
    tokenizer.save_pretrained(tmp_path / "renamed")
    for each in (tokenizer, tokendock.load(tmp_path / "renamed")):
        assert text_of(each, "1girl, hatsune miku, vocaloid") == expected


def test_fields_in_any_spelling(v2):
    fields = {
        "rating": "Rating:Sensitive",
        "length": "<|very_short|>",
        "aspect_ratio": "ultra wide",
    }
    assert text_of(v2, ["solo"], character="touhou", identity="STRICT", **fields) == (
        "<|bos|><copyright>touhou</copyright><character></character><|rating:sensitive|>"
        "<|aspect_ratio:ultra_wide|><|length:very_short|><general>solo<|identity:strict|><|input_end|>"
    )


@pytest.mark.parametrize(
    ("pasted", "tags"),
    [
        ("  LONG_HAIR ,,\r\nsolo，Smile、 1girl BREAK sun", "long hair, solo, smile, 1girl, sun"),
        ("^_^, >_<, =_=, <|>_<|>", "^_^, >_<, =_=, <|> <|>"),
        (r"star_\(symbol\), (star \(symbol\):1.2), (star (symbol))", "star (symbol)"),
        (
            "(solo:1.2), ((smile)), [sun:.5], {flower}, (1girl: 1)",
            "solo, smile, sun, flower, 1girl",
        ),
        ("(solo, smile:1.1), （sun：1.2）", "solo, smile, sun"),
        (":), :(, (9), (:3), (16:9:1.2), [bracket]", ":), :(, (9), :3, 16:9, [bracket]"),
        ("(:):1.3), ((9)), (16:9)", ":), (9), 16:9"),
        ("\ufeffｓｏｌｏ, cafe\u0301, solo", "solo, café"),
    ],
)
def test_pasted_text(v1, pasted, tags):
    prompt = v1.build_prompt(pasted)
    assert (", ".join(prompt.sections["general"]), prompt.unknown) == (tags, [])


def test_unknown_entries_are_hidden_and_kept(v1):
    prompt = v1.build_prompt(
        "(Masterpiece, solo:1.2) <lora:My_Style:0.8> smile, a_b (c), (x:1.1), :]"
    )
    assert prompt.token_ids == v1.build_prompt("solo, smile").token_ids
    assert prompt.unknown == ["Masterpiece", "<lora:My_Style:0.8>", "a_b (c)", "x", ":]"]


@pytest.mark.parametrize(
    ("pasted", "seen", "excluded", "unknown"),
    [
        ("(sun:-1.0), (smile:0), solo, sun", "solo", "sun, smile", []),
        ("(sun, (smile:1.2), :(:-1), solo", "solo", "sun, smile, :(", []),
        (":(, sun, (smile:-1), :)", ":(, sun, :)", "smile", []),
        ("-1::sun, smile::, 1.3::solo::, (flower)-2", "solo", "sun, smile, flower", []),
        ("(sun, smile)1.2, solo++, flower:-1, 16:9", "sun, smile, solo, 16:9", "flower", []),
        ("{red|blue} hair, solo", "solo", "", ["{red|blue} hair"]),
        ("{sun, smile, ?|flower}, <|> <|>", "<|> <|>", "", ["{sun, smile, ?|flower}"]),
        (
            "[sun:smile:0.5], [sun|solo], {2$$a|b}",
            "",
            "",
            ["[sun:smile:0.5]", "[sun|solo]", "{2$$a|b}"],
        ),
        ("{{sun, smile}}, [solo::0.5]", "sun, smile", "", ["[solo::0.5]"]),
        ("solo # sun, smile\nflower AND 1girl :1.2", "solo, flower, 1girl", "", []),
        (r"\:3, (\:3:1.1)", ":3", "", []),
    ],
)
def test_the_model_sees_what_the_prompt_means(v2, pasted, seen, excluded, unknown):
    prompt = v2.build_prompt(pasted)
    assert ", ".join(prompt.sections["general"]) == seen
    assert (", ".join(prompt.excluded), prompt.unknown) == (excluded, unknown)


@pytest.mark.parametrize(
    ("pasted", "rating"),
    [
        ("safe", "sfw"),
        ("rating:general, safe, rating_safe", "general"),
        ("rating_explicit", "explicit"),
        ("nsfw, sensitive", "sensitive"),
        ("(nsfw:-1)", "sfw"),
    ],
)
def test_typed_ratings(v2, pasted, rating):
    assert f"<|rating:{rating}|>" in text_of(v2, pasted)


@pytest.mark.parametrize(
    ("width", "height", "in_v2", "in_v3"),
    [
        (1216, 832, "wide", "wide"),
        (512, 1024, "ultra_tall", "tall_wallpaper"),
        (800, 900, "tall", "square"),
        (900, 800, "wide", "square"),
        (1536, 640, "ultra_wide", "too_wide"),
    ],
)
def test_a_size_gives_the_aspect_ratio(v2, v3, width, height, in_v2, in_v3):
    for tokenizer, name in [(v2, in_v2), (v3, in_v3)]:
        assert f"<|aspect_ratio:{name}|>" in text_of(tokenizer, width=width, height=height)


V3_PROMPT = (
    "<|bos|><|rating:general|><|aspect_ratio:tall|><|length:medium|><copyright>vocaloid</copyright>"
    "<character>hatsune miku</character><general>1girl<|input_end|>"
)


@pytest.mark.parametrize("source", ["built", "authors"])
def test_v3_has_its_own_layout_and_the_mask_allows_it(v3, source):
    tokenizer = v3 if source == "built" else tokendock.load(shared_path("assets/dart/v3-sft"))
    fields = {"copyright": "vocaloid", "character": "hatsune miku", "length": "medium"}
    assert text_of(tokenizer, "1girl", **fields) == V3_PROMPT
    states, ids = tokenizer.rules.states, tokenizer.encode(V3_PROMPT)
    assert all(states.allowed(states.after(ids[:at]))[ids[at]] for at in range(len(ids) - 1))
    allowed = tokenizer.convert_ids_to_tokens(states.allowed(states.after(ids)).nonzero()[0])
    assert "solo" in allowed and not {"<meta>", "<rating>", "<|input_end|>"} & set(allowed)


def test_an_unknown_layout_is_refused(tmp_path):
    controls = [each for each in V2_CONTROLS if "ultra_" not in each]
    write_tokenizer(tmp_path, [*controls, "solo"], controls)
    with pytest.raises(ValueError, match="layout of its prompts is not known"):
        tokendock.load(tmp_path).build_prompt("solo")


def test_every_tag_survives_escaping(v1):
    assert v1.build_prompt(map(escape, TAGS["general"])).sections["general"] == TAGS["general"]


def test_two_ratings(v1, v2):
    assert "<|rating:general|>" in text_of(v2, "rating:sfw, rating:general, solo")
    assert "<|rating:general|>" in text_of(
        v2, "rating:explicit", rating="rating:sfw, rating:general"
    )
    assert "<rating>rating:nsfw, rating:questionable<" in text_of(v1, rating="questionable")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"rating": "sfw, explicit"}, "sfw and explicit contradict"),
        ({"rating": "mild"}, "rating cannot be 'mild'. Use one of: sfw"),
        ({"length": "medium"}, r"no <\|medium\|> token"),
        ({"aspect_ratio": 1.5}, "aspect_ratio cannot be 1.5"),
        ({"character": 3}, "character must be a string or a list"),
        ({"general": "a, " * 20_000}, "general is past the limit of 32,768"),
    ],
)
def test_bad_fields_name_the_cause(v1, fields, message):
    with pytest.raises(ValueError, match=message):
        v1.build_prompt(**fields)


PIECES = [
    "<|eos|>",
    "</general>",
    "<|rating:explicit|>",
    "solo",
    ",",
    "(",
    ")",
    ":1.2",
    *("{", "|", "}", "[", "]", ":-1", "1::", "#", " AND ", "+"),
    "\\",
    " ",
    "<lora:a:1>",
]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=10).map("".join))
def test_typed_text_never_becomes_a_control_token(v2, text):
    def controls(ids):
        return [id_ for id_ in ids if id_ in v2.rules.controls]

    prompt = v2.build_prompt(text, character=text)
    assert controls(prompt.token_ids) == v2.build_prompt().token_ids
    assert all(prompt.unknown)
    messages = [{"role": "user", "content": text}]
    assert v2.apply_chat_template(messages, character=text, return_dict=False) == prompt.token_ids


def test_apply_chat_template_takes_upstreams_dict_messages_and_batches(v1):
    fields = {
        "rating": "rating:sfw, rating:general",
        "copyright": "vocaloid",
        "character": "hatsune miku",
        "general": "1girl",
        "length": "<|short|>",
    }
    messages = [
        {"role": "user", "content": "solo"},
        {"role": "assistant", "content": "smile"},
        {"role": "user", "content": [{"type": "text", "text": "vocaloid, hatsune miku, 1girl"}]},
    ]
    expected = V1_START + "<|short|>1girl<|input_end|>"
    assert v1.apply_chat_template(fields, tokenize=False) == expected
    assert v1.apply_chat_template(messages, tokenize=False, length="short") == expected
    batch = v1.apply_chat_template(
        [fields, {}], padding=True, return_tensors="pt", return_dict=True
    )
    assert batch["input_ids"][0].tolist() == v1.encode(expected)
    assert batch["attention_mask"][1].sum() == len(v1.build_prompt().token_ids)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [({"ratng": "sfw"}, "Did you mean 'rating'"), ({"ban": "a"}, "vllm_xargs")],
)
def test_a_misplaced_chat_field_is_refused(v1, keywords, message):
    with pytest.raises(ValueError, match=message):
        v1.apply_chat_template([{"role": "user", "content": "solo"}], **keywords)


def test_the_limit_on_brackets_is_for_all_fields_together(v2):
    field = "(a)" * 1024
    assert v2.build_prompt(field, character=field).unknown
    with pytest.raises(ValueError, match="past the limit of 4,096 brackets"):
        v2.build_prompt(field, character=field, copyright="(a)")


@pytest.mark.parametrize(
    ("typed", "tags"),
    [
        ("1girl long_hair hatsune_miku unheard_of", ["hatsune miku", "1girl", "long hair"]),
        ("1girl solo", ["1girl", "solo"]),
        ("saber_(fate) (long_hair:1.2) # my smile", ["saber (fate)", "long hair"]),
        ("long hair", ["long hair"]),
        ("a girl with a smile", []),
        ("sun, solo long_hair", ["sun"]),
    ],
)
def test_tags_may_be_written_as_danbooru_does(v2, typed, tags):
    prompt = v2.build_prompt(typed)
    assert [tag for section in prompt.sections.values() for tag in section] == tags
    assert prompt.is_unread == (not tags)


def test_such_tags_count_towards_the_limit(v2):
    with pytest.raises(ValueError, match="limit of 512 tags"):
        v2.build_prompt("long_hair " * 513)
