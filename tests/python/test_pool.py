"""`serve` with no model, and `ps`."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from machine_models import Machine, loaded
from pooling_models import hub_folder
from recordings import wav
from serving import CHAT, COMPLETIONS, ENDLESS, read_to_end, status_of, user, wait_until

NAMES = A, B, C = ["test/a", "test/b", "test/c"]
BRIEF = {"prompt": "Once", "max_tokens": 8, "temperature": 0, "ignore_eos": True}
# With a KV cache of a given size, a model takes the same memory under any limit.
FIXED_CACHE = ["--kv-cache-memory-bytes", "80MiB"]


@pytest.fixture(scope="module")
def machine(tmp_path_factory, smollm):
    machine = Machine(tmp_path_factory.mktemp("machine"), smollm)
    for seed, name in enumerate(NAMES):
        machine.add_tiny(name, seed, max_position_embeddings=1 << 18)
    return machine


@pytest.fixture(scope="module")
def alone(tokenmill, machine):
    """Each model's answer, and the memory of one, on a server with room for all."""
    with machine.serve(tokenmill, *FIXED_CACHE) as server:
        answers = {name: answer(server, name) for name in NAMES}
        assert len(set(answers.values())) == len(loaded(server)) == 3
        return answers, loaded(server)[A]


@pytest.fixture
def holding(tokenmill, machine, alone):
    """Starts a server whose limit holds so many of the models."""

    def start(count):
        limit = int(alone[1] * (count + 0.5))
        return machine.serve(tokenmill, *FIXED_CACHE, "--model-memory-bytes", limit)

    return start


def answer(server, name):
    return server.post(COMPLETIONS, model=name, **BRIEF)["choices"][0]["text"]


def test_three_models_take_turns_under_a_limit_that_holds_two(holding, alone):
    answers, size = alone
    with holding(2) as server:

        def ask(name):
            assert answer(server, name) == answers[name]
            assert sum(loaded(server).values()) <= 2 * size

        for name in (A, B, A, C):
            ask(name)
        assert list(loaded(server)) == [C, A]  # B was the least recently used.
        with ThreadPoolExecutor(6) as clients:
            list(clients.map(ask, NAMES * 6))
        assert server.metric("tokenmill:http_requests_total", route=COMPLETIONS, status=200) == 22
        assert server.metric("tokenmill:model_loads_total") > 3
        assert server.metric("tokenmill:model_memory_bytes") == 2 * size
        assert server.metric("vllm:generation_tokens_total") == 22 * 8


def test_a_request_waits_for_room_and_a_busy_model_cannot_starve_it(holding, alone):
    with holding(1) as server:
        endless = server.send(COMPLETIONS, model=A, **ENDLESS)
        wait_until(lambda: A in loaded(server))
        server.wait_for_load(running=1)
        server.send(COMPLETIONS, model=C, **BRIEF).close()  # It leaves the queue again.
        other = server.send(COMPLETIONS, model=B, **BRIEF)
        wait_until(lambda: server.metric("vllm:num_requests_waiting") == 1 and asked_for(server, B))
        later = server.send(COMPLETIONS, model=A, **ENDLESS)
        server.wait_for_load(running=1, waiting=2)
        assert server.http.get("/ready").status_code == 200

        endless.close()
        reply = read_to_end(other)
        assert status_of(reply) == 200
        assert json.loads(reply.split("\r\n\r\n")[1])["choices"][0]["text"] == alone[0][B]
        server.wait_for_load(running=1)
        assert list(loaded(server)) == [A] and "loaded test/c" not in server.log()
        later.close()


def asked_for(server, name):
    return f'vllm:num_requests_waiting{{model_name="{name}"}} 1' in server.http.get("/metrics").text


