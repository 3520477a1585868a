"""Chooses layers as `tokenmill quantize --drop-layers` does, and builds the model without them."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .console import DistillError
from .data import Sample
from .models import PROBE, LanguageModel, agree, maker_of

ENTANGLED = ("hidden_size_per_layer_input", "num_kv_shared_layers")
# The ways in which configurations tell layers apart, besides a list with an entry for each.
INDICES = ("mlp_only_layers", "full_attn_idxs", "attn_layer_indices", "moe_layers")
LEADING_COUNTS = ("first_k_dense_replace", "num_dense_layers", "max_window_layers")
NOT_BY_LAYER = ("architectures", "token_id", "token_ids", "tokens", "_section", "_limit")


def check_prunable(model: LanguageModel, count: int) -> None:
    if count >= len(model.layers):
        raise DistillError(f"--drop-layers must be below the model's {len(model.layers)} layers")
    if any(getattr(model.config, key, None) for key in ENTANGLED):
        raise DistillError(
            "--drop-layers cannot work on layers that have embeddings of their own, or share keys "
            "and values"
        )


@torch.no_grad()
def least_useful(model: LanguageModel, samples: Sequence[Sample], count: int) -> list[int]:
    """The layers whose output is closest in direction to their input."""
    turns = [0.0] * len(model.layers)

    def add(index: int, before: Tensor, after: Tensor) -> None:
        turns[index] += float(
            (1 - torch.cosine_similarity(before.float(), after.float(), -1)).sum()
        )

    with model.watching(add):
        for sample in samples:
            model.final_states(sample.tokens)
    ranked = sorted(range(len(turns)), key=turns.__getitem__)
    # A hybrid keeps a layer of each kind: engines cannot run one without attention.
    kinds = getattr(model.config, "layer_types", None) or [None] * len(turns)
    best = {kinds[layer]: layer for layer in ranked}.values()
    return sorted(sorted(ranked, key=lambda layer: layer in best)[:count])


def _keep_layers(settings: dict[str, Any], kept: Sequence[int], depth: int) -> None:
    for key, value in settings.items():
        if value is None:
            continue
        if key in ("num_hidden_layers", "n_layer", "n_layers", "num_layers"):
            settings[key] = len(kept)
        elif key in INDICES:
            settings[key] = [kept.index(layer) for layer in value if layer in kept]
        elif key in LEADING_COUNTS:
            settings[key] = sum(layer < value for layer in kept)
        elif key == "per_layer_config":
            settings[key] = {kept.index(int(i)): v for i, v in value.items() if int(i) in kept}
        elif key == "hybrid_override_pattern":
            settings[key] = "".join(value[layer] for layer in kept)
        elif isinstance(value, list) and len(value) == depth and not key.endswith(NOT_BY_LAYER):
            settings[key] = [value[layer] for layer in kept]


def _weights_of(model: LanguageModel, kept: Sequence[int]) -> dict[str, Tensor]:
    stack = next(name for name, each in model.module.named_modules() if each is model.layers) + "."
    weights = {}
    for name, values in model.module.state_dict().items():
        if name.startswith(stack):
            layer, _, part = name.removeprefix(stack).partition(".")
            if int(layer) in kept:
                weights[f"{stack}{kept.index(int(layer))}.{part}"] = values
        else:
            weights[name] = values
    return weights


def without_layers(model: LanguageModel, dropped: Sequence[int], trust: bool) -> LanguageModel:
    """A copy in fp32, checked against the whole model with those layers skipped."""
    depth, config = len(model.layers), model.module.config
    kept = [layer for layer in range(depth) if layer not in dropped]
    settings = config.to_dict()
    text = next((key for key, value in vars(config).items() if value is model.config), None)
    _keep_layers(settings[text] if text else settings, kept, depth)
    refusal = f"a {config.model_type} model cannot do without layers {list(dropped)}"
    try:
        module = maker_of(config).from_config(
            type(config).from_dict(settings), dtype=torch.float32, trust_remote_code=trust
        )
        module.load_state_dict(_weights_of(model, kept))
        module.generation_config = copy.deepcopy(model.module.generation_config)
        pruned = LanguageModel(module.to(model.device), model.tokenizer, model.stored)
    except (RuntimeError, ValueError, LookupError) as error:
        raise DistillError(f"{refusal}: {error}") from None
    with model.watching(lambda index, before, _: before if index in dropped else None):
        expected = model.final_states(PROBE)
    if not agree(pruned.final_states(PROBE), expected):
        raise DistillError(f"{refusal}: other layers depend on them, or on their own numbers")
    return pruned
