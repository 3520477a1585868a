"""A name that stands for a small and a large model, and the sweep of its threshold."""

import itertools
import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

from serving import CHAT, COMPLETIONS, ENDLESS, PATIENCE, read_to_end, serve, user, wait_until

THRESHOLD = 0.65
OPENING = 4
PROMPTS = [f"plan {letter}" for letter in "ABCDEFGHIJKLMNOP"]
TEMPLATE = "{% for m in messages %}<>{{ m.content }}{% endfor %}"
PICKY = "{% if messages[0].content == '!' %}{{ raise_exception('no') }}{% endif %}"
SALTS = itertools.count()


def save_model(folder, seed, context, template=TEMPLATE, reverse_vocabulary=False):
    """Random weights over 94 characters, with a head sharp enough for confidence to vary."""
    from safetensors.numpy import save_file
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    characters = ["Ġ", *map(chr, range(33, 126))][:: -1 if reverse_vocabulary else 1]
    tokenizer = Tokenizer(models.BPE({text: i for i, text in enumerate(characters)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": len(characters),
        "hidden_size": 64,
        "intermediate_size": 64,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "max_position_embeddings": context,
    }
    (folder / "config.json").write_text(json.dumps(config))
    random = np.random.default_rng(seed)
    matrices = [f"self_attn.{x}" for x in "qkvo"] + ["mlp.gate", "mlp.up", "mlp.down"]
    weights = {f"model.layers.0.{name}_proj": random.normal(0, 0.2, (64, 64)) for name in matrices}
    for name in ("model.embed_tokens", "lm_head"):
        weights[name] = random.normal(0, 0.6, (len(characters), 64))
    for name in ("norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"):
        weights[f"model.{name}"] = np.ones(64)
    weights = {f"{name}.weight": values.astype(np.float32) for name, values in weights.items()}
    save_file(weights, folder / "model.safetensors")
    return folder


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    new = tmp_path_factory.mktemp
    return {
        "small": save_model(new("small"), 1, 1 << 18, PICKY + TEMPLATE),
        "short": save_model(new("short"), 1, 300),
        "large": save_model(new("large"), 2, 1 << 18, f"[{TEMPLATE}]"),
        "foreign": save_model(new("foreign"), 3, 1 << 18, reverse_vocabulary=True),
    }


def cascade(threshold, small="small", large="large"):
    return {"small": small, "large": large, "threshold": threshold, "opening_tokens": OPENING}


CASCADES = {
    "auto": cascade(THRESHOLD),
    "never": cascade(0),
    "always": cascade(1),
    "mixed": cascade(THRESHOLD, large="foreign"),
    "cramped": cascade(0, small="short"),
    "upside-down": cascade(0, large="short"),
}


def serve_cascades(tokenmill, models, *flags, **options):
    extra = [f"{name}={folder}" for name, folder in models.items() if name != "small"]
    names = ("--served-model-name", "small", "--extra-model", *extra)
    flags = ("--threads", 1, "--cascade", json.dumps(CASCADES), *names, *flags)
    return serve(tokenmill, models["small"], *flags, **options)


@pytest.fixture(scope="module")
def server(tokenmill, models):
    with serve_cascades(tokenmill, models, "--max-num-seqs", 3) as running:
        yield running


@pytest.fixture
def start(tokenmill, models):
    with ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(
            serve_cascades(tokenmill, models, *flags, **options)
        )


def reply_bytes(server, path, model, body):
    """The reply without its time, sorted by choice: in a stream, the load decides their turns."""
    body = {"model": model, "cache_salt": str(next(SALTS)), **body}
    reply = server.http.post(path, json=body, headers={"X-Request-Id": "same"})
    assert reply.status_code == 200, reply.text
    events = re.sub(r'"created":\d+', "", reply.text).split("\n\n")
    return sorted(events, key=lambda event: re.findall(r'"index":\d+', event))


def confidence(server, path, body):
    """The least over the choices, worked out from the small model's own logprobs."""
    asked = {"logprobs": True, "top_logprobs": 1} if path == CHAT else {"logprobs": 1}
    reply = server.post(path, **body | asked | {"model": "small", "stream": False, "echo": False})
    means = []
    for scores in (choice["logprobs"] for choice in reply["choices"]):
        if path == CHAT:
            best = [token["top_logprobs"][0]["logprob"] for token in scores["content"]]
        else:
            best = [max(top.values()) for top in scores["top_logprobs"]]
        means.append(np.mean(best[:OPENING]))
    return np.exp(min(means))


def answered_by(server, model, path=COMPLETIONS, **body):
    body = {"temperature": 0, "max_tokens": 8} | body
    name = server.post(path, model=model, **body)["model"]
    assert reply_bytes(server, path, model, body) == reply_bytes(server, path, name, body)
    return name


def outcomes(server, name):
    return [
        server.metric("tokenmill:cascade_requests_total", model_name=name, outcome=outcome)
        for outcome in ("confident", "unsure", "unfit")
    ]


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (COMPLETIONS, {}),
        (COMPLETIONS, {"max_tokens": 2, "stream": True}),
        (COMPLETIONS, {"echo": True, "logprobs": 0}),
        (COMPLETIONS, {"stop": list("abcdefghijklmnopqrstuvwxyz"), "max_tokens": 500}),
        (COMPLETIONS, {"n": 4, "temperature": 0.2, "seed": 1, "logprobs": 3, "stream": True}),
        (CHAT, {"temperature": 1, "seed": 3, "logprobs": True}),
        (CHAT, {"stream": True, "stream_options": {"continuous_usage_stats": True}}),
    ],
)
def test_under_load_the_reply_is_that_of_the_model_that_confidence_picks(server, path, fields):
    bodies = []
    for text in PROMPTS:
        prompt = {"messages": user(text)} if path == CHAT else {"prompt": text}
        bodies.append({"temperature": 0, "max_tokens": 12, **prompt, **fields})
    confident = [confidence(server, path, body) >= THRESHOLD for body in bodies]
    assert set(confident) == {False, True}
    for name, large in ("auto", "large"), ("mixed", "foreign"):
        expected = [
            reply_bytes(server, path, "small" if sure else large, body)
            for sure, body in zip(confident, bodies, strict=True)
        ]
        with ThreadPoolExecutor(8) as pool:
            replies = [pool.submit(reply_bytes, server, path, name, body) for body in bodies]
        assert [reply.result() for reply in replies] == expected


