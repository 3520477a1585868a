"""Downloads into the Hugging Face cache, against a hub on loopback and huggingface_hub itself."""

import fcntl
import io
import json
import os
import random
import struct
import subprocess

import gguf
import numpy as np
import pytest
from huggingface_hub import hf_hub_download, scan_cache_dir

from mock_hub import MODEL, MockHub, etag

CONFIG = {
    "model_type": "llama",
    "vocab_size": 3,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
}
TOKENIZER = {
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
    "decoder": {"type": "ByteLevel"},
    "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]},
}
WEIGHTS = "model.safetensors"


def zero_weights():
    """A safetensors file of CONFIG's shape, with noise after it so that a bad splice shows."""
    matrices = [f"self_attn.{x}_proj" for x in "qkvo"]
    matrices += [f"mlp.{x}_proj" for x in ("gate", "up", "down")]
    shapes = {f"model.layers.0.{name}": [32, 32] for name in matrices}
    shapes |= {f"model.layers.0.{x}_layernorm": [32] for x in ("input", "post_attention")}
    shapes |= {"model.norm": [32], "model.embed_tokens": [3, 32], "lm_head": [3, 32]}
    header, data = {}, io.BytesIO()
    for name, shape in shapes.items():
        start = data.tell()
        data.write(bytes(4 * shape[-1] * (shape[0] if len(shape) == 2 else 1)))
        offsets = [start, data.tell()]
        header[f"{name}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    noise = random.Random(0).randbytes(1_200_000)
    return struct.pack("<Q", len(text)) + text + data.getvalue() + noise, list(header)


WEIGHT_BYTES, TENSOR_NAMES = zero_weights()
TEXT_FILES = {
    "config.json": json.dumps(CONFIG).encode(),
    "tokenizer.json": json.dumps(TOKENIZER).encode(),
    "generation_config.json": b"{}",
    "chat_template.jinja": b"{{ messages[0].content }}",
    "additional_chat_templates/tool_use.jinja": b"tools",
}
FILES = {**TEXT_FILES, WEIGHTS: WEIGHT_BYTES, "pytorch_model.bin": b"PK", "README.md": b"#"}

# The cheapest commands that need a model's configuration, its text files, and all of it.
PLAN = ["plan", "--hardware", "h100", "--json"]
TOKENIZE = ["tokenize"]
LOAD = ["build", "--threads", "1"]


class Client:
    def __init__(self, program, hub, home):
        self.program, self.hub, self.home = program, hub, home
        self.cache = home / "hub"
        self.repository = self.cache / "models--owner--model"
        self.blob = self.repository / "blobs" / etag(WEIGHTS, WEIGHT_BYTES)
        self.partial = self.blob.with_suffix(".incomplete")

    def start(self, command, model=MODEL, **variables):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("HF_", "HUGGING"))}
        ours = {"HF_HOME": str(self.home), "HF_ENDPOINT": self.hub.url, "no_proxy": "127.0.0.1"}
        ours["XDG_CACHE_HOME"] = str(self.home)
        return subprocess.Popen(
            [self.program, *command, model],
            env={**inherited, **ours, **variables},
            cwd=self.home,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, command, model=MODEL, status=0, **variables):
        """Returns standard error."""
        process = self.start(command, model, **variables)
        _, log = process.communicate(timeout=300)
        assert process.returncode == status, log
        return log

    def leave_partial(self, data):
        self.partial.parent.mkdir(parents=True)
        self.partial.write_bytes(data)

    def weight_offsets(self):
        """Where each request for the weights began."""
        ranges = [r.range for r in self.hub.downloads() if r.path.endswith(WEIGHTS)]
        return [int(asked.removeprefix("bytes=").split("-")[0]) for asked in ranges]


@pytest.fixture
def hub():
    mock = MockHub(FILES)
    yield mock
    mock.close()


@pytest.fixture
def client(tokenmill, hub, tmp_path):
    return Client(tokenmill, hub, tmp_path)


