import csv
import io
import json
import shutil
import signal
import subprocess
import sys
import time

import pytest

from tests.commands import ROOT, run_python
from tests.dart import reference
from tests.dart.builders import TAGS
from tests.engine import engine_env
from tests.tokenizers.builders import write_mitre
from tokendock.dart import DartOptions
from tokendock.offline import Sampling, TagGenerator
from tokendock.offline.write.journal import read_progress


@pytest.fixture(scope="module")
def generator(v2_model):
    return TagGenerator(v2_model, engine="transformers", sampling=Sampling(top_p=0.95))


def test_results_come_by_section_and_obey_each_rows_options(generator, v2):
    requests = ["Red_Hair, touhou, hakurei reimu, my style", {"ban": "* hat", "max_tags": 60}]
    results = list(generator.generate(requests, n=3, ban="* dress", one_of=["* hair"], min_tags=50))
    assert [(each.index, each.variation) for each in results] == [divmod(n, 3) for n in range(6)]
    first, last = results[0], results[-1]
    assert first.sections == {
        "copyright": ["touhou"],
        "character": ["hakurei reimu"],
        "general": ["red hair", *first.generated],
    }
    assert first.text() == ", ".join([requests[0], *first.generated])
    options = DartOptions(ban="* dress, * hat", one_of=["* hair"], min_tags=50)
    output = v2.encode(", ".join(last.generated) + "</general><|eos|>")
    assert last.finished and not reference.violations(
        v2.rules, v2.build_prompt().token_ids, output, options
    )


def test_a_results_seed_gives_it_again_in_any_batch(generator):
    results = list(generator.generate(["solo", "smile, sun, flower"], n=3, seed=1, min_tags=5))
    assert len({tuple(each.generated) for each in results}) == 6
    [again] = generator.generate({"general": "solo", "seed": results[2].seed}, min_tags=5)
    assert again.generated == results[2].generated


def test_only_what_is_added_is_escaped(generate):
    flags = ["--escape", "--allow=(9)", "--min-tags=1", "--character=saber (fate), (miku:1.2), Sun"]
    done = generate("(sun:1.2), star (symbol),", "-n2", *flags)
    assert done.out == "saber \\(fate\\), (miku:1.2), (sun:1.2), star (symbol), \\(9\\)\n" * 2
    assert generate("solo", "--new-only", *flags).out == "\\(9\\)\n"


def test_new_tags_stay_out_of_a_comment(generator, generate):
    [result] = generator.generate("solo # mine", allow="sun", min_tags=1)
    assert result.text() == "solo # mine\n, sun"
    done = generate("solo # mine", "--allow=sun", "--min-tags=1")
    assert done.out == "solo # mine, sun\n" and "ends in a # comment" in done.err


def test_a_dtype_reaches_the_model(generate):
    flags = ["solo", "-n50", "--seed=0", "--min-tags=30"]
    assert generate(*flags).out == generate(*flags, "--dtype=float32").out
    assert generate(*flags).out != generate(*flags, "--dtype=bfloat16").out


def test_min_p_of_1_is_greedy(generate):
    flags = ["solo", "--min-tags=5", "--max-tags=5"]
    assert generate(*flags, "--min-p=1").out == generate(*flags, "--temperature=0").out


def test_bad_rows_are_reported_and_the_others_go_on(generate, tmp_path):
    (source := tmp_path / "in.csv").write_text(
        "id;prompt;rating;max_tags\na;=_=;;0\nb;solo;mild;\nc;solo;;many\n=1+1;smile;;1\n"
    )
    done = generate("-i", source, "--format=csv", "--ban=lnog hair")
    assert done.status == 1
    assert "line 3: rating cannot be 'mild'" in done.err and "line 4: max_tags must be" in done.err
    assert done.err.count("'lnog hair' in ban matches no tag. Did you mean 'long hair'") == 1
    rows = list(csv.DictReader(io.StringIO(done.out)))
    assert [(row["line"], row["id"]) for row in rows] == [("2", "a"), ("5", "'=1+1")]
    assert rows[0]["text"] == "'=_="


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["solo", "--min-tags=3", "--max-tags=1"], "above max_tags"),
        (["solo", "--allow=touhou"], "allow matches no general tag"),
        (["solo", "--top-p=0"], "top_p must be"),
        (["solo", "--max-tokens=999"], "past the model's 256"),
        (["solo", "--resume"], "--resume needs --output"),
        (["prompts.csv"], "Pass it with --input"),
        (["-i", "missing.txt"], "missing.txt: No such file"),
    ],
)
def test_a_bad_flag_is_one_clear_error(generate, arguments, message):
    done = generate(*arguments)
    assert (done.status, done.out) == (2, "") and message in done.err


