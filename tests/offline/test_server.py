"""`--server`, on the real `vllm serve`, and what must hold on every route."""

import json
import socket
import socketserver
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.commands import run_python
from tests.dart.builders import TAGS, write_dart
from tests.dart.test_prompts import PIECES
from tests.engine import serve
from tokendock.offline import TagGenerator
from tokendock.offline.backends.server import KEY_VARIABLE, ServerEngine

pytestmark = pytest.mark.engine

KEY = "made-up"
PRINTABLE = st.characters(exclude_categories=["Cc", "Cs"])
PROMPTS = st.lists(
    st.sampled_from([each for each in [*PIECES, "\n", "\t"] if "rating" not in each])
    | st.text(PRINTABLE, max_size=3),
    max_size=12,
).map("".join)


@pytest.fixture(scope="module")
def url(v2_model, tmp_path_factory):
    (groups := tmp_path_factory.mktemp("groups") / "groups.toml").write_text('sky = "sun"')
    flags = ["--tokenizer-mode", "dart", "--api-key", KEY]
    with serve(v2_model, *flags, env={"TOKENDOCK_TAG_GROUPS": str(groups)}) as server:
        yield server.url


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, KEY)


@pytest.fixture(scope="module")
def local(v2_model):
    return TagGenerator(v2_model, engine="transformers")


@settings(max_examples=8)
@given(prompts=st.lists(PROMPTS, min_size=30, max_size=30))
def test_any_prompt_comes_back_as_the_start_of_its_result(
    command, local, url, v2_model, tmp_path, prompts
):
    (source := tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, prompts)))
    flags = ["generate", v2_model, "-i", source, "--format=jsonl", "--escape", "--max-tags=2"]
    routes = [[each.text(escape=True) for each in local.generate(prompts, max_tags=2)]]
    for engine in ("--engine=transformers", f"--server={url}"):
        lines = command(*flags, engine).out.split("\n")[:-1]
        routes.append([json.loads(line)["text"] for line in lines])
    for texts in routes:
        assert all(text.startswith(prompt) for prompt, text in zip(prompts, texts, strict=True))


def test_it_gives_a_local_runs_fields(local, url, v2_model):
    requests = ["Touhou, (sun:-1), {a|b}", {"general": "solo", "character": "hatsune miku"}]
    options = {"n": 2, "seed": 1, "allow": "sun, smile", "ban": "sun", "min_tags": 5}
    served = list(TagGenerator(v2_model, server=f"{url}/v1/").generate(requests, **options))
    assert served == list(local.generate(requests, **options))
    assert served[-1].text() == "hatsune miku, solo, smile"


def test_the_servers_groups_work_and_its_refusal_costs_one_row(command, url, v2_model, tmp_path):
    (source := tmp_path / "in.csv").write_text("prompt,allow\nsolo,@sky\nsolo,no\nsmile,sun\n")
    done = command("generate", v2_model, "--server", url, "-i", source, "--min-tags=1")
    assert (done.status, done.out) == (1, "solo, sun\nsmile, sun\n")
    assert "line 3: dart_allow matches no" in done.err
    done = command("generate", v2_model, "--server", url, "a", "b", "--ban=@sea")
    assert done.status == 2 and done.err.count("no group") == 1


def test_it_resumes(command, url, v2_model, tmp_path, monkeypatch):
    flags = ["generate", v2_model, "--server", url, *TAGS["general"][:6], "--batch-size=2"]
    flags += ["--seed=1", "--max-tags=3"]
    run, batches = ServerEngine.run, iter([True, False])
    with monkeypatch.context() as patch:
        patch.setattr(ServerEngine, "run", lambda *a: run(*a) if next(batches) else int("gone"))
        assert command(*flags, "-o", tmp_path / "out.txt").status == 2
    assert command(*flags, "-o", tmp_path / "out.txt", "--resume").status == 0
    assert (tmp_path / "out.txt").read_text() == command(*flags).out


def test_a_dropped_connection_is_retried(url, v2_model):
    dropped = []

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as server:

                def answer():
                    while data := server.recv(65536):
                        self.request.sendall(data)

                threading.Thread(target=answer, daemon=True).start()
                while data := self.request.recv(65536):
                    if b'"seed"' in data and not dropped:
                        dropped.append(data)
                        break
                    server.sendall(data)
                server.shutdown(socket.SHUT_RDWR)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        generator = TagGenerator(v2_model, server=f"http://127.0.0.1:{relay.server_address[1]}")
        [result] = generator.generate("solo", allow="sun", min_tags=1)
        relay.shutdown()
    assert dropped and result.text() == "solo, sun"


def test_a_wrong_key_or_model_is_named(url, v2_model, tmp_path, monkeypatch):
    other = write_dart(tmp_path, "v2", tags=TAGS | {"general": TAGS["general"][::-1]})
    with pytest.raises(ValueError, match="another model's"):
        list(TagGenerator(other, server=url).generate("solo", min_tags=3))
    monkeypatch.delenv(KEY_VARIABLE)
    with pytest.raises(PermissionError, match=KEY_VARIABLE):
        TagGenerator(v2_model, server=url)


def test_it_imports_no_engine(url, v2_model):
    arguments = ["generate", v2_model, "--server", url, "solo", "--ban=red hat"]
    imported = run_python("-X", "importtime", "-m", "tokendock.cli", *arguments).err.split()
    assert "urllib3" in imported and not {"torch", "transformers", "numba"} & set(imported)


def test_a_server_that_would_ignore_the_options_is_refused(v2_model):
    with serve(v2_model) as server, pytest.raises(ValueError, match="--tokenizer-mode dart"):
        TagGenerator(v2_model, server=server.url)
