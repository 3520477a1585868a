"""Tiny random vision-language models, as folders that transformers and tokenmill both open."""

import copy
import json

from tiny_families import GEMMA4_LARGE, GEMMA4_SMALL, QWEN3_5, SIZES, TinyFamily

HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
TOWER = {"hidden_size": 64, "intermediate_size": 96, "patch_size": 4}
BLOCKS = TOWER | {"num_hidden_layers": 2, "num_attention_heads": 4}
TEXT = SIZES | {"vocab_size": 320, "max_position_embeddings": 2048}

# Each token's id is 256 plus its place here.
END, PAD = "<|end|>", "<pad>"
SPECIAL_TOKENS = [
    *[END, PAD, "<|start|>", "<image>", "<fake_token_around_image>", "<global-img>"],
    *["<end_of_utterance>", "<|image_pad|>", "<|video_pad|>", "<|vision_start|>"],
    *["<|vision_end|>", "<|image|>", "<|image>", "<image|>", "<|video|>", "<|audio|>"],
    *["<|audio>", "<audio|>"],
    *[f"<row_{row}_col_{column}>" for row in range(1, 5) for column in range(1, 5)],
]
TEMPLATE = (
    "{% for message in messages %}<|start|>{{ message.role }}\n"
    "{% if message.content is string %}{{ message.content }}{% else %}"
    "{% for part in message.content %}"
    "{% if part.type == 'image' %}IMAGE{% else %}{{ part.text }}{% endif %}"
    "{% endfor %}{% endif %}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)


def token_id(token):
    return 256 + SPECIAL_TOKENS.index(token)


SMOLVLM = {
    "image": "<image>",
    "config": {
        "model_type": "idefics3",
        "text_config": TEXT | {"model_type": "llama", "pad_token_id": token_id(PAD)},
        "vision_config": BLOCKS | {"image_size": 48},
        "scale_factor": 3,
        "image_token_id": token_id("<image>"),
    },
    "processor": {"processor_class": "Idefics3Processor", "image_seq_len": 16},
    "image_processor": HALVES
    | {
        "image_processor_type": "Idefics3ImageProcessor",
        "size": {"longest_edge": 144},
        "max_image_size": {"longest_edge": 48},
    },
}
QWEN = {
    "image": "<|vision_start|><|image_pad|><|vision_end|>",
    "config": {
        "model_type": "qwen3_5",
        "text_config": TEXT | QWEN3_5,
        # The published heads have 64 or 72 dimensions.
        "vision_config": TOWER
        | {"hidden_size": 144, "num_heads": 2, "depth": 2, "out_hidden_size": 64}
        | {"num_position_embeddings": 49},
        "image_token_id": token_id("<|image_pad|>"),
        "video_token_id": token_id("<|video_pad|>"),
        "vision_start_token_id": token_id("<|vision_start|>"),
        "vision_end_token_id": token_id("<|vision_end|>"),
    },
    "processor": {"processor_class": "Qwen3VLProcessor"},
    "image_processor": {
        "image_processor_type": "Qwen2VLImageProcessor",
        "image_mean": [0.5, 0.4, 0.3],
        "image_std": [0.3, 0.4, 0.5],
        "patch_size": 4,
        "size": {"shortest_edge": 1024, "longest_edge": 6400},
    },
}
GEMMA_IDS = {
    "image_token_id": token_id("<|image|>"),
    "boi_token_id": token_id("<|image>"),
    "eoi_token_id": token_id("<image|>"),
    "video_token_id": token_id("<|video|>"),
    "audio_token_id": token_id("<|audio|>"),
}
GEMMA_TEXT = TEXT | {"vocab_size_per_layer_input": TEXT["vocab_size"]}
GEMMA_LARGE = GEMMA_TEXT | GEMMA4_LARGE | {"use_bidirectional_attention": "vision"}


def gemma(name, text, vision):
    model_type = {"Gemma4": "gemma4", "Gemma4Unified": "gemma4_unified"}[name]
    text = text | {"pad_token_id": token_id(PAD)}
    return {
        "image": "<|image|>",
        "config": GEMMA_IDS
        | {"model_type": model_type, "text_config": text, "vision_config": vision},
        "processor": {
            "processor_class": f"{name}Processor",
            "feature_extractor": {"feature_extractor_type": f"{name}AudioFeatureExtractor"},
            "video_processor": {"video_processor_type": f"{name}VideoProcessor"},
        },
        "image_processor": {
            "image_processor_type": f"{name}ImageProcessor",
            "image_mean": [0] * 3,
            "image_std": [1] * 3,
            "patch_size": 4,
            "max_soft_tokens": 70,
        },
    }


GEMMA_TOWER = BLOCKS | {"num_key_value_heads": 2, "head_dim": 24, "position_embedding_size": 900}
VISION_CASES = {
    "smolvlm": SMOLVLM,
    "qwen3.5": QWEN,
    # As E2B and E4B: clipped projections, per-layer embeddings and a causal decoder.
    "gemma4-small": gemma(
        "Gemma4", GEMMA_TEXT | GEMMA4_SMALL, GEMMA_TOWER | {"use_clipped_linears": True}
    ),
    # As 26B and 31B: an image's rows see each other in the decoder.
    "gemma4-large": gemma(
        "Gemma4",
        GEMMA_LARGE | {"hidden_size_per_layer_input": 0},
        GEMMA_TOWER | {"standardize": True},
    ),
    "gemma4-unified": gemma(
        "Gemma4Unified",
        GEMMA_LARGE,
        {"patch_size": 4, "mm_embed_dim": 96, "output_proj_dims": 96, "mm_posemb_size": 300},
    ),
}


def save_tokenizer(folder, image):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "TokenizersBackend", "eos_token": END, "pad_token": PAD}
    if image == "<|image|>":
        settings["extra_special_tokens"] = {
            "image_token": "<|image|>",
            "boi_token": "<|image>",
            "eoi_token": "<image|>",
            "audio_token": "<|audio|>",
            "boa_token": "<|audio>",
            "eoa_token": "<audio|>",
        }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "chat_template.jinja").write_text(TEMPLATE.replace("IMAGE", image))


def randomize_vision(model):
    for name, values in model.named_parameters():
        if values.dim() > 3:  # A convolution.
            values.data.normal_(0, values[0].numel() ** -0.5)
        if ".patch_ln" in name and name.endswith("weight"):
            values.data += 1
    # These bounds clip a good share of the values, and differ from one projection to the next.
    for name, values in model.named_buffers():
        if name.endswith(("_min", "_max", "std_scale")):
            values.uniform_(1, 2).mul_(-1 if name.endswith("_min") else 1)


class TinyVision(TinyFamily):
    """`model` is transformers'. AutoProcessor opens the folder that save() writes."""

    def __init__(self, case):
        import transformers

        self.case = VISION_CASES[case]
        config = transformers.AutoConfig.for_model(**copy.deepcopy(self.case["config"]))
        self.build(transformers.AutoModelForImageTextToText, config)
        randomize_vision(self.model)

    def save(self, folder):
        self.model.save_pretrained(folder)
        save_tokenizer(folder, self.case["image"])
        processor, images = self.case["processor"], self.case["image_processor"]
        if "video_processor" in processor:  # The newer layout.
            processor = processor | {"image_processor": images}
        else:
            (folder / "preprocessor_config.json").write_text(json.dumps(images))
        (folder / "processor_config.json").write_text(json.dumps(processor))
        return folder
