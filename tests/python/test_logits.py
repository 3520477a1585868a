"""Logits against transformers and against gguf's own dequantization."""

import json
import shutil
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN_ROPE = {
    "rope_type": "yarn",
    "rope_theta": 10000.0,
    "factor": 4.0,
    "original_max_position_embeddings": 128,
}
FAMILIES = {
    "llama2": ("llama", "float16", {"num_key_value_heads": 4}),
    "llama3": ("llama", "bfloat16", {}),
    "llama3.1": ("llama", "float32", {"rope_parameters": LLAMA3_ROPE}),
    "llama3.2": (
        "llama",
        "bfloat16",
        {"rope_parameters": LLAMA3_ROPE, "tie_word_embeddings": True},
    ),
    "llama-biases": (
        "llama",
        "float32",
        {"attention_bias": True, "mlp_bias": True, "head_dim": 20},
    ),
    "mistral": ("mistral", "bfloat16", {"sliding_window": 40}),
    "qwen2": ("qwen2", "bfloat16", {}),
    "qwen2.5-yarn": ("qwen2", "float32", {"rope_parameters": YARN_ROPE}),
    "qwen3": ("qwen3", "bfloat16", {"head_dim": 32, "tie_word_embeddings": True}),
}
VOCABULARY = 203
TOKENS = np.random.default_rng(0).integers(0, VOCABULARY, 300).tolist()


def their_logits(folder, tokens):
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].numpy()


def mean_kl(expected, actual):
    import torch

    def row_kl(p, q):
        p, q = (torch.tensor(row, dtype=torch.float64).log_softmax(-1) for row in (p, q))
        return float((p.exp() * (p - q)).sum())

    return np.mean([row_kl(p, q) for p, q in zip(expected, actual, strict=True)])


def relative_error(expected, actual):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def median_error(expected, actual):
    """Of the rows, since a small error sends a few of them to another expert."""
    return np.median(list(map(relative_error, expected, actual)))


def randomize(model):
    """The usual start, with zero biases, unit norms and flat attention, hides most mistakes."""
    import torch

    torch.manual_seed(0)
    for name, values in model.named_parameters():
        is_scale = ("norm" in name or "ln_" in name) and not name.endswith("bias")
        spread = values.shape[-1] ** -0.5 if values.dim() >= 2 else 0.2
        values.data.normal_(1.0 if is_scale else 0.0, spread)


def save_tiny_model(folder, family, **sizes):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    architecture, dtype, settings = FAMILIES[family]
    defaults = {
        "vocab_size": VOCABULARY,
        "hidden_size": 64,
        "intermediate_size": 104,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 512,
    }
    config = AutoConfig.for_model(
        architecture, **json.loads(json.dumps(defaults | settings | sizes))
    )
    model = AutoModelForCausalLM.from_config(config)
    randomize(model)
    model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size="100KB")


@pytest.mark.parametrize("family", FAMILIES)
def test_a_tiny_checkpoint_matches_transformers(family, our_logits, tmp_path):
    save_tiny_model(tmp_path, family)
    expected = their_logits(tmp_path, TOKENS)
    assert relative_error(expected, our_logits(tmp_path, TOKENS, "reference")) < 2e-5
    # Keys and values are rounded to fp16.
    assert relative_error(expected, our_logits(tmp_path, TOKENS)) < 1e-3


def test_a_real_model_matches_transformers(smollm, our_logits):
    from tokenizers import Tokenizer

    licence = (Path(__file__).parents[2] / "LICENSE").read_text()
    tokens = Tokenizer.from_file(str(smollm / "tokenizer.json")).encode(licence).ids[:2000]
    assert len(tokens) == 2000
    expected = their_logits(smollm, tokens)
    divergence = mean_kl(expected, our_logits(smollm, tokens))
    print(f"mean KL divergence {divergence:.2e}")
    assert divergence < 1e-4
    assert mean_kl(expected[:256], our_logits(smollm, tokens[:256], "int8", "kv-int8")) < 0.01


def interleave_heads(rows, heads):
    """The order in which GGUF keeps Llama's queries and keys."""
    return rows.reshape(heads, 2, -1, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)


def separate_heads(rows, heads):
    return rows.reshape(heads, -1, 2, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)


