"""GGUF's types of one to three bits and NVFP4, as random blocks in a tiny model with experts."""

import json
import os
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest

from test_logits import relative_error

# name: (GGUF's number, values in a block, its bytes, where its fp16 scale is, a sound scale)
TYPES = {
    "IQ1_S": (19, 256, 50, 0, 6e-3),
    "IQ1_M": (29, 256, 56, None, 6e-3),
    "IQ2_XXS": (16, 256, 66, 0, 8e-4),
    "IQ2_XS": (17, 256, 74, 0, 8e-4),
    "IQ2_S": (22, 256, 82, 0, 8e-4),
    "IQ3_XXS": (18, 256, 98, 0, 3e-4),
    "IQ3_S": (21, 256, 110, 0, 3e-4),
    "TQ1_0": (34, 256, 54, 52, 5e-2),
    "TQ2_0": (35, 256, 66, 64, 4e-2),
    "Q1_0": (41, 128, 18, 0, 4e-2),
    "Q2_0": (42, 64, 18, 0, 4e-2),
    "NVFP4": (40, 64, 36, None, 1e-4),
}
WIDTH, INNER, EXPERTS, VOCABULARY = 512, 512, 2, 256
LAYER = "model.layers.0"
MATRICES = {
    "token_embd": ("model.embed_tokens", (VOCABULARY, WIDTH)),
    "blk.0.attn_q": (None, (WIDTH, WIDTH)),
    "blk.0.attn_k": (None, (WIDTH, WIDTH)),
    "blk.0.attn_v": (f"{LAYER}.self_attn.v_proj", (WIDTH, WIDTH)),
    "blk.0.attn_output": (f"{LAYER}.self_attn.o_proj", (WIDTH, WIDTH)),
    "blk.0.ffn_gate_exps": (f"{LAYER}.mlp.experts.*.gate_proj", (EXPERTS, INNER, WIDTH)),
    "blk.0.ffn_up_exps": (f"{LAYER}.mlp.experts.*.up_proj", (EXPERTS, INNER, WIDTH)),
    "blk.0.ffn_down_exps": (f"{LAYER}.mlp.experts.*.down_proj", (EXPERTS, WIDTH, INNER)),
}
TOKENS = np.random.default_rng(0).integers(0, VOCABULARY, 9).tolist()


def random_blocks(kind, count, random):
    *_, size, place, scale = TYPES[kind]
    blocks = random.integers(0, 256, (count, size), np.uint8)
    halves = (scale * random.normal(size=(count, 1))).astype(np.float16)
    if place is not None:
        blocks[:, place : place + 2] = halves.view(np.uint8)
    elif kind == "IQ1_M":
        nibbles = halves.view(np.uint16) >> np.array([0, 4, 8, 12]) & 15
        blocks[:, 49::2] = blocks[:, 49::2] & 15 | nibbles << 4
    return blocks


def dequantize(kind, blocks):
    if kind not in ("Q1_0", "Q2_0"):
        return gguf.dequantize(blocks, gguf.GGMLQuantizationType[kind])
    # The released package cannot read these two, so here is their definition.
    bits = np.unpackbits(blocks[:, 2:], axis=1, bitorder="little").astype(np.float32)
    levels = 2 * bits - 1 if kind == "Q1_0" else bits[:, ::2] + 2 * bits[:, 1::2] - 1
    return blocks[:, :2].view(np.float16) * levels


def write_model(path, kind):
    """Returns the weights that keep their order of rows, by the names that layers give them."""
    writer = gguf.GGUFWriter(path, "llama")
    sizes = {"context_length": 64, "embedding_length": WIDTH, "feed_forward_length": INNER}
    sizes |= {"block_count": 1, "attention.head_count": 8}
    sizes |= {"expert_count": EXPERTS, "expert_used_count": EXPERTS}
    for key, size in sizes.items():
        writer.add_uint32(f"llama.{key}", size)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list([f"<0x{byte:02X}>" for byte in range(VOCABULARY)])
    writer.add_token_types([gguf.TokenType.BYTE] * VOCABULARY)
    writer.add_token_scores([0.0] * VOCABULARY)
    for norm in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{norm}.weight", np.ones(WIDTH, np.float32))
    writer.add_tensor("blk.0.ffn_gate_inp.weight", np.zeros((EXPERTS, WIDTH), np.float32))
    random = np.random.default_rng(1)
    number, values, *_, scale = TYPES[kind]
    weights = {}
    for stored, (module, shape) in MATRICES.items():
        blocks = random_blocks(kind, np.prod(shape) // values, random)
        # As a signed array, the writer takes it with the shape and the type's number as given.
        writer.add_tensor(f"{stored}.weight", blocks.view(np.int8), shape, raw_dtype=number)
        matrices = dequantize(kind, blocks).reshape(-1, *shape[-2:])
        if kind == "NVFP4":
            # Powers of two, so that the order of the multiplications does not matter.
            factors = np.exp2(round(np.log2(scale)) + np.arange(len(matrices)), dtype=np.float32)
            writer.add_tensor(f"{stored}.scale", factors)
            writer.add_tensor(f"{stored}.input_scale", 3 * factors)
            matrices = matrices * factors[:, None, None]
        for index, matrix in enumerate(matrices if module else []):
            weights[f"{module}.weight".replace("*", str(index))] = matrix
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return weights


@pytest.fixture(scope="module", params=TYPES)
def model(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "tiny.gguf"
    return path, write_model(path, request.param)


def test_weights_are_those_that_gguf_reads(model, our_weights):
    path, expected = model
    shapes = {name: values.shape for name, values in expected.items()}
    for device in ("cpu", "reference"):
        for name, values in our_weights(path, shapes, device).items():
            assert np.array_equal(values, expected[name]), name


def test_the_kernels_give_the_references_logits(model, our_logits):
    path, _ = model
    logits = our_logits(path, TOKENS)
    # Each of five products in a row rounds its inputs to eight bits, by about 0.6%.
    assert relative_error(our_logits(path, TOKENS, "reference"), logits) < 0.03
    assert np.array_equal(our_logits(path, TOKENS[:1]), logits[:1])


def test_packed_weights_stay_near_the_files_size(
    model, tokenmill, our_logits, tmp_path, monkeypatch
):
    path, _ = model
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    expected = our_logits(path, TOKENS)
    cache = Path(subprocess.check_output([tokenmill, "build", path], text=True).split()[-1])
    written = cache.stat()
    assert written.st_size < 1.25 * path.stat().st_size
    plan = subprocess.check_output([tokenmill, "plan", path, "--hardware", "h100", "--json"])
    assert json.loads(plan)["weight_bytes"] == pytest.approx(written.st_size, rel=0.03)
    assert np.array_equal(our_logits(path, TOKENS), expected)
    assert cache.stat().st_mtime_ns == written.st_mtime_ns


@pytest.mark.parametrize("kind", ["IQ1_M", "IQ3_XXS", "NVFP4"])
def test_two_ranks_agree_with_one(kind, tokenmill, tmp_path):
    path, text = tmp_path / "tiny.gguf", tmp_path / "text"
    write_model(path, kind)
    text.write_text("The quick brown fox jumps over the lazy dog.")
    command = [tokenmill, "eval", path, "--reference", path, "--text", text, "--json"]
    flags = ["--tensor-parallel-size", "2", "--kv-cache-dtype", "f16"]
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    report = json.loads(subprocess.check_output([*command, *flags], env=environment))
    assert report["kl_divergence"] < 1e-4
