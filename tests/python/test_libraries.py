"""The Python package and the CMake package, installed from the build under test."""

import base64
import importlib
import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import save_file

from conftest import ROOT
from pooling_models import EMBEDDINGS, LONG, MINILM, MS_MARCO, QUERY, RERANK, TEXTS, hub_folder
from recordings import RATE, WHISPER, YOUNG_MAN, read_wav
from serving import CHAT, COMPLETIONS, PATIENCE, serve, tiny_model, user

FRANCE = "What is the capital of France?"
ENDLESS = {"max_tokens": None, "ignore_eos": True, "temperature": 0}


def install(tokenmill, component, prefix):
    build = tokenmill.parents[1]
    command = ["cmake", "--install", build, "--component", component, "--prefix", prefix]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return prefix


@pytest.fixture(scope="module")
def site(tokenmill, tmp_path_factory):
    folder = install(tokenmill, "python", tmp_path_factory.mktemp("site"))
    assert (folder / "tokenmill").exists(), (
        "configure with -DTOKENMILL_PYTHON=ON, as make test does"
    )
    return folder


@pytest.fixture(scope="module")
def tm(site):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        return importlib.import_module("tokenmill")


@pytest.fixture(scope="module")
def llm(tm, smollm):
    return tm.LLM(smollm, quantization="int8", threads=1, max_model_len=512)


@pytest.fixture(scope="module")
def server(tokenmill, smollm):
    with serve(tokenmill, smollm, "--quantization", "int8", "--threads", "1") as running:
        yield running


@pytest.fixture(scope="module")
def tiny(tmp_path_factory, smollm):
    return tiny_model(tmp_path_factory.mktemp("tiny"), smollm, max_position_embeddings=1 << 18)


@pytest.fixture(scope="module")
def single(tm, tiny):
    """It runs one sequence at a time, so a request that was not cancelled blocks the next."""
    return tm.LLM(tiny, load_format="dummy", threads=1, max_num_seqs=1)


def python(site, *arguments):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )


def test_generate_equals_the_server(tm, llm, server):
    fields = {"max_tokens": 6, "n": 2, "seed": 3, "top_k": 20, "temperature": 0.9}
    tokens = llm.tokenize("Once upon a")
    prompts = ["Once upon a", {"prompt_token_ids": np.array(tokens)}, {"prompt": "1, 2,"}]
    results = llm.generate(prompts, tm.SamplingParams(**fields))
    for result, text in zip(results, ["Once upon a", "Once upon a", "1, 2,"], strict=True):
        reply = server.post(COMPLETIONS, prompt=text, **fields)
        assert [each.text for each in result.outputs] == [each["text"] for each in reply["choices"]]
        assert result.prompt_token_ids == server.tokenize(prompt=text)
        assert all(llm.detokenize(each.token_ids) == each.text for each in result.outputs)
    assert [result.prompt for result in results] == ["Once upon a", None, "1, 2,"]
    assert len({result.request_id for result in results}) == 3


def test_chat_equals_the_server_and_its_stream(tm, llm, server):
    params = tm.SamplingParams(temperature=0, max_tokens=12, stop=".", logprobs=2)
    [result] = llm.chat(user(FRANCE), params)
    [output] = result.outputs
    reply = server.post(CHAT, messages=user(FRANCE), temperature=0, max_tokens=12, stop=".")
    assert output.text == reply["choices"][0]["message"]["content"]
    assert len(result.prompt_token_ids) == reply["usage"]["prompt_tokens"]
    assert "Paris" in output.text
    assert (output.finish_reason, output.stop_reason) == ("stop", ".")
    assert result.prompt.endswith(f"{FRANCE}<|im_end|>\n<|im_start|>assistant\n")
    assert llm.chat([user("Hi"), user(FRANCE)], params)[1].outputs == [output]

    pieces = list(llm.stream_chat(user(FRANCE), params))
    assert [piece.finished for piece in pieces] == [False] * (len(pieces) - 1) + [True]
    deltas = [piece.outputs[0] for piece in pieces]
    assert "".join(delta.text for delta in deltas) == output.text
    assert [token for delta in deltas for token in delta.token_ids] == output.token_ids
    assert [each for delta in deltas for each in delta.logprobs] == output.logprobs


