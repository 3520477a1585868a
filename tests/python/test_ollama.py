"""Ollama's API, through its own Python client."""

import base64
import json
import shutil
import subprocess
import threading
from pathlib import Path

import numpy as np
import ollama
import pytest

from machine_models import Machine, add_weights, client_of, loaded
from mock_hub import MODEL, MockHub
from pooling_models import hub_folder
from server.agents import CHAT_TOOLS, QUESTION, THINKING, THOUGHT, WEATHER_CALL, saying
from server.agents import scripted_model as write_scripted
from serving import CHAT, COMPLETIONS, PATIENCE, user, wait_until

SMOL, SCRIPTED, MINILM, TINY = "test/smol", "test/scripted", "test/minilm", "tiny:latest"
GREEDY = {"temperature": 0, "num_predict": 10}


@pytest.fixture(scope="module")
def machine(tmp_path_factory, tokenmill, smollm):
    machine = Machine(tmp_path_factory.mktemp("machine"), smollm)
    machine.add_folder(SMOL, smollm)
    machine.add_folder(MINILM, hub_folder("sentence-transformers/all-MiniLM-L6-v2"))
    add_weights(write_scripted(machine.snapshot(SCRIPTED), smollm), 0)
    tiny = Machine(machine.home / "source", smollm).add_tiny("test/tiny")
    file = machine.home / "tiny.gguf"
    subprocess.run([tokenmill, "quantize", tiny, "--type", "q8_0", "-o", file], check=True)
    machine.add_to_ollama("tiny", "latest", file)
    return machine


@pytest.fixture(scope="module")
def server(tokenmill, machine):
    # A comment to keep a stream alive would be a line that is no JSON.
    flags = "--max-model-len 512 --sse-keep-alive-interval 0.001"
    with machine.serve(tokenmill, *flags.split()) as running:
        yield running


@pytest.fixture
def client(server):
    return client_of(server)


def refusal(ask, *arguments, status=400, **fields):
    with pytest.raises(ollama.ResponseError) as caught:
        ask(*arguments, **fields)
    assert caught.value.status_code == status
    return caught.value.error


def test_models_are_listed_and_shown_without_loading(client, server):
    before = loaded(server)
    models = {model.model: model for model in client.list().models}
    assert list(models) == [MINILM, SCRIPTED, SMOL, TINY]
    details = models[SMOL].details
    assert (details.family, details.parameter_size) == ("llama", "134.52M")
    assert (details.format, details.quantization_level) == ("safetensors", "BF16")
    assert (models[TINY].details.format, models[TINY].details.quantization_level) == (
        "gguf",
        "Q8_0",
    )
    # As the files have it, whatever config.json says.
    assert [models[name].details.quantization_level for name in (MINILM, SCRIPTED)] == [
        "F32",
        "F16",
    ]
    assert len({model.digest for model in models.values()}) == 4
    assert client.show(SCRIPTED).capabilities == ["completion", "tools", "thinking"]
    assert client.show(MINILM).capabilities == ["embedding"]
    assert client.show(f"{SMOL}:latest").modelinfo["llama.context_length"] == 512
    assert refusal(client.show, "absent", status=404) == "model 'absent' not found"
    assert loaded(server) == before

    assert server.http.head("/").status_code == server.http.head("/api/tags").status_code == 200
    assert "Ollama is running" in server.http.get("/").text
    assert server.http.get("/api/version").json()["version"].count(".") == 2
    assert "no such route" in server.http.post("/api/copy").json()["error"]


