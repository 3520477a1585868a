"""A Hugging Face model's predictions in fp32, from Transformers, to measure divergence from."""

from hashlib import sha256
from pathlib import Path

import numpy as np
from divergence import CHUNK, Reference, write_reference


def fp32_reference(model: str, text: Path, chunks: int, folder: Path) -> Reference:
    """Runs the model, unless `folder` has the result already."""
    digest = sha256(model.encode() + text.read_bytes()).hexdigest()[:8]
    path = folder / f"{Path(model).name}-{digest}-{chunks}.logits"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        run_model(model, text, chunks, path)
    return Reference(path)


def run_model(model: str, text: Path, chunks: int, path: Path) -> None:
    # These take many seconds to import, and most runs do without them.
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)
    ids = tokenizer.encode(text.read_text(), verbose=False)
    if len(ids) < chunks * CHUNK:
        raise SystemExit(f"{text} has {len(ids)} tokens; {chunks} chunks need {chunks * CHUNK}")
    tokens = np.array(ids[: chunks * CHUNK], np.int32).reshape(chunks, CHUNK)
    if ids[0] == tokenizer.bos_token_id:
        # As llama-perplexity does.
        tokens[:, 0] = ids[0]
    network = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    with torch.inference_mode():
        logits = (network(torch.tensor(row)[None].long()).logits[0].numpy() for row in tokens)
        write_reference(path, tokens, network.config.vocab_size, logits)