def test_only_listed_names_load_and_failures_say_why(tokenmill, smollm, tmp_path):
    machine = Machine(tmp_path, smollm)
    folder = machine.add_tiny(A)
    (machine.add_tiny("test/broken") / "tokenizer.json").write_text("{")
    machine.add_tiny("test/strange", model_type="strange", architectures=["Strange"])
    machine.add_folder("test/large", smollm)
    with machine.serve(tokenmill, "--model-memory-bytes", "200MiB") as server:
        listed = server.http.get("/v1/models").json()["data"]
        assert [model["id"] for model in listed] == [A, "test/broken", "test/large"]
        assert not any(model["loaded"] for model in listed)
        for spelling in (A, "TEST/A:latest", f"hf.co/{A}"):
            assert server.post(COMPLETIONS, model=spelling, **BRIEF)["model"] == A
        for name in (str(folder), str(smollm), f"{A}/../a", "owner/elsewhere", "llama3.2"):
            assert server.refusal(COMPLETIONS, 404, model=name, **BRIEF)["param"] == "model"
        assert "is required" in server.refusal(COMPLETIONS, **BRIEF)["message"]

        large = server.refusal(COMPLETIONS, 507, model="test/large", **BRIEF)["message"]
        assert "200.0 MiB" in large and "--model-memory-bytes" in large
        assert list(loaded(server)) == [A]
        for name, cause in (("test/strange", "strange"), ("test/broken", "tokenizer.json")):
            error = server.refusal(COMPLETIONS, 500, model=name, **BRIEF)
            assert error["code"] == "load_failed" and cause in error["message"].split(":", 1)[1]

        machine.add_tiny(B)  # As `pull` in another terminal does.
        assert answer(server, B)


def test_every_task_and_dialect_loads_its_model(tokenmill, smollm, tmp_path):
    machine = Machine(tmp_path, smollm)
    machine.add_tiny(A)
    machine.add_folder("test/embed", hub_folder("sentence-transformers/all-MiniLM-L6-v2"))
    machine.add_folder("test/rerank", hub_folder("cross-encoder/ms-marco-MiniLM-L6-v2"))
    machine.add_folder("test/speech", hub_folder("openai/whisper-tiny"))
    chat = {"model": A, "messages": user("Hi"), "max_tokens": 1}
    # Each request finds its model unloaded.
    with machine.serve(tokenmill, "--keep-alive", "0") as server:
        assert server.events(CHAT, **chat)
        assert server.post("/v1/messages", **chat)["usage"]["output_tokens"] == 1
        assert server.post("/v1/messages/count_tokens", **chat)["input_tokens"] > 1
        first = server.post("/v1/responses", model=A, input="Hi", max_output_tokens=1)
        again = {"model": A, "input": "So", "previous_response_id": first["id"]}
        assert server.post("/v1/responses/input_tokens", **again)["input_tokens"] > 1
        assert server.post("/detokenize", model=A, tokens=[19556])["prompt"] == "Hello"
        [vector] = server.post("/v1/embeddings", model="test/embed", input="Hi")["data"]
        assert len(vector["embedding"]) == 384
        ranked = server.post("/v1/rerank", model="test/rerank", query="cat", documents=["x", "cat"])
        assert ranked["results"][0]["index"] == 1
        form = {"data": {"model": "test/speech"}, "files": {"file": wav([0] * 1600)}}
        assert "text" in server.http.post("/v1/audio/transcriptions", **form).json()
        wait_until(lambda: server.metric("tokenmill:model_memory_bytes") == 0)
        assert server.metric("tokenmill:model_loads_total", model_name=A) > 1


def test_ps_lists_what_is_loaded(tokenmill, machine):
    def ps(*flags):
        return subprocess.run([tokenmill, "ps", *map(str, flags)], capture_output=True, text=True)

    with machine.serve(tokenmill, "--api-key", "k", "--max-model-len", 64, key="k") as server:
        address = ["--port", server.port, "--api-key", "k"]
        assert ps(*address).stdout.split() == ["NAME", "MEMORY", "CONTEXT", "DEVICE", "UNLOADS"]
        answer(server, A)
        server.post("/api/generate", model=B, keep_alive=-1)
        rows = [line.split() for line in ps(*address).stdout.splitlines()[1:]]
        assert [[row[0], *row[3:6]] for row in rows] == [
            [B, "64", "cpu", "never"],
            [A, "64", "cpu", "in"],
        ]
        listed = json.loads(ps("--url", f"{server.url}/v1", "--api-key", "k", "--json").stdout)
        assert [model["name"] for model in listed] == [B, A]
        assert "--api-key" in ps("--url", server.url).stderr
