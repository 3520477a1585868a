"""Writes the tiny quantized checkpoints in this folder with each format's own tool.

Usage: make.py NAME... where a NAME is a recipe below, or the tool's name for all of its recipes.
The tools pin different versions of PyTorch, so each needs an environment of its own:

    gptqmodel 7.7.0 (with torchvision); llmcompressor 0.15.0; transformers 5.21.0;
    nvidia-modelopt 0.49.0;
    compressed-tensors 0.9.4, since later ones no longer write act-order

Beside each checkpoint, weights.json has the shape and SHA-256 of every matrix as the tool's own
library dequantizes it, in fp32.
"""

import hashlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

Settings = dict[str, Any]
Weights = dict[str, torch.Tensor]

VOCABULARY = 32
DOWN = "model.layers.0.mlp.down_proj"
ACT_ORDER = {"desc_act": True, "act_group_aware": False}


def scheme(bits: int, strategy: str, **more: Any) -> Settings:
    return {"targets": ["Linear"], "weights": {"num_bits": bits, "strategy": strategy, **more}}


def fp8(strategy: str, **more: Any) -> Settings:
    activations = {"num_bits": 8, "type": "float", "strategy": "token", "dynamic": True}
    return scheme(8, strategy, type="float", **more) | {"input_activations": activations}


def int8(strategy: str, **more: Any) -> Settings:
    activations = {"num_bits": 8, "strategy": "token", "dynamic": True}
    return scheme(8, strategy, **more) | {"input_activations": activations}


# name: (tool, what differs from the usual tiny model, the tool's settings)
RECIPES: dict[str, tuple[str, Settings, Settings]] = {
    "awq": (
        "gptqmodel",
        {"model_type": "qwen2", "hidden_size": 64},
        {"method": "awq", "format": "gemm", "group_size": 64, "sym": False},
    ),
    "gptq": ("gptqmodel", {"intermediate_size": 256}, {"group_size": 128}),
    "gptq-act-order": (
        "gptqmodel",
        {"hidden_size": 64, "intermediate_size": 96},
        {"group_size": 32, "sym": False, **ACT_ORDER},
    ),
    "gptq-v2-short-group": (
        "gptqmodel",
        {"intermediate_size": 160, "dtype": "bfloat16"},
        {"format": "gptq_v2", "group_size": 64, "sym": False, **ACT_ORDER},
    ),
    "gptq-8-bit": (
        "gptqmodel",
        {},
        {"bits": 8, "group_size": -1, "sym": False, "act_group_aware": False},
    ),
    "gptq-mixed": (
        "gptqmodel",
        {},
        {
            "bits": 3,
            "group_size": 32,
            "sym": False,
            "dynamic": {
                r"-:.*\.k_proj": {},
                r".*\.up_proj": {"bits": 2},
                r".*\.o_proj": {"bits": 2, "sym": True},
                r".*\.down_proj": {"bits": 8, "group_size": 64, "sym": True},
            },
        },
    ),
    "w4a16": (
        "llmcompressor",
        {"model_type": "qwen3", "dtype": "bfloat16", "hidden_size": 64},
        {
            "config_groups": {"all": scheme(4, "group", group_size=64)},
            "ignore": ["lm_head", "re:.*k_proj"],
        },
    ),
    "w4a16-asymmetric": (
        "llmcompressor",
        {"dtype": "float32", "tie_word_embeddings": False, "vocab_size": 37},
        {"config_groups": {"all": scheme(4, "group", group_size=32, symmetric=False)}},
    ),
    "w8a8": (
        "llmcompressor",
        {"dtype": "bfloat16"},
        {"scheme": "W8A8", "targets": "Linear", "ignore": ["lm_head"]},
    ),
    "compressed-mixed": (
        "llmcompressor",
        {"dtype": "bfloat16", "tie_word_embeddings": False},
        {
            "config_groups": {
                name: group | {"targets": [f"re:.*{name}"]}
                for name, group in {
                    "embed_tokens": scheme(4, "channel"),
                    "q_proj": fp8("tensor"),
                    "k_proj": fp8("channel"),
                    "v_proj": int8("channel", symmetric=False),
                    "o_proj": int8("tensor"),
                    "gate_proj": scheme(3, "channel", symmetric=False),
                    "up_proj": scheme(6, "channel"),
                    "down_proj": scheme(8, "group", group_size=32, symmetric=False),
                }.items()
            }
        },
    ),
    "compressed-fp8-block": (
        "llmcompressor",
        {"dtype": "bfloat16", "intermediate_size": 160},
        {
            "config_groups": {"all": fp8("block", block_structure=[128, 128])},
            "ignore": ["lm_head"],
        },
    ),
    "nvfp4-compressed": (
        "llmcompressor",
        {"dtype": "bfloat16", "hidden_size": 64},
        {"scheme": "NVFP4A16", "targets": "Linear", "ignore": ["lm_head"]},
    ),
    "nvfp4-modelopt": ("modelopt", {"dtype": "bfloat16", "hidden_size": 64}, {}),
    "w4a16-act-order": (
        "compressed-tensors",
        {"dtype": "bfloat16", "hidden_size": 64, "intermediate_size": 96},
        scheme(4, "group", group_size=32, actorder="group"),
    ),
    "fp8-block": ("transformers", {"dtype": "bfloat16"}, {"weight_block_size": (16, 32)}),
    "fp8-tensor": ("transformers", {"dtype": "bfloat16"}, {"weight_block_size": None}),
}


