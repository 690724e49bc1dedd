"""`--server`, against a stand-in that misbehaves. test_server.py runs the real one."""

import json
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from tests.commands import ROOT


@pytest.fixture
def server(v2, v2_model):
    """A test sets its `cards`, or its `answer` to each job."""
    choice = {
        "text": "sun",
        "token_ids": v2.encode("sun</general><|eos|>"),
        "finish_reason": "stop",
    }
    state = SimpleNamespace(
        cards={"data": [{"id": str(v2_model), "max_model_len": 256}]},
        reply=lambda **changes: (200, {"choices": [choice | changes]}),
        answer=lambda body: state.reply(),
    )

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send(200, state.cards)

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if "dart_mask" in body["vllm_xargs"]:
                self.send(400, {"error": {"message": "dart_mask must be 0 or 1."}})
            else:
                self.send(*(state.answer(body) if "seed" in body else state.reply()))

        def send(self, status, content):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        http.handle_error = lambda *_: None  # A client that gives up breaks the pipe.
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        state.flags = ["generate", v2_model, f"--server=http://127.0.0.1:{http.server_port}"]
        yield state
        http.shutdown()


def test_a_refused_variation_is_a_bad_row(command, server, tmp_path):
    refusal = 400, {"error": {"message": "Not that seed."}}
    server.answer = lambda body: server.reply() if body["seed"] == 5 else refusal
    (source := tmp_path / "in.csv").write_text("prompt,seed\nsolo,5\n")
    done = command(*server.flags, "-i", source, "-n2")
    assert (done.status, done.out) == (1, "") and "line 2: Not that seed." in done.err


def test_an_aborted_reply_stops_the_run_and_resumes(command, server, tmp_path):
    flags = [*server.flags, "solo", "-o", tmp_path / "out.txt", "--resume"]
    server.answer = lambda body: server.reply(finish_reason="abort")
    done = command(*flags)
    assert done.status == 2 and "broke off a reply: 'abort'" in done.err
    server.answer = lambda body: server.reply()
    assert command(*flags).status == 0 and (tmp_path / "out.txt").read_text() == "solo, sun\n"


def test_another_model_is_named_and_another_name_for_ours_is_not(command, server, v2_model):
    server.cards = {"data": [{"id": "tags", "root": "someone/else", "max_model_len": 256}]}
    assert "serves 'someone/else', not" in command(*server.flags, "solo").err
    server.cards["data"].append({"id": "ours", "root": str(v2_model), "max_model_len": None})
    server.answer = lambda body: server.reply() if body["model"] == "ours" else (404, {})
    done = command(*server.flags, "solo")
    assert done.out == "solo, sun\n" and "warning" not in done.err


@pytest.mark.parametrize("cards", [[], {"data": 1}, {"data": []}, {"data": [None]}])
def test_an_unexpected_list_of_models_is_one_line(command, server, cards):
    server.cards = cards
    done = command(*server.flags, "solo")
    assert done.status == 2 and "did not answer as vLLM does" in done.err


@pytest.mark.parametrize(
    "answer",
    [
        lambda reply: (200, {}),
        lambda reply: (200, {"choices": []}),
        lambda reply: (400, {"detail": "no"}),
        lambda reply: reply(token_ids=None),
        lambda reply: reply(token_ids=[10**6], text=""),
    ],
)
def test_an_unexpected_reply_is_one_line(command, server, answer):
    server.answer = lambda body: answer(server.reply)
    done = command(*server.flags, "solo")
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)


def test_a_wildcard_that_matches_nothing_gets_a_warning(command, server):
    done = command(*server.flags, "solo", "--ban=* hiar, * hair")
    assert done.err.count("matches no tag") == 1 and "'* hiar'" in done.err


def test_ctrl_c_waits_for_no_reply(server):
    asked, over = threading.Event(), threading.Event()
    server.answer = lambda body: (asked.set(), over.wait(), server.reply())[-1]
    program = [sys.executable, "-m", "tokendock.cli", *server.flags, "solo"]

    def heed_ctrl_c():  # A shell's background job ignores it.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(program, cwd=ROOT, preexec_fn=heed_ctrl_c) as run:
        try:
            assert asked.wait(120)
            run.send_signal(signal.SIGINT)
            assert run.wait(30)  # The server answers only afterwards.
        finally:
            over.set()
