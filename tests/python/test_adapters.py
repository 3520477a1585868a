"""LoRA adapters against PEFT, in both formats and on bases of both."""

import copy
import json
import os
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from test_families import IN_GGUF, tiny
from test_logits import TOKENS, mean_kl, relative_error
from tiny_families import CASES, GGUF_PARTS, MULTIMODAL

SHORT = TOKENS[:150]  # Past LongRoPE's short context, and over two steps.
WEIGHTS = "adapter_model.safetensors"
TOLERANCE = 2e-5


def logits_of(model, tokens):
    import torch

    with torch.no_grad():
        return model(input_ids=torch.tensor([tokens]), use_cache=False).logits[0].numpy()


def test_an_adapter_that_peft_trained_gives_its_logits(smollm, our_logits, tmp_path):
    import peft
    import torch
    from tokenizers import Tokenizer
    from transformers import AutoModelForCausalLM

    licence = (Path(__file__).parents[2] / "LICENSE").read_text()
    tokens = Tokenizer.from_file(str(smollm / "tokenizer.json")).encode(licence).ids[:96]
    torch.manual_seed(0)
    model = peft.get_peft_model(
        AutoModelForCausalLM.from_pretrained(smollm, dtype=torch.float32),
        peft.LoraConfig(task_type="CAUSAL_LM", r=16, lora_alpha=32, target_modules="all-linear"),
    )
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-3)
    lesson = torch.tensor([tokens[:24]])
    for _ in range(2):
        model(input_ids=lesson, labels=lesson).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(tmp_path)

    expected = logits_of(model.eval(), tokens)
    divergence = mean_kl(expected, our_logits(smollm, tokens, f"lora={tmp_path}"))
    base, quantized = (
        mean_kl(expected, our_logits(smollm, tokens, "int8", *options))
        for options in ([], [f"lora={tmp_path}"])
    )
    print(f"mean KL divergence {divergence:.2e}; in int8 {quantized:.2e}, and without {base:.2e}")
    assert divergence < 1e-4
    assert quantized < 0.01 < 0.1 < base


def linear_modules(model):
    """All that adapters can change, but for the head."""
    refused = ("lm_head", ".gate", "router", "kv_b_proj")
    refused += ("mixer.out_proj",)  # By PEFT.
    return [
        name
        for name, module in model.named_modules()
        if type(module).__name__ in ("Linear", "Conv1D")
        and not name.endswith(refused)
        and not any(part in name for part in ("vis", "multi_modal", ".experts.", ".router."))
    ]


def save_adapter(case, folder, modules=None, **settings):
    """A random one, of values that need no rounding. Returns the logits that PEFT gives with it."""
    import peft
    import torch

    base = copy.deepcopy(tiny(case).model)
    base.name_or_path = ""
    config = peft.LoraConfig(
        **{"r": 4, "lora_alpha": 6, "fan_in_fan_out": case == "gpt2"} | settings
    )
    # Set late, since PEFT would otherwise rewrite the names in a mixture of experts.
    config.target_modules = set(linear_modules(base) if modules is None else modules)
    model = peft.get_peft_model(base, config).eval()
    torch.manual_seed(1)
    for name, values in model.named_parameters():
        if "lora_" in name:
            values.data.copy_(torch.randn(values.shape).mul(0.08).bfloat16())
    model.save_pretrained(folder)
    expected = logits_of(model, SHORT)
    assert relative_error(expected, tiny(case).logits(SHORT)) > 0.01
    return expected


def bases(case, folder):
    yield tiny(case).save(folder / "base")
    if case in IN_GGUF:
        yield tiny(case).save_gguf(folder / "base.gguf")


def assert_gives(expected, base, adapter, our_logits):
    # Latent attention has no fp32 cache, and rounding sends some tokens to other experts.
    is_latent = base.is_dir() and "kv_lora_rank" in (base / "config.json").read_text()
    for options in [["reference"]] if is_latent else [["reference", "kv-f32"], ["kv-f32"]]:
        actual = our_logits(base, SHORT, f"lora={adapter}", *options, cache=[])
        assert relative_error(expected, actual) < TOLERANCE, (base.name, options)


# These fuse, transpose, permute or rename modules.
QUICK = ["llama3.1", "phi4-mini", "gpt2", "qwen3.5", "granite4", "gemma4-small"]


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, marks=[] if case in QUICK else pytest.mark.slow)
        for case in [*CASES, *MULTIMODAL]
    ],
)
def test_every_family_matches_peft(case, our_logits, tmp_path):
    expected = save_adapter(case, tmp_path / "adapter")
    for base in bases(case, tmp_path):
        assert_gives(expected, base, tmp_path / "adapter", our_logits)