def test_a_chat_is_rendered_once_and_only_the_library_may_bring_its_tokens(tm, llm, server):
    [request] = llm._prepare([{"messages": user(FRANCE)}], tm.SamplingParams(max_tokens=1))
    rendered = len(request.tokens)
    del request.tokens[3:]
    body = llm._body(request)
    [reply] = llm._client.post_all(CHAT, [body])
    assert reply["usage"]["prompt_tokens"] == 3
    assert server.post(CHAT, **body)["usage"]["prompt_tokens"] == rendered


def test_logprobs_have_vllms_shape(tm, llm, server):
    prompt = "The zebra is"
    params = tm.SamplingParams(temperature=0, max_tokens=2, logprobs=2, prompt_logprobs=0)
    [result] = llm.generate(prompt, params)
    [output] = result.outputs
    choice = server.complete(prompt, max_tokens=2, logprobs=2, echo=True)
    assert prompt + output.text == choice["text"]
    tokens = result.prompt_token_ids + output.token_ids
    positions = result.prompt_logprobs + output.logprobs
    ours = [each and each[token].logprob for token, each in zip(tokens, positions, strict=True)]
    assert ours == choice["logprobs"]["token_logprobs"]
    assert output.cumulative_logprob == sum(ours[-2:])
    assert all(len(each) == 1 for each in result.prompt_logprobs[1:])
    top = choice["logprobs"]["top_logprobs"][-1]
    assert [(each.rank, each.decoded_token) for each in output.logprobs[-1].values()] == list(
        enumerate(top, 1)
    )


def test_structured_outputs(tm, llm):
    schema = {
        "type": "object",
        "properties": {"city": {"enum": ["Paris", "Rome"]}},
        "required": ["city"],
        "additionalProperties": False,
    }
    params = [
        tm.SamplingParams(temperature=0, max_tokens=40, structured_outputs=form)
        for form in (
            tm.StructuredOutputsParams(json=schema),
            tm.StructuredOutputsParams(choice=["yes", "no"]),
        )
    ]
    first, second = llm.chat([user(FRANCE)] * 2, params)
    assert json.loads(first.outputs[0].text) in [{"city": "Paris"}, {"city": "Rome"}]
    assert second.outputs[0].text in ("yes", "no")


def test_outputs_end_with_the_context(tm, tiny):
    llm = tm.LLM(tiny, load_format="dummy", threads=1, max_model_len=32)
    for limit in (None, 1000):
        [result] = llm.generate("a b", tm.SamplingParams(max_tokens=limit, ignore_eos=True))
        assert len(result.prompt_token_ids) + len(result.outputs[0].token_ids) == 32
    with pytest.raises(ValueError, match="maximum context length is 32"):
        llm.generate(["a", "a " * 40])


def test_a_models_seed_repeats_unseeded_requests(tm, tiny):
    def texts():
        llm = tm.LLM(tiny, load_format="dummy", threads=1, seed=1, enable_prefix_caching=False)
        return [result.outputs[0].text for result in llm.generate(["a", "a"])]

    first, second = texts()
    assert first != second
    assert texts() == [first, second]


def test_many_prompts_and_threads_keep_their_answers(tm, single):
    params = tm.SamplingParams(max_tokens=1, seed=1)
    prompts = [f"{i}" for i in range(200)]
    together = [result.outputs for result in single.generate(prompts, params)]
    with ThreadPoolExecutor(8) as pool:
        alone = pool.map(lambda prompt: single.generate(prompt, params)[0].outputs, prompts)
        assert list(alone) == together
    assert single.generate([]) == []


def test_wrong_calls_say_why(tm, single, tiny, tmp_path):
    with pytest.raises(ValueError, match="did you mean '--max-model-len'"):
        tm.LLM(tiny, max_model_length=5)
    (tmp_path / "cut.gguf").write_bytes(b"GGUF")
    with pytest.raises(RuntimeError, match=r"cut\.gguf"):
        tm.LLM(tmp_path / "cut.gguf")
    with pytest.raises(ValueError, match="'top_p'"):
        single.generate(["a", "b"], [tm.SamplingParams(top_p=2), tm.SamplingParams(**ENDLESS)])
    with pytest.raises(ValueError, match="2 prompts but 1"):
        single.generate(["a", "b"], [tm.SamplingParams()])
    with pytest.raises(TypeError, match="prompt must be"):
        single.generate([1, 2])
    with pytest.raises(ValueError, match="role"):
        single.chat([{"content": "Hi"}])
    assert single.generate("a")[0].finished


