"""Short names, addresses, Ollama's models, and pull, list, show and rm."""

import hashlib
import json
import subprocess

import pytest

from mock_hub import MODEL
from terminal import on_terminal
from test_hub import TEXT_FILES, WEIGHT_BYTES, WEIGHTS, client, gguf_header, hub  # noqa: F401

# ruff: noqa: F811


@pytest.fixture
def call(client):
    """Gives standard output, or standard error for a call that must fail."""

    def run(*words, status=0, **variables):
        variables = {"OLLAMA_MODELS": str(client.home / "ollama")} | variables
        process = client.start(words[:-1], words[-1], **variables)
        output, log = process.communicate(timeout=120)
        assert process.returncode == status, log
        return log if status else output

    return run


def listed(call):
    return {model["name"]: model for model in json.loads(call("list", "--json"))}


def test_a_model_is_pulled_listed_shown_and_removed(call, hub, client):
    assert listed(call) == {}
    assert f"'tokenmill pull {MODEL}' downloads it" in call("show", MODEL, status=1)
    assert not hub.requests

    path = call("pull", MODEL).strip()
    assert hub.downloaded() == {*TEXT_FILES, WEIGHTS}
    hub.requests.clear()
    entry = {"name": MODEL, "path": path, "task": "generate", "bytes": len(WEIGHT_BYTES)}
    assert listed(call) == {MODEL: entry}
    assert call("list").splitlines()[1].split() == [MODEL, "1.2", "MiB", "generate"]
    assert "architecture  llama" in call("show", MODEL)
    assert not hub.requests

    packed = client.home / call("build", MODEL).strip()
    assert "frees 1.2 MiB" in call("rm", MODEL, status=2)
    assert "only from the command line" in call("rm", "--yes", status=2, TOKENMILL_MODEL=MODEL)
    assert "only from the command line" in call("rm", MODEL, status=2, TOKENMILL_YES="1")
    assert "is a path" in call("rm", "--yes", path, status=2)
    assert listed(call) and packed.exists()
    assert "freed 1.2 MiB" in call("rm", "--yes", MODEL)
    assert not client.repository.exists() and not packed.exists()
    assert "is not in the cache" in call("rm", "--yes", MODEL, status=1)


@pytest.mark.parametrize(("answer", "stays"), [("", True), ("no", True), ("Y", False)])
def test_rm_asks_first(answer, stays, tokenmill, call, client):
    call("pull", MODEL)
    with on_terminal([tokenmill, "rm", MODEL], {"HF_HOME": str(client.home)}) as terminal:
        terminal.wait_for_end("[y/N]")
        terminal.type(answer + "\r")
        terminal.wait_for_exit()
    assert client.repository.exists() == stays


def test_one_gguf_goes_and_leaves_what_the_others_need(call, hub, client):
    header = gguf_header(client.home)
    files = {"m-Q8_0.gguf": header + b"8", "m-Q4_0.gguf": header + b"4", "twin.gguf": header + b"4"}
    hub.publish(files)
    for file in files:
        call("pull", f"{MODEL}:{file}")
    assert "m-Q4_0.gguf, m-Q8_0.gguf" in call("rm", "-y", f"{MODEL}:F16", status=2)
    call("rm", "-y", f"{MODEL}:q4_0")
    assert set(listed(call)) == {f"{MODEL}:m-Q8_0.gguf", f"{MODEL}:twin.gguf"}
    call("rm", "-y", f"{MODEL}:m-Q8_0.gguf")
    assert [blob.read_bytes() for blob in (client.repository / "blobs").iterdir()] == [
        header + b"4"
    ]


@pytest.mark.parametrize(
    "address",
    [
        f"hf.co/{MODEL}:Q8_0",
        f"https://huggingface.co/{MODEL}/blob/main/m%20x-Q8_0.gguf",
        f"https://www.huggingface.co/{MODEL}/resolve/main/m%20x-Q8_0.gguf?download=true",
    ],
)
def test_an_address_names_a_file(address, call, hub, client):
    hub.publish({"m x-Q8_0.gguf": gguf_header(client.home), "m-Q4_K_M.gguf": b"1"})
    assert call("pull", address).strip().endswith("/m x-Q8_0.gguf")