def test_a_chat_whole_and_streamed_is_the_chat_completion(client, server):
    messages = user("What is the capital of France?")
    same = server.post(CHAT, model=SMOL, messages=messages, temperature=0, max_tokens=10)
    options = GREEDY | {"num_ctx": 8192, "num_gpu": -1, "mirostat": 0, "repeat_last_n": 64}
    whole = client.chat(SMOL, messages, options=options, logprobs=True, top_logprobs=2)
    assert "Paris" in whole.message.content
    assert whole.message.content == same["choices"][0]["message"]["content"]
    assert whole.done and whole.done_reason == same["choices"][0]["finish_reason"]
    assert whole.prompt_eval_count == same["usage"]["prompt_tokens"]
    assert whole.eval_count == same["usage"]["completion_tokens"] == len(whole.logprobs)
    assert whole.total_duration > whole.prompt_eval_duration + whole.eval_duration > 0
    assert whole.logprobs[0].logprob == whole.logprobs[0].top_logprobs[0].logprob

    *parts, last = client.chat(SMOL, messages, options=options, stream=True)
    assert "".join(part.message.content for part in parts) == whole.message.content
    assert len(parts) > 3 and not any(part.done for part in parts)
    assert last.done and last.eval_count == whole.eval_count

    body = {"model": SMOL, "messages": messages, "options": GREEDY | {"stop": ["ital"]}}
    reply = server.http.post("/api/chat", json=body)
    assert reply.headers["content-type"] == "application/x-ndjson"
    lines = [json.loads(line) for line in reply.text.splitlines()]
    assert "".join(line["message"]["content"] for line in lines) == "The cap"


def weather(city: str) -> str:
    """The weather in a city.

    Args:
        city: Its name.
    """
    return f"Sunny in {city}"


def test_a_tool_is_called_and_its_result_read(client, server):
    asked = {"tools": [weather], "options": saying(*THINKING, "text", *WEATHER_CALL), "think": True}
    message = client.chat(SCRIPTED, user(QUESTION), **asked).message
    assert (message.thinking, message.content) == (THOUGHT, "I will look.")
    [call] = message.tool_calls
    assert (call.function.name, call.function.arguments) == ("weather", {"city": "Paris"})
    parts = [part.message for part in client.chat(SCRIPTED, user(QUESTION), **asked, stream=True)]
    assert [each for part in parts for each in part.tool_calls or []] == [call]
    assert "".join(part.thinking or "" for part in parts) == THOUGHT

    result = {"role": "tool", "tool_name": "weather", "content": weather("Paris")}
    brief = {"tools": CHAT_TOOLS, "options": {"num_predict": 1}}
    turn = client.chat(SCRIPTED, [*user(QUESTION), message, result], **brief)
    function = {"name": "weather", "arguments": '{"city": "Paris"}'}
    said = {"role": "assistant", "content": message.content, "reasoning_content": THOUGHT}
    said["tool_calls"] = [{"id": "1", "type": "function", "function": function}]
    messages = [*user(QUESTION), said, {"role": "tool", "content": result["content"]}]
    same = server.tokenize(model=SCRIPTED, messages=messages, tools=CHAT_TOOLS)
    assert turn.prompt_eval_count == len(same)

    cut = client.chat(SCRIPTED, user(QUESTION), tools=[weather], options=saying("call", "weather"))
    assert not cut.message.tool_calls and "city" in cut.message.content


@pytest.mark.slow
def test_a_real_model_calls_a_tool(tokenmill, smollm, tmp_path):
    machine = Machine(tmp_path, smollm)
    pulled = subprocess.check_output([tokenmill, "pull", "ibm-granite/granite-4.0-350m"], text=True)
    machine.add_folder("test/granite", Path(pulled.strip()))
    with machine.serve(tokenmill) as server:
        asked = {"tools": [weather], "options": {"temperature": 0}}
        messages = user(QUESTION)
        messages.append(client_of(server).chat("test/granite", messages, **asked).message)
        [call] = messages[-1].tool_calls
        messages.append({"role": "tool", "content": weather(**call.function.arguments)})
        last = client_of(server).chat("test/granite", messages, **asked)
        assert "sunny" in last.message.content.lower()


