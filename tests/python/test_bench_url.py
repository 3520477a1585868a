"""`bench --url` against a scripted server on loopback."""

import json
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

USAGE = {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 5}}


def events(*items):
    return "".join(
        f"data: {item if isinstance(item, str) else json.dumps(item)}\n\n" for item in items
    )


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


WORDS = [delta(role="assistant", content=""), delta(content="a"), delta(content="b")]
# What to answer, by prompt.
REPLIES = {
    "busy": (429, json.dumps({"error": {"message": "slow\ndown"}})),
    "cut": (200, events(*WORDS)),
    "fault": (200, events(*WORDS, {"error": {"message": "out of memory"}})),
    "page": (200, "<html>Welcome</html>"),
    "uncounted": (200, events(*WORDS, delta("stop"))),
}


class Handler(BaseHTTPRequestHandler):
    def reply(self, status, text):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self):
        self.server.keys.add(self.headers["Authorization"])
        if self.headers["Authorization"] != self.server.authorization:
            self.reply(401, json.dumps({"error": "wrong key"}))
        elif self.path == "/metrics" and self.server.metrics:
            self.reply(200, self.server.metrics.pop(0))
        else:
            self.reply(200, json.dumps({"data": [{"id": "listed"}]}))

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.keys.add(self.headers["Authorization"])
        if self.headers["Authorization"] != server.authorization:
            self.reply(401, json.dumps({"error": "wrong key"}))
            return
        with server.lock:
            server.seen.append((self.path, body))
            server.active += 1
            server.most_active = max(server.most_active, server.active)
        server.barrier.wait(timeout=60)
        with server.lock:
            server.active -= 1
        prompt = body.get("prompt") or body["messages"][-1]["content"]
        if prompt == "hang":
            self.rfile.read()
        else:
            self.reply(*REPLIES.get(prompt, (200, events(*WORDS, delta("stop"), USAGE, "[DONE]"))))

    def log_message(self, *_):
        pass


@pytest.fixture
def mock():
    ThreadingHTTPServer.request_queue_size = 64
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.authorization, server.metrics, server.keys = None, [], set()
        server.seen, server.active, server.most_active = [], 0, 0
        server.lock, server.barrier = threading.Lock(), threading.Barrier(1)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def bench(tokenmill, url, *flags):
    command = [tokenmill, "bench", "--url", url, *map(str, flags)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_random_prompts_at_a_concurrency(tokenmill, mock):
    mock.barrier = threading.Barrier(4)
    flags = ["--concurrency", 4, "--num-prompts", 12, "--prompt-tokens", 20, "--output-tokens", 9]
    result = bench(tokenmill, mock.url, *flags, "--json")
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert (report["completed"], report["prompt_tokens"], report["output_tokens"]) == (12, 84, 60)
    assert report["output_tokens_per_s"] == pytest.approx(60 / report["duration_s"])
    assert report["first_token_ms"]["p50"] <= report["total_ms"]["p50"] <= report["total_ms"]["p99"]
    assert mock.most_active == 4
    for path, body in mock.seen:
        assert path == "/v1/completions"
        assert (body["model"], body["max_tokens"], body["ignore_eos"]) == ("listed", 9, True)
        assert len(body["prompt"].split()) == 20
    assert len({body["prompt"].split()[0] for _, body in mock.seen}) == 12


def test_reports_the_speculation_that_a_server_counted_meanwhile(tokenmill, mock):
    def page(steps, drafted, accepted):
        return "".join(
            f'tokenmill:decode_steps_total{{model_name="{name}"}} {steps}\n'
            f'vllm:spec_decode_num_draft_tokens_total{{model_name="{name}"}} {drafted}\n'
            f'vllm:spec_decode_num_accepted_tokens_total{{model_name="{name}"}} {accepted}\n'
            for name in ("a", "b c")
        )

    def speculation(*pages):
        mock.metrics = list(pages)
        result = bench(tokenmill, mock.url, "--num-prompts", 1, "--json")
        return json.loads(result.stdout)["speculation"]

    assert speculation(page(90, 80, 7), page("1e+02", 100, 12)) == {
        "tokens_per_step": 1.5,
        "acceptance_rate": 0.25,
        "draft_tokens": 40,
        "accepted_tokens": 10,
    }
    assert speculation(page(90, 80, 7), page(1, 2, 1)) is None
    assert speculation() is None


def test_only_a_given_seed_repeats_prompts(tokenmill, mock):
    for flags in [["--seed", 1], ["--seed", 1], [], []]:
        bench(tokenmill, mock.url, "--num-prompts", 1, *flags)
    prompts = [body["prompt"] for _, body in mock.seen]
    assert prompts[0] == prompts[1]
    assert len(set(prompts)) == 3


def test_arrivals_do_not_wait_for_replies(tokenmill, mock):
    mock.barrier = threading.Barrier(8)
    result = bench(tokenmill, mock.url + "/v1/", "named", "--request-rate", 200, "--num-prompts", 8)
    assert "8 completed and 0 failed" in result.stdout
    assert {body["model"] for _, body in mock.seen} == {"named"}


JSON_LINES = [
    '{"prompt": "één 😀"}',
    '{"id": 2, "turns": ["two", "later"]}',
    '{"messages": [{"role": "user", "content": "three"}]}',
]


@pytest.mark.parametrize(
    "content",
    [
        "één 😀\ntwo\nthree".encode(),
        "\r\néén 😀\r\n \r\ntwo\r\nthree\r\n".encode("utf-8-sig"),
        "één 😀\r\ntwo\r\nthree\r\n".encode("utf-16"),
        "\r\n\r\n".join(JSON_LINES).encode("utf-8-sig"),
        f"[\n{','.join(JSON_LINES)}\n]".encode(),
    ],
    ids=["plain", "windows", "utf-16", "jsonl", "array"],
)
def test_prompt_files(tokenmill, mock, tmp_path, content):
    (tmp_path / "prompts").write_bytes(content)
    assert bench(tokenmill, mock.url, "--prompts", tmp_path / "prompts").returncode == 0
    assert [(path, body["messages"]) for path, body in mock.seen] == [
        ("/v1/chat/completions", [{"role": "user", "content": text}])
        for text in ["één 😀", "two", "three"]
    ]
    assert "ignore_eos" not in mock.seen[0][1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\n \n", "holds no prompts"),
        (b"fine\r\ncaf\xe9", "line 2: not UTF-8"),
        (b'{"prompt": "a"}\n\n{"text": "b"}', "line 3: expected 'prompt'"),
        (b'{"prompt": "a"}\n{"prompt": ', "line 2"),
    ],
)
def test_bad_prompt_files(tokenmill, mock, tmp_path, content, cause):
    (tmp_path / "prompts").write_bytes(content)
    result = bench(tokenmill, mock.url, "--prompts", tmp_path / "prompts")
    assert (result.returncode, mock.seen) == (2, [])
    assert cause in result.stderr


