"""A hub that fails never makes a file seem absent, and never holds up a full cache."""

import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlparse

import pytest

from tests.commands import run_python
from tests.dart.builders import write_dart

COMMIT, RULES = "c" * 40, "tag_category.json"
# huggingface_hub reads its endpoint as it is imported.
LOAD = """
import sys, tokendock, tokendock.formats.hub
tokendock.formats.hub.PATIENCE_SECONDS = 1
try:
    print(tokendock.load(sys.argv[1], cache_dir=sys.argv[2]).rules.file.to_json())
except tokendock.errors.LoadError as error:
    print("Refused:", error)
"""


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path, files = urlparse(self.path).path, self.server.files
        part = "api" if path.startswith("/api/") else "files"
        if (fault := self.server.faults.get(part)) == "stall":
            self.server.closing.wait()
            return
        siblings = [{"rfilename": name, "size": len(data)} for name, data in files.items()]
        model = json.dumps({"id": "someone/dart", "sha": COMMIT, "siblings": siblings}).encode()
        body = model if part == "api" else files.get(path.rpartition("/")[2])
        self.send_response(fault or (404 if body is None else 200))
        if body is None and not fault:
            self.send_header("X-Error-Code", "EntryNotFound")
        body = b"" if fault or body is None else body
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    folder = write_dart(tmp_path / "model", "v1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files = {path.name: path.read_bytes() for path in folder.iterdir()}
        server.faults, server.closing = {}, threading.Event()
        threading.Thread(target=server.serve_forever, daemon=True).start()

        def load(source="someone/dart", **faults):
            server.faults = faults
            endpoint = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
            local = dict.fromkeys(["NO_PROXY", "no_proxy"], "127.0.0.1")
            return run_python("-c", LOAD, source, tmp_path / "cache", **endpoint, **local).out

        yield load, load(folder)
        server.closing.set()
        server.shutdown()


def test_a_cache_that_lacks_the_rule_file_gets_it_or_is_refused(hub, tmp_path):
    load, expected = hub
    assert load() == expected
    [rules] = tmp_path.glob(f"cache/*/snapshots/*/{RULES}")
    os.remove(rules.resolve())  # noqa: PTH107
    rules.unlink()
    refusal = load(api=429, files=429)
    assert refusal.startswith("Refused:") and RULES in refusal
    assert load(api=429) == expected


def test_a_full_cache_does_without_a_hub_that_stalls(hub):
    load, expected = hub
    assert load() == expected
    assert load(api="stall", files="stall") == load(files="stall") == expected
