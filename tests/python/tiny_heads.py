"""Tiny random draft heads, and their logits by transformers and the `speculators` library.

Each gives `logits(tokens, known, depth)`: the guess that follows the first `known` tokens and
`depth` more, which stand for a draft.
"""

import json
import re

import torch
from safetensors.torch import load_file, save_file

from test_logits import VOCABULARY, randomize
from tiny_families import TinyFamily

ONE_BLOCK = {
    "qwen": {"num_hidden_layers": 1, "layer_types": ["full_attention"]},
    "deep": {"num_hidden_layers": 1, "first_k_dense_replace": 0},
    "glm-": {"num_hidden_layers": 1, "mlp_layer_types": ["sparse"]},
    "nemo": {"num_hidden_layers": 2, "hybrid_override_pattern": "*E"},
}


def hidden_states(target, tokens):
    """As vLLM hands them to a head: the residual before each layer, and after the last."""
    decoder, seen = target.model.get_decoder(), []
    final_norm = getattr(decoder, "norm", None) or decoder.norm_f
    hook = final_norm.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    output = decoder(input_ids=torch.tensor([tokens]), output_hidden_states=True, use_cache=False)
    hook.remove()
    return [*output.hidden_states[:-1], seen[0]], output.last_hidden_state


class TinyMtp:
    """transformers' MtpLayer, around the layers and the final norm of a second tiny model."""

    def __init__(self, case):
        from transformers.modeling_layers import MtpLayer

        self.kind = case[:4]
        self.target = TinyFamily(case)
        self.block = TinyFamily(case, **ONE_BLOCK[self.kind])
        for values in self.block.model.parameters():  # Both were drawn with one seed.
            values.data = values.data.flip(0)
        decoder = self.block.model.get_decoder()
        norm = type(getattr(decoder, "norm", None) or decoder.norm_f)

        class Layers(torch.nn.Module):
            def __init__(self, *_):
                super().__init__()

            def forward(self, rows, **_):
                return decoder(inputs_embeds=rows, use_cache=False).last_hidden_state

        config = self.block.config
        config.rms_norm_eps = getattr(config, "rms_norm_eps", None) or config.layer_norm_epsilon
        self.layer = MtpLayer(config, Layers, norm, 0, use_post_norm=False)
        randomize(self.layer)

    def stored_name(self, name):
        """None for what the layer shares with the model."""
        last = self.target.config.num_hidden_layers
        name = re.sub(r"^(model\.language_model|model|backbone)\.", "", name)
        if name.startswith(("embed", "lm_head", "visual")):
            return None
        module, rest = name.split(".", 1)
        if self.kind == "qwen":
            own = {"enorm": "pre_fc_norm_embedding", "hnorm": "pre_fc_norm_hidden", "eh_proj": "fc"}
            return f"mtp.{own.get(module, module)}.{rest}"
        if self.kind == "nemo":
            place = {"layers": "layers", "norm_f": "layers.1.final_layernorm"}
            return f"mtp.{place.get(module, f'layers.0.{module}')}.{rest}"
        if module == "layers":
            return f"model.layers.{last}.{rest.removeprefix('0.')}"
        return f"model.layers.{last}.{'shared_head.' * (module == 'norm')}{name}"

    def save(self, folder):
        """As the models are published."""
        self.target.save(folder / "model")
        own = load_file(self.block.save(folder / "block") / "model.safetensors")
        tensors = load_file(folder / "model/model.safetensors")
        for name, values in (own | self.layer.state_dict()).items():
            if stored := self.stored_name(name):
                tensors[stored] = values
        save_file(tensors, folder / "model/model.safetensors", {"format": "pt"})
        config = json.loads((folder / "model/config.json").read_text())
        key = "mtp_num_hidden_layers" if self.kind == "qwen" else "num_nextn_predict_layers"
        config.get("text_config", config)[key] = 1
        (folder / "model/config.json").write_text(json.dumps(config))
        return folder / "model"

    @torch.no_grad()
    def logits(self, tokens, known, depth):
        states = hidden_states(self.target, tokens[: known - 1])[1]
        embeddings = self.target.model.get_input_embeddings()(torch.tensor([tokens[1:]]))
        for _ in range(depth + 1):
            output = self.layer(embeddings[:, : states.shape[1]], states, None, None, None, None)
            states = torch.cat([states, output[:, -1:]], 1)
        return self.target.model.lm_head(states[0, -1]).numpy()