def test_each_command_fetches_only_what_it_needs(hub, client):
    client.run(PLAN, HF_HUB_ETAG_TIMEOUT="1500000000")
    assert hub.downloaded() == {"config.json"}
    client.run(TOKENIZE)
    assert hub.downloaded() == set(TEXT_FILES)
    assert f"downloading {WEIGHTS}" in client.run(LOAD)
    assert hub.downloaded() == {*TEXT_FILES, WEIGHTS}
    hub.requests.clear()
    client.run(TOKENIZE)
    asked = {(request.method, request.path) for request in hub.requests}
    assert asked == {("HEAD", f"/{MODEL}/resolve/main/config.json")}


def test_huggingface_hub_reads_our_cache(client):
    client.run(LOAD)
    for name in [*TEXT_FILES, WEIGHTS]:
        path = hf_hub_download(MODEL, name, cache_dir=client.cache, local_files_only=True)
        with open(path, "rb") as file:
            assert file.read() == FILES[name]
    scan = scan_cache_dir(client.cache)
    assert not scan.warnings
    assert [set(repository.refs) for repository in scan.repos] == [{"main"}]


def test_we_read_the_cache_of_huggingface_hub(hub, client):
    for name in TEXT_FILES:
        hf_hub_download(MODEL, name, cache_dir=client.cache, endpoint=hub.url, token=False)
    hub.requests.clear()
    client.run(TOKENIZE, HF_HUB_OFFLINE="1", HF_HOME="elsewhere", HF_HUB_CACHE=str(client.cache))
    assert not hub.requests
    client.run(TOKENIZE)
    assert not hub.downloaded()


def test_a_cached_model_outlives_the_hub(hub, client):
    assert "HF_HUB_OFFLINE is set" in client.run(TOKENIZE, status=1, HF_HUB_OFFLINE="1")
    assert not hub.requests
    client.run(TOKENIZE)
    hub.error = (503, "")
    assert "using the cached copy" in client.run(TOKENIZE)
    assert "status 503" in client.run(LOAD, status=1)


def test_revisions(hub, client):
    first = hub.commit
    client.run(LOAD)
    hub.publish({**FILES, "generation_config.json": b'{"top_k": 1}'})
    client.run(PLAN)
    assert (client.repository / "refs/main").read_text() == first
    hub.requests.clear()
    client.run(LOAD)
    assert hub.downloaded() == {"generation_config.json"}
    assert (client.repository / "refs/main").read_text() == hub.commit
    hub.requests.clear()
    client.run([*PLAN, "--revision", first])
    assert not hub.requests
    assert "no revision 'v9'" in client.run([*PLAN, "--revision", "v9"], status=1)


def test_the_token_stays_with_the_hub(hub, client):
    (client.home / "token").write_text("hf_secret\n")
    assert "hf_secret" not in client.run(LOAD)
    sent = {(request.to_storage, request.authorization) for request in hub.requests}
    assert sent == {(False, "Bearer hf_secret"), (True, None)}


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_cut_download_resumes(hub, client, honours_ranges):
    hub.honours_ranges = honours_ranges
    hub.faults = [lambda data: data[:500_000]]
    client.run(LOAD)
    assert client.weight_offsets() == [0, 500_000]
    assert client.blob.read_bytes() == WEIGHT_BYTES


@pytest.mark.parametrize(
    ("left", "offsets"),
    [
        (WEIGHT_BYTES[:1000], [1000]),
        (bytes(1000), [1000, 0]),
        (WEIGHT_BYTES, []),
    ],
    ids=["sound", "damaged", "whole"],
)
def test_an_earlier_run_is_continued(client, left, offsets):
    client.leave_partial(left)
    client.run(LOAD)
    assert client.weight_offsets() == offsets
    assert client.blob.read_bytes() == WEIGHT_BYTES


def test_a_very_large_file_is_asked_for_in_bounded_ranges(hub, client):
    hub.size, hub.largest_reply = lambda data: 400 << 20, 300 << 20
    hub.longest_range = 500_000
    # The file is not that large, but what there is of it arrives.
    assert "status 400" not in client.run(LOAD, status=1)
    assert client.partial.read_bytes() == WEIGHT_BYTES


def test_ranges_follow_each_other(hub, client):
    hub.longest_range = 500_000
    assert "trying again" not in client.run(LOAD)
    assert client.weight_offsets() == [0, 500_000, 1_000_000]
    assert client.blob.read_bytes() == WEIGHT_BYTES