def test_ctrl_c_cancels_and_the_gil_is_free_meanwhile(tm, single):
    # The timer's thread runs only if the endless call releases the GIL.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as kept:
            threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
            single.generate(["a", "b"], tm.SamplingParams(**ENDLESS), use_tqdm=False)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert single.generate("c")[0].finished
    assert kept.traceback, "which still refers to the requests"


def test_closing_a_stream_cancels_it(tm, single):
    for piece in single.stream("a", tm.SamplingParams(**ENDLESS)):
        assert len(piece.outputs[0].token_ids) == 1
        break
    assert single.generate("c")[0].finished


def test_forks_and_daemon_threads_do_not_hang_or_crash(site, tiny):
    script = f"""
import os, sys, threading
from tokenmill import LLM, SamplingParams
llm = LLM({str(tiny)!r}, load_format="dummy", threads=2, log_level="off")
if os.fork() == 0:
    try:
        llm.generate("a")
    except RuntimeError as error:
        print(error)
    del llm
    sys.exit()
assert os.wait()[1] == 0
stream = llm.stream("a", SamplingParams(**{ENDLESS}))
next(stream)
threading.Thread(target=lambda: list(stream), daemon=True).start()
llm.generate("b")
"""
    done = python(site, "-W", "ignore", "-c", script)
    assert (done.returncode, done.stderr) == (0, "")
    assert "before fork()" in done.stdout


def test_the_package_brings_the_command(tm, site):
    assert python(site, "-m", "tokenmill", "--version").stdout == f"tokenmill {tm.__version__}\n"
    assert python(site, "-m", "tokenmill", "nothing").returncode == 2
    assert (site / "tokenmill/py.typed").exists()


def test_a_cmake_project_generates_text(tokenmill, smollm, tmp_path):
    prefix = install(tokenmill, "library", tmp_path / "prefix")
    build = tmp_path / "build"
    options = [
        f"-DCMAKE_PREFIX_PATH={prefix}",
        "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Wpedantic -Werror",
    ]
    subprocess.run(["cmake", "-S", ROOT / "examples/cpp", "-B", build, *options], check=True)
    subprocess.run(["cmake", "--build", build], check=True)
    one_thread = os.environ | {"TOKENMILL_THREADS": "1"}
    assert b"Paris" in subprocess.check_output([build / "ask", smollm, FRANCE], env=one_thread)

    library = next(prefix.rglob("libtokenmill.so"))
    exported = subprocess.check_output(["nm", "-DC", "--defined-only", library], text=True)
    assert all("tokenmill::v1::" in symbol for symbol in exported.splitlines())


def test_embed_and_score_give_the_servers_bits(tm, tokenmill):
    minilm, marco = hub_folder(MINILM), hub_folder(MS_MARCO)
    texts = TEXTS[:3]
    with serve(tokenmill, minilm, f"--extra-model=marco={marco}", "--threads", 1) as server:
        data = server.post(EMBEDDINGS, input=texts, dimensions=32)["data"]
        results = server.post(RERANK, model="marco", query=QUERY, documents=texts)["results"]
    vectors = np.float32([each["embedding"] for each in data]).tolist()
    scores = [each["relevance_score"] for each in sorted(results, key=lambda r: r["index"])]

    embedder = tm.LLM(minilm, threads=1)
    prompts = [*texts[:2], {"prompt_token_ids": embedder.tokenize(texts[2])}]
    outputs = embedder.embed(prompts, pooling_params=tm.PoolingParams(dimensions=32))
    assert [each.outputs.embedding for each in outputs] == vectors
    with pytest.raises(ValueError, match=r"(?s)maximum context length.*index 1"):
        embedder.embed(["a", LONG])
    assert embedder.embed(LONG, truncate_prompt_tokens=9)[0].num_prompt_tokens == 9
    with pytest.raises(ValueError, match="embeds text"):
        embedder.generate("a")

    reranker = tm.LLM(marco, threads=1)
    for queries in (QUERY, [QUERY] * 3):
        assert [each.outputs.score for each in reranker.score(queries, texts)] == scores
    with pytest.raises(ValueError, match="2 queries but 3 documents"):
        reranker.score([QUERY] * 2, texts)