def test_generate_takes_a_template_or_raw_text_and_a_context(client, server):
    raw = client.generate("tiny", "Once upon", raw=True, options=GREEDY)
    same = server.post(COMPLETIONS, model=TINY, prompt="Once upon", temperature=0, max_tokens=10)
    assert (raw.response, raw.context, raw.model) == (same["choices"][0]["text"], None, "tiny")

    first = client.generate("tiny", "Hi", system="Be brief.", options=GREEDY)
    prompt = server.tokenize(
        model=TINY, messages=[{"role": "system", "content": "Be brief."}, *user("Hi")]
    )
    assert first.context[: -first.eval_count] == prompt
    second = client.generate("tiny", "So", context=first.context, options=GREEDY)
    added = server.tokenize(model=TINY, messages=user("So"))
    assert second.context[: -second.eval_count] == [*first.context, *added]

    schema = {"properties": {"ok": {"type": "boolean"}}, "required": ["ok"], "type": "object"}
    shaped = client.generate(SMOL, "Is it ok?", format=schema, options={"temperature": 0})
    assert isinstance(json.loads(shaped.response)["ok"], bool)
    assert client.generate("tiny", "a", format="json", options=GREEDY).response.strip()[0] == "{"


def test_embeddings_are_those_of_the_openai_route(client, server):
    texts = ["A cat.", "Interest rates rose."]
    same = server.post("/v1/embeddings", model=MINILM, input=texts)
    reply = client.embed(MINILM, texts)
    assert reply.embeddings == [each["embedding"] for each in same["data"]]
    assert reply.prompt_eval_count == same["usage"]["prompt_tokens"]
    assert client.embeddings(MINILM, texts[0]).embedding == reply.embeddings[0]
    [short] = client.embed(MINILM, texts[0], dimensions=32).embeddings
    assert len(short) == 32 and np.linalg.norm(short) == pytest.approx(1)
    assert client.embed(MINILM, "word " * 600).prompt_eval_count == 256
    assert "256" in refusal(client.embed, MINILM, "word " * 600, truncate=False)
    assert client.embed(MINILM, "").embeddings == []