@pytest.mark.parametrize(
    ("asked", "status", "headers"),
    [
        ("HEAD /", 429, {"Retry-After": 1}),
        ("GET /api/", 429, {"RateLimit": '"api";r=0;t=1', "Retry-After": 9999}),
        (f"GET /{MODEL}/resolve/main/{WEIGHTS}", 503, {"Retry-After": 1}),
        ("HEAD /", 429, {"RateLimit": '"api";r=7;t=9999'}),
    ],
)
def test_a_rate_limit_is_waited_out(hub, client, asked, status, headers):
    hub.refusals = [(asked, status, headers)]
    assert f"status {status}; trying again in" in client.run(LOAD)
    refused, again, *_ = (r for r in hub.requests if asked in f"{r.method} {r.path}")
    assert again.path == refused.path
    assert again.time - refused.time >= 1
    assert hub.downloaded() == {*TEXT_FILES, WEIGHTS}


def test_a_rate_limit_delays_no_cached_model_and_nothing_for_hours(hub, client):
    hub.refusals = [("HEAD /", 429, {"Retry-After": 86400})]
    assert "status 429; try again in" in client.run(TOKENIZE, status=1)
    client.run(TOKENIZE)
    hub.refusals = [("HEAD /", 429, {"Retry-After": 3000})]
    assert "using the cached copy" in client.run(TOKENIZE)


@pytest.mark.parametrize("model", [MODEL, f"{MODEL}:Q8_0"])
def test_a_listing_that_fails_is_not_called_empty(hub, client, model):
    hub.publish({"m-Q8_0.gguf": b"1"})
    hub.refusals = [("GET /api/", 429, {"Retry-After": 86400})]
    message = client.run(PLAN, model, status=1)
    assert "cannot list the files" in message
    assert "status 429" in message


def test_files_that_change_the_answers_need_no_listing(hub, client):
    hub.mirror = True
    client.run(TOKENIZE)
    assert hub.downloaded() == set(TEXT_FILES)
    hub.publish({**FILES, "quant_config.json": b'{"w_bit": 4, "version": "GEMV"}'})
    assert "the AWQ layout 'gemv'" in client.run(LOAD, status=1)


def test_wrong_bytes_never_enter_the_cache(hub, client):
    hub.faults = [lambda data: data[::-1]] * 2
    assert f"{WEIGHTS} does not match the checksum" in client.run(LOAD, status=1)
    assert not client.blob.exists()
    assert not client.partial.exists()


def test_small_files_are_verified_too(hub, client):
    hub.etag = lambda name, data: "0" * 40
    assert "config.json does not match the checksum" in client.run(PLAN, status=1)


def test_waits_for_another_downloader(client):
    lock = client.cache / ".locks" / client.repository.name / f"{client.blob.name}.lock"
    lock.parent.mkdir(parents=True)
    client.leave_partial(WEIGHT_BYTES)
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        process = client.start(LOAD)
        assert any("waiting for another process" in line for line in process.stderr)
        client.partial.rename(client.blob)
    process.communicate(timeout=300)
    assert process.returncode == 0
    assert client.weight_offsets() == []


def test_shards_from_a_mirror_with_no_listing(hub, client):
    index = json.dumps({"weight_map": dict.fromkeys(TENSOR_NAMES, "a.safetensors")}).encode()
    shards = {f"{WEIGHTS}.index.json": index, "a.safetensors": WEIGHT_BYTES}
    hub.publish({**TEXT_FILES, **shards, "unlisted.safetensors": b"x"})
    hub.mirror = True
    client.run(LOAD)
    assert {name for name in hub.downloaded() if "safetensors" in name} == set(shards)


def test_quantize_refuses_what_gguf_cannot_describe_before_its_weights(hub, client):
    hub.publish({**FILES, "config.json": json.dumps(CONFIG | {"hidden_act": "gelu_new"}).encode()})
    message = client.run(["quantize", "-o", client.home / "out.gguf"], status=1)
    assert "quantize does not support another activation" in message
    assert hub.downloaded() == {"config.json"}


