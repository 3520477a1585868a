"""Adapters as a server's models: choosing, loading and unloading them, and what they share."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from mock_hub import MODEL, MockHub
from serving import CHAT, COMPLETIONS, PATIENCE, bearer, read_to_end, tiny_model, user, wait_until

LOAD = "/v1/load_lora_adapter"
UNLOAD = "/v1/unload_lora_adapter"
BASE = ("--served-model-name", "base", "--admin-key", "admin")
WEIGHTS = "adapter_model.safetensors"
PROMPT = list(range(100, 140))


def write_adapter(folder, seed, rank=4):
    """For the tiny model. It takes 512 bytes for each unit of a rank that is a multiple of 16."""
    draw = np.random.default_rng(seed).standard_normal
    tensors = {}
    for module in ("k_proj", "v_proj"):
        name = f"base_model.model.model.layers.0.self_attn.{module}"
        tensors[f"{name}.lora_A.weight"] = draw((rank, 64), np.float32) / 8
        tensors[f"{name}.lora_B.weight"] = draw((64, rank), np.float32)
    folder.mkdir(exist_ok=True)
    save_file(tensors, folder / WEIGHTS)
    (folder / "adapter_config.json").write_text(json.dumps({"r": rank, "lora_alpha": rank}))
    return folder


@pytest.fixture
def one(tmp_path):
    return write_adapter(tmp_path / "one", 1)


@pytest.fixture
def two(tmp_path):
    return write_adapter(tmp_path / "two", 2)


def ask(server, model, **body):
    """The choices with their scores, and how many tokens were cached."""
    body = {"prompt": PROMPT, "max_tokens": 12, "temperature": 0, "logprobs": 2} | body
    reply = server.post(COMPLETIONS, model=model, ignore_eos=True, **body)
    assert reply["model"] == model
    return reply["choices"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def admin(server, path, status=200, key="admin", **body):
    reply = server.http.post(path, json=body, headers=bearer(key))
    assert reply.status_code == status, reply.text
    return reply.text


def listed(server):
    return {model["id"]: model for model in server.http.get("/v1/models").json()["data"]}


def test_a_request_chooses_its_adapter_by_model(start, one, two):
    as_json = json.dumps({"name": "two", "path": str(two), "base_model_name": "org/anything"})
    vllm = ("--enable-lora", "--max-loras", "1", "--max-lora-rank", "16")
    server = start(*BASE, *vllm, "--lora-modules", f"one={one}", as_json, f"again={one}")
    models = listed(server)
    assert set(models) == {"base", "one", "two", "again"}
    assert (models["one"]["parent"], models["one"]["root"]) == ("base", str(one))

    alone = {name: ask(server, name) for name in ("base", "one", "two", "again")}
    assert len({json.dumps(choices) for choices, _ in alone.values()}) == 3
    assert alone["again"][0] == alone["one"][0]
    # Only equal contents share a prefix, whatever their names.
    assert [cached for _, cached in alone.values()] == [0, 0, 0, 32]
    assert alone["base"][0] == ask(start(*BASE), "base")[0]

    names = ["base", "one", "two"] * 4
    with ThreadPoolExecutor(len(names)) as clients:
        together = clients.map(lambda name: ask(server, name, cache_salt="new")[0], names)
        assert list(together) == [alone[name][0] for name in names]

    chat = {"model": "two", "messages": user("Hello"), "max_tokens": 2}
    assert server.post(CHAT, **chat)["model"] == "two"
    assert server.post("/v1/messages", **chat)["model"] == "two"
    assert (
        server.post("/v1/responses", model="two", input="a", max_output_tokens=16)["model"] == "two"
    )
    assert server.tokenize(model="two", prompt="a b") == server.tokenize(prompt="a b")


def test_the_admin_routes_load_replace_and_unload(start, one, two):
    server = start(*BASE)
    admin(server, LOAD, 401, key="other", lora_name="a", lora_path=str(one))
    assert "added" in admin(server, LOAD, lora_name="a", lora_path=str(one))
    first = ask(server, "a")[0]
    for body, cause in [
        ({"lora_name": "a", "lora_path": str(two)}, "load_inplace"),
        ({"lora_name": "base", "lora_path": str(two)}, "a model is named 'base' already"),
        ({"lora_name": "b\n", "lora_path": str(two)}, "control character"),
        ({"lora_name": "b"}, "lora_path"),
        ({"lora_name": "b", "lora_path": str(two), "inplace": True}, "not a field"),
        ({"lora_name": "a", "lora_path": str(one.parent), "load_inplace": True}, "no adapter"),
    ]:
        assert cause in admin(server, LOAD, 400, **body)
    assert ask(server, "a") == (first, 32)

    # Other weights at the same path, under the same name.
    write_adapter(one, 3)
    admin(server, LOAD, lora_name="a", lora_path=str(one), load_inplace=True)
    second, cached = ask(server, "a")
    assert second != first
    assert cached == 0

    assert "removed" in admin(server, UNLOAD, lora_name="a")
    admin(server, UNLOAD, 404, lora_name="a")
    assert server.refusal(COMPLETIONS, 404, model="a", prompt="a")["code"] == "model_not_found"
    assert set(listed(server)) == {"base"}


def test_a_request_keeps_its_adapter_and_that_counts_as_memory(start, tmp_path):
    one, two = (write_adapter(tmp_path / str(seed), seed, rank=16) for seed in (1, 2))
    flags = ("--lora-modules", f"a={one}", "--lora-memory-bytes", "20KiB", "--max-num-seqs", "1")
    server = start(*BASE, *flags)
    body = {"model": "a", "prompt": PROMPT, "max_tokens": 12, "temperature": 0, "logprobs": 2}
    expected = ask(server, "a")[0]
    endless = {"prompt": "a", "max_tokens": 250_000, "ignore_eos": True}
    with server.send(COMPLETIONS, model="a", **endless):
        server.wait_for_load(1)
        waiting = server.send(COMPLETIONS, ignore_eos=True, **body)
        server.wait_for_load(1, 1)
        admin(server, LOAD, lora_name="a", lora_path=str(two), load_inplace=True)
        assert "--lora-memory-bytes" in admin(server, LOAD, 400, lora_name="b", lora_path=str(two))
        admin(server, UNLOAD, lora_name="a")
        server.wait_for_load(1, 1)
    assert json.loads(read_to_end(waiting).split("\r\n\r\n")[1])["choices"] == expected

    def loads(name):
        body = {"lora_name": name, "lora_path": str(two)}
        return server.http.post(LOAD, json=body, headers=bearer("admin")).is_success

    wait_until(lambda: loads("b"), "room for one")
    wait_until(lambda: loads("c"), "room for another")


def test_prefixes_on_disk_go_by_contents(start, one, two, tmp_path):
    def serving(*modules):
        return start(*BASE, "--prefix-cache-dir", tmp_path / "cache", "--lora-modules", *modules)

    prompt = list(range(100, 700))
    first = serving(f"a={one}")
    expected = ask(first, "a", prompt=prompt)[0]
    first.process.terminate()
    first.process.wait()
    second = serving(f"a={two}", f"b={one}")
    assert [ask(second, name, prompt=prompt)[1] for name in ("base", "a")] == [0, 0]
    choices, cached = ask(second, "b", prompt=prompt)
    assert choices == expected
    assert cached > 0


def as_gguf(folder):
    """Only the values' term, which GGUF stores as PEFT does."""
    factors = {k: v for k, v in load_file(folder / WEIGHTS).items() if "v_proj" in k}
    save_file(factors, folder / WEIGHTS)
    writer = gguf.GGUFWriter(folder / "tuned-F32.gguf", "llama")
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    for name, values in factors.items():
        writer.add_tensor(f"blk.0.attn_v.weight.{name.split('.')[-2].lower()}", values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return {"tuned-F32.gguf"}


@pytest.mark.parametrize(
    "publish", [lambda folder: {"adapter_config.json", WEIGHTS}, as_gguf], ids=["peft", "gguf"]
)
def test_an_adapter_comes_from_the_hub(publish, start, one, tmp_path):
    files = publish(one)
    hub = MockHub({name: (one / name).read_bytes() for name in files} | {"optimizer.pt": b"0"})
    env = os.environ | {
        "HF_ENDPOINT": hub.url,
        "HF_HUB_CACHE": str(tmp_path),
        "HF_HUB_OFFLINE": "0",
    }
    try:
        server = start(*BASE, "--lora-modules", f"hub={MODEL}", f"local={one}", env=env)
        assert hub.downloaded() == files
    finally:
        hub.close()
    assert ask(server, "hub")[0] == ask(server, "local")[0]


def test_an_adapter_is_checked_against_a_new_version_of_its_base(start, tiny, one, tmp_path):
    server = start(*BASE, "--lora-modules", f"a={one}")
    expected = ask(server, "a")[0]
    admin(server, "/admin/models/load", model=str(tiny_model(tmp_path / "b", tiny, hidden_size=32)))
    assert "another shape" in server.refusal(COMPLETIONS, model="a", prompt="a")["message"]
    admin(server, "/admin/models/rollback")
    assert ask(server, "a")[0] == expected


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--lora-modules", "a"], "NAME=PATH"),
        (["--lora-modules", '{"name": "a"}'], '"path"'),
        (["--lora-modules", "a=one", "a=one"], "an adapter is named 'a' already"),
        (["--lora-modules", "a=./missing"], "cannot load the adapter 'a'"),
        (["--lora-modules", "a=one", "-pp", "2"], "with tensor or pipeline parallelism"),
    ],
)
def test_a_server_does_not_start_without_its_adapters(flags, cause, tokenmill, tiny, one):
    model = tiny_model(one.parent / "model", tiny, num_hidden_layers=2)
    command = [tokenmill, "serve", model, "--load-format", "dummy", "--port", "0", *flags]
    result = subprocess.run(
        command, cwd=one.parent, capture_output=True, text=True, timeout=PATIENCE
    )
    assert result.returncode != 0
    assert cause in result.stderr


@pytest.mark.slow
def test_the_benchmark_runs(tokenmill, smollm):
    script = Path(__file__).parents[3] / "bench/adapters.py"
    sizes = "--adapters 2 --streams 2 --prompt-tokens 2 --output-tokens 2 --rounds 1 -q none"
    command = [sys.executable, script, "--program", tokenmill, "--model", smollm, *sizes.split()]
    assert subprocess.check_output(command, text=True).splitlines()[-1].startswith("| 2 |")