def save_source(folder: Path, differences: Settings) -> None:
    sizes: Settings = {
        "model_type": "llama",
        "dtype": "float16",
        "vocab_size": VOCABULARY,
        "hidden_size": 32,
        "intermediate_size": 128,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "max_position_embeddings": 128,
        "tie_word_embeddings": True,
    } | differences
    config = AutoConfig.for_model(**sizes, head_dim=sizes["hidden_size"] // 2)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config)
    for name, values in model.named_parameters():
        spread = values.shape[-1] ** -0.5 if values.dim() == 2 else 0.2
        values.data.normal_(1.0 if "norm" in name else 0.0, spread)
    # A row with no negative weight has the zero point 0, which GPTQ v1 stores as -1. A tiny row's
    # scale is too small for fp16.
    down = model.get_submodule(DOWN).weight.data
    down[3].abs_()
    down[5] *= 1e-6 if sizes["dtype"] != "float16" else 1
    model.save_pretrained(folder)
    words = models.WordLevel({str(i): i for i in range(VOCABULARY)}, unk_token="0")
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(words), pad_token="0")
    tokenizer.save_pretrained(folder)


def save_quantized(source: Path, target: Path, tensors: Weights, quantization: Settings) -> None:
    target.mkdir()
    config = json.loads((source / "config.json").read_text())
    (target / "config.json").write_text(json.dumps(config | {"quantization_config": quantization}))
    save_file(tensors, target / "model.safetensors", {"format": "pt"})


def with_gptqmodel(source: Path, target: Path, settings: Settings) -> Weights:
    from gptqmodel import BACKEND, GPTQModel, QuantizeConfig
    from gptqmodel.quantization.awq.utils.packing_utils import dequantize_gemm

    is_awq = settings.get("method") == "awq"
    backend = BACKEND.AWQ_TORCH if is_awq else BACKEND.GPTQ_TORCH
    config = QuantizeConfig(**settings, device="cpu", offload_to_disk=False)
    dtype = AutoConfig.from_pretrained(source).dtype
    model = GPTQModel.load(str(source), config, dtype=dtype)
    texts = torch.randint(1, VOCABULARY, (8, 1, 64))
    samples = [{"input_ids": ids, "attention_mask": torch.ones_like(ids)} for ids in texts]
    model.quantize(samples, backend=backend)
    model.save(str(target))

    weights = {}
    # The scales are stored as fp16, and any other dtype would round them.
    loaded = GPTQModel.load(str(target), backend=backend, device="cpu", dtype=torch.float16)
    for name, module in loaded.model.named_modules():
        if not hasattr(module, "qweight"):
            continue
        module.scales = module.scales.float()
        if is_awq:
            parts = (module.qweight, module.qzeros, module.scales, module.bits, module.group_size)
            weights[name] = dequantize_gemm(*parts).T
        else:
            weights[name] = module.dequantize_weight().T
    return weights


def with_llmcompressor(source: Path, target: Path, settings: Settings) -> Weights:
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
    from compressed_tensors.quantization import dequantize
    from llmcompressor import oneshot
    from llmcompressor.modifiers.quantization import QuantizationModifier

    model = AutoModelForCausalLM.from_pretrained(source)
    shapes = {name.removesuffix(".weight"): each.shape for name, each in model.named_parameters()}
    oneshot(model=model, recipe=QuantizationModifier(**settings))
    model.save_pretrained(target, save_compressed=True)

    stored = load_file(target / "model.safetensors")
    weights = {}
    for name, module in model.named_modules():
        used = getattr(module, "quantization_scheme", None)
        if used is None:
            continue
        parts = {k.removeprefix(name + "."): v for k, v in stored.items() if k.startswith(name)}
        parts["weight_scale"] = parts["weight_scale"].float()
        if "weight_global_scale" in parts:  # Its compressor would do the same in BF16.
            codes = unpack_fp4_from_uint8(parts["weight_packed"], *shapes[name], torch.float32)
            whole = parts["weight_global_scale"]
            weights[name] = dequantize(
                codes, parts["weight_scale"], args=used.weights, global_scale=whole
            )
            continue
        compressor = BaseCompressor.get_value_from_registry(used.format)
        weights[name] = compressor.decompress(parts, used)["weight"]
    return weights