def test_no_file_is_overwritten_unasked(generate, tmp_path):
    (path := tmp_path / "tags.txt").write_text("solo\n")
    assert "exists" in generate("solo", "-o", path).err
    assert "is also an input" in generate("-i", path, "-o", path, "--overwrite").err
    assert "left as it is" in generate("solo", "-o", path, "--resume").err
    assert path.read_text() == "solo\n"
    assert generate("smile", "--max-tags=0", "-o", path, "--overwrite").status == 0
    assert path.read_text() == "smile\n"


def test_stdin_is_not_emptied_by_its_own_output(generate, tmp_path, monkeypatch):
    (path := tmp_path / "tags.txt").write_text("solo\n")
    with path.open() as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        assert "is also an input" in generate("-o", path, "--overwrite").err
    assert path.read_text() == "solo\n"


def test_an_output_that_appears_while_the_model_loads_is_kept(generate, tmp_path, monkeypatch):
    path = tmp_path / "tags.txt"
    monkeypatch.setattr(TagGenerator, "check", lambda *_: path.write_text("theirs"))
    assert "appeared while" in generate("solo", "-o", path).err
    assert path.read_text() == "theirs"


@pytest.mark.parametrize("version", [{}, {"version": 2, "bad_rows": 0, "rows_digest": "0" * 64}])
def test_an_older_releases_unfinished_run_is_refused_untouched(generate, tmp_path, version):
    (path := tmp_path / "tags.txt").write_text("solo, sun\nhalf a")
    progress = {"settings": {"n": 1}, "seed": 1, "rows": 1, "output_bytes": 10} | version
    (tmp_path / "tags.txt.progress").write_text(json.dumps(progress))
    assert "Another release began" in generate("solo", "sun", "-o", path, "--resume").err
    assert path.read_text() == "solo, sun\nhalf a"


@pytest.mark.parametrize("engine", ["transformers", pytest.param("vllm", marks=pytest.mark.engine)])
def test_truncated_weights_give_one_line(v2_model, tmp_path, engine):
    weights = shutil.copytree(v2_model, tmp_path / "model") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:9000])
    program = [sys.executable, "-m", "tokendock.cli", "generate", weights.parent, "solo"]
    done = subprocess.run(
        [*program, "--engine", engine], env=engine_env(), capture_output=True, text=True
    )
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert "may be truncated" in done.stderr.splitlines()[-1]


def test_a_model_that_is_not_dart_gives_one_line(command, tmp_path):
    done = command("generate", write_mitre(tmp_path), "solo")
    assert done.status == 2 and done.err.count("\n") == 1 and "Dart" in done.err


def test_a_killed_run_resumes_to_the_rows_of_an_unbroken_one(generate, v2_model, tmp_path):
    source, whole, broken = tmp_path / "in.txt", tmp_path / "whole.csv", tmp_path / "broken.csv"
    prompts = "\n".join(TAGS["general"] * 4)
    source.write_text(prompts)
    flags = ["-i", source, "-n2", "--batch-size=8", "--max-tags=6"]
    program = [sys.executable, "-m", "tokendock.cli", "generate", v2_model, "--engine=transformers"]
    with subprocess.Popen([*program, *flags, "-o", broken], cwd=ROOT) as run:
        while run.poll() is None and not ((progress := read_progress(broken)) and progress.rows):
            time.sleep(0.005)
        run.kill()
    assert run.returncode == -signal.SIGKILL
    with broken.open("a") as file:
        file.write("half a ro")

    assert (
        "began with max_tags = 6" in generate(*flags, "--max-tags=7", "-o", broken, "--resume").err
    )
    source.write_text("sun\n" + prompts)
    assert "input rows have changed" in generate(*flags, "-o", broken, "--resume").err
    source.write_text(prompts)
    assert generate(*flags, "-o", broken, "--resume").status == 0
    assert generate(*flags, "-o", whole, f"--seed={progress.seed}").status == 0
    assert broken.read_bytes() == whole.read_bytes()
    assert len(whole.read_text().splitlines()) == 1 + len(TAGS["general"]) * 8
    assert read_progress(whole) is None


