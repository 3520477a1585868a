"""A head as a folder in the `speculators` format."""

import json
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from .eagle3 import EPSILON, ROPE_THETA, Head, Shape
from .models import LanguageModel
from .run import replacing, write_json

SPECULATORS_VERSION = "0.9.0"
SIZES = {
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "kv_heads": "num_key_value_heads",
    "head_dim": "head_dim",
    "inner": "intermediate_size",
}


def save_head(head: Head, folder: Path, target: LanguageModel, name: str, length: int) -> None:
    vocabulary, tokens = head.embed_tokens.num_embeddings, head.tokens.cpu()
    tensors = {key: value.to("cpu", torch.bfloat16) for key, value in head.state_dict().items()}
    if len(tokens) < vocabulary:
        tensors["d2t"] = tokens - torch.arange(len(tokens))  # Offsets, not ids.
        tensors["t2d"] = torch.zeros(vocabulary, dtype=torch.bool).index_fill(0, tokens, True)
    with replacing(folder / "model.safetensors") as partial:
        save_file(tensors, partial, {"format": "pt"})
    layer = {key: getattr(head.shape, size) for size, key in SIZES.items()} | {
        "model_type": "llama",
        "num_hidden_layers": 1,
        "vocab_size": vocabulary,
        "hidden_act": "silu",
        "attention_bias": False,
        "mlp_bias": False,
        "rms_norm_eps": EPSILON,
        "rope_parameters": {"rope_type": "default", "rope_theta": ROPE_THETA},
        "max_position_embeddings": target.context,
        "tie_word_embeddings": False,
    }
    config = {
        "architectures": ["Eagle3DraftModel"],
        "speculators_model_type": "eagle3",
        "speculators_version": SPECULATORS_VERSION,
        "speculators_config": {
            "algorithm": "eagle3",
            "default_proposal_method": "greedy",
            "proposal_methods": [{"proposal_type": "greedy", "speculative_tokens": length}],
            "verifier": {"name_or_path": name, "architectures": [type(target.module).__name__]},
        },
        "transformer_layer_config": layer,
        "draft_vocab_size": len(tokens),
        "eagle_aux_hidden_state_layer_ids": head.shape.layers,
        # vLLM and speculators have opposite defaults for this.
        "norm_before_residual": True,
        "tie_word_embeddings": False,
        "dtype": "bfloat16",
    }
    write_json(folder / "config.json", config)


def load_head(folder: Path, device: torch.device) -> Head:
    """Reads what `save_head` wrote, not every head in the format."""
    config = json.loads((folder / "config.json").read_bytes())
    sizes = {size: config["transformer_layer_config"][key] for size, key in SIZES.items()}
    shape = Shape(**sizes, layers=tuple(config["eagle_aux_hidden_state_layer_ids"]))
    tensors = load_file(folder / "model.safetensors")
    tensors.pop("t2d", None)
    tokens = torch.arange(config["draft_vocab_size"]) + tensors.pop("d2t", 0)
    head = Head(shape, tensors["embed_tokens.weight"], tensors["lm_head.weight"], tokens.to(device))
    head.load_state_dict(tensors)
    return head.to(device).requires_grad_(False)