class TinyGguf:
    """One tiny model as a folder and as GGUF, wide enough for every block size."""

    def __init__(self, folder, family):
        from safetensors.torch import load_file

        save_tiny_model(folder, family, hidden_size=256, intermediate_size=512)
        self.folder = folder
        self.config = json.loads((folder / "config.json").read_text())
        self.architecture = self.config["model_type"]
        self.weights = {}
        for file in folder.glob("*.safetensors"):
            self.weights |= {name: value.float().numpy() for name, value in load_file(file).items()}
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[self.architecture.upper()], 2)
        self.names = {n: names.get_name(n, try_suffixes=(".weight", ".bias")) for n in self.weights}

    def reorder(self, name, rows, order):
        heads = {"q_proj": 4, "k_proj": 2}.get(name.split(".")[-2])
        return order(rows, heads) if heads and self.architecture == "llama" else rows

    def write(self, path, encode, **options):
        writer = gguf.GGUFWriter(path, self.architecture, **options)
        head_dim = self.config.get("head_dim", 64)
        writer.add_context_length(512)
        writer.add_embedding_length(256)
        writer.add_feed_forward_length(512)
        writer.add_block_count(2)
        writer.add_head_count(4)
        writer.add_head_count_kv(2)
        writer.add_key_length(head_dim)
        writer.add_value_length(head_dim)
        writer.add_rope_freq_base(self.config["rope_parameters"]["rope_theta"])
        writer.add_layer_norm_rms_eps(self.config["rms_norm_eps"])
        writer.add_vocab_size(VOCABULARY)
        for name, values in self.weights.items():
            rows = self.reorder(name, values, interleave_heads)
            data, kind = encode(rows) if rows.ndim == 2 else (rows, None)
            writer.add_tensor(self.names[name], data, raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()

    def weights_in(self, path):
        """As gguf reads them from the file."""
        stored = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
        weights = {}
        for name, original in self.weights.items():
            tensor = stored[self.names[name]]
            values = gguf.dequantize(tensor.data, tensor.tensor_type).reshape(original.shape)
            weights[name] = np.array(self.reorder(name, values, separate_heads), np.float32)
        return weights

    def implied_logits(self, path):
        """What transformers gives with those weights."""
        from safetensors.numpy import save_file

        folder = path.with_suffix("")
        folder.mkdir()
        shutil.copy(self.folder / "config.json", folder)
        save_file(self.weights_in(path), folder / "model.safetensors", {"format": "pt"})
        return their_logits(folder, TOKENS)


# gguf reads these types but cannot write them. They get random bits, with fp16 fields of a sound
# size at this place in a block.
UNWRITABLE = {
    "Q2_K": (80, [4e-3, 6e-3]),
    "Q3_K": (108, [1.4e-3]),
    "Q4_K": (0, [2e-4, 1.5e-3]),
    "Q5_K": (0, [1e-4, 1.55e-3]),
    "Q6_K": (208, [4e-5]),
    "IQ4_NL": (0, [8e-4]),
    "IQ4_XS": (0, [4e-5]),
}
QUANTIZED = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "MXFP4", *UNWRITABLE]


def encoder(kind):
    def encode(rows):
        if kind.name not in UNWRITABLE:
            return gguf.quantize(rows, kind), kind
        values, size = gguf.GGML_QUANT_SIZES[kind]
        random = np.random.default_rng(rows.view(np.uint32)[0, 0])
        blocks = random.integers(0, 256, (rows.size // values, size), np.uint8)
        place, halves = UNWRITABLE[kind.name]
        blocks[:, place : place + 2 * len(halves)] = np.array(halves, np.float16).view(np.uint8)
        return blocks.reshape(len(rows), -1), kind

    return encode


def assert_has_the_weights_that_gguf_reads(model, path, our_weights):
    expected = {name: values for name, values in model.weights_in(path).items() if values.ndim == 2}
    shapes = {name: values.shape for name, values in expected.items()}
    for device in ("cpu", "reference"):
        for name, values in our_weights(path, shapes, device).items():
            assert np.array_equal(values, expected[name]), name


def assert_gives_implied_logits(model, path, our_logits):
    expected = model.implied_logits(path)
    assert relative_error(expected, our_logits(path, TOKENS, "reference")) < 2e-5
    # Each of nine products in a row rounds its inputs to eight bits, by about 0.6%.
    assert relative_error(expected, our_logits(path, TOKENS)) < 0.03


@pytest.mark.parametrize(
    ("family", "kind"),
    [
        *[("llama3", kind) for kind in ("F32", "F16", "BF16", *QUANTIZED)],
        ("llama-biases", "F16"),
        ("qwen2", "Q8_0"),
        ("qwen3", "Q4_0"),
    ],
)
def test_a_gguf_gives_the_logits_its_weights_imply(family, kind, our_logits, our_weights, tmp_path):
    model = TinyGguf(tmp_path / "model", family)
    model.write(tmp_path / "tiny.gguf", encoder(gguf.GGMLQuantizationType[kind]))
    assert_has_the_weights_that_gguf_reads(model, tmp_path / "tiny.gguf", our_weights)
    assert_gives_implied_logits(model, tmp_path / "tiny.gguf", our_logits)


@pytest.mark.skipif(not shutil.which("llama-quantize"), reason="llama-quantize is not on the PATH")
@pytest.mark.parametrize("kind", [kind for kind in QUANTIZED if kind != "MXFP4"])
def test_so_does_one_that_llama_cpp_wrote(kind, our_logits, our_weights, tmp_path):
    model = TinyGguf(tmp_path / "model", "llama3")
    model.write(tmp_path / "source.gguf", encoder(gguf.GGMLQuantizationType.F32))
    command = ["llama-quantize", tmp_path / "source.gguf", tmp_path / "tiny.gguf", kind]
    subprocess.run(command, check=True, capture_output=True)
    assert_has_the_weights_that_gguf_reads(model, tmp_path / "tiny.gguf", our_weights)
    assert_gives_implied_logits(model, tmp_path / "tiny.gguf", our_logits)


@pytest.mark.parametrize("splitter", ["gguf", "llama-gguf-split"])
def test_a_split_gguf_gives_the_logits_of_the_whole(splitter, our_logits, tmp_path):
    model = TinyGguf(tmp_path / "model", "llama3")
    encode = encoder(gguf.GGMLQuantizationType.Q8_0)
    model.write(tmp_path / "whole.gguf", encode)
    if splitter == "gguf":
        model.write(tmp_path / "part.gguf", encode, split_max_tensors=8, small_first_shard=True)
    elif shutil.which(splitter):
        files = [tmp_path / "whole.gguf", tmp_path / "part"]
        subprocess.run([splitter, "--split-max-tensors", "8", *files], check=True)
    else:
        pytest.skip(f"{splitter} is not on the PATH")
    first, *others = sorted(tmp_path.glob("part-*"))
    assert len(others) > 1
    assert np.array_equal(our_logits(first, TOKENS), our_logits(tmp_path / "whole.gguf", TOKENS))
