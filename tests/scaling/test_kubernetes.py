"""deploy/kubernetes without a cluster. `make test-scaling` runs these.

Two tests use a real API server, if kube-apiserver, kubectl and etcd are on PATH. Nothing starts
containers: the test itself runs a pod's server, and reports its status as a kubelet would.
"""

import json
import re
import shutil
import subprocess

import kubernetes_validate
import pytest
import yaml
from routing import router

from replicas import KEY, Stream, ask, replica_starter
from services import DEPLOY, free_port, program, service
from serving import serve, tiny_model, wait_until

pytest_plugins = ["conftest"]

FOLDER = DEPLOY / "kubernetes"
NAMESPACE = "serving"


def manifests():
    files = yaml.safe_load((FOLDER / "kustomization.yaml").read_text())["resources"]
    return [item for file in files for item in yaml.safe_load_all((FOLDER / file).read_text())]


def manifest(kind, name):
    (found,) = [it for it in manifests() if (it["kind"], it["metadata"]["name"]) == (kind, name)]
    return found


def pod_of(name):
    return manifest("Deployment", name)["spec"]["template"]


def container_of(name):
    return pod_of(name)["spec"]["containers"][0]


def probe_paths(container):
    return [value["httpGet"]["path"] for key, value in container.items() if key.endswith("Probe")]


class ApiServer:
    def __init__(self, folder, port):
        self.folder = folder
        self.port = port
        self.administrator = self.config_for("administrator", KEY)

    def config_for(self, user, token):
        cluster = {
            "server": f"https://127.0.0.1:{self.port}",
            "certificate-authority": str(self.folder / "apiserver.crt"),
        }
        context = {"cluster": "test", "user": user, "namespace": NAMESPACE}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        }
        (self.folder / user).write_text(yaml.safe_dump(config))
        return self.folder / user

    def attempt(self, words, *more, **options):
        command = [program("kubectl"), f"--kubeconfig={self.administrator}", *words.split(), *more]
        environment = {"HOME": str(self.folder)}
        return subprocess.run(command, capture_output=True, text=True, env=environment, **options)

    def kubectl(self, *arguments, **options):
        result = self.attempt(*arguments, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    """An API server on loopback, to which the manifests were applied."""
    if not all(map(shutil.which, ["kube-apiserver", "kubectl", "etcd"])):
        pytest.skip("needs kube-apiserver, kubectl and etcd")
    folder = tmp_path_factory.mktemp("kubernetes")
    (folder / "tokens").write_text(f"{KEY},administrator,1,system:masters\n")
    subprocess.run([program("openssl"), "genrsa", "-out", folder / "accounts.key"], check=True)
    store_port, port = free_port(), free_port()
    store = f"http://127.0.0.1:{store_port}"
    etcd = f"""etcd --data-dir=etcd --listen-client-urls={store} --advertise-client-urls={store}
        --listen-peer-urls=http://127.0.0.1:{free_port()}"""
    server = f"""kube-apiserver --etcd-servers={store} --cert-dir=. --secure-port={port}
        --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
        --token-auth-file=tokens --authorization-mode=RBAC --service-cluster-ip-range=10.0.0.0/24
        --service-account-issuer=https://127.0.0.1 --service-account-key-file=accounts.key
        --service-account-signing-key-file=accounts.key"""
    with (folder / "log").open("w") as log:
        options = {"cwd": folder, "stderr": log}
        with service(etcd.split(), store_port, **options), service(server.split(), port, **options):
            api = ApiServer(folder, port)
            wait_until(lambda: (folder / "apiserver.crt").exists(), "the certificate")
            wait_until(lambda: api.attempt("get --raw /readyz").returncode == 0, "the API server")
            api.kubectl(f"create namespace {NAMESPACE}")
            strictest = [f"pod-security.kubernetes.io/{m}=restricted" for m in ("enforce", "warn")]
            api.kubectl(f"label namespace {NAMESPACE}", *strictest)
            api.kubectl("apply --warnings-as-errors --validate=strict -k", FOLDER)
            yield api


def test_the_manifests_match_the_schemas():
    for item in manifests():
        kubernetes_validate.validate(item, "1.34", strict=True)


def test_the_pods_server_has_its_probes_and_metrics(tokenmill, smollm, tmp_path):
    container = container_of("tokenmill")
    flags = [*container["args"][2:], "--load-format", "dummy", "--threads", 1, "--api-key", KEY]
    with serve(tokenmill, tiny_model(tmp_path, smollm), *flags) as server:
        for probe in probe_paths(container):
            assert server.http.get(probe).status_code == 200
        for metric in manifest("HorizontalPodAutoscaler", "tokenmill")["spec"]["metrics"]:
            assert server.metric(f"vllm:{metric['pods']['metric']['name']}") == 0
    pause = int(container["lifecycle"]["preStop"]["exec"]["command"][1])
    drain = int(re.search(r"--shutdown-timeout=(\d+)", " ".join(container["args"]))[1])
    assert pod_of("tokenmill")["spec"]["terminationGracePeriodSeconds"] > pause + drain


def test_an_api_server_accepts_the_manifests(api):
    stored = json.loads(api.kubectl("get deployments -o json"))["items"]
    images = [item["spec"]["template"]["spec"]["containers"][0]["image"] for item in stored]
    wanted = yaml.safe_load((FOLDER / "kustomization.yaml").read_text())["images"]
    assert images == [f"{image['newName']}:{image['newTag']}" for image in wanted]


def test_the_router_follows_the_pods_with_its_own_rights(api, tokenmill, smollm, tmp_path):
    container = container_of("tokenmill-router")
    flags = [flag.replace("$(NAMESPACE)", NAMESPACE) for flag in container["args"]]
    pod_port = container_of("tokenmill")["ports"][0]["containerPort"]
    flags.remove(f"--service-discovery-port={pod_port}")
    account = pod_of("tokenmill-router")["spec"]["serviceAccountName"]
    config = api.config_for(account, api.kubectl("create token", account).strip())
    pod = {"apiVersion": "v1", "kind": "Pod", **pod_of("tokenmill")}
    pod["metadata"]["name"] = "replica"
    pod["spec"]["nodeName"] = "node"  # Or deleting it would have no grace period.
    ready = [{"type": "Ready", "status": "True"}]
    status = json.dumps({"status": {"phase": "Running", "podIP": "127.0.0.1", "conditions": ready}})
    with (
        replica_starter(tokenmill, smollm, tmp_path)() as server,
        router(*flags, f"--service-discovery-port={server.port}", KUBECONFIG=config) as client,
    ):

        def probes():
            return [client.get(path).status_code for path in probe_paths(container)]

        assert probes() == [200, 503]
        api.kubectl("create serviceaccount default")
        api.kubectl("create -f -", input=json.dumps(pod))
        api.kubectl("patch pod replica --subresource=status --patch", status)
        wait_until(lambda: probes() == [200, 200], "the router to find the pod")
        assert ask(client, "Hello").status_code == 200

        stream = Stream(client, "Hello")
        api.kubectl("delete pod replica --wait=false")
        wait_until(lambda: probes() == [200, 503], "the router to drop the pod")
        stream.wait_for_token()
        stream.stop()