def test_one_unsure_prompt_sends_the_whole_list_on(server):
    by_model = {"small": [], "large": []}
    for text in PROMPTS:
        by_model[answered_by(server, "auto", prompt=text)].append(text)
    assert answered_by(server, "auto", prompt=by_model["small"], n=2) == "small"
    assert answered_by(server, "auto", prompt=by_model["small"] + by_model["large"][:1]) == "large"


def test_a_stop_string_frees_a_slot_while_other_choices_are_judged(server):
    stop = server.complete("a", model="small", max_tokens=OPENING + 3)["text"]
    assert answered_by(server, "never", **ENDLESS, n=7, stop=stop) == "small"


def test_what_the_small_model_cannot_take_goes_to_the_large_one(server):
    before = outcomes(server, "cramped")
    assert answered_by(server, "cramped", prompt="a" * 292) == "short"
    assert answered_by(server, "cramped", prompt=["a", "a" * 293]) == "large"
    assert answered_by(server, "cramped", prompt="a", max_tokens=0, echo=True) == "large"
    # Without a limit of its own, the answer would be cut short by the small context.
    unlimited = {"max_tokens": None, "stop": [chr(code) for code in range(64, 126)]}
    assert answered_by(server, "cramped", CHAT, messages=user("a" * 42), **unlimited) == "short"
    assert answered_by(server, "cramped", CHAT, messages=user("a" * 43), **unlimited) == "large"
    assert np.subtract(outcomes(server, "cramped"), before).tolist() == [4, 0, 6]
    assert answered_by(server, "never", CHAT, messages=user("!")) == "large"


def test_token_ids_are_the_large_models(server):
    text = next(text for text in PROMPTS if answered_by(server, "mixed", prompt=text) == "small")
    ids = server.tokenize(model="mixed", prompt=text)
    assert ids == server.tokenize(model="foreign", prompt=text)
    assert answered_by(server, "mixed", prompt=ids) == "foreign"
    for field in {"logit_bias": {"0": 0}}, {"stop_token_ids": [0]}:
        assert answered_by(server, "mixed", prompt=text, **field) == "foreign"
    assert answered_by(server, "auto", prompt=server.tokenize(model="auto", prompt=text)) == "small"


