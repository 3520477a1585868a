"""Every family against transformers, past its window and its original context."""

import copy
import functools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest

from serving import serve
from test_logits import TOKENS, mean_kl, median_error, relative_error, their_logits
from tiny_families import CASES, CONVERTED, MULTIMODAL, TinyFamily

IN_GGUF = [case for case, (_, architecture, _) in CASES.items() if architecture]
tiny = functools.cache(TinyFamily)


@functools.cache
def expected_logits(case):
    return tiny(case).logits(TOKENS)


def assert_matches(case, path, our_logits):
    expected = expected_logits(case)
    assert relative_error(expected, our_logits(path, TOKENS, "reference")) < 2e-5
    # Keys and values are rounded to fp16.
    assert relative_error(expected, our_logits(path, TOKENS)) < 1e-3


@pytest.mark.parametrize("case", [*CASES, *MULTIMODAL])
def test_a_folder_matches_transformers(case, our_logits, tmp_path):
    assert_matches(case, tiny(case).save(tmp_path), our_logits)


STACKED = ["mixtral", "qwen3-moe", "granite4-h-moe", "deepseek-v3", "nemotron-h-moe", "lfm2-moe"]


@pytest.mark.parametrize("case", [*STACKED, *MULTIMODAL])
def test_so_does_one_laid_out_as_transformers_holds_it(case, our_logits, tmp_path):
    assert_matches(case, tiny(case).save(tmp_path, save_original_format=False), our_logits)


@pytest.mark.parametrize("case", IN_GGUF)
def test_a_gguf_matches_transformers(case, our_logits, tmp_path):
    assert_matches(case, tiny(case).save_gguf(tmp_path / "tiny.gguf"), our_logits)


# These store matrices fused, stacked or transposed, or vectors that need converting.
REARRANGED = ["phi4-mini", "qwen3-moe", "qwen3.5", "gemma3", "gpt2"]


@pytest.mark.parametrize("case", REARRANGED)
def test_a_folder_of_sixteen_bits_matches_transformers(case, our_logits, tmp_path):
    copy.deepcopy(tiny(case).model).bfloat16().save_pretrained(tmp_path)
    assert relative_error(their_logits(tmp_path, TOKENS), our_logits(tmp_path, TOKENS)) < 1e-3


def logits_with_rounded_inputs(case):
    import torch

    def round_input(_module, inputs):
        kind = gguf.GGMLQuantizationType.Q8_0
        return torch.tensor(gguf.dequantize(gguf.quantize(inputs[0].numpy(), kind), kind))

    family = copy.deepcopy(tiny(case))
    for module in family.model.modules():
        if type(module).__name__ in ("Linear", "Conv1D"):
            module.register_forward_pre_hook(round_input)
    return family.logits(TOKENS)


@pytest.mark.parametrize("case", REARRANGED)
def test_a_quantized_gguf_gives_the_logits_its_weights_imply(case, our_logits, tmp_path):
    kind = gguf.GGMLQuantizationType.Q4_0
    packed = tiny(case).save_gguf(tmp_path / "q4.gguf", lambda w: (gguf.quantize(w, kind), kind))
    unpacked = tiny(case).save_gguf(
        tmp_path / "f32.gguf", lambda w: (gguf.dequantize(gguf.quantize(w, kind), kind), None)
    )
    expected = our_logits(unpacked, TOKENS, "reference")
    assert relative_error(expected, our_logits(packed, TOKENS, "reference")) < 2e-5
    # The CPU rounds inputs to eight bits, and the families amplify that to very different degrees.
    theirs = median_error(expected_logits(case), logits_with_rounded_inputs(case))
    assert median_error(expected, our_logits(packed, TOKENS)) < 2 * theirs


