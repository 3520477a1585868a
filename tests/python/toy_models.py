"""Models with random weights, as the flags that load them."""

import base64
import io
import json
import random

from PIL import Image

from serving import tiny_model


def endless(folder, smollm):
    """It has no end token, and a context that no answer fills during a test."""
    model = tiny_model(folder / "tiny", smollm, max_position_embeddings=1 << 18, eos_token_id=None)
    path = model / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"eos_token": None}))
    return [model, "--load-format", "dummy"]


def babbler(folder, smollm, tokens):
    """It knows only these tokens, and draws them at random."""
    model = tiny_model(folder / "babbler", smollm, vocab_size=len(tokens), eos_token_id=None)
    tokenizer = json.loads((model / "tokenizer.json").read_text())
    tokenizer["model"] |= {"vocab": {token: i for i, token in enumerate(tokens)}, "merges": []}
    (model / "tokenizer.json").write_text(json.dumps(tokenizer | {"added_tokens": []}))
    (model / "tokenizer_config.json").write_text("{}")
    return [model, "--load-format", "dummy", "--temperature=100", "--seed=1", "--max-tokens=900"]


def viewer(folder):
    """It takes images. Its answers are noise that depends on every pixel and its place."""
    from tiny_vision import TinyVision

    model = TinyVision("smolvlm").save(folder / "viewer")
    return [model, "--temperature=0", "--max-tokens=12"]


def picture(seed, size=(40, 30), form="PNG"):
    """A file of noise."""
    file = io.BytesIO()
    noise = random.Random(seed).randbytes(3 * size[0] * size[1])
    Image.frombytes("RGB", size, noise).save(file, form)
    return file.getvalue()


def data_url(data, media_type="image/png"):
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
