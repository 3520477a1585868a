"""Keys, origins, rates and the queue's bound."""

import subprocess

import pytest

from serving import COMPLETIONS, ENDLESS, PATIENCE, bearer, read_to_end, wait_until

SHORT = {"prompt": "a", "max_tokens": 1}


def test_keys_guard_every_route_but_the_probes(start):
    server = start("--api-key", "key-one", "key-two", "--admin-key", "key-root")

    def status(path, key=None):
        return server.http.get(path, headers=bearer(key) if key else {}).status_code

    for path in ("/v1/models", "/tokenizer_info", "/version", "/metrics"):
        keys = [None, "key-on", "key-root", "key-one", "key-two"]
        assert [status(path, key) for key in keys] == [401, 401, 401, 200, 200]
    for path in (COMPLETIONS, "/v1/chat/completions", "/tokenize", "/detokenize", "/nowhere"):
        assert server.refusal(path, 401, **SHORT)["code"] == "invalid_api_key"
    assert [status("/health"), status("/ready")] == [200, 200]
    assert [status("/admin/models", key) for key in ("key-one", "key-root")] == [401, 200]

    reply = server.http.post(COMPLETIONS, json=SHORT, headers=bearer("key-two"))
    assert server.log_entry(reply.headers["X-Request-Id"])["key"] == 1
    assert "key-" not in server.log()


def test_a_keys_cache_follows_its_secret_and_not_its_place(start, tmp_path, monkeypatch):
    def cached(server, key):
        body = SHORT | {"prompt": list(range(100, 140))}
        reply = server.http.post(COMPLETIONS, json=body, headers={"X-Api-Key": key})
        return reply.json()["usage"]["prompt_tokens_details"]["cached_tokens"]

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    shared = ["--prefix-cache-dir", tmp_path / "kv"]
    assert cached(start(*shared, "--api-key", "alice", "bob"), "alice") == 0
    wait_until(lambda: len(list(tmp_path.glob("kv/*/" + "?" * 64))) == 2, "the writes")
    replica = start(*shared, "--api-key", "carol", "alice")
    assert [cached(replica, "carol"), cached(replica, "alice")] == [0, 32]


def test_admin_routes_are_off_without_their_key(server):
    assert "--admin-key" in server.refusal("/admin/models/load", 404, model="a")["message"]


@pytest.mark.parametrize("keys", [["--api-key", ""], ["--api-key", "k", "--admin-key", "k"]])
def test_an_unusable_key_is_refused_at_the_start(tokenmill, tiny, keys):
    command = [tokenmill, "serve", tiny, "--port", "0", *keys]
    assert subprocess.run(command, capture_output=True, timeout=PATIENCE).returncode == 2


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),  # As `curl -d` sends it.
        ({"Host": "llm.example"}, 200),  # From a reverse proxy.
        ({"Origin": "http://localhost:1", "Host": "localhost:1"}, 200),
        ({"Origin": "http://page.example", "Content-Type": "text/plain"}, 403),
        ({"Origin": "http://rebound.example:1", "Host": "rebound.example:1"}, 403),
        ({"Origin": "http://localhost:2", "Host": "localhost:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_other_sites_pages_are_refused(server, headers, status):
    reply = server.http.post("/tokenize", content='{"prompt": "a"}', headers=headers)
    assert reply.status_code == status
    if status == 403:
        assert "Access-Control-Allow-Origin" not in reply.headers


def test_listed_origins_and_public_metrics(start):
    origin = "https://app.example"
    server = start("--api-key", "k", "--public-metrics", "--allowed-origins", f'["{origin}"]')
    assert server.http.get("/metrics").status_code == 200
    asked = {"Origin": origin, "Access-Control-Request-Headers": "authorization"}
    preflight = server.http.options(COMPLETIONS, headers=asked)
    assert preflight.headers["Access-Control-Allow-Headers"] == "authorization"
    reply = server.http.post(COMPLETIONS, json=SHORT, headers={"Origin": origin} | bearer("k"))
    assert (reply.status_code, reply.headers["Access-Control-Allow-Origin"]) == (200, origin)


@pytest.mark.parametrize(
    ("limit", "first"),
    [
        (["--requests-per-minute", 1], SHORT),
        (["--tokens-per-minute", 5], {"prompt": "a", "max_tokens": 50, "ignore_eos": True}),
    ],
)
def test_each_key_has_its_own_rate(start, limit, first):
    server = start("--api-key", "a", "b", *limit, key="a")
    server.post(COMPLETIONS, **first)
    refused = server.http.post(COMPLETIONS, json=SHORT)
    assert (refused.status_code, refused.json()["error"]["code"]) == (429, "rate_limit_exceeded")
    assert int(refused.headers["Retry-After"]) > 0
    assert server.http.post(COMPLETIONS, json=SHORT, headers=bearer("b")).status_code == 200


def test_a_full_queue_answers_429_and_priority_goes_first(start):
    server = start("--max-num-seqs", 1, "--max-queued-requests", 2)
    with server.send(COMPLETIONS, **ENDLESS):
        server.wait_for_load(running=1)
        ordinary = server.send(COMPLETIONS, **ENDLESS)
        server.wait_for_load(running=1, waiting=1)
        urgent = server.send(COMPLETIONS, **SHORT, priority=-100)
        server.wait_for_load(running=1, waiting=2)
        refused = server.http.post(COMPLETIONS, json=SHORT)
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
    with ordinary:
        assert read_to_end(urgent).startswith("HTTP/1.1 200")
    assert server.post(COMPLETIONS, **SHORT)["choices"]