def test_an_unsupported_model_is_refused_before_its_weights(hub, client):
    hub.publish({**FILES, "config.json": b'{"model_type": "mamba"}'})
    assert "'mamba' is not supported" in client.run(LOAD, status=1)
    assert hub.downloaded() == {"config.json"}
    hub.publish({**FILES, "quant_config.json": b'{"w_bit": 4, "version": "GEMV"}'})
    assert "the AWQ layout 'gemv', which is not supported" in client.run(LOAD, status=1)
    assert hub.downloaded() == {"config.json", "quant_config.json"}


def test_denials_suggest_the_cause(hub, client):
    assert "check the spelling" in client.run(PLAN, "owner/mistyped", status=1)
    hub.error = (403, "GatedRepo")
    assert "accept its terms" in client.run(PLAN, status=1)


@pytest.mark.parametrize("model", ["./a/b", "/no/such", "a/b/c", "a/b.gguf", "name", "../b", "a/"])
def test_a_missing_path_is_not_looked_up(hub, client, model):
    assert f"{model} does not exist" in client.run(PLAN, model, status=1)
    assert not hub.requests


def test_names_from_the_server_stay_in_the_cache(hub, client):
    index = json.dumps({"weight_map": {"w": "../../escaped"}}).encode()
    template = "additional_chat_templates/../../../escaped.jinja"
    hub.publish({**TEXT_FILES, template: b"x", f"{WEIGHTS}.index.json": index})
    assert "not a file name in the same folder" in client.run(LOAD, status=1)
    hub.publish({"config.json": b"{}"})
    hub.etag = lambda name, data: "../../escaped"
    assert "no usable ETag" in client.run(LOAD, status=1)
    assert not list(client.home.rglob("escaped*"))


def describe_gguf_model(writer):
    for key in ["vocab_size", "embedding_length", "feed_forward_length", "context_length"]:
        writer.add_uint32(f"llama.{key}", 32)
    writer.add_block_count(1)
    writer.add_head_count(8)
    writer.add_layer_norm_rms_eps(1e-5)


