"""A tiny random model of each family, as a folder and as llama.cpp's converter would write it."""

import copy
import json
import math
import re

import gguf
import numpy as np

from test_logits import LLAMA3_ROPE, VOCABULARY, YARN_ROPE, interleave_heads, randomize

SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "pad_token_id": None,
    "bos_token_id": None,
    "eos_token_id": None,
}
WINDOW = {"sliding_window": 37}
LINEAR_ROPE = {"rope_type": "linear", "factor": 4.0, "rope_theta": 10000.0}
GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 32, **WINDOW}
GEMMA3 = GEMMA | {
    "num_hidden_layers": 7,
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
        "sliding_attention": {"rope_type": "default", "rope_theta": 500.0},
    },
}
PHI4_MINI = {
    "original_max_position_embeddings": 128,
    "tie_word_embeddings": True,
    "rope_parameters": {
        "rope_type": "longrope",
        "rope_theta": 10000.0,
        "partial_rotary_factor": 0.75,
        "short_factor": [1.0, 1.1, 1.2, 1.3, 1.4, 1.5],
        "long_factor": [1.0, 1.5, 2.0, 3.0, 4.0, 6.0],
    },
}
GRANITE = {
    "embedding_multiplier": 12.0,
    "residual_multiplier": 0.3,
    "attention_multiplier": 0.125,
    "logits_scaling": 4.0,
}
GRANITE4 = GRANITE | {
    "layer_types": ["attention"] * 2,
    "num_local_experts": 0,
    "num_experts_per_tok": 0,
    "shared_intermediate_size": 96,
    "position_embedding_type": "rope",
}
QWEN3_MOE = {
    "head_dim": 32,
    "num_experts": 6,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 32,
}
QWEN3_5 = {
    "num_hidden_layers": 5,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 32,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 10000.0,
        "partial_rotary_factor": 0.25,
        "mrope_section": [2, 1, 1],
        "mrope_interleaved": True,
    },
}
QWEN3_5_MOE = QWEN3_5 | QWEN3_MOE | {"shared_expert_intermediate_size": 64}
QWEN3_VL = {
    "head_dim": 32,
    "rope_parameters": {"rope_type": "default", "rope_theta": 5e3, "mrope_section": [6, 5, 5]},
}
GEMMA4 = WINDOW | {
    "head_dim": 32,
    "global_head_dim": 64,
    "num_hidden_layers": 6,
    "layer_types": ["sliding_attention", "full_attention"] * 3,
    "final_logit_softcapping": 4.0,
    "pad_token_id": 0,
}
GEMMA4_SMALL = GEMMA4 | {
    "hidden_size_per_layer_input": 32,
    "num_kv_shared_layers": 4,
    "use_double_wide_mlp": True,
}
GEMMA4_LARGE = GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
GEMMA4_MOE = GEMMA4_LARGE | {
    "hidden_size_per_layer_input": 0,
    "enable_moe_block": True,
    "num_experts": 6,
    "top_k_experts": 2,
    "moe_intermediate_size": 32,
}
GPT_OSS = WINDOW | {
    "head_dim": 32,
    "num_local_experts": 6,
    "num_experts_per_tok": 2,
    "rope_parameters": YARN_ROPE | {"truncate": False},
}
LATENT = {
    "num_hidden_layers": 3,
    "num_key_value_heads": 4,
    "kv_lora_rank": 96,
    "q_lora_rank": 32,
    "qk_rope_head_dim": 16,
    "qk_nope_head_dim": 32,
    "v_head_dim": 64,
    "moe_intermediate_size": 32,
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
}
DEEPSEEK = LATENT | {
    "first_k_dense_replace": 1,
    "n_shared_experts": 2,
    "n_group": 4,
    "topk_group": 2,
    "rope_parameters": YARN_ROPE | {"mscale": 1.0, "mscale_all_dim": 1.0},
}
GRANITE_MOE = GRANITE | {"num_local_experts": 6, "num_experts_per_tok": 3}
GRANITE4_H = GRANITE4 | {
    "num_hidden_layers": 3,
    "layer_types": ["mamba", "attention", "mamba"],
    "position_embedding_type": "nope",
    "mamba_n_heads": 16,
    "mamba_d_state": 32,
}
NEMOTRON_H = {
    "head_dim": 32,
    "mamba_num_heads": 4,
    "mamba_head_dim": 32,
    "n_groups": 2,
    "ssm_state_size": 32,
}
NEMOTRON_H_MOE = NEMOTRON_H | {
    "num_hidden_layers": 5,
    "hybrid_override_pattern": "ME*ME",
    "n_routed_experts": 6,
    "moe_intermediate_size": 32,
    "moe_shared_expert_intermediate_size": 64,
    "routed_scaling_factor": 2.5,
}
LFM2 = {"num_hidden_layers": 3, "layer_types": ["conv", "full_attention", "conv"]}
LFM2_MOE = LFM2 | {
    "num_dense_layers": 1,
    "num_experts": 6,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
}
MINISTRAL3_ROPE = YARN_ROPE | {
    "original_max_position_embeddings": 320,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
    "llama_4_scaling_beta": 0.1,
}

