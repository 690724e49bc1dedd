"""Tests a model's tokenizer before it is served, beside the engine's own."""

import random
import textwrap
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from tokendock.check import ids, probes, walks
from tokendock.check.findings import Check, Finding, Report
from tokendock.check.serving import serve_command
from tokendock.check.subject import Subject
from tokendock.dart import DartRules
from tokendock.engines.vllm import ANY_MODE
from tokendock.errors import LoadError
from tokendock.formats.api import load
from tokendock.formats.config import model_stop_ids, read_model_config
from tokendock.formats.files import ModelFiles
from tokendock.formats.learning.remote import run_class

SAMPLES = [
    "The quick brown fox doesn't jump over 1,234.56 lazy dogs!",
    "Größere Bäume wachsen langsam, n'est-ce pas?",
    "Съешь ещё этих мягких булок.",
    "今日は天気がいいので、散歩に行きます。",
    "한국어와 中文 함께",
    '{"a": "b c", "d": [1, 2]}',
    "def f(x):\n    return x  # 🙂",
]

Probe = Callable[[Subject], Finding]
_COMMON: dict[str, Probe] = {
    "round trips": probes.round_trips,
    "streaming": probes.streaming,
    "gaps": probes.gaps,
    "stop tokens": probes.stop_tokens,
    "width": probes.width,
    "chat": probes.chat,
    "tools": probes.tools,
}
_GRAMMARS: dict[str, Probe] = {
    "xgrammar": partial(walks.grammar_walks, backend_for=walks.xgrammar_backend),
    "llguidance": partial(walks.grammar_walks, backend_for=walks.llguidance_backend),
    "outlines": partial(walks.grammar_walks, backend_for=walks.outlines_backend),
}


def check_model(
    model: str,
    mode: str = "auto",
    revision: str | None = None,
    *,
    tokenizer_path: str | None = None,
    trust_remote_code: bool = False,
    python: str | None = None,
) -> Report:
    """Takes the options of `tokendock check`. Raises `LoadError` if the tokenizer does not load."""
    if python and not trust_remote_code:
        raise ValueError("--python runs the model's class, so it needs --trust-remote-code.")
    files = ModelFiles(model, revision=revision)
    own_files = ModelFiles(tokenizer_path, revision=revision) if tokenizer_path else files
    trusted = trust_remote_code and not python  # With --python, it is not meant to run here.
    tokenizer = load(own_files.source, mode, revision=revision, trust_remote_code=trusted)
    mode = getattr(tokenizer, "mode", "hf")
    stock, stock_error = tokenizer, None
    if mode != "hf":
        try:
            stock = load(model, "hf", revision=revision)
        except LoadError as error:
            stock, stock_error = None, _in_short(error.__cause__ or error)

    rules = getattr(tokenizer, "rules", None)
    samples = _tag_lists(rules) if rules else SAMPLES
    subject = partial(
        Subject,
        width=read_model_config(files, "config.json").width,
        stop_ids=model_stop_ids(files),
        samples=samples,
        rules=rules,
    )
    if trust_remote_code:
        with run_class(model, revision, python) as witness:
            compared = ids.against_class(tokenizer, witness)
    else:
        compared = ids.against_files(tokenizer, own_files, samples)

    def run(probe: Probe, tokenizer: Any) -> Finding | None:
        try:
            return None if tokenizer is None else probe(subject(tokenizer))
        except Exception as error:  # Whatever a tokenizer raises is the finding.
            return Finding("fail", f"{type(error).__name__}: {_in_short(error)}")

    ours = None if mode == "hf" else tokenizer
    wanted = _COMMON | ({"rules": probes.rules} if rules else _GRAMMARS)
    checks = [Check("ids", None, compared) if ours is None else Check("ids", compared, None)]
    checks += [Check(name, run(probe, ours), run(probe, stock)) for name, probe in wanted.items()]
    command, obstacles = serve_command(
        files,
        tokenizer=tokenizer_path,
        tokenizer_mode=ANY_MODE if mode == "class" else mode,
        revision=revision,
        trust_remote_code=trust_remote_code,
    )
    report = Report(model, mode, checks, stock_error, command, obstacles)
    return report if report.passed else replace(report, command=None)


def _in_short(error: BaseException) -> str:
    return textwrap.shorten(str(error), 160, placeholder=" ...")


def _tag_lists(rules: DartRules) -> list[str]:
    tags = [
        token for token, is_tag in zip(rules.vocabulary.tokens, rules.is_tag, strict=True) if is_tag
    ]
    rng = random.Random(0)
    return [", ".join(rng.sample(tags, min(8, len(tags)))) for _ in range(50)]