def test_failures_are_counted_by_cause(tokenmill, mock, tmp_path):
    (tmp_path / "prompts").write_text("\n".join([*REPLIES, "busy", "fine"]))
    result = bench(tokenmill, mock.url, "--prompts", tmp_path / "prompts", "--json")
    report = json.loads(result.stdout)
    assert result.returncode == 1
    assert report["failures"] == {
        "HTTP 429": {"count": 2, "example": "slow down"},
        "stream ended early": {"count": 1, "example": ""},
        "error in the stream": {"count": 1, "example": "out of memory"},
        "reply is not an event stream": {"count": 1, "example": "<html>Welcome</html>"},
    }
    assert (report["completed"], report["requests_without_usage"]) == (2, 1)
    assert report["output_tokens"] == 5 + 2


def test_timeout(tokenmill, mock, tmp_path):
    (tmp_path / "prompts").write_text("hang")
    result = bench(tokenmill, mock.url, "m", "--prompts", tmp_path / "prompts", "--timeout", 1)
    assert result.returncode == 1
    assert "1  Timeout was reached" in result.stdout


def test_api_key(tokenmill, mock):
    mock.authorization = "Bearer secret"
    assert "HTTP 401: wrong key" in bench(tokenmill, mock.url).stderr
    assert bench(tokenmill, mock.url, "--api-key", "secret").returncode == 0


def test_the_environments_key_goes_only_to_loopback(tokenmill, mock, monkeypatch):
    monkeypatch.setenv("TOKENMILL_API_KEY", "secret")
    mock.authorization = "Bearer secret"
    # This reaches the same mock, but is no loopback address.
    elsewhere = f"http://0.0.0.0:{mock.server_port}"
    for model in ([], ["listed"]):
        result = bench(tokenmill, elsewhere, "--num-prompts", 1, *model)
        assert result.returncode == 1
        assert "TOKENMILL_API_KEY is sent only to loopback" in result.stderr
    assert mock.keys == {None}
    assert bench(tokenmill, elsewhere, "--num-prompts", 1, "--api-key", "secret").returncode == 0
    assert bench(tokenmill, mock.url, "--num-prompts", 1).returncode == 0
    mock.authorization = "Bearer other"
    assert "loopback" not in bench(tokenmill, mock.url).stderr


def test_server_that_is_not_listening(tokenmill):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        result = bench(tokenmill, f"127.0.0.1:{reserved.getsockname()[1]}")
    assert result.returncode == 1
    assert "connect" in result.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "give a MODEL"),
        (["model", "--request-rate", "1"], "--request-rate needs --url"),
        (["--url", "127.0.0.1", "--profile"], "--profile cannot go with --url"),
        (["--url", "ftp://127.0.0.1"], "must start with http"),
    ],
)
def test_wrong_calls(tokenmill, flags, cause):
    result = subprocess.run([tokenmill, "bench", *flags], capture_output=True, text=True)
    assert result.returncode == 2
    assert cause in result.stderr
