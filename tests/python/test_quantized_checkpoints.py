"""AWQ, GPTQ, compressed-tensors, FP8 and ModelOpt folders from tests/checkpoints/make.py."""

import hashlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from test_logits import relative_error, their_logits

CHECKPOINTS = Path(__file__).parents[1] / "checkpoints"
NAMES = sorted(path.parent.name for path in CHECKPOINTS.glob("*/weights.json"))
TOKENS = np.random.default_rng(0).integers(0, 32, 40).tolist()


def recorded(name):
    modules = json.loads((CHECKPOINTS / name / "weights.json").read_text())
    shapes = {f"{module}.weight": (rows, columns) for module, (rows, columns, _) in modules.items()}
    return shapes, {f"{module}.weight": digest for module, (*_, digest) in modules.items()}


def digest_of(values):
    return hashlib.sha256((values + np.float32(0)).tobytes()).hexdigest()


def stored_tensors(name):
    from safetensors.torch import load_file

    return load_file(CHECKPOINTS / name / "model.safetensors")


def copy_of(name, folder, edit_config=None, tensors=None):
    from safetensors.torch import save_file

    shutil.copytree(CHECKPOINTS / name, folder)
    config = json.loads((folder / "config.json").read_text())
    if edit_config:
        edit_config(config)
    (folder / "config.json").write_text(json.dumps(config))
    if tensors:
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.fixture
def run(tokenmill, tmp_path):
    def run(*arguments, status=0):
        environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
        command = [tokenmill, *arguments]
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert result.returncode == status, result.stderr
        return result

    return run


@pytest.mark.parametrize("name", NAMES)
def test_weights_equal_those_of_the_formats_library(name, our_weights):
    shapes, digests = recorded(name)
    exact = our_weights(CHECKPOINTS / name, shapes, "reference")
    assert {tensor: digest_of(values) for tensor, values in exact.items()} == digests
    stored = stored_tensors(name)
    for tensor, packed in our_weights(CHECKPOINTS / name, shapes, "cpu").items():
        if tensor in stored and stored[tensor].is_floating_point():
            # FP8 is held as Q8_0, which is wrong by about 0.0055.
            assert relative_error(exact[tensor], packed) < 0.007
        else:
            assert np.array_equal(exact[tensor], packed)


@pytest.mark.parametrize("name", NAMES)
def test_logits_are_those_that_the_weights_imply(name, our_weights, our_logits, tmp_path):
    import torch

    folder = CHECKPOINTS / name
    plain = {k: v for k, v in stored_tensors(name).items() if k.endswith((".weight", ".bias"))}
    weights = our_weights(folder, recorded(name)[0], "reference")
    plain |= {tensor: torch.tensor(values) for tensor, values in weights.items()}
    implied = copy_of(name, tmp_path / "plain", lambda c: c.pop("quantization_config"), plain)
    expected = their_logits(implied, TOKENS)
    assert relative_error(expected, our_logits(folder, TOKENS, "reference")) < 2e-5
    # Each of five products in a row rounds its inputs to eight bits, by about 0.6%.
    assert relative_error(expected, our_logits(folder, TOKENS)) < 0.03


@pytest.mark.parametrize(("name", "axis"), [("gptq", 1), ("w4a16-asymmetric", 0), ("fp8-block", 0)])
def test_fused_modules_give_the_logits_of_separate_ones(name, axis, our_logits, tmp_path):
    import torch

    tensors = stored_tensors(name)
    for fused, modules in {"qkv": ["q", "k", "v"], "gate_up": ["gate", "up"]}.items():
        first = f".{modules[0]}_proj."
        for key in [key for key in tensors if first in key]:
            parts = [tensors.pop(key.replace(first, f".{module}_proj.")) for module in modules]
            whole = torch.cat(parts, axis) if parts[0].dim() == 2 else parts[0]
            tensors[key.replace(first, f".{fused}_proj.")] = whole
    phi = copy_of(name, tmp_path / "phi", lambda config: config.update(model_type="phi3"), tensors)
    assert np.array_equal(our_logits(phi, TOKENS), our_logits(CHECKPOINTS / name, TOKENS))


