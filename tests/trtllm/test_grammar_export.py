import random
from importlib.metadata import version

import pytest
import xgrammar
from packaging.version import Version

from tests.dart import reference
from tests.dart.builders import random_options, random_rules, tie_characters, write_dart
from tests.trtllm.contract import xgrammar_tokenizer_info
from tests.trtllm.walks import xgrammar_allowed
from tokendock.dart import DartOptions
from tokendock.dart.grammar import export_grammar
from tokendock.engines.trtllm import Tokenizer

needs_token_rule = pytest.mark.skipif(
    Version(version("xgrammar")) <= Version("0.1.32"), reason="no Token(...)"
)


def matcher_of(info, grammar):
    return xgrammar.GrammarMatcher(xgrammar.GrammarCompiler(info).compile_grammar(grammar))


@needs_token_rule
def test_the_first_token_has_the_masks_choices_under_random_rules():
    for seed in range(150):
        rng = random.Random(seed)
        rules = random_rules(rng)
        options, prompt = (
            random_options(rng, rules),
            reference.walk(rng, rules, seed % 12, wild=0.1),
        )
        expected = reference.allowed(rules, prompt, options)
        if expected == {rules.vocabulary.pad}:
            expected = {rules.vocabulary.eos}
        tokens = rules.vocabulary.tokens
        info = xgrammar.TokenizerInfo(tokens, stop_token_ids=[rules.vocabulary.eos])
        matcher = matcher_of(info, export_grammar(rules, prompt, options))
        assert set(xgrammar_allowed(matcher, rules.vocab_size)) == expected, seed


@needs_token_rule
@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize(
    "options", [None, DartOptions(ban="*hair, sunflower", min_tags=3, max_tags=5)]
)
def test_walks_through_the_engines_vocabulary_differ_only_by_repeats(tmp_path, version, options):
    def cap_sections(rules, ids):
        for category in list(rules["categories"].values())[:-1]:
            category["max_count"] = 2

    dart = Tokenizer.from_pretrained(write_dart(tmp_path, version, edit=cap_sections))
    width, rng = len(dart) + 7, random.Random(0)
    info = xgrammar_tokenizer_info(dart, width)
    for length in range(20):
        prompt = reference.walk(rng, dart.rules, length % 7)
        grammar = export_grammar(dart.rules, prompt, options)
        matcher, output = matcher_of(info, grammar), []
        while not matcher.is_terminated():
            expected = reference.allowed(dart.rules, prompt + output, options, len(prompt))
            allowed = set(xgrammar_allowed(matcher, width))
            assert expected <= allowed
            assert allowed - expected <= {id_ for id_ in output if dart.rules.is_tag[id_]}
            output.append(min(expected) if rng.random() < 0.2 else rng.choice(sorted(expected)))
            assert matcher.accept_token(output[-1])


@needs_token_rule
def test_the_prompts_copyright_opens_its_characters(tmp_path):
    dart = Tokenizer.from_pretrained(write_dart(tmp_path, edit=tie_characters))
    prompt = dart.encode("<|bos|><copyright>touhou</copyright>")
    grammar = export_grammar(dart.rules, prompt)
    matcher = matcher_of(xgrammar_tokenizer_info(dart, len(dart)), grammar)
    assert matcher.accept_token(dart.convert_tokens_to_ids("<character>"))
    allowed = dart.convert_ids_to_tokens(xgrammar_allowed(matcher, len(dart)))
    assert allowed == ["</character>", "hakurei reimu"]


def test_a_text_grammar_gets_no_dart_token_rather_than_wrong_text(tmp_path):
    dart = Tokenizer.from_pretrained(write_dart(tmp_path))
    compiler = xgrammar.GrammarCompiler(xgrammar_tokenizer_info(dart, len(dart)))
    for regex in ["sunflower", ".+"]:
        matcher = xgrammar.GrammarMatcher(compiler.compile_regex(regex))
        assert xgrammar_allowed(matcher, len(dart)) == []