@pytest.mark.parametrize("ending", ["", "/", "/tree/main", "/blob/main/config.json", "#usage"])
def test_an_address_names_a_repository(ending, call):
    assert call("pull", f"https://huggingface.co/{MODEL}{ending}") == call("pull", MODEL)


def test_a_short_name_means_a_repository_and_a_wrong_one_gets_a_suggestion(call, hub):
    for name in ("llama3.2", "Llama3.2:3B", "llama3.2:latest"):
        assert "bartowski/Llama-3.2-3B-Instruct-GGUF" in call("pull", name, status=1)
    hub.requests.clear()
    assert "did you mean 'llama3.2'?" in call("pull", "lama3.2", status=1)
    assert "did you mean 'qwen3:" in call("pull", "qwen3:9b", status=1)
    assert not hub.requests


def test_a_short_name_comes_with_its_drafter(call, client):
    """Both are in the cache, so only what is asked of the hub shows."""
    snapshot = client.cache / "models--Qwen--Qwen3-4B-GGUF" / "snapshots" / ("a" * 40)
    snapshot.mkdir(parents=True)
    (snapshot / "m-Q4_K_M.gguf").write_bytes(gguf_header(client.home))
    (snapshot.parents[1] / "refs").mkdir()
    (snapshot.parents[1] / "refs/main").write_text("a" * 40)
    assert "without the drafter Qwen/Qwen3-0.6B-GGUF" in client.run(
        ["pull"], "qwen3:4b", OLLAMA_MODELS="none"
    )
    assert "drafter" not in client.run(
        ["plan", "--hardware", "h100"], "qwen3:4b", OLLAMA_MODELS="none"
    )


def add_to_ollama(root, place, data, *other_layers):
    digest = hashlib.sha256(data).hexdigest()
    kinds = ["template", "model", *other_layers]
    layers = [
        {"mediaType": f"application/vnd.ollama.image.{k}", "digest": f"sha256:{digest}"}
        for k in kinds
    ]
    for path, contents in {
        root / "blobs" / f"sha256-{digest}": data,
        root / "manifests" / place: json.dumps({"schemaVersion": 2, "layers": layers}).encode(),
    }.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents)
    return str(root / "blobs" / f"sha256-{digest}")


def test_ollamas_models_open_in_place(call, hub, client):
    root, header = client.home / "ollama", gguf_header(client.home)
    blob = add_to_ollama(root, "registry.ollama.ai/library/llama3.2/latest", header)
    add_to_ollama(root, f"registry.ollama.ai/{MODEL}/latest", header)
    add_to_ollama(root, "hf.co/a/b/Q8_0", header)
    add_to_ollama(root, "registry.ollama.ai/library/tuned/latest", header, "adapter")
    add_to_ollama(
        root, "registry.ollama.ai/library/other/latest", gguf_header(client.home, "mamba")
    )
    (root / "manifests/hf.co/a/b/broken").write_text("{")
    assert set(listed(call)) == {"llama3.2:latest", f"{MODEL}:latest", "hf.co/a/b:Q8_0"}
    for name in ("llama3.2", "llama3.2:latest", "hf.co/a/b:Q8_0"):
        assert call("pull", name).strip() == blob
    assert "'mamba' is not supported" in call("show", "other", status=1)
    assert "use 'ollama rm llama3.2'" in call("rm", "-y", "llama3.2", status=2)
    assert not hub.requests
    assert call("pull", MODEL).startswith(str(client.repository))


def test_run_takes_a_question_and_says_what_int8_would_gain(tokenmill, smollm):
    def run(*words):
        command = [tokenmill, "run", smollm, *words, "--max-tokens", "4", "--temperature", "0"]
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True
        )

    bare = run("Say hello.")
    assert bare.stdout == run("-p", "Say hello.").stdout != ""
    assert bare.stderr.count("-q int8") == 1