@pytest.mark.parametrize("case", REARRANGED)
def test_built_weights_give_the_same_logits(case, tokenmill, our_logits, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    folder = tiny(case).save(tmp_path / "model")
    expected = our_logits(folder, TOKENS, "int8")
    subprocess.run([tokenmill, "build", folder, "--quantization", "int8"], check=True)
    assert np.array_equal(our_logits(folder, TOKENS, "int8"), expected)


# The tiny models have no tokenizer for the converter to recognise.
CONVERT = """
import sys
import convert_hf_to_gguf, conversion.base
conversion.base.TextModel.prepare_metadata = conversion.base.ModelBase.prepare_metadata
script, *arguments = sys.argv
for line in sys.stdin:
    sys.argv = [script, *line.split()]
    convert_hf_to_gguf.main()
"""
CONVERSIONS = [
    *[(case, "") for case in [*IN_GGUF, *CONVERTED, *MULTIMODAL]],
    *[(case, "--fuse-qkv") for case in ["llama3.1", "qwen2-yarn", "qwen3.5"]],
    *[(case, "--fuse-gate-up-exps") for case in ["qwen3.5-moe", "gemma4-moe"]],
]


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    source = os.environ.get("LLAMA_CPP_SOURCE")
    if not source:
        pytest.skip("LLAMA_CPP_SOURCE is not set")
    root = tmp_path_factory.mktemp("converted")
    lines = []
    for case, flag in CONVERSIONS:
        folder = tiny(case).save(root / case)
        vocabulary = {"model": {"vocab": list(range(tiny(case).config.vocab_size))}}
        (folder / "tokenizer.json").write_text(json.dumps(vocabulary | {"added_tokens": []}))
        if case == "nemotron-h":
            # Given the type, the converter takes transformers' default experts for the model's.
            config = json.loads((folder / "config.json").read_text())
            del config["model_type"]
            (folder / "config.json").write_text(json.dumps(config))
        flags = f"{flag} --no-mtp" if case.startswith("qwen3.5") else flag
        lines.append(f"{folder} --outtype f32 --outfile {root / case}{flag}.gguf {flags}\n")
    command = [sys.executable, "-c", CONVERT]
    subprocess.run(command, cwd=source, input="".join(lines), text=True, check=True)
    return root


@pytest.mark.parametrize(("case", "flag"), CONVERSIONS)
def test_so_does_one_that_llama_cpp_converted(case, flag, converted, our_logits):
    assert_matches(case, converted / f"{case}{flag}.gguf", our_logits)


def test_longrope_has_other_factors_for_a_short_context(our_logits, tmp_path):
    model, tokens = TinyFamily("phi4-mini"), TOKENS[:128]
    expected = model.logits(tokens)
    assert relative_error(expected, expected_logits("phi4-mini")[:128]) > 0.01
    for path in (model.save(tmp_path), model.save_gguf(tmp_path / "tiny.gguf")):
        assert relative_error(expected, our_logits(path, tokens, "reference")) < 2e-5


@pytest.mark.parametrize("flags", [[], ["--kv-cache-memory-bytes", "40k"]])
def test_a_server_has_the_short_factors_in_any_memory(flags, tokenmill, smollm, tmp_path):
    import torch

    model, tokens = TinyFamily("phi4-mini"), TOKENS[:60]
    expected = torch.tensor(model.logits(tokens)).log_softmax(-1)[range(59), tokens[1:]]
    shutil.copy(smollm / "tokenizer.json", model.save(tmp_path))
    with serve(tokenmill, tmp_path, *flags) as server:
        assert server.http.get("/v1/models").json()["data"][0]["max_model_len"] <= 128
        choice = server.complete(tokens, echo=True, logprobs=0, max_tokens=0)
    assert (
        relative_error(expected.numpy(), np.array(choice["logprobs"]["token_logprobs"][1:])) < 1e-3
    )


def test_a_stored_head_outweighs_a_claim_that_it_is_tied(our_logits, tmp_path):
    file = tiny("mistral").save(tmp_path) / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"tie_word_embeddings": True}))
    assert_matches("mistral", tmp_path, our_logits)


def test_so_does_one_that_differs_in_a_single_row(our_logits, tmp_path):
    family = copy.deepcopy(tiny("mistral"))
    head = family.model.lm_head.weight.data
    head[:-1] = family.model.model.embed_tokens.weight.data[:-1]
    file = family.save(tmp_path) / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"tie_word_embeddings": True}))
    expected = their_logits(tmp_path, TOKENS)
    assert relative_error(expected, our_logits(tmp_path, TOKENS, "reference")) < 2e-5


@pytest.mark.parametrize("case", CASES)
def test_a_configuration_alone_plans_and_runs(case, tokenmill, our_logits, tmp_path):
    model = tiny(case).model
    model.config.save_pretrained(tmp_path)
    command = [tokenmill, "plan", tmp_path, "--hardware", "h100", "--json"]
    plan = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    buffers = sum(values.numel() for values in tiny(case).stored_buffers().values())
    assert plan["parameters"] == model.num_parameters() + buffers
    logits = our_logits(tmp_path, TOKENS[:70], "dummy", "int8")
    assert np.isfinite(logits).all()
    assert 0.1 < logits.std() < 3


