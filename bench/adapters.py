"""Times concurrent streams over several LoRA adapters against the same streams on their base."""

import argparse
import json
import random
import statistics
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import save_file

from serving import server

ROOT = Path(__file__).resolve().parents[1]


def write_adapter(folder: Path, config: dict[str, Any], rank: int, seed: int) -> None:
    """Random fp32 factors for every linear layer of a Llama-like model, as PEFT saves them."""
    hidden, inner = config["hidden_size"], config["intermediate_size"]
    head = config.get("head_dim") or hidden // config["num_attention_heads"]
    queries, keys = (head * config[f"num_{kind}_heads"] for kind in ("attention", "key_value"))
    shapes = {
        "self_attn.q_proj": (queries, hidden),
        "self_attn.k_proj": (keys, hidden),
        "self_attn.v_proj": (keys, hidden),
        "self_attn.o_proj": (hidden, queries),
        "mlp.gate_proj": (inner, hidden),
        "mlp.up_proj": (inner, hidden),
        "mlp.down_proj": (hidden, inner),
    }
    draw = np.random.default_rng(seed).standard_normal
    tensors = {}
    for layer in range(config["num_hidden_layers"]):
        for module, (outputs, inputs) in shapes.items():
            name = f"base_model.model.model.layers.{layer}.{module}"
            tensors[f"{name}.lora_A.weight"] = draw((rank, inputs), np.float32) / 50
            tensors[f"{name}.lora_B.weight"] = draw((outputs, rank), np.float32) / 50
    folder.mkdir()
    save_file(tensors, folder / "adapter_model.safetensors")
    settings = {"peft_type": "LORA", "r": rank, "lora_alpha": rank}
    (folder / "adapter_config.json").write_text(json.dumps(settings))


def tokens_per_second(url: str, models: list[str], prompt_tokens: int, output_tokens: int) -> float:
    """Of one request to each of `models` at once, from the first sent to the last answered."""

    def ask(model: str) -> int:
        body = {
            "model": model,
            "prompt": random.choices(range(100, 10_000), k=prompt_tokens),
            "max_tokens": output_tokens,
            "temperature": 0,
            "ignore_eos": True,
        }
        request = urllib.request.Request(
            f"{url}/v1/completions", json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return int(json.load(reply)["usage"]["completion_tokens"])

    with ThreadPoolExecutor(len(models)) as clients:
        start = time.perf_counter()
        return sum(clients.map(ask, models)) / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=ROOT / "build/release/bin/tokenmill")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--quantization", "-q", default="int8")
    parser.add_argument("--adapters", type=int, default=4)
    parser.add_argument("--rank", type=int, default=16)
    parser.add_argument("--streams", type=int, default=16)
    parser.add_argument("--prompt-tokens", type=int, default=16)
    parser.add_argument("--output-tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    model = Path(options.model)
    file = (
        model / "config.json" if model.is_dir() else hf_hub_download(options.model, "config.json")
    )
    config = json.loads(Path(file).read_text())

    names = [f"adapter{number}" for number in range(options.adapters)]
    sides = {
        "base": ["base"] * options.streams,
        "adapters": [names[stream % len(names)] for stream in range(options.streams)],
    }
    speeds: dict[str, list[float]] = {side: [] for side in sides}
    with tempfile.TemporaryDirectory() as folder:
        # Random adapters make the text repeat otherwise than the base's, and so the drafts too.
        command = f"serve -q {options.quantization} --no-speculation --served-model-name base"
        for seed, name in enumerate(names):
            write_adapter(Path(folder, name), config, options.rank, seed)
            command += f" --lora-modules {name}={folder}/{name}"
        with server(command, options.program, model, "/ready") as url:
            tokens_per_second(url, sides["adapters"], options.prompt_tokens, 8)
            for number in range(options.rounds):
                for side in sorted(sides, reverse=number % 2 == 0):
                    sizes = options.prompt_tokens, options.output_tokens
                    speeds[side].append(tokens_per_second(url, sides[side], *sizes))

    ratios = [ours / base for base, ours in zip(*speeds.values(), strict=True)]
    base, adapted = map(statistics.median, speeds.values())
    print("| Streams | Base, tokens/s | With adapters | Ratio (range) |\n|---|---|---|---|")
    print(
        f"| {options.streams} | {base:.1f} | {adapted:.1f} "
        f"| {statistics.median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f}) |"
    )


if __name__ == "__main__":
    main()