def test_transcribe_takes_paths_bytes_and_samples(tm):
    whisper = tm.LLM(WHISPER, threads=1)
    recordings = [
        YOUNG_MAN,
        YOUNG_MAN.read_bytes(),
        ((read_wav(YOUNG_MAN) / 32768).astype(np.float32), RATE),
    ]
    first, *others = whisper.transcribe(recordings, language="en")
    assert "young man" in first.text
    assert (first.language, round(first.duration)) == ("english", 3)
    assert "".join(each.text for each in first.segments).strip() == first.text
    assert [each.text for each in others] == [first.text] * 2
    with pytest.raises(ValueError, match="file"):
        whisper.transcribe(b"no recording")


def test_chat_takes_an_image_in_every_form(tm, tmp_path):
    from PIL import Image

    from tiny_vision import TinyVision

    llm = tm.LLM(TinyVision("smolvlm").save(tmp_path), threads=1)
    params = tm.SamplingParams(temperature=0, max_tokens=1, logprobs=0)

    def score_with(part):
        [result] = llm.chat(user([part, {"type": "text", "text": "What is this?"}]), params)
        return result.outputs[0].cumulative_logprob

    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8))
    image.save(tmp_path / "image.png")
    url = (
        "data:image/png;base64," + base64.b64encode((tmp_path / "image.png").read_bytes()).decode()
    )
    turned = image.transpose(Image.Transpose.ROTATE_90)
    expected = score_with({"type": "image_url", "image_url": {"url": url}})
    assert score_with({"type": "image_pil", "image_pil": image}) == expected
    assert score_with({"type": "image", "image": url}) == expected
    assert score_with({"type": "image", "image": turned}) != expected
    turned.getexif()[0x0112] = 6  # Orientation: turn it back.
    assert score_with({"type": "image", "image": turned}) == expected


def save_random_adapter(folder):
    """For SmolLM2-135M's first layer."""
    folder.mkdir(exist_ok=True)
    config = {"peft_type": "LORA", "r": 4, "lora_alpha": 4, "target_modules": ["o_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    values = np.random.default_rng(0).standard_normal((2, 4 * 576), np.float32)
    module = "base_model.model.model.layers.0.self_attn.o_proj"
    factors = {"lora_A": values[0].reshape(4, -1), "lora_B": values[1].reshape(-1, 4)}
    named = {f"{module}.{name}.weight": factor for name, factor in factors.items()}
    save_file(named, folder / "adapter_model.safetensors")


def test_an_adapter_answers_alike_through_every_interface(tm, tokenmill, smollm, tmp_path):
    save_random_adapter(tmp_path / "tuned")
    module = f"tuned={tmp_path / 'tuned'}"
    greedy = {"temperature": 0, "max_tokens": 6}
    llm = tm.LLM(smollm, threads=1, lora_modules=[module])
    params = [tm.SamplingParams(**greedy, adapter=name) for name in (None, "tuned")]
    texts = [result.outputs[0].text for result in llm.generate([FRANCE] * 2, params)]
    assert texts[0] != texts[1]
    with pytest.raises(ValueError, match="absent"):
        llm.generate(FRANCE, tm.SamplingParams(adapter="absent"))

    flags = [smollm, "--threads", "1", "--lora-modules", module]
    bodies = [{"model": name, "prompt": FRANCE, **greedy} for name in (str(smollm), "tuned")]
    lines = [
        json.dumps({"custom_id": body["model"], "method": "POST", "url": COMPLETIONS, "body": body})
        for body in bodies
    ]
    command = [tokenmill, "batch", *flags, "-i", "-", "-o", tmp_path / "out.jsonl"]
    subprocess.run(command, input="\n".join(lines), text=True, check=True)
    results = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert [each["response"]["body"]["choices"][0]["text"] for each in results] == texts

    with serve(tokenmill, *flags) as server:
        tag = server.http.get("/api/tags").json()["models"][-1]
        assert (tag["name"], tag["details"]["parent_model"]) == ("tuned", str(smollm))
        asked = {"raw": True, "stream": False, "options": {"temperature": 0, "num_predict": 6}}
        reply = server.post("/api/generate", model="tuned:latest", prompt=FRANCE, **asked)
        assert reply["response"] == texts[1]