class TinySpeculator:
    def __init__(self, target, kind, layer=None, **settings):
        import transformers
        from speculators import SpeculatorsConfig, VerifierConfig, models
        from speculators.proposals import GreedyTokenProposalConfig

        layer = {"model_type": "llama", "num_hidden_layers": 1} | (layer or {})
        sizes = {"hidden_size": 64, "intermediate_size": 96, "head_dim": 32}
        heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "pad_token_id": None}
        layer_config = transformers.AutoConfig.for_model(
            vocab_size=VOCABULARY, attn_implementation="eager", **sizes, **heads, **layer
        )
        name = {"eagle3": "Eagle3", "dflash": "DFlash"}[kind]
        config = getattr(models, f"{name}SpeculatorConfig")(
            transformer_layer_config=layer_config,
            speculators_config=SpeculatorsConfig(
                algorithm=kind,
                proposal_methods=[GreedyTokenProposalConfig(speculative_tokens=3)],
                default_proposal_method="greedy",
                verifier=VerifierConfig(name_or_path=None, architectures=[]),
            ),
            **{"draft_vocab_size": VOCABULARY} | settings,
        )
        self.target, self.kind = target, kind
        self.head = getattr(models, f"{name}DraftModel")(config).eval()
        randomize(self.head)
        if not settings.get("embed_requires_grad"):
            self.head.embed_tokens.weight.data = target.model.get_input_embeddings().weight.clone()
        self.tokens = torch.randperm(VOCABULARY)[: config.draft_vocab_size].sort().values
        if self.head.use_draft_vocab:
            is_kept = torch.isin(torch.arange(VOCABULARY), self.tokens)
            self.head.load_vocab_mappings(is_kept, self.tokens - torch.arange(len(self.tokens)))
        elif kind == "dflash":
            self.head.lm_head.weight.data = target.model.lm_head.weight.clone()

    def save(self, folder):
        self.head.save_pretrained(folder)
        return folder

    @torch.no_grad()
    def logits(self, tokens, known, depth):
        last = self.target.config.num_hidden_layers
        every = hidden_states(self.target, tokens)[0]
        layers = self.head.target_layer_ids or [2, last // 2, last - 3]
        states = torch.cat([every[layer] for layer in layers], -1)
        guess = self.eagle3 if self.kind == "eagle3" else self.dflash
        spread = torch.full([VOCABULARY], -torch.inf)
        with torch.compiler.set_stance("force_eager"):
            spread[self.tokens] = guess(states, torch.tensor([tokens]), known, depth)
        return spread.numpy()

    def eagle3(self, states, ids, known, depth):
        steps = []
        hook = self.head.lm_head.register_forward_hook(lambda *call: steps.append(call[2]))
        self.head(states[:, :-1], ids[:, 1:], torch.zeros_like(ids[:, 1:]), ttt_steps=depth + 1)
        hook.remove()
        return steps[depth][0, known - 2]

    def dflash(self, states, ids, known, depth):
        # An anchor must have a block's worth of positions after it.
        states = torch.nn.functional.pad(states, (0, 0, 0, self.head.block_size))
        ids = torch.nn.functional.pad(ids, (0, self.head.block_size))
        is_anchor = torch.arange(ids.shape[1])[None] == known - 1
        logits = self.head._backbone_forward(
            states, ids, is_anchor, states[..., :64], torch.zeros_like(ids), max_anchors=1
        )[1]
        return logits[0, depth + (not self.head.config.sample_from_anchor)]
