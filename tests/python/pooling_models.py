"""Models that embed and rerank: real ones from the hub, and tiny random ones."""

import json
from pathlib import Path

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MS_MARCO = "cross-encoder/ms-marco-MiniLM-L6-v2"
EMBEDDINGS = "/v1/embeddings"
RERANK = "/v1/rerank"

QUERY = "How many people live in Berlin?"
TEXTS = [
    "Berlin has a population of 3,520,031 registered inhabitants in an area of 891.82 km².",
    "Cats sleep for most of the day.",
    "  Ünïcödé, 日本語のテキスト, and an emoji 🙂\n\ton two lines ",
    "def add(a, b):\n    return a + b",
    "New York City is famous for the Metropolitan Museum of Art. " * 5,
    "x",
]
LONG = " ".join(f"Sentence {i} tells of the {i * 7}th harbour." for i in range(90))

# The words of Qwen3-Reranker's model card.
JUDGE = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and "
    'the Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>\n'
    "<|im_start|>user\n<Instruct>: {}\n<Query>: {}\n<Document>: {}"
)
JUDGE_END = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
SEARCH = "Given a web search query, retrieve relevant passages that answer the query"


def hub_folder(name):
    """The snapshot in the Hugging Face cache, downloaded if it is missing."""
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    if isinstance(weights := try_to_load_from_cache(name, "model.safetensors"), str):
        return Path(weights).parent
    return Path(
        snapshot_download(name, allow_patterns=["*.json", "model.safetensors", "vocab.txt"])
    )


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def save_bert(folder, minilm):
    """With every module that follows a transformer, as sentence-transformers saves them today."""
    import torch
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules
    from transformers import AutoTokenizer, BertConfig, BertModel

    torch.manual_seed(0)
    shape = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2}
    base = folder.with_name(f"{folder.name}-base")
    BertModel(BertConfig(**shape, num_hidden_layers=1, initializer_range=0.2)).save_pretrained(base)
    AutoTokenizer.from_pretrained(minilm).save_pretrained(base)
    modes = modules.Pooling.POOLING_MODES
    norm = modules.LayerNorm(48)
    torch.nn.init.normal_(norm.norm.weight)
    torch.nn.init.normal_(norm.norm.bias)
    stack = [
        modules.Transformer(str(base), max_seq_length=96),
        modules.Pooling(64, modes, include_prompt=False),
        modules.Dense(64 * len(modes), 48, use_residual=True),
        norm,
        modules.Normalize(),
        modules.Dropout(),
        modules.Dense(48, 40, bias=False, activation_function=torch.nn.GELU()),
    ]
    prompts = {"query": "ask: ", "document": "a passage that says: ", "topic": "topic of: "}
    SentenceTransformer(modules=stack, prompts=prompts, default_prompt_name="topic").save(
        str(folder)
    )
    return folder


def save_qwen3(folder, smollm, kind, closes=False, **config):
    """A `Qwen3<kind>` with SmolLM's vocabulary. If it `closes`, texts get an end token."""
    import torch
    import transformers
    from tokenizers import Tokenizer, processors

    torch.manual_seed(0)
    tokenizer = Tokenizer.from_file(str(smollm / "tokenizer.json"))
    end = "<|endoftext|>"
    if closes:
        tokenizer.post_processor = processors.TemplateProcessing(
            single=f"$A {end}", special_tokens=[(end, tokenizer.token_to_id(end))]
        )
    settings = transformers.Qwen3Config(
        vocab_size=tokenizer.get_vocab_size(),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=32,
        max_position_embeddings=2048,
        initializer_range=0.1,
        pad_token_id=tokenizer.token_to_id(end),
        **config,
    )
    getattr(transformers, f"Qwen3{kind}")(settings).save_pretrained(folder)
    fast = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token=end, eos_token=end
    )
    fast.save_pretrained(folder)
    return folder


def save_qwen3_embedder(folder, smollm):
    """Laid out as Qwen3-Embedding is: a causal model's configuration, and no head."""
    save_qwen3(folder, smollm, "Model", closes=True)
    edit_json(folder / "config.json", architectures=["Qwen3ForCausalLM"])
    names = [("Transformer", ""), ("Pooling", "1_Pooling"), ("Normalize", "2_Normalize")]
    files = {
        "modules.json": [
            {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{name}"}
            for i, (name, path) in enumerate(names)
        ],
        "1_Pooling/config.json": {
            "word_embedding_dimension": 64,
            "pooling_mode_mean_tokens": False,
            "pooling_mode_lasttoken": True,
        },
        "sentence_bert_config.json": {"max_seq_length": 2048, "do_lower_case": True},
        "config_sentence_transformers.json": {
            "prompts": {"query": f"Instruct: {SEARCH}\nQuery:", "document": ""}
        },
    }
    (folder / "1_Pooling").mkdir()
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder


def save_qwen3_cross_encoder(folder, causal):
    """As sentence-transformers saves a causal reranker: with a template and a LogitScore module."""
    import shutil

    from sentence_transformers import CrossEncoder

    base = shutil.copytree(causal, folder.with_name(f"{folder.name}-base"))

    def said(role):
        chosen = f'messages | selectattr("role", "eq", "{role}")'
        return "{{ " + chosen + ' | map(attribute="content") | first }}'

    template = JUDGE.format(said("system"), said("query"), said("document")) + JUDGE_END + "\n"
    (base / "chat_template.jinja").write_text(template)
    prompts = {"prompts": {"query": "Find the passage"}, "default_prompt_name": "query"}
    CrossEncoder(str(base), max_length=300, **prompts).save(str(folder))
    return folder
