"""MTP layers, EAGLE-3 and DFlash against their reference implementations, and in a server."""

import functools
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from serving import serve
from test_families import CONVERT
from test_logits import TOKENS, VOCABULARY, relative_error
from tiny_families import TinyFamily
from tiny_heads import TinyMtp, TinySpeculator

PROMPT = 50
TEXT = TOKENS[:68]
MTP = ["qwen3.5", "qwen3.5-moe", "deepseek-v3", "glm-4.7-flash", "nemotron-h-moe"]
TWO_QWEN_LAYERS = {"model_type": "qwen3", "num_hidden_layers": 2}
SLIDING = {
    "layer_types": ["sliding_attention", "full_attention"],
    "use_sliding_window": True,
    "sliding_window": 100,
}
BLOCK = {"aux_hidden_state_layer_ids": [1, 3, 5], "mask_token_id": 9, "block_size": 5}
SPECULATORS = {
    "eagle3": ("eagle3", None, {"draft_vocab_size": 90, "norm_before_residual": True}),
    "eagle3-own-embeddings": (
        "eagle3",
        TWO_QWEN_LAYERS,
        {"embed_requires_grad": True, "norm_before_fc": True},
    ),
    "eagle3.1": (
        "eagle3",
        {"attention_bias": True},
        {"fc_norm": True, "norm_output": True, "eagle_aux_hidden_state_layer_ids": [0, 5]},
    ),
    "dflash": ("dflash", TWO_QWEN_LAYERS, BLOCK),
    "dflash-trimmed": (
        "dflash",
        None,
        BLOCK | {"draft_vocab_size": 90, "sample_from_anchor": True},
    ),
    "dflash-causal": ("dflash", TWO_QWEN_LAYERS | SLIDING, BLOCK),
}

tiny_mtp = functools.cache(TinyMtp)


@functools.cache
def hybrid():
    return TinyFamily("qwen3.5", num_hidden_layers=7)


@functools.cache
def tiny_speculator(case):
    kind, layer, settings = SPECULATORS[case]
    return TinySpeculator(hybrid(), kind, layer, **settings)


@pytest.fixture(scope="module")
def target(tmp_path_factory, smollm):
    folder = hybrid().save(tmp_path_factory.mktemp("target"))
    shutil.copy(smollm / "tokenizer.json", folder)
    return folder


@pytest.fixture(scope="module")
def worst_error(tokenmill):
    """Over three runs of a text: cold, with both prefixes cached, and with only the model's."""

    @functools.cache
    def expected(reference, known, depth):
        return reference.logits(TEXT, known, depth)

    def run(reference, *arguments):
        lines = f"{PROMPT} {' '.join(map(str, TEXT))}\n" * 3
        command = [tokenmill.with_name("dump_drafts"), *arguments]
        output = subprocess.run(command, input=lines.encode(), stdout=subprocess.PIPE, check=True)
        errors = []
        for known, depth, *ours in np.frombuffer(output.stdout, np.float32).reshape(
            -1, VOCABULARY + 2
        ):
            theirs, ours = expected(reference, int(known), int(depth)), np.array(ours)
            kept = np.isfinite(theirs)
            assert np.array_equal(np.isfinite(ours), kept)
            errors.append(relative_error(theirs[kept], ours[kept]))
        assert len(errors) > 30
        return max(errors)

    return run


# Hidden states are kept in fp16, on every back end.
TOLERANCE = 2e-3


@pytest.mark.parametrize("case", MTP)
def test_an_mtp_layer_matches_transformers(case, worst_error, tmp_path):
    folder = tiny_mtp(case).save(tmp_path)
    assert worst_error(tiny_mtp(case), folder, "mtp", "reference") < TOLERANCE
    assert worst_error(tiny_mtp(case), folder, "mtp") < 2 * TOLERANCE


def test_transformers_reads_the_same_layer_from_a_deepseek_folder(tmp_path):
    import torch
    from transformers import AutoModelForCausalLM
    from transformers.modeling_layers import MtpModel

    model = AutoModelForCausalLM.from_pretrained(tiny_mtp("deepseek-v3").save(tmp_path))
    model._keys_to_ignore_on_load_unexpected = [r"model\.layers\.3.*"]  # It knows only layer 61.
    ids = torch.tensor([TEXT[:PROMPT]])
    with torch.no_grad():
        states = model.model(ids[:, :-1]).last_hidden_state
        positions = torch.arange(1, PROMPT)[None]
        theirs = MtpModel.from_pretrained(model)(ids[:, 1:], states, None, positions, None)[1]
    assert (
        relative_error(theirs[0, 0].numpy(), tiny_mtp("deepseek-v3").logits(TEXT, PROMPT, 0)) < 1e-5
    )


