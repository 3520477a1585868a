"""The files in deploy/, run by real nginx, Prometheus and systemd on loopback."""

import json
import re
import shlex
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest

from services import DEPLOY, adapted, free_port, program, service
from serving import CHAT, COMPLETIONS, ENDLESS, PATIENCE, serve, tiny_model, user, wait_until

KEY = "key-for-tests"


@contextmanager
def gateway(folder, upstream_port):
    """A client of nginx, which runs deploy/nginx.conf in front of `upstream_port`."""
    nginx, port = program("nginx"), free_port()
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    output = "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out certificate.pem"
    subprocess.run([program("openssl"), *request.split(), *output.split()], cwd=folder, check=True)
    replacements = {
        "127.0.0.1:8000": f"127.0.0.1:{upstream_port}",
        "listen 443": f"listen 127.0.0.1:{port}",
        "/etc/ssl/tokenmill": folder,
    }
    site = adapted("nginx.conf", folder, replacements)
    kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    temporary = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    (folder / "main.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; error_log stderr; events {{}}"
        f"http {{ access_log off; gzip on; gzip_types *; {temporary} include {site}; }}"
    )
    trust = ssl.create_default_context(cafile=folder / "certificate.pem")
    options = {"verify": trust, "timeout": PATIENCE, "trust_env": False}
    with (
        service([nginx, "-e", "stderr", "-c", folder / "main.conf"], port),
        httpx.Client(base_url=f"https://127.0.0.1:{port}", **options) as client,
    ):
        client.headers["Authorization"] = f"Bearer {KEY}"
        yield client


@pytest.fixture(scope="module")
def server(tokenmill, smollm, tmp_path_factory):
    model = tiny_model(tmp_path_factory.mktemp("deploy"), smollm, max_position_embeddings=262144)
    flags = ["--config", DEPLOY / "tokenmill.yaml", "--load-format", "dummy", "--threads", 1]
    keys = ["--api-key", KEY, "--admin-key", "admin-key-for-tests"]
    with serve(tokenmill, model, *flags, *keys, key=KEY) as running:
        yield running


def test_the_gateway_passes_an_event_on_before_the_next_exists(tmp_path):
    head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n"

    def send_one_event(listener):
        connection, _ = listener.accept()
        connection.recv(65536)
        connection.sendall(f"{head}\r\n9\r\ndata: 1\n\n\r\n".encode())
        return connection

    with (
        socket.create_server(("127.0.0.1", 0)) as upstream,
        gateway(tmp_path, upstream.getsockname()[1]) as client,
        ThreadPoolExecutor() as pool,
    ):
        upstream.settimeout(PATIENCE)
        sent = pool.submit(send_one_event, upstream)
        with client.stream("POST", CHAT) as reply, sent.result():
            assert next(reply.iter_lines()) == "data: 1"


def test_a_disconnect_at_the_gateway_cancels_the_request(server, tmp_path):
    with gateway(tmp_path, server.port) as client:
        with client.stream("POST", COMPLETIONS, json=ENDLESS | {"stream": True}) as reply:
            lines = reply.iter_lines()
            assert any(line.startswith("data: {") for line in lines)
            server.wait_for_load(running=1)
        server.wait_for_load(running=0)
        assert server.metric("vllm:request_success_total", finished_reason="abort") >= 1


def test_the_gateway_passes_the_api_and_nothing_else(server, tmp_path):
    with gateway(tmp_path, server.port) as client:
        # Over nginx's own limit of 1 MiB.
        body = json.dumps({"messages": user("Hi"), "max_tokens": 2}) + " " * (2 << 20)
        assert client.post(CHAT, content=body).status_code == 200
        assert client.get("/v1/models", headers={"Authorization": "Bearer no"}).status_code == 401
        assert client.get("/ready").status_code == 200
        for path in ("/metrics", "/admin/models"):
            assert server.http.get(path).status_code != 404
            assert client.get(path).status_code == 404


def test_every_query_of_the_dashboard_has_data(server, tmp_path):
    dashboard = json.loads((DEPLOY / "grafana/dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    replacements = {"tokenmill:8000": f"127.0.0.1:{server.port}", "5s": "200ms"}
    port = free_port()
    command = [
        program("prometheus"),
        f"--config.file={adapted('prometheus.yml', tmp_path, replacements)}",
        f"--storage.tsdb.path={tmp_path}/data",
        f"--web.listen-address=127.0.0.1:{port}",
    ]

    def has_data(query):
        query = query.replace("$model_name", ".*").replace("$__rate_interval", "1m")
        reply = prometheus.get("/api/v1/query", params={"query": query})
        if reply.status_code == 503:  # Still starting.
            return False
        assert reply.status_code == 200, reply.text
        return any(series["value"][1] != "NaN" for series in reply.json()["data"]["result"])

    def has_data_under_traffic(query):
        server.complete("The same long prefix. " * 8, max_tokens=3, ignore_eos=True)
        return has_data(query)

    address = f"http://127.0.0.1:{port}"
    with service(command, port), httpx.Client(base_url=address, trust_env=False) as prometheus:
        for query in queries:
            wait_until(lambda query=query: has_data_under_traffic(query), query)


@pytest.mark.parametrize(("secrets", "starts"), [({}, False), ({"TOKENMILL_API_KEY": KEY}, True)])
def test_the_unit_does_not_start_without_a_key(secrets, starts):
    (line,) = re.findall(r"(?m)^ExecStartPre=(.*)", (DEPLOY / "tokenmill.service").read_text())
    result = subprocess.run(shlex.split(line.replace("$$", "$")), env=secrets, capture_output=True)
    assert (result.returncode == 0) == starts


def test_systemd_accepts_the_unit(tokenmill, tmp_path):
    unit = adapted("tokenmill.service", tmp_path, {"/usr/local/bin/tokenmill": tokenmill})
    # Without --recursive-errors, a misspelt setting is only a warning.
    command = [program("systemd-analyze"), "verify", "--recursive-errors=no", unit]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