def test_the_parts_of_a_module_may_lie_in_different_shards(our_logits, tmp_path):
    from safetensors.torch import save_file

    folder = copy_of("gptq-act-order", tmp_path / "sharded")
    (folder / "model.safetensors").unlink()
    tensors = stored_tensors("gptq-act-order")
    shards = {name: f"{name.rsplit('.')[-1]}.safetensors" for name in tensors}
    for shard in set(shards.values()):
        save_file({k: v for k, v in tensors.items() if shards[k] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    expected = our_logits(CHECKPOINTS / "gptq-act-order", TOKENS)
    assert np.array_equal(our_logits(folder, TOKENS), expected)


@pytest.mark.parametrize(
    ("name", "file", "settings"),
    [
        ("gptq", "quantize_config.json", {"bits": 4, "group_size": 128, "desc_act": False}),
        ("awq", "quant_config.json", {"w_bit": 4, "q_group_size": 64, "version": "GEMM"}),
        ("nvfp4-modelopt", "hf_quant_config.json", {"quantization": {"quant_algo": "NVFP4"}}),
    ],
)
def test_older_tools_keep_their_settings_apart(name, file, settings, our_logits, tmp_path):
    folder = copy_of(name, tmp_path / "old", lambda config: config.pop("quantization_config"))
    (folder / file).write_text(json.dumps(settings))
    assert np.array_equal(our_logits(folder, TOKENS), our_logits(CHECKPOINTS / name, TOKENS))


def test_the_weight_cache_keeps_act_order(run, our_logits, tmp_path, monkeypatch):
    folder = CHECKPOINTS / "gptq-act-order"
    expected = our_logits(folder, TOKENS)
    file = Path(run("build", folder, "-q", "gptq").stdout.split()[-1])
    written = file.stat().st_mtime_ns
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    assert np.array_equal(our_logits(folder, TOKENS), expected)
    assert file.stat().st_mtime_ns == written


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("awq", "awq"),
        ("awq", "awq_marlin"),
        ("gptq", "gptq_marlin"),
        ("w8a8", "compressed-tensors"),
        ("fp8-block", "fp8"),
        ("compressed-fp8-block", "fp8"),
        ("gptq", "int8"),
    ],
)
def test_the_flag_may_name_the_method(run, name, method):
    assert "warning" not in run("build", CHECKPOINTS / name, "-q", method).stderr.lower()


def test_the_flag_may_not_name_another(run, smollm):
    message = run("build", CHECKPOINTS / "w4a16", "-q", "awq", status=2).stderr
    assert "does not match the model's quant_method, compressed-tensors" in message
    assert "was not" in run("build", smollm, "-q", "gptq", status=2).stderr


def planned_bytes(run, model, *flags):
    plan = run("plan", model, "--hardware", "h100", "--json", *flags)
    return json.loads(plan.stdout)["weight_bytes"]


def test_fp8_rounds_a_plain_model_to_eight_bits(run, smollm):
    assert planned_bytes(run, smollm, "-q", "fp8") == planned_bytes(run, smollm, "-q", "int8")


@pytest.mark.parametrize("name", NAMES)
def test_plan_gives_the_size_that_loading_takes(run, name):
    folder = CHECKPOINTS / name
    packed = Path(run("build", folder).stdout.split()[-1]).stat().st_size
    vectors = [v for k, v in stored_tensors(name).items() if re.search(r"norm\.weight|\.bias", k)]
    planned = planned_bytes(run, folder)
    # The file has a header and pads each matrix to 64 bytes.
    assert 64 <= packed - (planned - 4 * sum(len(vector) for vector in vectors)) <= 64 * 10
    if "mixed" not in name:
        assert planned_bytes(run, folder / "config.json") == planned