# The model type, the GGUF architecture if GGUF can describe the model, and the settings.
CASES = {
    "llama3.1": ("llama", "llama", {"rope_parameters": LLAMA3_ROPE}),
    "llama-linear": (
        "llama",
        "llama",
        {"max_position_embeddings": 128, "rope_parameters": LINEAR_ROPE},
    ),
    "mistral-window": ("mistral", None, WINDOW),
    "mistral": ("mistral", "llama", {"sliding_window": None, "head_dim": 32}),
    "ministral": (
        "ministral",
        None,
        {"layer_types": ["full_attention", "sliding_attention"], "head_dim": 16, **WINDOW},
    ),
    "ministral3": (
        "ministral3",
        "mistral3",
        {"head_dim": 16, "max_position_embeddings": 1280, "rope_parameters": MINISTRAL3_ROPE},
    ),
    "mixtral": ("mixtral", "llama", {"num_local_experts": 4}),
    "qwen2-yarn": ("qwen2", "qwen2", {"rope_parameters": YARN_ROPE}),
    "qwen3-window": (
        "qwen3",
        None,
        {"head_dim": 32, "use_sliding_window": True, "max_window_layers": 1, **WINDOW},
    ),
    "qwen3-moe": ("qwen3_moe", "qwen3moe", QWEN3_MOE | {"norm_topk_prob": True}),
    "qwen3-moe-mixed": ("qwen3_moe", None, QWEN3_MOE | {"mlp_only_layers": [0]}),
    "qwen3.5": ("qwen3_5_text", "qwen35", QWEN3_5),
    "gemma2": (
        "gemma2",
        "gemma2",
        GEMMA | {"attn_logit_softcapping": 3.0, "final_logit_softcapping": 4.0},
    ),
    "gemma2-27b": ("gemma2", None, GEMMA | {"query_pre_attn_scalar": 16}),
    "gemma3": ("gemma3_text", "gemma3", GEMMA3),
    "phi3": ("phi3", "phi3", WINDOW),
    "phi4-mini": ("phi3", "phi3", PHI4_MINI),
    "smollm3": ("smollm3", "smollm3", {"num_hidden_layers": 5}),
    "granite": ("granite", "granite", GRANITE),
    "granite4": ("granitemoehybrid", "granite", GRANITE4),
    "granite4-nope": ("granitemoehybrid", None, GRANITE4 | {"position_embedding_type": "nope"}),
    "gpt2": ("gpt2", "gpt2", {"n_ctx": 512}),
}
# Only llama.cpp's converter and quantize write these as GGUF.
CONVERTED = {
    "qwen3.5-moe": ("qwen3_5_moe_text", None, QWEN3_5_MOE),
    "gemma4-small": ("gemma4_text", None, GEMMA4_SMALL),
    "gemma4-moe": ("gemma4_text", None, GEMMA4_MOE),
    "gemma4-unified": ("gemma4_unified_text", None, GEMMA4_LARGE),
    "gpt-oss": ("gpt_oss", None, GPT_OSS),
    "deepseek-v3": ("deepseek_v3", None, DEEPSEEK),
    "deepseek-plain-queries": ("deepseek_v3", None, DEEPSEEK | {"q_lora_rank": None}),
    "glm-4.7-flash": ("glm4_moe_lite", None, LATENT | {"n_routed_experts": 8}),
    "granite-moe": ("granitemoe", None, GRANITE_MOE),
    "granite4-h": ("granitemoehybrid", None, GRANITE4_H),
    "granite4-h-moe": ("granitemoehybrid", None, GRANITE4_H | GRANITE_MOE),
    "nemotron-h": (
        "nemotron_h",
        None,
        NEMOTRON_H | {"num_hidden_layers": 5, "hybrid_override_pattern": "M-*M-"},
    ),
    "nemotron-h-moe": ("nemotron_h", None, NEMOTRON_H_MOE),
    "nemotron-h-latent": ("nemotron_h", None, NEMOTRON_H_MOE | {"moe_latent_size": 32}),
    "lfm2": ("lfm2", None, LFM2 | {"intermediate_size": 130, "block_multiple_of": 32}),
    "lfm2-moe": ("lfm2_moe", None, LFM2_MOE),
}
CASES |= CONVERTED | {
    "granite4-h-biases": ("granitemoehybrid", None, GRANITE4_H | {"mamba_proj_bias": True}),
    "lfm2-biases": ("lfm2", None, LFM2 | {"conv_bias": True, "block_auto_adjust_ff_dim": False}),
}
# transformers has these only under a vision model.
TEXT_PARTS = {
    "qwen3-vl": ("qwen3_vl_text", None, QWEN3_VL),
    "qwen3-vl-moe": (
        "qwen3_vl_moe_text",
        None,
        QWEN3_VL | QWEN3_MOE | {"moe_intermediate_size": 96},
    ),
}
VISION = {"hidden_size": 16, "intermediate_size": 16, "patch_size": 4}
TOWER = VISION | {"num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 16}
QWEN_TOWER = VISION | {"depth": 1, "num_heads": 1, "deepstack_visual_indexes": []}
# The model type, the text part's case, and the vision part's settings.
MULTIMODAL = {
    "gemma3-vision": ("gemma3", "gemma3", TOWER),
    "mistral-vision": ("mistral3", "mistral", TOWER | {"head_dim": 16}),
    "qwen3.5-vision": ("qwen3_5", "qwen3.5", QWEN_TOWER),
    "qwen3.5-moe-vision": ("qwen3_5_moe", "qwen3.5-moe", QWEN_TOWER),
    "qwen3-vl": ("qwen3_vl", "qwen3-vl", QWEN_TOWER),
    "qwen3-vl-moe": ("qwen3_vl_moe", "qwen3-vl-moe", QWEN_TOWER),
    "gemma4-vision": ("gemma4", "gemma4-small", TOWER | {"num_key_value_heads": 1, "head_dim": 16}),
}


class TinyFamily:
    def __init__(self, case, **changes):
        import transformers

        outer_type, text_case, vision = MULTIMODAL.get(case, (None, case, None))
        model_type, self.architecture, settings = (CASES | TEXT_PARTS)[text_case]
        settings = copy.deepcopy(SIZES | settings | changes)
        if model_type == "gpt2":
            del settings["intermediate_size"], settings["num_key_value_heads"]
        if model_type == "gemma4_text":
            settings["vocab_size_per_layer_input"] = settings["vocab_size"]
        if vision:
            config = transformers.AutoConfig.for_model(
                outer_type, text_config={"model_type": model_type, **settings}, vision_config=vision
            )
            maker = transformers.AutoModelForImageTextToText
        else:
            config = transformers.AutoConfig.for_model(model_type, **settings)
            maker = transformers.AutoModelForCausalLM
        self.build(maker, config)

    def build(self, maker, config):
        # The default attention leaves out Gemma 2's cap.
        self.model = maker.from_config(config, attn_implementation="eager").eval()
        self.config = config.get_text_config()
        model_type = self.config.model_type
        randomize(self.model)
        for name, values in self.model.named_parameters():
            if name.endswith("A_log"):  # Some heads forget at once and some hardly at all.
                values.data.uniform_(-5, 1)
            if name.endswith(("router.scale", "per_expert_scale")):
                values.data += 1
            # Gemma 4 does not scale its scores, and has small weights here instead.
            if model_type.startswith("gemma4") and name.endswith("k_norm.weight"):
                values.data /= 6
            if model_type == "gpt_oss" and name.endswith("gate_up_proj_bias"):
                values.data *= 20  # So that some pass the limit.
            is_less_one = (
                model_type.startswith(("gemma2", "gemma3", "qwen3_5"))
                and "linear_attn" not in name
                and "visual" not in name
            )
            if is_less_one and name.endswith("norm.weight"):
                values.data -= 1
        for name, values in self.stored_buffers().items():
            values.normal_(1 if name.endswith("layer_scalar") else 0, 0.1)

    def stored_buffers(self):
        stored = self.model.state_dict()
        return {name: values for name, values in self.model.named_buffers() if name in stored}

    def logits(self, tokens):
        import torch

        with torch.no_grad():
            return self.model(input_ids=torch.tensor([tokens]), use_cache=False).logits[0].numpy()

    def save(self, folder, **options):
        self.model.save_pretrained(folder, **options)
        self.spell_as_published(folder / "config.json")
        if self.config.model_type == "qwen3_vl_moe_text" and not options:
            self.transpose_experts_as_published(folder / "model.safetensors")
        return folder

    def transpose_experts_as_published(self, file):
        from safetensors.torch import load_file, save_file

        stored = load_file(file)
        for name, values in stored.items():
            if name.endswith(("experts.gate_up_proj", "experts.down_proj")):
                stored[name] = values.transpose(1, 2).contiguous()
        save_file(stored, file, {"format": "pt"})

    def spell_as_published(self, file):
        config = json.loads(file.read_text())
        if config["model_type"] == "granitemoehybrid":
            older = {"full_attention": "attention", "linear_attention": "mamba"}
            config["layer_types"] = [older[kind] for kind in config["layer_types"]]
        if config["model_type"] == "nemotron_h" and "mlp" in config["layers_block_type"]:
            config["hybrid_override_pattern"] = self.config.hybrid_override_pattern
            config["num_hidden_layers"] = len(config.pop("layers_block_type"))
            del config["num_experts_per_tok"], config["n_routed_experts"]
        if config["model_type"] == "deepseek_v3":
            config["scoring_func"] = "sigmoid"
        if config["model_type"] == "gemma4_unified_text":
            config["architectures"] = ["Gemma4UnifiedForConditionalGeneration"]
        file.write_text(json.dumps(config))

    def save_gguf(self, path, encode=lambda values: (values, None)):
        """`encode` gives the data and the type of each matrix that llama.cpp would quantize."""
        writer = gguf.GGUFWriter(path, self.architecture)
        for key, value in self.gguf_settings().items():
            add = {str: writer.add_string, int: writer.add_uint32, float: writer.add_float32}
            if value is not None:
                add[type(value)](f"{self.architecture}.{key}", value)
        for name, values in self.gguf_tensors():
            data, kind = np.ascontiguousarray(values, np.float32), None
            if data.ndim > 1 and not re.search("ffn_gate_inp|ssm_conv1d|position_embd", name):
                data, kind = encode(data)
            writer.add_tensor(name, data, raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path

    def rope(self, layer_type="full_attention"):
        rope = getattr(self.config, "rope_parameters", {})
        return rope.get(layer_type, rope)

    def gguf_settings(self):
        def own(key):
            return getattr(self.config, key, None)

        rope = self.rope()
        head_dim = own("head_dim") or 16
        settings = {key: own(setting) for key, setting in GGUF_KEYS.items()}
        settings |= {
            "feed_forward_length": own("intermediate_size") or 4 * own("hidden_size"),
            "rope.dimension_count": int(head_dim * rope.get("partial_rotary_factor", 1)),
            "rope.freq_base": rope.get("rope_theta"),
            "rope.freq_base_swa": self.rope("sliding_attention").get("rope_theta"),
            "rope.scaling.original_context_length": rope.get("original_max_position_embeddings"),
            "rope.scaling.yarn_log_multiplier": rope.get("mscale_all_dim"),
            "attention.temperature_scale": rope.get("llama_4_scaling_beta"),
        }
        if rope.get("rope_type") in ("linear", "yarn"):
            settings["rope.scaling.type"] = rope["rope_type"]
            settings["rope.scaling.factor"] = rope["factor"]
        if rope.get("rope_type") == "longrope":
            settings["rope.scaling.attn_factor"] = math.sqrt(1 + math.log(4) / math.log(128))
        if self.architecture == "qwen35":
            values = own("linear_num_value_heads") * own("linear_value_head_dim")
            settings["ssm.inner_size"] = values
        return settings

    def gguf_tensors(self):
        rope = self.rope()
        if rope.get("rope_type") == "llama3":
            plain = rope["rope_theta"] ** -(np.arange(8) / 8)
            yield "rope_freqs.weight", plain / self.model.model.rotary_emb.inv_freq.numpy()
        if rope.get("rope_type") == "longrope":
            yield "rope_factors_short.weight", rope["short_factor"]
            yield "rope_factors_long.weight", rope["long_factor"]
        (arch,) = [k for k, name in gguf.MODEL_ARCH_NAMES.items() if name == self.architecture]
        names = gguf.get_tensor_name_map(arch, self.config.num_hidden_layers)
        for name, stored in self.model.named_parameters():
            values = self.as_gguf_stores(name, stored.detach().numpy())
            parts = next((to for end, to in GGUF_PARTS.items() if name.endswith(end)), None)
            if parts is None:
                yield names.get_name(name, try_suffixes=(".weight", ".bias")), values
                continue
            layer = re.search(r"\d+", name)[0]
            pieces = np.split(values, len(parts), -2) if len(parts) > 1 else [values]
            yield from zip([f"blk.{layer}.{part}" for part in parts], pieces, strict=True)

    def as_gguf_stores(self, name, values):
        architecture, module = self.architecture, name.split(".")[-2]
        if "linear_attn" in name:
            return self.with_tiled_value_heads(name, values)
        if architecture in ("gemma2", "gemma3", "qwen35") and name.endswith("norm.weight"):
            return values + 1
        if architecture == "gpt2" and module.startswith("c_"):
            return values.T
        if architecture in ("llama", "mistral3", "smollm3", "granite"):
            heads = {"q_proj": 4, "k_proj": 2}.get(module)
            return interleave_heads(values, heads) if heads else values
        return values

    def with_tiled_value_heads(self, name, values):
        key_heads = self.config.linear_num_key_heads
        ratio = self.config.linear_num_value_heads // key_heads

        def tile(rows):
            return rows.reshape(key_heads, ratio, -1).swapaxes(0, 1).reshape(rows.shape)

        if "in_proj_qkv" in name or "conv1d" in name:
            keys = 2 * key_heads * self.config.linear_key_head_dim
            return np.concatenate([values[:keys], tile(values[keys:])]).squeeze()
        if "out_proj" in name:
            return tile(values.T).T
        if name.endswith("norm.weight"):
            return values
        return tile(-np.exp(values) if name.endswith("A_log") else values)


GGUF_KEYS = {
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "block_count": "num_hidden_layers",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.layer_norm_epsilon": "layer_norm_epsilon",
    "attention.sliding_window": "sliding_window",
    "attention.scale": "attention_multiplier",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
    "expert_count": "num_local_experts",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "moe_intermediate_size",
    "ssm.conv_kernel": "linear_conv_kernel_dim",
    "ssm.state_size": "linear_key_head_dim",
    "ssm.group_count": "linear_num_key_heads",
    "ssm.time_step_rank": "linear_num_value_heads",
}
# The tensors that gguf's table of names does not cover, by the ends of their names.
GGUF_PARTS = {
    "experts.gate_up_proj": ["ffn_gate_exps.weight", "ffn_up_exps.weight"],
    "experts.down_proj": ["ffn_down_exps.weight"],
    "shared_mlp.input_linear.weight": ["ffn_gate.weight", "ffn_up.weight"],
    "shared_mlp.output_linear.weight": ["ffn_down.weight"],
    "dt_bias": ["ssm_dt.bias"],
}
