"""Each kind of text encoder and classifier against transformers, on tiny random checkpoints."""

import shutil
import subprocess

import numpy as np
import pytest

from pooling_models import EMBEDDINGS, MINILM, RERANK, TEXTS, edit_json, hub_folder
from serving import serve

SHAPE = {
    "vocab_size": 30522,
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "max_position_embeddings": 400,
    "pad_token_id": 0,
    "num_labels": 1,
}
MODERN = SHAPE | {"local_attention": 16, "global_attn_every_n_layers": 2}
BIASES = dict.fromkeys(["attention_bias", "mlp_bias", "norm_bias", "classifier_bias"], True)
MODELS = {
    "old-bert": ("BertModel", SHAPE),
    "xlm-roberta": ("XLMRobertaModel", SHAPE),
    "modernbert": ("ModernBertModel", MODERN),
    "xlm-roberta-ranker": ("XLMRobertaForSequenceClassification", SHAPE),
    "modernbert-ranker": ("ModernBertForSequenceClassification", MODERN),
    "modernbert-mean-ranker": (
        "ModernBertForSequenceClassification",
        MODERN | BIASES | {"classifier_pooling": "mean"},
    ),
}
# RoBERTa gives its padding token no position; the last text spans two chunks of attention.
INPUTS = [*TEXTS[:3], "before [PAD] after", "one two three " * 100]


def name_norms_as_tensorflow_did(path):
    from safetensors.numpy import load_file, save_file

    def renamed(name):
        return name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")

    save_file({f"bert.{renamed(name)}": value for name, value in load_file(path).items()}, path)


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    import torch
    import transformers

    root = tmp_path_factory.mktemp("encoders")
    tokenizer = transformers.AutoTokenizer.from_pretrained(hub_folder(MINILM))
    torch.manual_seed(0)
    models = {}
    for name, (kind, settings) in MODELS.items():
        made = getattr(transformers, kind)
        model = models[name] = made(made.config_class(**settings)).eval().requires_grad_(False)
        for weights in model.parameters():
            weights += torch.randn_like(weights) * 0.15
        model.save_pretrained(root / name)
        tokenizer.save_pretrained(root / name)
    name_norms_as_tensorflow_did(root / "old-bert/model.safetensors")
    return root, tokenizer, models


@pytest.mark.parametrize("name", MODELS)
def test_an_encoder_matches_transformers(tokenmill, encoders, name):
    root, tokenizer, models = encoders

    def reference(*texts):
        inputs = tokenizer(*texts, return_tensors="pt")
        if name.startswith("modernbert"):
            del inputs["token_type_ids"]
        return models[name](**inputs)[0][0].numpy()

    with serve(tokenmill, root / name, "--threads", 1) as server:
        if name.endswith("ranker"):
            reply = server.post(RERANK, query="why", documents=INPUTS, use_activation=False)
            results = sorted(reply["results"], key=lambda result: result["index"])
            ours = [result["relevance_score"] for result in results]
            theirs = [reference("why", text)[0] for text in INPUTS]
        else:
            data = server.post(EMBEDDINGS, input=INPUTS, normalize=False)["data"]
            ours = [each["embedding"] for each in data]
            theirs = [reference(text).mean(axis=0) for text in INPUTS]
    assert np.ptp(theirs, axis=0).max() > 0.01
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-5)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"position_embedding_type": "relative_key"}, "relative_key"),
        ({"is_decoder": True}, "is_decoder"),
        ({"intermediate_size": 96}, "intermediate.dense"),
        ({"num_hidden_layers": 4}, "layers.3"),
    ],
)
def test_what_an_encoder_cannot_be_is_named(tokenmill, encoders, tmp_path, change, cause):
    shutil.copytree(encoders[0] / "xlm-roberta", tmp_path / "model")
    edit_json(tmp_path / "model/config.json", **change)
    command = [tokenmill, "serve", tmp_path / "model", "--port", "0"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 1
    assert cause in done.stderr
