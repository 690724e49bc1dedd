"""Long runs against local servers: generated requests for each model, then Dart under load."""

import argparse
import tempfile
from pathlib import Path

from tests import fuzz
from tests.dart import builders as dart
from tests.dart import soak
from tests.engine import serve
from tests.kimi import models as kimi
from tests.mitre import builders as mitre

FLAGS = ("--tokenizer-mode", "tokendock", "--enable-scale-out")
PARSERS = "--enable-auto-tool-choice --tool-call-parser {0} --reasoning-parser {0}"
MODELS = {
    "dart": (lambda folder: dart.write_model(dart.write_dart(folder, "v2")), "1girl, solo", ""),
    "mitre": (mitre.write_model, "the quick brown fox", ""),
    "kimi-k3": (
        lambda folder: kimi.write_model(folder, "kimi-k3", positions=512),
        "Hello!",
        PARSERS.format("kimi_k3"),
    ),
    "kimi-k26": (
        lambda folder: kimi.write_model(folder, "kimi-k26", positions=512),
        "Hello!",
        PARSERS.format("kimi_k2"),
    ),
}


def count_faults(name, **options):
    write, text, flags = MODELS[name]
    count = 0
    with (
        tempfile.TemporaryDirectory() as folder,
        serve(write(Path(folder)), *FLAGS, *flags.split()) as server,
    ):
        for path, body, reply in fuzz.faults(server, text, **options):
            count += 1
            print(f"{name} {path} {body}\n  {reply!r}", flush=True)
    print(f"{name}: {count} generated requests got a server error.", flush=True)
    return count


def main():
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("--models", nargs="*", choices=MODELS, default=list(MODELS))
    parser.add_argument("--rounds", type=int, default=20, help="Each draws every field once.")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--requests", type=int, default=3000, help="For Dart under load, or 0.")
    given = parser.parse_args()
    assert not sum(
        count_faults(name, seed=given.seed, rounds=given.rounds) for name in given.models
    )
    if given.requests:
        soak.under_load(given.requests)


if __name__ == "__main__":
    main()
