"""Two replicas behind the real vllm-router and HAProxy, and the Kubernetes manifests."""

import os
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
import yaml

from services import DEPLOY, adapted, free_port, program, service
from serving import CHAT, COMPLETIONS, ENDLESS, PATIENCE, serve, tiny_model, user, wait_until

KEY = "key-for-tests"
SHORT = {"model": "tiny", "max_tokens": 2, "ignore_eos": True}


@pytest.fixture(scope="module")
def replica(tokenmill, smollm, tmp_path_factory):
    model = tiny_model(tmp_path_factory.mktemp("replicas"), smollm, max_position_embeddings=262144)
    flags = ["--load-format", "dummy", "--threads", 1, "--served-model-name", "tiny"]
    return lambda **how: serve(tokenmill, model, *flags, "--api-key", KEY, key=KEY, **how)


@contextmanager
def balancer(name, replicas, folder):
    """A client of the balancer, once both replicas get requests from it."""
    port = free_port()
    path = f"{Path(program(name)).parent}{os.pathsep}{os.environ['PATH']}"
    if name == "haproxy":
        ports = {":8080": port, ":8001": replicas[0].port, ":8002": replicas[1].port}
        addresses = {old: f":{new}" for old, new in ports.items()}
        command = [program(name), "-db", "-f", adapted("haproxy.cfg", folder, addresses)]
    else:
        command = [DEPLOY / "router/start", f"--port={port}", "--log-level=error"]
        command += ["--prometheus-host=127.0.0.1", f"--prometheus-port={free_port()}"]
        command += ["--worker-urls", *(server.url for server in replicas)]
    options = {"headers": {"Authorization": f"Bearer {KEY}"}, "timeout": PATIENCE}
    with (
        service(command, port, env=os.environ | {"PATH": path, "NO_PROXY": "127.0.0.1"}),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, **options) as client,
    ):
        yield client


class Stream:
    """Reads an endless answer until it breaks or is told to stop."""

    def __init__(self, client, prompt):
        self.events = 0
        self.stopping = threading.Event()
        self.thread = threading.Thread(target=self.read, args=(client, prompt), daemon=True)
        self.thread.start()
        wait_until(lambda: self.events > 0, "the first token")

    def read(self, client, prompt):
        body = SHORT | ENDLESS | {"prompt": prompt, "stream": True}
        try:
            with client.stream("POST", COMPLETIONS, json=body) as reply:
                for line in reply.iter_lines():
                    self.events += '"choices"' in line
                    if self.stopping.is_set():
                        return
        except httpx.TransportError:
            return


@pytest.mark.parametrize("name", ["vllm-router", "haproxy"])
def test_killing_a_replica_fails_only_the_requests_on_it(replica, name, tmp_path):
    with (
        replica(status=-signal.SIGKILL) as doomed,
        replica() as survivor,
        balancer(name, [doomed, survivor], tmp_path) as client,
        ThreadPoolExecutor() as pool,
    ):
        on_doomed, on_survivor = [], []
        while min(len(on_doomed), len(on_survivor)) < 2:
            count = len(on_doomed) + len(on_survivor)
            assert count < 26, "one replica gets all the requests"
            stream = Stream(client, chr(ord("a") + count) * 40)
            is_doomed = doomed.metric("vllm:num_requests_running") > len(on_doomed)
            (on_doomed if is_doomed else on_survivor).append(stream)

        statuses = []

        def keep_asking(letter):
            for _ in range(20):
                reply = client.post(CHAT, json=SHORT | {"messages": user(letter * 40)})
                statuses.append(reply.status_code)

        askers = [pool.submit(keep_asking, letter) for letter in "WXYZ"]
        wait_until(lambda: len(statuses) >= 10, "the load")
        doomed.process.kill()
        for asker in askers:
            asker.result()
        # Even those that the replica had begun are tried again, since they had no reply yet.
        assert statuses == [200] * 80

        for stream in on_doomed:
            wait_until(lambda stream=stream: not stream.thread.is_alive(), "a stream to break")
        for stream in on_survivor:
            seen = stream.events
            wait_until(lambda stream=stream, seen=seen: stream.events > seen, "a further token")
            assert stream.thread.is_alive()
            stream.stopping.set()
        survivor.wait_for_load(running=0)


def test_the_router_sends_a_conversation_to_the_replica_that_has_it(replica, tmp_path):
    with (
        replica() as first,
        replica() as second,
        balancer("vllm-router", [first, second], tmp_path) as client,
    ):
        for turn in range(4):
            for topic in ("apples ", "boats ", "clouds "):
                messages = user(topic * 100 + f"Question {turn}?")
                usage = client.post(CHAT, json=SHORT | {"messages": messages}).json()["usage"]
                assert (usage["prompt_tokens_details"]["cached_tokens"] > 90) == (turn > 0)
        for probe in probe_paths(container_of("tokenmill-router")):
            assert httpx.get(client.base_url.join(probe), trust_env=False).status_code == 200


def manifests():
    folder = DEPLOY / "kubernetes"
    files = yaml.safe_load((folder / "kustomization.yaml").read_text())["resources"]
    return [item for file in files for item in yaml.safe_load_all((folder / file).read_text())]


def pod_of(name):
    deployments = [item for item in manifests() if item["kind"] == "Deployment"]
    (found,) = [item for item in deployments if item["metadata"]["name"] == name]
    return found["spec"]["template"]["spec"]


def container_of(name):
    return pod_of(name)["containers"][0]


def probe_paths(container):
    return [value["httpGet"]["path"] for key, value in container.items() if key.endswith("Probe")]


def test_the_manifests_match_the_schemas_of_kubernetes():
    import kubernetes_validate

    for manifest in manifests():
        kubernetes_validate.validate(manifest, "1.33", strict=True)


def test_the_routers_pod_has_flags_that_it_knows():
    from vllm_router.launch_router import parse_router_args

    settings = parse_router_args(container_of("tokenmill-router")["args"])
    assert settings.selector == {"app": "tokenmill"}
    assert settings.service_discovery_port == container_of("tokenmill")["ports"][0]["containerPort"]


def test_the_pods_server_has_its_probes_and_metrics(tokenmill, smollm, tmp_path):
    container = container_of("tokenmill")
    flags = container["args"][2:]
    flags += ["--load-format", "dummy", "--threads", 1, "--api-key", KEY]
    (scaler,) = [item for item in manifests() if item["kind"] == "HorizontalPodAutoscaler"]
    with serve(tokenmill, tiny_model(tmp_path, smollm), *flags) as server:
        for probe in probe_paths(container):
            assert server.http.get(probe).status_code == 200
        for metric in scaler["spec"]["metrics"]:
            assert server.metric(f"vllm:{metric['pods']['metric']['name']}") == 0
    pause = int(container["lifecycle"]["preStop"]["exec"]["command"][1])
    drain = int(re.search(r"--shutdown-timeout=(\d+)", " ".join(container["args"]))[1])
    assert pod_of("tokenmill")["terminationGracePeriodSeconds"] > pause + drain
