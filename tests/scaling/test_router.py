"""Replicas behind the real vllm-router. `make test-scaling` runs these."""

from http.client import HTTPConnection
from urllib.parse import quote

import pytest
from routing import router

from replicas import (
    KEY,
    SHORT,
    ask,
    check_a_draining_replica_fails_nothing,
    check_a_kill_fails_only_the_streams_on_that_replica,
    replica_starter,
    streams_on_both,
)
from serving import CHAT, COMPLETIONS, user

pytest_plugins = ["conftest"]

SCHEMA = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"enum": ["yes", "no"]}}}


@pytest.fixture(scope="module")
def replica(tokenmill, smollm, tmp_path_factory):
    return replica_starter(tokenmill, smollm, tmp_path_factory.mktemp("replica"))


def router_of(replicas):
    return router("--worker-urls", *(server.url for server in replicas))


def test_a_kill_fails_only_the_streams_on_that_replica(replica):
    check_a_kill_fails_only_the_streams_on_that_replica(replica, router_of)


def test_a_draining_replica_fails_nothing(replica):
    check_a_draining_replica_fails_nothing(replica, router_of)


@pytest.mark.parametrize("path", [CHAT, COMPLETIONS])
def test_a_prompt_goes_to_the_replica_that_has_its_start(replica, path):
    with replica() as first, replica() as second, router_of([first, second]) as client:
        on_first, on_second = streams_on_both(client, first, path)
        for stream in on_first + on_second:
            stream.stop()
        for stream in on_first + on_second + on_second + on_first:
            usage = ask(client, stream.text + "And then?", path).json()["usage"]
            assert usage["prompt_tokens_details"]["cached_tokens"] > 90


def test_only_the_api_is_open(replica):
    def status_of(method, path):
        """Sends the path as it is."""
        connection = HTTPConnection("127.0.0.1", client.base_url.port)
        connection.request(method, path, headers={"Authorization": f"Bearer {KEY}"})
        with connection.getresponse() as reply:
            return reply.status

    with (
        replica("--public-metrics", "--admin-key", "admin") as server,
        router_of([server]) as client,
    ):
        for path in ("/add_worker", "/remove_worker", "/flush_cache", "/workers"):
            assert status_of("POST", f"{path}?url={server.url}") == 404
        assert status_of("DELETE", f"/workers/{quote(server.url, safe='')}") == 404
        for path in ("/workers", "/list_workers", "/get_loads", "/get_server_info"):
            assert status_of("GET", path) == 404
        for start in ("", "/v1/..", "/v1/%2E%2e", "/page/.%2e", "/v1/x\\..\\.."):
            for path in ("/metrics", "/admin/models"):
                assert status_of("GET", start + path) == 404
        assert status_of("GET", "/v1/models") == 200
        assert ask(client, "Hello").status_code == 200
        foreign = {"Origin": "https://example.com"}
        assert (
            client.post(COMPLETIONS, json=SHORT | {"prompt": "a"}, headers=foreign).status_code
            == 403
        )


def test_the_router_changes_no_answer(replica):
    """It parses each request and writes it anew, with defaults of its own."""
    chat = {"model": "tiny", "messages": user("Hello"), "max_tokens": 8, "seed": 1}
    requests = [
        (CHAT, chat),
        (CHAT, chat | {"top_k": 5, "min_p": 0.1, "n": 2, "logprobs": True, "top_logprobs": 2}),
        (CHAT, chat | {"response_format": SCHEMA}),
        (COMPLETIONS, SHORT | {"prompt": "Hello", "seed": 1, "echo": True, "logprobs": 1}),
        (COMPLETIONS, SHORT | {"prompt": [5, 6, 7], "temperature": 0, "stop": ["\n"]}),
    ]
    with replica() as server, router_of([server]) as client:
        for path, body in requests:
            reply = client.post(path, json=body)
            assert reply.status_code == 200, reply.text
            assert reply.json()["choices"] == server.post(path, **body)["choices"], body
        assert client.get("/v1/models").json()["data"][0]["id"] == "tiny"
        wrong_key = {"Authorization": "Bearer no"}
        assert client.post(CHAT, json=chat, headers=wrong_key).status_code == 401
