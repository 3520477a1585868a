"""Two replicas behind real HAProxy, with deploy/haproxy.cfg. tests/scaling has vllm-router."""

from contextlib import contextmanager

import pytest

from replicas import (
    check_a_draining_replica_fails_nothing,
    check_a_kill_fails_only_the_streams_on_that_replica,
    client_of,
    replica_starter,
)
from services import adapted, free_port, program, service


@pytest.fixture(scope="module")
def replica(tokenmill, smollm, tmp_path_factory):
    return replica_starter(tokenmill, smollm, tmp_path_factory.mktemp("replica"))


@pytest.fixture
def haproxy(tmp_path):
    executable = program("haproxy")

    @contextmanager
    def start(replicas):
        port = free_port()
        ports = {8080: port, 8001: replicas[0].port, 8002: replicas[-1].port}
        config = adapted("haproxy.cfg", tmp_path, {f":{a}\n": f":{b}\n" for a, b in ports.items()})
        with service([executable, "-db", "-f", config], port), client_of(port) as client:
            yield client

    return start


def test_a_kill_fails_only_the_streams_on_that_replica(replica, haproxy):
    check_a_kill_fails_only_the_streams_on_that_replica(replica, haproxy)


def test_a_draining_replica_fails_nothing(replica, haproxy):
    check_a_draining_replica_fails_nothing(replica, haproxy)


def test_it_passes_the_api_and_nothing_else(replica, haproxy):
    with replica("--admin-key", "admin") as server, haproxy([server]) as client:
        for path in ("/", "/ready", "/v1/models"):
            assert client.get(path).status_code == 200
        assert client.get("/v1/models", headers={"Authorization": "Bearer no"}).status_code == 401
        for path in ("/metrics", "/admin/models"):
            assert server.http.get(path).status_code != 404
            assert client.get(path).status_code == 404