@pytest.mark.engine
def test_vllm_reads_stdin_and_writes_only_results(v2_model):
    rows = [{"prompt": "solo", "id": n, "min_tags": n, "max_tags": n, "seed": 5} for n in (4, 2, 4)]
    flags = ["--engine=vllm", "--input-format=jsonl", "--format=jsonl"]
    done = run_python(
        "-m", "tokendock.cli", "generate", v2_model, *flags, stdin="\n".join(map(json.dumps, rows))
    )
    results = [json.loads(line) for line in done.out.splitlines()]
    assert [(each["id"], len(each["generated"])) for each in results] == [(4, 4), (2, 2), (4, 4)]
    assert results[0]["generated"] == results[2]["generated"]


@pytest.mark.parametrize(("example", "lines"), [("offline_batch", 4), ("transformers_generate", 2)])
def test_the_examples(v2_model, example, lines):
    printed = run_python(f"examples/{example}.py", v2_model).out.splitlines()[-lines:]
    assert len(printed) == lines
    for line in printed:
        colours = line.count(" eyes") - line.count("blonde eyes")  # That tag is made up.
        assert line.count(", ") >= 4 and colours <= 1


@pytest.mark.engine
def test_a_script_needs_no_main_guard_and_starts_no_process_that_could_outlive_it(
    v2_model, tmp_path
):
    """vLLM spawns wherever CUDA is in use, which would run the script again."""
    (script := tmp_path / "script.py").write_text(f"""
import random, psutil, torch
def touched(): raise SystemExit("This would initialise CUDA before vLLM could fork.")
from tokendock.engines.vllm.installation import has_real_kernels
import os; from unittest.mock import patch
with patch("torch.cuda.is_available", touched), patch.dict(os.environ, TOKENDOCK_PORTABLE_CPU=""):
    has_real_kernels()
from tokendock.offline import TagGenerator
state = random.getstate()
generator = TagGenerator({str(v2_model)!r}, engine="vllm")
[result] = generator.generate("1girl", min_tags=2, max_tags=2)
print(len(result.generated), psutil.Process().children(), state == random.getstate())
""")
    assert "2 [] True" in run_python(script, VLLM_WORKER_MULTIPROC_METHOD="spawn").out


@pytest.mark.engine
def test_vllm_takes_only_the_memory_that_the_batch_needs(v2_model):
    """A token has 1 KiB of cache in this model, which has 256 positions."""
    program = f"""
from unittest.mock import patch
from vllm.platforms import current_platform
from tokendock.offline import TagGenerator
from tokendock.offline.backends.memory import with_memory_limits

def limits(sequences, free=2**40, **options):
    is_gpu = patch.object(type(current_platform), "is_cuda_alike", lambda _: True)
    with is_gpu, patch("torch.cuda.mem_get_info", lambda: (free, 2**40)):
        found = with_memory_limits({str(v2_model)!r}, options, sequences, 100)
    return found.get("kv_cache_memory_bytes", 0) // 1024, found.get("max_num_seqs")

assert limits(1) == (256 + 384, 1)
assert limits(20_000) == (102_400 + 384, 1024)
assert limits(20_000, free=4 * 1024 * 1616) == (2000, 40)
assert limits(20_000, max_num_seqs=10) == (1000 + 384, 10)
assert limits(20_000, gpu_memory_utilization=0.5) == (0, None)

generator = TagGenerator({str(v2_model)!r}, engine="vllm", most_results=2)
cache = generator.engine.llm.llm_engine.vllm_config.cache_config
assert cache.gpu_memory_utilization == 0.01 and cache.num_gpu_blocks * cache.block_size <= 704
assert len(list(generator.generate("solo", n=9, min_tags=40))) == 9
"""
    run_python("-c", program)


def test_the_commands_say_how_much_will_run_at_once(generate, translate, echo, monkeypatch):
    told = []

    def tell(*_, most_results=None, most_sentences=None, **__):
        told.append(most_results or most_sentences)
        raise ValueError

    monkeypatch.setattr("tokendock.offline.TagGenerator", tell)
    monkeypatch.setattr(echo, "__init__", tell)
    generate("solo", "sun", "-n3"), generate("solo", "-n99", "--batch-size=5")
    translate("a", "The fox jumps over a dog. " * 4), translate("a", "b", "--beam=5")
    assert told == [6, 5, 4, 1]