PATTERNS = {
    "rank_pattern": {"q_proj": 19, r"layers\.1\..*down_proj": 1, "^model.layers.0.mlp.up_proj": 2},
    "alpha_pattern": {"0.self_attn.v_proj": 20, "v_proj": 1},
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("case", "modules", "settings"),
    [
        ("mistral", None, PATTERNS),
        ("mistral", None, PATTERNS | {"use_rslora": True}),
        ("mistral", ["embed_tokens", "lm_head"], {}),
        ("phi4-mini", ["lm_head"], {}),
        ("gemma3", ["embed_tokens"], {}),
    ],
)
def test_so_do_its_settings(case, modules, settings, our_logits, tmp_path):
    expected = save_adapter(case, tmp_path / "adapter", modules, **settings)
    for base in bases(case, tmp_path):
        assert_gives(expected, base, tmp_path / "adapter", our_logits)


def gguf_factors(family, tensors):
    (arch,) = [k for k, name in gguf.MODEL_ARCH_NAMES.items() if name == family.architecture]
    names = gguf.get_tensor_name_map(arch, family.config.num_hidden_layers)
    for stored, a in tensors.items():
        module, _, ending = stored.removeprefix("base_model.model.").partition(".lora_")
        if not ending.startswith(("A", "embedding_A")):
            continue
        b, name = tensors[stored.replace("_A", "_B")], f"{module}.weight"
        if "out_proj" in name:
            a = family.as_gguf_stores(name, a)
        else:
            b = family.as_gguf_stores(name, b)
        parts = next((to for end, to in GGUF_PARTS.items() if name.endswith(end)), [])
        places = [f"blk.{name.split('.')[2]}.{part}" for part in parts]
        places = places or [names.get_name(name, try_suffixes=(".weight",))]
        for place, rows in zip(places, np.split(b, len(places)), strict=True):
            yield f"{place}.lora_a", a.T if "embedding" in ending else a
            yield f"{place}.lora_b", rows


def save_as_gguf(case, folder, path, extra=()):
    """As llama.cpp's convert_lora_to_gguf.py would."""
    writer = gguf.GGUFWriter(path, tiny(case).architecture)
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, 6)
    for name, values in [*gguf_factors(tiny(case), load_file(folder / WEIGHTS)), *extra]:
        writer.add_tensor(name, np.ascontiguousarray(values))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def convert_with_llama_cpp(case, folder, path):
    source = os.environ.get("LLAMA_CPP_SOURCE")
    if not source:
        pytest.skip("LLAMA_CPP_SOURCE is not set")
    base = tiny(case).save(folder / "base")
    command = [sys.executable, "convert_lora_to_gguf.py", folder, "--base", base, "--outfile", path]
    subprocess.run([*command, "--outtype", "f32"], cwd=source, check=True)
    return path


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("case", "convert"),
    [(case, save_as_gguf) for case in ("llama3.1", "phi3", "qwen3.5", "granite4")]
    + [
        pytest.param(case, convert_with_llama_cpp, marks=pytest.mark.slow)
        for case in ("llama3.1", "phi3")
    ],
)
def test_so_does_a_gguf_adapter(case, convert, our_logits, tmp_path):
    modules = linear_modules(tiny(case).model)
    modules += ["embed_tokens", "lm_head"] if case == "llama3.1" else []
    expected = save_adapter(case, tmp_path / "adapter", modules)
    adapter = convert(case, tmp_path / "adapter", tmp_path / "adapter.gguf")
    for base in bases(case, tmp_path):
        assert_gives(expected, base, adapter, our_logits)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_quantized_base_takes_an_adapter_with_its_embeddings(our_logits, tmp_path):
    kind = gguf.GGMLQuantizationType.Q4_0
    modules = [*linear_modules(tiny("mistral").model), "embed_tokens"]
    save_adapter("mistral", tmp_path, modules)
    assert any("base_layer" in name for name in load_file(tmp_path / WEIGHTS))
    base = tiny("mistral").save_gguf(tmp_path / "q4.gguf", lambda w: (gguf.quantize(w, kind), kind))
    expected = our_logits(base, SHORT, "reference", f"lora={tmp_path}")
    plain = our_logits(base, SHORT, "reference")
    assert relative_error(expected, plain) > 0.2
    # Inputs are rounded to eight bits, with an adapter as without.
    rounding = relative_error(plain, our_logits(base, SHORT))
    assert relative_error(expected, our_logits(base, SHORT, f"lora={tmp_path}")) < 2 * rounding


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """A base, and an adapter for it."""
    folder = tmp_path_factory.mktemp("plain")
    save_adapter("mistral", folder / "adapter", ["q_proj"])
    return tiny("mistral").save(folder / "base"), folder / "adapter"


