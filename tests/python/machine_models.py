"""A machine's models, in caches of a test's own, and a server that loads them on request."""

import json
import os
from contextlib import contextmanager

import numpy as np
import ollama
from safetensors.numpy import save_file

from serving import PATIENCE, serve, tiny_model

COMMIT = "0" * 40


def add_weights(folder, seed):
    """Random ones, for a folder from `tiny_model`."""
    config = json.loads((folder / "config.json").read_text())
    width, inner = config["hidden_size"], config["intermediate_size"]
    matrices = {"embed_tokens": (config["vocab_size"], width)}
    matrices |= {f"layers.0.self_attn.{name}_proj": (width, width) for name in "qkvo"}
    matrices |= {f"layers.0.mlp.{name}_proj": (inner, width) for name in ("gate", "up")}
    matrices["layers.0.mlp.down_proj"] = (width, inner)
    random = np.random.default_rng(seed)
    tensors = {
        name: random.standard_normal(shape, np.float32) / 8 for name, shape in matrices.items()
    }
    for name in ("norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"):
        tensors[name] = np.ones(width)
    named = {f"model.{name}.weight": values.astype(np.float16) for name, values in tensors.items()}
    save_file(named, folder / "model.safetensors")


class Machine:
    def __init__(self, home, smollm):
        self.home = home
        self.smollm = smollm
        # Nothing may come from the developer's own caches, nor from the real hub.
        self.variables = os.environ | {
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_HOME": str(home),
            "HF_HUB_OFFLINE": "1",
            "OLLAMA_MODELS": str(home / "ollama"),
            "XDG_CACHE_HOME": str(home),
        }

    def snapshot(self, name):
        repository = self.home / "hub" / f"models--{name.replace('/', '--')}"
        (repository / "refs").mkdir(parents=True, exist_ok=True)
        (repository / "refs/main").write_text(COMMIT)
        folder = repository / "snapshots" / COMMIT
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def add_tiny(self, name, seed=0, **config):
        folder = tiny_model(self.snapshot(name), self.smollm, **config)
        add_weights(folder, seed)
        return folder

    def add_folder(self, name, source):
        folder = self.snapshot(name)
        for entry in source.iterdir():
            (folder / entry.name).symlink_to(entry.resolve())

    def add_to_ollama(self, name, tag, file):
        digest = "a" * 64
        store = self.home / "ollama"
        manifest = store / "manifests/registry.ollama.ai/library" / name / tag
        manifest.parent.mkdir(parents=True, exist_ok=True)
        layer = {"mediaType": "application/vnd.ollama.image.model", "digest": f"sha256:{digest}"}
        manifest.write_text(json.dumps({"layers": [layer]}))
        (store / "blobs").mkdir(exist_ok=True)
        (store / "blobs" / f"sha256-{digest}").write_bytes(file.read_bytes())

    @contextmanager
    def serve(self, program, *flags, key=None, **variables):
        flags = ("--threads", "1", *flags)
        with serve(program, *flags, key=key, env=self.variables | variables) as server:
            yield server


def client_of(server, key=None):
    headers = {"Authorization": f"Bearer {key}"} if key else None
    return ollama.Client(server.url, headers=headers, timeout=PATIENCE, trust_env=False)


def loaded(server):
    """The bytes of each loaded model."""
    return {model["name"]: model["size"] for model in server.http.get("/api/ps").json()["models"]}
