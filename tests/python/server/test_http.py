"""The transport, as clients and proxies use it."""

import json
import resource
import socket
from contextlib import ExitStack, suppress

import pytest

from serving import COMPLETIONS, ENDLESS, parse_events, read_to_end, status_of, wait_until

BODY = b'{"prompt": "Hello world"}'


def test_requests_sent_ahead_are_answered_in_order_on_one_connection(server):
    stream = json.dumps({"prompt": "a", "max_tokens": 2, "stream": True})
    sent = (
        f"POST {COMPLETIONS} HTTP/1.1\r\nContent-Length: {len(stream)}\r\n\r\n{stream}"
        "HEAD /health HTTP/1.1\r\n\r\n"
        "GET /tokenize HTTP/1.1\r\n\r\n"
        "GET /nowhere HTTP/1.1\r\nConnection: close\r\n\r\n"
    )
    replies = read_to_end(server.connect(sent.encode())).split("HTTP/1.1 ")[1:]
    assert [int(reply[:3]) for reply in replies] == [200, 200, 405, 404]
    assert replies[0].endswith("data: [DONE]\n\n\r\n0\r\n\r\n")
    assert replies[1].endswith("\r\n\r\n")
    assert "Allow: POST" in replies[2]


def test_a_chunked_body_after_100_continue(server):
    connection = server.connect(
        b"POST /tokenize HTTP/1.1\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n"
        b"Connection: close\r\n\r\n"
    )
    assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    for part in (BODY[:7], BODY[7:], b""):
        connection.sendall(b"%x\r\n%s\r\n" % (len(part), part))
    assert '"count":2' in read_to_end(connection)


def test_a_stream_to_http_1_0_is_not_chunked(server):
    reply = read_to_end(server.send(COMPLETIONS, prompt="1, 2,", max_tokens=2, stream=True))
    assert "chunked" not in reply
    assert len(parse_events(reply)) == 2


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"nonsense\r\n\r\n", 400),
        (b"GET /health HTTP/1.1\r\n" + b"A: b\r\n" * 10_000 + b"\r\n", 431),
        (b"GET /health HTTP/1.1\r\n" + b"A: b\r\n" * 200 + b"\r\n", 431),
        (b"GET /health HTTP/1.1\r\nContent-Length: 999999\r\n\r\n" + b"x" * 9999, 413),
        (b"POST /tokenize HTTP/1.1\r\nContent-Length: 99999999\r\n\r\n" + b"x" * 200_000, 413),
        (b"POST /tokenize HTTP/1.1\r\nTransfer-Encoding: gzip\r\n\r\n", 400),
    ],
    ids=["syntax", "head", "headers", "unused body", "body", "encoding"],
)
def test_bad_http_gets_an_error_body(server, sent, status):
    reply = read_to_end(server.connect(sent))
    assert status_of(reply) == status
    assert json.loads(reply.split("\r\n\r\n")[1])["error"]["message"]


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b'{"prompt": "\xff"}', b"[" * 100_000], ids=lambda b: repr(b[:20])
)
def test_bad_json_is_a_400(server, body):
    reply = server.http.post(COMPLETIONS, content=body)
    assert (reply.status_code, reply.json()["error"]["type"]) == (400, "invalid_request_error")


def test_slow_idle_and_stalled_clients_are_dropped(start):
    server = start("--client-timeout", 0.5, "--idle-timeout", 0.5)
    server.http.headers["Connection"] = "close"
    idle = server.connect()
    slow_head = server.connect(b"GET /health HTTP/1.1\r\n")
    slow_body = server.connect(b"POST /tokenize HTTP/1.1\r\nContent-Length: 9\r\n\r\n{")
    (padding,) = server.tokenize(prompt="a")
    big = {"prompt": [padding] * 64, "n": 8, "logprobs": 20, "stream": True}
    with server.send(COMPLETIONS, **ENDLESS | big) as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        assert server.complete("a", max_tokens=2)["finish_reason"]
        wait_until(
            lambda: server.metric("vllm:request_success_total", finished_reason="abort") == 8
        )
    assert read_to_end(idle) == ""
    assert [status_of(read_to_end(slow)) for slow in (slow_head, slow_body)] == [408, 408]


def test_connections_over_the_limit_are_told_so(start):
    server = start("--max-connections", 2)
    with server.send(COMPLETIONS, **ENDLESS), server.send(COMPLETIONS, **ENDLESS):
        server.wait_for_load(running=2)
        assert server.http.get("/v1/models").status_code == 503
        assert server.http.get("/health").status_code == 200
    wait_until(lambda: server.http.get("/v1/models").status_code == 200)


@pytest.mark.parametrize("sent", [b"", b"GET /health HTTP/1.1\r\n"], ids=["silent", "half a head"])
def test_the_oldest_silent_connections_make_room(start, sent):
    server = start("--max-connections", 8)
    with server.send(COMPLETIONS, **ENDLESS), ExitStack() as stack:
        server.wait_for_load(running=1)
        silent = [stack.enter_context(server.connect(sent)) for _ in range(400)]
        assert status_of(read_to_end(server.connect(b"GET /health HTTP/1.0\r\n\r\n"))) == 200
        assert status_of(read_to_end(server.send(COMPLETIONS, prompt="a"))) == 200
        with suppress(ConnectionResetError):
            assert silent[0].recv(1) == b""
        server.http.headers["Connection"] = "close"
        assert server.metric("vllm:num_requests_running") == 1


def test_running_out_of_descriptors_is_survived(start):
    server = start()
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (32, 32))
    connections = [server.connect() for _ in range(40)]
    server.wait_for_log("cannot accept")
    assert server.http.get("/health").status_code == 200
    for connection in connections:
        connection.close()


def test_a_thousand_streams_stay_open_and_all_finish(start):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (512, most))  # The server must raise it itself.
    try:
        server = start("--max-num-seqs", 16)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    body = ENDLESS | {"max_tokens": 2, "stream": True}
    with server.send(COMPLETIONS, **ENDLESS, n=16):
        server.wait_for_load(running=16)
        streams = [server.send(COMPLETIONS, **body) for _ in range(1000)]
        wait_until(lambda: server.metric("vllm:num_requests_waiting") == 1000)
        assert server.metric("tokenmill:http_requests_open") == 1002
    for stream in streams:
        assert parse_events(read_to_end(stream))[-1]["choices"][0]["finish_reason"] == "length"
    server.wait_for_load(running=0)
    assert server.metric("vllm:kv_cache_usage_perc") == 0