def with_compressed_tensors(source: Path, target: Path, settings: Settings) -> Weights:
    """Plain rounding in a random order, where llmcompressor would have calibrated both."""
    from compressed_tensors import PackedQuantizationCompressor, QuantizationConfig

    quantization = QuantizationConfig(
        config_groups={"all": settings}, format="pack-quantized", ignore=["lm_head"]
    )
    arguments = quantization.config_groups["all"].weights
    compressor = PackedQuantizationCompressor()
    stored = load_file(source / "model.safetensors")
    weights = {}
    for name in [name for name in stored if name.endswith("_proj.weight")]:
        values = stored.pop(name)
        groups = torch.randperm(values.shape[1], dtype=torch.int32) // arguments.group_size
        grouped = values[:, groups.argsort()].reshape(len(values), -1, arguments.group_size)
        scales = grouped.abs().amax(-1) / 7.5
        parts = compressor.compress_weight(values, scales, arguments, g_idx=groups)
        parts |= {"weight_scale": scales, "weight_g_idx": groups}
        module = name.removesuffix(".weight")
        stored |= {f"{module}.{part}": tensor for part, tensor in parts.items()}
        parts["weight_scale"] = scales.float()
        weights[module] = compressor.decompress_weight(parts, arguments)
    save_quantized(source, target, stored, quantization.model_dump(mode="json"))
    return weights


def with_modelopt(source: Path, target: Path, settings: Settings) -> Weights:
    import modelopt.torch.quantization as mtq
    from modelopt.torch.export import export_hf_checkpoint
    from modelopt.torch.quantization.qtensor import NVFP4QTensor

    model = AutoModelForCausalLM.from_pretrained(source)
    texts = torch.randint(1, VOCABULARY, (8, 64))
    mtq.quantize(model, mtq.NVFP4_DEFAULT_CFG | settings, lambda calibrated: calibrated(texts))
    export_hf_checkpoint(model, export_dir=target)

    stored = load_file(target / "model.safetensors")
    weights = {}
    for name in [key.removesuffix(".weight_scale_2") for key in stored if key.endswith("_2")]:
        codes = stored[f"{name}.weight"]
        shape = torch.Size((len(codes), 2 * codes.shape[1]))
        weights[name] = NVFP4QTensor(shape, torch.float32, codes).dequantize(
            scale=stored[f"{name}.weight_scale"],
            double_scale=stored[f"{name}.weight_scale_2"],
            block_sizes={-1: 16},
        )
    return weights


def with_transformers(source: Path, target: Path, settings: Settings) -> Weights:
    """Its loader quantizes on a GPU only, so this calls the conversions that it would."""
    from types import SimpleNamespace

    from transformers import FineGrainedFP8Config
    from transformers.integrations.finegrained_fp8 import Fp8Quantize

    quantization = FineGrainedFP8Config(**settings)
    quantize = Fp8Quantize(SimpleNamespace(quantization_config=quantization))
    stored = load_file(source / "model.safetensors")
    names = [name for name in stored if name.endswith("_proj.weight")]
    stored |= quantize.convert({name: stored[name] for name in names})
    save_quantized(source, target, stored, quantization.to_dict())

    loaded = AutoModelForCausalLM.from_pretrained(target, dtype=torch.float32).state_dict()
    return {name.removesuffix(".weight"): loaded[name] for name in names}


TOOLS: dict[str, Callable[[Path, Path, Settings], Weights]] = {
    "gptqmodel": with_gptqmodel,
    "llmcompressor": with_llmcompressor,
    "compressed-tensors": with_compressed_tensors,
    "modelopt": with_modelopt,
    "transformers": with_transformers,
}


def describe(values: torch.Tensor) -> list[int | str]:
    assert values.dtype == torch.float32
    # Adding zero makes negative zeros positive.
    data = (values.detach() + 0.0).contiguous().numpy().tobytes()
    return [*values.shape, hashlib.sha256(data).hexdigest()]


def make(name: str, folder: Path) -> None:
    tool, differences, settings = RECIPES[name]
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)  # The tools leave logs.
        source, target = Path(scratch, "source"), Path(scratch, "target")
        save_source(source, differences)
        weights = TOOLS[tool](source, target, settings)
        folder.mkdir(exist_ok=True)
        shutil.copyfile(target / "model.safetensors", folder / "model.safetensors")
        config = json.loads((target / "config.json").read_text())
        os.chdir(folder)
    config["quantization_config"].pop("meta", None)  # Notes on how the tool ran.
    (folder / "config.json").write_text(json.dumps(config) + "\n")
    lines = [f' "{module}": {json.dumps(describe(weights[module]))}' for module in sorted(weights)]
    (folder / "weights.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    for recipe, (maker, *_) in RECIPES.items():
        if recipe in sys.argv[1:] or maker in sys.argv[1:]:
            make(recipe, here / recipe)