def test_empty_requests_and_keep_alive_load_and_unload(client, server):
    assert client.chat("tiny", keep_alive="1h30m").done_reason == "load"
    [tiny] = [model for model in client.ps().models if model.model == TINY]
    assert tiny.context_length == 512 and tiny.size > 0
    assert client.generate("tiny", keep_alive=0).done_reason == "unload"
    assert TINY not in loaded(server)
    assert client.generate("tiny", "a", options=GREEDY, keep_alive="50ms").load_duration > 10**6
    wait_until(lambda: server.metric("tokenmill:model_memory_bytes", model_name=TINY) == 0)


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"keep_alive": "soon"}, "'keep_alive'"),
        ({"options": {"mirostat": 2}}, "'options.mirostat'"),
        ({"options": {"temperature": "hot"}}, "'options.temperature'"),
        ({"format": "yaml"}, "'format'"),
        ({"template": "{{ .Prompt }}"}, "'template'"),
        ({"think": True}, "does not support thinking"),
        ({"images": ["?"]}, "'images[0]'"),
        ({"images": [base64.b64encode(b"a").decode()]}, "image"),
        ({"context": [10**6]}, "'context'"),
        ({"suffix": "b"}, "fill"),
        ({"prompt": "a " * 600}, "maximum context length"),
        ({"model": MINILM}, "embeds text"),
        ({"model": None}, "'model' is required"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(server, fields, complaint):
    reply = server.http.post("/api/generate", json={"model": "tiny", "prompt": "a"} | fields)
    assert reply.status_code == 400 and complaint in reply.json()["error"]


def test_a_server_with_a_model_speaks_it_too(tokenmill, machine):
    flags = [SCRIPTED, "--served-model-name", "mine", "--api-key", "k"]
    with machine.serve(tokenmill, *flags, key="k") as server:
        client = client_of(server, "k")
        assert [model.model for model in client.list().models] == ["mine"]
        reply = client.chat("mine:latest", user("Hi"), options=saying("text"), keep_alive=0)
        assert reply.message.content == "I will look."
        assert [model.model for model in client.ps().models] == ["mine"]
        assert refusal(client.chat, SMOL, user("Hi"), status=404) == f"model '{SMOL}' not found"
        assert "key" in refusal(client_of(server).list, status=401)
        assert "--admin-key" in refusal(client.pull, MODEL, status=403)
        assert "--admin-key" in refusal(client.delete, SMOL, status=403)


def test_a_short_name_finds_its_file_in_the_cache(tokenmill, machine, tmp_path):
    other = Machine(tmp_path, machine.smollm)
    repository = "bartowski/Llama-3.2-1B-Instruct-GGUF"
    for kind in ("Q4_K_M", "Q8_0"):
        shutil.copy(machine.home / "tiny.gguf", other.snapshot(repository) / f"m-{kind}.gguf")
    with other.serve(tokenmill) as server:
        client = client_of(server)
        files = [f"{repository}:m-Q4_K_M.gguf", f"{repository}:m-Q8_0.gguf"]
        assert [model.model for model in client.list().models] == [*files, "llama3.2:1b"]
        for name in ("llama3.2:1b", f"hf.co/{repository}:Q8_0"):
            client.generate(name)
        assert sorted(loaded(server)) == files
        refusal(client.generate, "llama3.2", status=404)


@pytest.fixture
def hub(smollm, tmp_path):
    folder = Machine(tmp_path / "source", smollm).add_tiny(MODEL)
    hub = MockHub({file.name: file.read_bytes() for file in Path(folder).iterdir()})
    yield hub
    hub.close()


def test_only_pull_downloads_and_delete_removes(tokenmill, smollm, hub, tmp_path):
    online = {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0"}
    with Machine(tmp_path, smollm).serve(tokenmill, **online) as server:
        client = client_of(server)
        refusal(client.generate, MODEL, "a", status=404)
        refusal(client.pull, str(smollm), status=404)
        assert not hub.requests

        # The weights come only once the client has left.
        left = threading.Event()
        hub.faults.append(lambda data: left.wait(PATIENCE) and data)
        with server.send("/api/pull", model=MODEL):
            wait_until(lambda: not hub.faults)
        wait_until(lambda: server.metric("tokenmill:http_requests_open") == 1)
        left.set()
        server.wait_for_log("its client left")
        assert not client.list().models

        steps = list(client.pull(f"hf.co/{MODEL}:latest", stream=True))
        assert (steps[0].status, steps[-1].status) == ("pulling manifest", "success")
        weights = [step for step in steps if step.status == "pulling model.safetensors"][-1]
        assert weights.completed == weights.total == len(hub.files["model.safetensors"])
        assert client.pull(MODEL).status == "success"
        with pytest.raises(ollama.ResponseError, match="owner/absent"):
            list(client.pull("owner/absent", stream=True))
        hub.requests.clear()
        assert client.generate(f"hf.co/{MODEL}", "a", options=GREEDY).done and not hub.requests

        assert client.delete(MODEL).status == "success"
        assert not client.list().models and not loaded(server)
        refusal(client.delete, MODEL, status=404)
        refusal(client.delete, str(smollm), status=404)


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://example.com"},
        {"Origin": "null"},
        {"Host": "rebound.example.com"},
        {"Host": "127.0.0.1.example.com"},
        {"X-Forwarded-For": "192.0.2.1"},
    ],
)
def test_without_keys_only_this_machine_may_pull_and_delete(open_server, headers):
    for method, path in (("POST", "/api/pull"), ("DELETE", "/api/delete")):
        asked = {"method": method, "url": path, "json": {"model": "absent"}}
        assert open_server.http.request(**asked, headers=headers).status_code == 403
        assert open_server.http.request(**asked).status_code == 404


@pytest.fixture(scope="module")
def open_server(tokenmill, machine):
    with machine.serve(tokenmill, "--allowed-origins", "*") as running:
        yield running


def test_an_admin_key_is_needed_once_there_is_one(tokenmill, machine):
    with machine.serve(tokenmill, "--admin-key", "root") as server:
        refusal(client_of(server).pull, "tiny", status=401)
        assert client_of(server, "root").pull("tiny").status == "success"
        assert "is Ollama's" in refusal(client_of(server, "root").delete, "tiny")