def changed(adapter, folder, settings=None, tensors=None):
    config = json.loads((adapter / "adapter_config.json").read_text()) | (settings or {})
    (folder / "adapter_config.json").write_text(json.dumps(config))
    stored = load_file(adapter / WEIGHTS)
    stored |= {f"base_model.model.{name}": values for name, values in (tensors or {}).items()}
    save_file(
        {name: np.float32(v) for name, v in stored.items() if v is not None}, folder / WEIGHTS
    )
    return folder


def refusal(tokenmill, base, adapter):
    command = [tokenmill.with_name("dump_logits"), base, f"lora={adapter}"]
    result = subprocess.run(command, input="1", capture_output=True, text=True, errors="replace")
    assert result.returncode == 1
    return result.stderr


def factors(module, outputs=64, inputs=64, rank=4, value=1.0):
    return {
        f"{module}.lora_A.weight": np.ones((rank, inputs)),
        f"{module}.lora_B.weight": np.full((outputs, rank), value),
    }


QUERY = "model.layers.0.self_attn.q_proj"


@pytest.mark.parametrize(
    ("settings", "tensors", "cause"),
    [
        ({"use_dora": True}, {}, "use_dora (DoRA)"),
        ({"modules_to_save": ["lm_head"]}, {}, "modules_to_save"),
        ({"alora_invocation_tokens": [5]}, {}, "activated LoRA"),
        ({"init_lora_weights": "pissa_niter_4"}, {}, "'pissa_niter_4' changes the base's"),
        ({"peft_type": "IA3"}, {}, "peft_type 'IA3'"),
        ({"task_type": "SEQ_CLS"}, {}, "task_type 'SEQ_CLS'"),
        ({"r": 8}, {}, "has rank 4, but adapter_config.json gives it 8"),
        ({"rank_pattern": {"(": 1}}, {}, "cannot read the pattern"),
        ({}, {f"{QUERY}.lora_B.bias": np.ones(64)}, "q_proj.lora_B.bias"),
        ({}, {f"{QUERY}.lora_B.weight": None}, "is damaged"),
        ({}, {"model.norm.weight": np.ones(64)}, "model.norm.weight' is no LoRA factor"),
        ({}, {"lm_head.weight": np.ones((203, 64))}, "lm_head.weight' differs from the model's"),
        ({}, {"lm_head.weight": np.ones((205, 64))}, "added tokens"),
        ({}, factors(QUERY, 128, value=np.nan), "has the value nan"),
        ({}, factors(QUERY, 96), "for another model: it has 64 inputs and 96 outputs"),
        ({}, factors("model.layers.2.self_attn.q_proj"), "layers.2.self_attn.q_proj.weight' is no"),
        ({}, factors("vision_tower.q_proj"), "'vision_tower.q_proj.weight' is no matrix"),
        ({"rank_pattern": {QUERY: 513}}, factors(QUERY, 128, rank=513), "the most is 512"),
    ],
)
def test_what_would_not_be_applied_is_refused(settings, tensors, cause, plain, tokenmill, tmp_path):
    base, adapter = plain
    assert cause in refusal(tokenmill, base, changed(adapter, tmp_path, settings, tensors))


def test_so_are_experts_and_other_architectures(plain, tokenmill, tmp_path):
    base, adapter = plain
    mixture = tiny("qwen3-moe").save(tmp_path / "mixture")
    router = changed(adapter, tmp_path, tensors=factors("model.layers.0.mlp.gate", 6))
    assert "mlp.gate.weight' is no matrix" in refusal(tokenmill, mixture, router)
    file = save_as_gguf("mistral", adapter, tmp_path / "llama.gguf")
    assert "is 'llama', and the model's is 'qwen3moe'" in refusal(tokenmill, mixture, file)
    norm = [("blk.0.attn_norm.weight", np.ones(64, np.float32))]
    file = save_as_gguf("mistral", adapter, tmp_path / "norm.gguf", norm)
    assert "blk.0.attn_norm.weight" in refusal(tokenmill, base, file)
    experts = [("blk.0.ffn_up_exps.weight.lora_a", np.ones((6, 4, 64), np.float32))]
    file = save_as_gguf("mistral", adapter, tmp_path / "experts.gguf", experts)
    assert "a term for the experts in 'blk.0.ffn_up_exps.weight'" in refusal(tokenmill, base, file)
    assert "has no adapter_config.json" in refusal(tokenmill, base, base)
    assert "serve its base with --lora-modules" in refusal(tokenmill, adapter, adapter)


def test_untrained_factors_of_a_vision_encoder_do_no_harm(plain, our_logits, tmp_path):
    base, adapter = plain
    changed(adapter, tmp_path, tensors=factors("vision_tower.q_proj", value=0.0))
    ours, expected = (our_logits(base, SHORT, f"lora={path}") for path in (tmp_path, adapter))
    assert np.array_equal(ours, expected)