@pytest.mark.skipif("LLAMA_CPP_SOURCE" not in os.environ, reason="LLAMA_CPP_SOURCE is not set")
@pytest.mark.parametrize("case", [case for case in MTP if case != "deepseek-v3"])
def test_so_does_one_that_llama_cpp_converted(case, worst_error, tmp_path):
    folder = tiny_mtp(case).save(tmp_path)
    vocabulary = {"model": {"vocab": list(range(VOCABULARY))}, "added_tokens": []}
    (folder / "tokenizer.json").write_text(json.dumps(vocabulary))
    # The converter keeps these flags in its classes, so each needs a process.
    for file, flag in {"whole.gguf": "", "bare.gguf": "--no-mtp", "mtp-bare.gguf": "--mtp"}.items():
        line = f"{folder} --outtype f32 --outfile {tmp_path / file} {flag}"
        source = os.environ["LLAMA_CPP_SOURCE"]
        subprocess.run(
            [sys.executable, "-c", CONVERT], cwd=source, input=line, text=True, check=True
        )
    for file in ("whole.gguf", "bare.gguf"):
        assert worst_error(tiny_mtp(case), tmp_path / file, "mtp", "reference") < TOLERANCE


@pytest.mark.parametrize("case", SPECULATORS)
def test_a_head_matches_the_speculators_library(case, target, worst_error, tmp_path):
    head = tiny_speculator(case).save(tmp_path)
    assert worst_error(tiny_speculator(case), target, head, "reference") < TOLERANCE
    assert worst_error(tiny_speculator(case), target, head) < 2 * TOLERANCE


def speculative_config(**fields):
    return ["--speculative-config", json.dumps(fields, default=str)]


def answer(server):
    return server.complete(TEXT, max_tokens=30, temperature=2, seed=1, logprobs=0, ignore_eos=True)


def test_an_mtp_layer_is_used_without_a_flag_unless_it_costs_context(tokenmill, smollm, tmp_path):
    folder = tiny_mtp("deepseek-v3").save(tmp_path)
    shutil.copy(smollm / "tokenizer.json", folder)
    with serve(tokenmill, folder, *speculative_config(method="recycling")) as server:
        assert "drafting with" not in server.log()
        expected = answer(server)
    with serve(tokenmill, folder) as server:
        assert "drafting with its MTP layer" in server.log()
        assert answer(server) == expected
    with serve(tokenmill, folder, *speculative_config(fixed_length=True)) as server:
        assert answer(server) == expected
        assert server.metric("vllm:spec_decode_num_accepted_tokens_total") > 0
    with serve(tokenmill, folder, "--kv-cache-memory-bytes", "200k") as server:
        assert "not drafting with its MTP layer: its memory would shorten" in server.log()
        assert answer(server) == expected


def test_a_model_without_the_layer_still_starts(tokenmill, target):
    with serve(tokenmill, target, *speculative_config(method="mtp")) as server:
        assert "there is no MTP layer to use" in server.log()


@pytest.mark.parametrize("case", ["eagle3", "dflash"])
def test_a_server_drafts_with_a_head(case, tokenmill, target, tmp_path):
    head = tiny_speculator(case).save(tmp_path)
    with serve(tokenmill, target, "--no-speculation") as server:
        expected = answer(server)
    with serve(tokenmill, target, *speculative_config(model=head, fixed_length=True)) as server:
        assert answer(server) == expected
        assert server.metric("vllm:spec_decode_num_accepted_tokens_total") > 0


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({"target_hidden_size": 96}, [], "trained for a hidden size of 96, and the model's is 64"),
        ({"vocab_size": 300}, [], "trained for a vocabulary size of 300, and the model's is 203"),
        ({"eagle_aux_hidden_state_layer_ids": [2, 8]}, [], "reads layer 8, and the model has 7"),
        ({"eagle_aux_hidden_state_layer_ids": [2, 3]}, [], "'fc.weight' is 64 x 192"),
        ({"draft_vocab_size": 80}, [], "'d2t' does not have draft_vocab_size entries"),
        ({"speculators_model_type": "dflash"}, [], "is no eagle3 head in the speculators format"),
        ({}, ["-pp", "2"], "a model that is not cut between ranks"),
    ],
)
def test_a_head_that_does_not_fit_is_refused_at_start(
    change, flags, message, tokenmill, target, tmp_path
):
    file = tiny_speculator("eagle3").save(tmp_path) / "config.json"
    config = json.loads(file.read_text())
    (config["transformer_layer_config"] if "vocab_size" in change else config).update(change)
    file.write_text(json.dumps(config))
    command = [tokenmill, "serve", target, "--port", "0", *flags]
    command += speculative_config(model=tmp_path, method="eagle3")
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode != 0
    assert message in result.stderr


def test_a_head_is_no_model(tokenmill, tmp_path):
    command = [tokenmill, "run", tiny_speculator("eagle3").save(tmp_path), "-p", "a"]
    assert "this is a draft head" in subprocess.run(command, capture_output=True, text=True).stderr
