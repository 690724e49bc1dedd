"""`tokendock generate --server` from a cold start, against the same request sent bare."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import tokendock
from benchmarks.harness import Row, added, race
from tests.dart.builders import write_full_size, write_model
from tests.engine import serve

TAGS = 20


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        model = write_model(write_full_size(Path(name), 30_649))
        tokenizer = tokendock.load(model)
        tags = list(tokenizer.rules.spellings.exact)
        bounds = {"dart_min_tags": TAGS, "dart_max_tags": TAGS}
        with serve(model, "--tokenizer-mode", "dart") as server:

            def command(prompt: str) -> None:
                program = [sys.executable, "-m", "tokendock.cli", "generate", name, prompt]
                flags = [f"--server={server.url}", f"--min-tags={TAGS}", f"--max-tags={TAGS}"]
                subprocess.run([*program, *flags], check=True, capture_output=True)

            def bare(prompt: str) -> None:
                ids = tokenizer.build_prompt(prompt).token_ids
                body = {"vllm_xargs": bounds, "top_k": 100}
                server.client.completions.create(
                    model=name, prompt=ids, max_tokens=128, extra_body=body
                )

            contenders = {"tokendock": command, "the server's own time": bare}
            times = race(contenders, lambda n: ", ".join(tags[n::5000]))
    yield added("generate --server", "one prompt", times, "the server's own time", target=0.5)