def test_a_cascade_refuses_and_lists_what_its_large_model_does(server):
    for body in {"prompt": "a" * 300, "stream": True}, {"prompt": "a", "n": 0}:
        refusal = server.refusal(COMPLETIONS, model="upside-down", **body)
        assert refusal == server.refusal(COMPLETIONS, model="short", **body)
    listed = {entry["id"]: entry for entry in server.http.get("/v1/models").json()["data"]}
    assert set(CASCADES) < set(listed)
    assert listed["upside-down"] == listed["short"] | dict.fromkeys(
        ("id", "display_name"), "upside-down"
    )
    assert server.http.get("/v1/models/cramped").json()["max_model_len"] == 1 << 18


def test_the_log_and_the_metrics_say_who_answered(start):
    server = start()
    assert outcomes(server, "auto") == [0, 0, 0]
    for name, model, outcome in ("never", "small", "confident"), ("always", "large", "unsure"):
        body = {"model": name, "messages": user("hi"), "max_tokens": 9, "temperature": 0}
        usage = server.http.post(CHAT, json=body, headers={"X-Request-Id": name}).json()["usage"]
        expected = {"model": model, "cascade": name, "cascade_outcome": outcome}
        expected |= {"prompt_tokens": usage["prompt_tokens"], "output_tokens": 9}
        assert server.log_entry(name).items() >= expected.items()
        assert server.metric("vllm:request_success_total", model_name=model) == 1
    assert (outcomes(server, "never"), outcomes(server, "always")) == ([1, 0, 0], [0, 1, 0])
    assert server.metric("vllm:prompt_tokens_total", model_name="small") == 2 * len("<>hi")
    assert server.metric("vllm:generation_tokens_total", model_name="small") > 9


@pytest.mark.parametrize("stream", [False, True])
def test_leaving_stops_the_work_at_every_stage(server, stream):
    def running(model):
        return server.metric("vllm:num_requests_running", model_name=model)

    for name, model, other in ("never", "small", "large"), ("always", "large", "small"):
        with server.send(COMPLETIONS, model=name, stream=stream, **ENDLESS):
            wait_until(lambda: (running(model), running(other)) == (1, 0))  # noqa: B023
        server.wait_for_load(running=0)

    aborted = server.metric("vllm:request_success_total", finished_reason="abort")
    with server.send(COMPLETIONS, model="small", n=3, **ENDLESS):
        server.wait_for_load(running=3)
        with server.send(COMPLETIONS, model="auto", stream=stream, **ENDLESS):
            server.wait_for_load(running=3, waiting=1)
        server.wait_for_load(running=3)
        assert server.metric("vllm:request_success_total", finished_reason="abort") == aborted + 1
    server.wait_for_load(running=0)


def test_an_escalated_request_counts_once_against_the_rates(start):
    server = start("--requests-per-minute", 2)
    for _ in range(2):
        assert server.post(COMPLETIONS, model="always", prompt="a")["model"] == "large"
    server.refusal(COMPLETIONS, 429, model="always", prompt="a")

    server = start("--tokens-per-minute", 1)
    usage = server.post(CHAT, model="always", messages=user("hi"), max_tokens=5)["usage"]
    wait = int(server.http.post(COMPLETIONS, json={"prompt": "a"}).headers["Retry-After"])
    assert np.ceil(wait / 60) == usage["total_tokens"]


def test_a_full_queue_refuses_at_once_and_never_changes_the_model(start):
    server = start("--max-num-seqs", 1, "--max-queued-requests", 1)
    for model in ("large", "small"):
        with server.send(COMPLETIONS, model=model, n=2, **ENDLESS):
            server.wait_for_load(running=1, waiting=1)
            refusal = server.refusal(COMPLETIONS, 429, model="always", prompt="a", stream=True)
            assert refusal["code"] == "queue_full"
        server.wait_for_load(running=0)
    for name in ("never", "always", "never"):  # Each gives back its places in both queues.
        assert server.post(COMPLETIONS, model=name, prompt="a", n=2)