def test_every_public_configuration_plans(tokenmill, conformance):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    for file in sorted(conformance.glob("configs/*.json")):
        command = [tokenmill, "plan", file, "--hardware", "h100", "--json"]
        plan = json.loads(subprocess.check_output(command))
        config = AutoConfig.from_pretrained(file, trust_remote_code=False).get_text_config()
        with torch.device("meta"):
            model = AutoModelForCausalLM.from_config(config, trust_remote_code=False)
        biases = sum(bias.numel() for name, bias in model.named_buffers() if name.endswith("bias"))
        assert plan["parameters"] == model.num_parameters() + biases, file.name


def test_gpt_oss_runs_its_mxfp4_experts_as_published(our_logits, tmp_path):
    import torch
    from safetensors.torch import load_file, save_file
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    family = copy.deepcopy(tiny("gpt-oss"))
    file = family.save(tmp_path) / "model.safetensors"
    stored = load_file(file)
    for name, values in family.model.named_parameters():
        if name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            experts, inputs, outputs = stored.pop(name).shape
            blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
            scales = torch.randint(121, 124, blocks.shape[:-1], dtype=torch.uint8)
            stored |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
            values.data = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    save_file(stored, file, {"format": "pt"})
    config = json.loads((tmp_path / "config.json").read_text())
    skipped = [
        "model.layers.*.self_attn",
        "model.layers.*.mlp.router",
        "model.embed_tokens",
        "lm_head",
    ]
    config["quantization_config"] = {"quant_method": "mxfp4", "modules_to_not_convert": skipped}
    (tmp_path / "config.json").write_text(json.dumps(config))
    expected = family.logits(TOKENS)
    assert relative_error(expected, our_logits(tmp_path, TOKENS, "reference")) < 2e-5
    # The CPU rounds the inputs of gate, up and down to eight bits, each by under 1%.
    assert median_error(expected, our_logits(tmp_path, TOKENS)) < 0.03


def test_kimi_k2_is_read_as_deepseek_v3(our_logits, tmp_path):
    file = tiny("deepseek-v3").save(tmp_path) / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"model_type": "kimi_k2"}))
    assert_matches("deepseek-v3", tmp_path, our_logits)


def test_latent_attention_caches_the_latent_once(tokenmill, conformance):
    file = conformance / "configs/deepseek-ai--DeepSeek-V3_config.json"
    plan = json.loads(
        subprocess.check_output([tokenmill, "plan", file, "--hardware", "h100", "--json"])
    )
    assert plan["kv_bytes_per_token"] == 61 * (512 + 64) * 2


def convert_real_model(source, folder, scratch):
    from safetensors.numpy import load_file, save_file

    if json.loads((folder / "config.json").read_text())["model_type"] == "gpt2":
        # The converter fails on the attention masks that the published files store.
        weights = load_file(folder / "model.safetensors")
        folder = shutil.copytree(folder, scratch / "model", ignore=lambda *_: ["model.safetensors"])
        kept = {name: weights[name] for name in weights if not name.endswith(".attn.bias")}
        save_file(kept, folder / "model.safetensors")
    flags = ["--outtype", "f32", "--outfile", scratch / "model.gguf"]
    subprocess.run(
        [sys.executable, "convert_hf_to_gguf.py", folder, *flags], cwd=source, check=True
    )
    return scratch / "model.gguf"


# NAME:TOKENS. distilgpt2 is a 350 MB download.
REAL_MODELS = os.environ.get("REAL_MODELS", "distilbert/distilgpt2:128").split()


@pytest.mark.parametrize("model", REAL_MODELS)
def test_real_weights_match_transformers(model, tokenmill, our_logits, tmp_path):
    from huggingface_hub import snapshot_download
    from tokenizers import Tokenizer

    name, length = model.split(":")
    files = ["config.json", "tokenizer*.json", "model*.safetensors*"]
    folder = Path(snapshot_download(name, allow_patterns=files))
    text = (Path(__file__).parents[2] / "LICENSE").read_text()
    ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    tokens = ids[: int(length)]
    expected = their_logits(folder, tokens)
    forms = {"safetensors": folder}
    if source := os.environ.get("LLAMA_CPP_SOURCE"):
        forms["GGUF"] = convert_real_model(source, folder, tmp_path)
    for form, path in forms.items():
        command = [tokenmill, "tokenize", path]
        if form == "GGUF" and "granite-3" in name:
            # The converter names a splitting rule that is not quite the folder's.
            theirs = ["llama-tokenize", "-m", path, "--stdin", "--ids", "--no-escape"]
            ids = json.loads(subprocess.check_output(theirs, input=text.encode()))
        assert json.loads(subprocess.check_output(command, input=text.encode())) == ids
        divergence = mean_kl(expected, our_logits(path, tokens, cache=()))
        print(f"{name}, {form}: mean KL divergence {divergence:.2e}")
        assert divergence < 1e-4