def gguf_header(folder, architecture="llama"):
    writer = gguf.GGUFWriter(folder / "made.gguf", architecture)
    describe_gguf_model(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return (folder / "made.gguf").read_bytes()


def test_gguf_repositories(hub, client):
    model = gguf_header(client.home)
    hub.publish({"m-F16.gguf": model, "mmproj-F16.gguf": b"1"})
    client.run(PLAN)
    assert hub.downloaded() == {"m-F16.gguf"}
    client.run(PLAN, HF_HUB_OFFLINE="1")

    hub.publish({"m-F16.gguf": model, "m-BF16.gguf": b"2", "config.json": b"{}"})
    assert "m-BF16.gguf, m-F16.gguf" in client.run(PLAN, status=2)
    client.run(PLAN, f"{MODEL}:f16")
    hub.mirror = True
    client.run(PLAN, f"{MODEL}:m-F16.gguf", HF_HUB_CACHE="fresh")
    assert hub.downloaded() == {"m-F16.gguf"}


COMPANIONS = [
    *(f"{kind}-m-Q8_0.gguf" for kind in ("mtp", "eagle3", "dflash", "mmproj", "imatrix")),
    *("imatrix.gguf", "m.imatrix.gguf", "m-eagle3-Q8_0.gguf", "MTP/m-Q8_0.gguf"),
]


@pytest.mark.parametrize(
    ("choice", "others", "chosen"),
    [
        (":Q8_0", [*COMPANIONS, "m-Q4_K_M.gguf"], "m-Q8_0.gguf"),
        ("", COMPANIONS, "m-Q8_0.gguf"),
        ("", [*COMPANIONS, "m-Q8_0.gguf", "mtp-m-Q4_K_M.gguf"], "m.q4_k_m.gguf"),
        (":Q8_0", ["mtp-m-Q8_0.gguf", "m-F16.gguf"], "m-MTP-imatrix-Q8_0.gguf"),
    ],
)
def test_a_type_chooses_the_model_among_its_companions(hub, client, choice, others, chosen):
    hub.publish({**dict.fromkeys(others, b"1"), chosen: gguf_header(client.home)})
    client.run(PLAN, MODEL + choice)
    assert hub.downloaded() == {chosen}


def test_a_named_gguf_of_another_architecture_stops_at_its_first_bytes(hub, client):
    hub.publish({"m.gguf": gguf_header(client.home, "mamba") + bytes(2 << 20)})
    hub.mirror = True
    assert "'mamba' is not supported" in client.run(LOAD, f"{MODEL}:m.gguf", status=1)
    assert [request.range for request in hub.downloads()] == [f"bytes=0-{(1 << 20) - 1}"]
    assert not list(client.home.rglob("blobs/*"))


def large_gguf_parts(folder):
    """Two parts of 4 MB. The first has 1.5 MB of header, and the second is in Q8_K."""
    last_type = gguf.GGMLQuantizationType.Q8_K
    writer = gguf.GGUFWriter(folder / "m.gguf", "llama", split_max_tensors=1)
    describe_gguf_model(writer)
    writer.add_description("x" * 1_500_000)
    writer.add_tensor("blk.0.ffn_up.weight", np.zeros((1024, 1024), np.float32))
    writer.add_tensor("output.weight", np.zeros((6800, 584), np.uint8), raw_dtype=last_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return {path.name: path.read_bytes() for path in sorted(folder.glob("m-*.gguf"))}


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_an_unsupported_type_in_any_part_is_refused_from_its_header(hub, client, honours_ranges):
    hub.publish(large_gguf_parts(client.home))
    hub.honours_ranges = honours_ranges
    message = client.run(LOAD, status=1)
    assert "m-00002-of-00002.gguf: tensor 'output.weight' has the type Q8_K" in message
    assert sum(blob.stat().st_size for blob in client.home.rglob("blobs/*")) < 4_000_000
    assert all(int(request.range.split("-")[1]) < 4_000_000 for request in hub.downloads())


def test_a_damaged_start_from_an_earlier_run_refuses_no_gguf(hub, client):
    data = gguf_header(client.home) + bytes(2 << 20)
    hub.publish({"m.gguf": data})
    client.partial = client.partial.with_stem(etag("m.gguf", data))
    client.leave_partial(bytes(1000))
    client.run(PLAN)
    assert client.partial.with_suffix("").read_bytes() == data


@pytest.mark.parametrize("choice", ["Q4_K_M", "Q4_K_M/m-Q4_K_M-00002-of-00003.gguf"])
def test_a_split_gguf_is_one_choice(hub, client, choice):
    writer = gguf.GGUFWriter(client.home / "m-Q4_K_M.gguf", "llama", split_max_tensors=3)
    describe_gguf_model(writer)
    projections = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
    for name in ["token_embd", *(f"blk.0.{part}" for part in projections)]:
        writer.add_tensor(f"{name}.weight", np.zeros((32, 32), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    parts = {f"Q4_K_M/{path.name}": path.read_bytes() for path in client.home.glob("m-*.gguf")}

    hub.publish({**parts, "m-Q8_0.gguf": b"1", "m-IQ4_K_M.gguf": b"2"})
    assert "00002" not in client.run(PLAN, f"{MODEL}:Q5_0", status=2)
    client.run(PLAN, f"{MODEL}:{choice}")
    assert hub.downloaded() == set(parts)
    client.run(PLAN, f"{MODEL}:{choice}", HF_HUB_OFFLINE="1")


MODULES = [
    {"path": "", "type": "sentence_transformers.models.Transformer"},
    {"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"},
    {"path": "2_Dense", "type": "sentence_transformers.models.Dense"},
    {"path": "3_Normalize", "type": "sentence_transformers.models.Normalize"},
]
ENCODER = CONFIG | {"model_type": "bert", "architectures": ["BertModel"]}
SENTENCE_FILES = {
    "modules.json": json.dumps(MODULES).encode(),
    "sentence_bert_config.json": b"{}",
    "config_sentence_transformers.json": b"{}",
    "1_Pooling/config.json": b"{}",
    "2_Dense/config.json": b"{}",
    "2_Dense/model.safetensors": b"1",
    "preprocessor_config.json": b"{}",
    "processor_config.json": b"{}",
}
COPIES = ["onnx/model.onnx", "openvino/openvino_model.bin", "2_Dense/pytorch_model.bin"]


def cached_files(hub, client):
    snapshot = client.repository / "snapshots" / hub.commit
    return {str(path.relative_to(snapshot)) for path in snapshot.rglob("*") if path.is_file()}


@pytest.mark.parametrize("mirror", [False, True])
def test_an_encoder_cached_without_its_pooling_gets_it_or_is_refused(hub, client, mirror):
    files = {**FILES, "config.json": json.dumps(ENCODER).encode()}
    hub.publish({**files, **SENTENCE_FILES, **dict.fromkeys(COPIES, b"1")})
    for name in [*TEXT_FILES, WEIGHTS]:
        hf_hub_download(MODEL, name, cache_dir=client.cache, endpoint=hub.url, token=False)
    hub.mirror = mirror
    assert "without modules.json" in client.run(LOAD, status=1, HF_HUB_OFFLINE="1")
    # The command takes no encoders, and says so once all is there.
    assert "embeds text" in client.run(LOAD, status=2)
    assert cached_files(hub, client) == {*TEXT_FILES, WEIGHTS, *SENTENCE_FILES}
    assert "embeds text" in client.run(LOAD, status=2, HF_HUB_OFFLINE="1")


def projector(folder, kind):
    writer = gguf.GGUFWriter(folder / "made.gguf", "clip")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return (folder / "made.gguf").read_bytes() + bytes(2 << 20)


@pytest.mark.parametrize(
    ("model", "kind", "others", "chosen"),
    [
        (
            "m-Q8_0.gguf",
            "idefics3",
            ["mmproj-m-Q8_0.gguf", "mmproj-n-f16.gguf"],
            "mmproj-m-f16.gguf",
        ),
        ("Q8_0/m.gguf", "idefics3", ["mmproj-BF16.gguf", "a/mmproj.gguf"], "mmproj-F16.gguf"),
        ("m-Q8_0.gguf", "gemma3", [], "mmproj-F16.gguf"),
    ],
)
def test_a_projector_of_use_comes_with_its_model(hub, client, model, kind, others, chosen):
    files = {model: gguf_header(client.home), chosen: projector(client.home, kind)}
    hub.publish(files | dict.fromkeys(others, b"1"))
    client.run(LOAD, f"{MODEL}:{model}", status=1)  # The model has no tensors.
    assert cached_files(hub, client) == (set(files) if kind == "idefics3" else {model})


RUN = ["run", "--threads", "1", "-p", "a", "--max-tokens", "1"]


def test_a_draft_head_needs_no_tokenizer_and_is_checked_before_its_weights(hub, client):
    model = client.home / "model"
    for name in ("config.json", "tokenizer.json", "chat_template.jinja", WEIGHTS):
        model.mkdir(exist_ok=True)
        (model / name).write_bytes(FILES[name])
    command = [*RUN, "--speculative-config", json.dumps({"model": MODEL})]

    def publish(**layers):
        head = {"speculators_model_type": "eagle3", "eagle_aux_hidden_state_layer_ids": [0]}
        config = json.dumps(head | {"transformer_layer_config": CONFIG | layers})
        hub.publish({"config.json": config.encode(), WEIGHTS: WEIGHT_BYTES})

    publish(hidden_size=64)
    assert "trained for a hidden size of 64" in client.run(command, str(model), status=2)
    assert hub.downloaded() == {"config.json"}
    publish()
    assert "has no tensor 'fc.weight'" in client.run(command, str(model), status=1)
    assert hub.downloaded() == {"config.json", WEIGHTS}


def test_an_mtp_file_comes_with_its_model_only_where_it_will_draft(hub, client):
    writer = gguf.GGUFWriter(client.home / "mtp.gguf", "llama")
    describe_gguf_model(writer)
    writer.add_tensor("blk.1.nextn.eh_proj.weight", np.zeros((32, 64), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    layer = (client.home / "mtp.gguf").read_bytes()
    hub.publish(
        {"m.gguf": gguf_header(client.home), "mtp-m-F16.gguf": b"1", "mtp-m-Q8_0.gguf": layer}
    )
    # The model has no weights, so it stops after the download.
    client.run([*RUN, "--no-speculation"], status=1)
    assert hub.downloaded() == {"m.gguf"}
    client.run(RUN, status=1)
    assert hub.downloaded() == {"m.gguf", "mtp-m-Q8_0.gguf"}
