"""Runs the demo's model on vLLM, and counts the broken rules."""

from collections.abc import Callable, Sequence
from pathlib import Path

from transformers.utils.logging import disable_progress_bar

from tokendock.dart import DartOptions, DartRules
from tokendock.demo.tags import EYES, HAIR, TAGS
from tokendock.demo.training import build_tokenizer, train
from tokendock.engines.vllm.installation import has_real_kernels, require_vllm
from tokendock.offline.backends.vllm import VllmEngine

PROMPTS = [
    "1girl, hatsune miku, vocaloid, beach",
    "1girl, Cirno, touhou, (snow:1.2)",
    "original, 1girl, library, red_hair",
    "original, 1girl, rain",
]
OPTIONS = DartOptions(one_of=[HAIR, EYES])
SAMPLES = 64


def show(folder: Path, say: Callable[[str], None]) -> bool:
    """Returns whether the mask held."""
    require_vllm()
    disable_progress_bar()
    say(f"Training a tiny Dart model on {sum(map(len, TAGS.values()))} tags ...")
    tokenizer = build_tokenizer(folder)
    train(folder, tokenizer)

    say(f"Starting vLLM {'' if has_real_kernels() else 'on the portable CPU platform '}...")
    engine = VllmEngine(
        str(folder), enforce_eager=True, most_jobs=len(PROMPTS) * SAMPLES, use_tqdm_on_load=False
    )
    from vllm import SamplingParams

    say("The rules: each tag in its own section, no repeats, one hair colour and one eye colour.")
    chats = [[{"role": "user", "content": prompt}] for prompt in PROMPTS]
    broken = {}
    for title, xargs in [
        ("Without the mask", {"dart_mask": 0}),
        ("With the mask", OPTIONS.to_xargs()),
    ]:
        say(f"\n{title}")
        params = [
            SamplingParams(n=SAMPLES, seed=place * SAMPLES, max_tokens=40, extra_args=xargs)
            for place in range(len(PROMPTS))
        ]
        faults = []
        for prompt, result in zip(
            PROMPTS, engine.llm.chat(chats, params, use_tqdm=False), strict=True
        ):
            faults += [
                _violations(tokenizer.rules, result.prompt_token_ids, output.token_ids)
                for output in result.outputs
            ]
            say(f"  {prompt}\n    -> {result.outputs[0].text}")
            if first := faults[-SAMPLES]:
                say(f"       breaks the rules: {', '.join(first)}")
        broken[title] = sum(map(len, faults))
        spoilt = sum(map(bool, faults))
        say(f"  {broken[title]} rule violations, in {spoilt} of {len(faults)} outputs")
    return not broken["With the mask"]


def _violations(rules: DartRules, prompt: Sequence[int], output: Sequence[int]) -> list[str]:
    state, found = rules.states.after(prompt, OPTIONS), []
    for id_ in output:
        if not rules.states.allowed(state)[id_]:
            found.append(rules.vocabulary.tokens[id_])
        rules.states.advance(state, [id_])
    return found
