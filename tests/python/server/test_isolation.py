"""One key learns nothing of another, and takes nothing from it."""

import fcntl
import json
import re
import select
import socket
import subprocess
from contextlib import ExitStack

import httpx
import pytest

from serving import (
    CHAT,
    COMPLETIONS,
    ENDLESS,
    PATIENCE,
    bearer,
    read_to_end,
    status_of,
    user,
    wait_until,
)

MIB = 1 << 20
KEYS = ("--api-key", "a", "b")
SHORT = {"prompt": "a", "max_tokens": 1}


def status_for(server, key, path=COMPLETIONS, **body):
    return server.http.post(path, json=body, headers=bearer(key)).status_code


def cached_tokens(server, key, **fields):
    body = {"prompt": "The PIN is 4711. " * 10, "max_tokens": 1, **fields}
    usage = server.http.post(COMPLETIONS, json=body, headers=bearer(key)).json()["usage"]
    return usage["prompt_tokens_details"]["cached_tokens"]


@pytest.mark.parametrize("salt", [None, "same", "s" * 1024], ids=["none", "same", "longest"])
def test_keys_share_no_cached_prefix(start, salt):
    server = start(*KEYS)
    hits = [cached_tokens(server, key, cache_salt=salt) > 0 for key in "abab"]
    assert hits == [False, False, True, True]
    assert cached_tokens(server, "a", cache_salt="other") == 0


def test_the_operator_can_let_keys_share_prefixes(start):
    server = start(*KEYS, "--share-prefix-cache")
    assert [cached_tokens(server, key) > 0 for key in "ab"] == [False, True]


@pytest.mark.parametrize(
    ("stream", "cause"), [(False, "tokens and alternatives"), (True, "would hold")]
)
def test_a_request_that_could_never_fit_is_refused_at_once(start, stream, cause):
    server = start(*KEYS, key="a")
    before = server.memory_mib("VmHWM")
    body = {"prompt": ["7" * 8000] * 8, "n": 128, "echo": True, "logprobs": 20, "max_tokens": 0}
    assert cause in server.refusal(COMPLETIONS, **body, stream=stream)["message"]
    assert server.memory_mib("VmHWM") - before < 64
    assert server.metric("vllm:prefix_cache_queries_total") == 0


def test_queued_requests_hold_only_their_keys_share_of_memory(start):
    server = start(*KEYS, "--max-num-seqs", 1, key="a")
    heavy = ENDLESS | {"n": 128, "stop": [f"{i:1024}" for i in range(64)], "stream": True}
    before = server.memory_mib()
    with ExitStack() as stack:
        streams = [stack.enter_context(server.send(COMPLETIONS, **heavy)) for _ in range(8)]
        statuses = sorted(status_of(stream.recv(20).decode()) for stream in streams)
        assert statuses == [200] * 6 + [429] * 2
        other = stack.enter_context(server.send_text(COMPLETIONS, json.dumps(heavy), key="b"))
        assert status_of(other.recv(20).decode()) == 200
    wait_until(lambda: server.memory_mib() - before < 100, "the memory to be given back")


@pytest.mark.parametrize("text", [" " * (15 * MIB), "a " * (7 * MIB)], ids=["one word", "many"])
def test_tokenizing_stops_past_the_context(start, text):
    server = start("--max-model-len", 1000)
    for path, body in [(COMPLETIONS, {"prompt": text}), (CHAT, {"messages": user(text)})]:
        error = server.refusal(path, **body)
        assert error["code"] == "context_length_exceeded"
        assert "1000 tokens. However, you requested at least 8193 tokens" in error["message"]


def test_tokenize_refuses_a_word_that_would_take_gigabytes(start):
    assert "cannot split" in start().refusal("/tokenize", prompt=" " * (15 * MIB))["message"]


def test_a_body_of_countless_values_is_refused(start):
    assert "too many values" in start().refusal(COMPLETIONS, **SHORT, x=[[]] * 600_000)["message"]


@pytest.mark.parametrize("limit", [("--requests-per-minute", 1), ("--tokens-per-minute", 100)])
@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        (COMPLETIONS, {"prompt": "a " * 2000}, 400),
        ("/tokenize", {"prompt": "a " * 2000}, 200),
        ("/detokenize", {"tokens": [1000] * 2000}, 200),
    ],
    ids=["refused", "tokenize", "detokenize"],
)
def test_work_that_generates_nothing_is_charged(start, limit, path, body, status):
    server = start(*KEYS, *limit, "--max-model-len", 100)
    assert [status_for(server, key, path, **body) for key in "aab"] == [status, 429, status]


def test_bodies_count_only_while_they_are_held(start):
    server = start(*KEYS, key="a")
    padded = json.dumps(ENDLESS | {"stream": True}).ljust(16 * MIB)
    with ExitStack() as stack:
        for _ in range(33):
            stream = stack.enter_context(server.send_text(COMPLETIONS, padded))
            assert status_of(stream.recv(20).decode()) == 200


def test_unfinished_bodies_fill_only_their_keys_share(start):
    server = start(*KEYS, "--client-timeout", PATIENCE, key="a")
    padded = json.dumps(SHORT).ljust(16 * MIB)
    with ExitStack() as stack:
        unfinished = [
            stack.enter_context(server.send_text(COMPLETIONS, padded[:-1], length=len(padded)))
            for _ in range(18)
        ]
        refused, _, _ = select.select(unfinished, [], [], PATIENCE)
        assert status_of(read_to_end(refused[0])) == 429
        assert status_of(read_to_end(server.send_text(COMPLETIONS, padded, key="b"))) == 200


def test_one_key_cannot_take_every_connection(start):
    server = start(*KEYS, "--max-connections", 8, key="a")
    with ExitStack() as stack:
        for _ in range(7):
            stack.enter_context(server.send(COMPLETIONS, **ENDLESS))
        server.wait_for_load(running=7)
        assert [status_for(server, key, **SHORT) for key in "ab"] == [503, 200]


def test_a_slow_reader_gets_every_event(start):
    server = start()
    body = ENDLESS | {"max_tokens": 400, "n": 16, "logprobs": 20, "stream": True}
    with server.send(COMPLETIONS, **body) as slow:
        slow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        wait_until(lambda: server.metric("vllm:generation_tokens_total") == 6400)
        assert read_to_end(slow).count("data: {") == 6400


def test_a_log_that_nobody_reads_is_dropped_and_counted(tokenmill, tiny):
    command = [tokenmill, "serve", tiny, "--load-format=dummy", "--threads=1", "--port=0"]
    with subprocess.Popen([*command, "--enable-log-requests"], stderr=subprocess.PIPE) as process:
        try:
            fcntl.fcntl(process.stderr, fcntl.F_SETPIPE_SZ, 4096)
            lines = (re.search(rb"ready at (\S+)/v1", line) for line in process.stderr)
            url = next(filter(None, lines))[1].decode()
            with httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False) as http:
                for _ in range(100):
                    assert http.post(COMPLETIONS, json=SHORT | {"user": "u" * 50_000}).is_success
                metrics = http.get("/metrics").text
            assert int(re.search(r"(?m)^tokenmill:log_lines_dropped_total (\d+)", metrics)[1]) > 0
            process.terminate()
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()