def test_a_waiting_stream_is_kept_alive_and_ends_on_the_versions_it_began_with(start, models):
    flags = ("--max-num-seqs", 1, "--admin-key", "root", "--sse-keep-alive-interval", 0.01)
    server = start(*flags, key="root")
    body = {"prompt": "a", "max_tokens": 8, "temperature": 0}
    old = server.complete(model="large", **body)["text"]
    with server.send(COMPLETIONS, model="small", **ENDLESS):
        server.wait_for_load(running=1)
        waiting = server.send(COMPLETIONS, model="always", stream=True, **body)
        received = b""
        while b": keep-alive" not in received:
            received += waiting.recv(4096)
        assert b"data:" not in received
        server.post("/admin/models/load", name="large", model=str(models["foreign"]))
        server.post("/admin/models/commit", name="large")
    events = re.findall(r"data: ({.*})", read_to_end(waiting))
    assert "".join(json.loads(event)["choices"][0]["text"] for event in events) == old
    new = server.complete(model="foreign", **body)["text"]
    assert server.complete(model="always", **body)["text"] == new != old
    assert "is a cascade" in server.refusal("/admin/models/rollback", name="auto")["message"]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("auto: {small: a, large: c, threshold: 0.5}", "the served names are 'a', 'alias', 'b'"),
        ("auto: {small: a, large: alias, threshold: 0.5}", "two different models"),
        ("b: {small: a, large: b, threshold: 0.5}", "a name that no model has"),
        ("auto: {small: a, large: b}", "threshold are required"),
        ("auto: {small: a, large: b, threshold: 50}", "auto: 'threshold' must be"),
        ("auto: {small: a, large: b, treshold: 0.5}", "'treshold' is not"),
        ("small: a", "a cascade must be"),
    ],
)
def test_a_wrong_cascade_is_refused_before_any_model_loads(tokenmill, tmp_path, setting, message):
    (tmp_path / "config.yaml").write_text(
        f"served-model-name: [a, alias]\nextra-model: b=none\nport: 0\ncascade:\n  {setting}\n"
    )
    command = [tokenmill, "serve", tmp_path, "--config", tmp_path / "config.yaml"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 2
    assert message in done.stderr


@pytest.mark.parametrize(("name", "large"), [("auto", "large"), ("mixed", "foreign")])
def test_the_sweep_predicts_what_the_server_does(tokenmill, server, models, tmp_path, name, large):
    (tmp_path / "prompts").write_text("\nunused\n".join(PROMPTS) + "\nunused")
    command = [tokenmill, "cascade", models["small"], "--large", models[large], "--threads", "1"]
    command += ["--prompts", tmp_path / "prompts", "--num-prompts", "16", "--max-tokens", "40"]
    command += ["--opening-tokens", str(OPENING)]
    report = json.loads(subprocess.check_output([*command, "--json"], timeout=PATIENCE))
    rows = {row["threshold"]: row for row in report["thresholds"]}

    escalated, agreements = [], []
    for text in PROMPTS:
        reply = server.post(CHAT, model=name, messages=user(text), temperature=0, max_tokens=40)
        answer = reply["choices"][0]["message"]["content"]
        tokens = server.tokenize(model=large, messages=user(text))
        tokens += server.tokenize(model=large, prompt=answer)
        scores = server.complete(tokens, model=large, max_tokens=0, echo=True, logprobs=1)
        tops, own = (scores["logprobs"][key][-40:] for key in ("top_logprobs", "token_logprobs"))
        agreements.append(np.mean(np.equal([max(top.values()) for top in tops], own)))
        escalated.append(reply["model"] == large)
    assert 0 < rows[THRESHOLD]["escalated"] == np.mean(escalated) < 1
    assert rows[THRESHOLD]["same_answer"] == np.mean(escalated)
    assert rows[THRESHOLD]["token_agreement"] == pytest.approx(np.mean(agreements))
    assert (report["prompts"], rows[0]["escalated"], rows[1]["token_agreement"]) == (16, 0, 1)
    assert "large alone     100.0%" in subprocess.check_output(command, text=True, timeout=PATIENCE)
