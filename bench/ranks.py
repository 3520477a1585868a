"""Times two one-thread ranks against one two-thread process, in turns, on a model's shape."""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from engines import run_json
from shapes import SHAPES, Shape

ROOT = Path(__file__).resolve().parents[1]
ONE_PROCESS = "one process, 2 threads"
SETUPS = {
    ONE_PROCESS: "--threads 2",
    "2 tensor ranks": "--threads 1 --tensor-parallel-size 2",
    "2 pipeline stages": "--threads 1 --pipeline-parallel-size 2",
}
FIGURES = ("prefill_tokens_per_s", "decode_tokens_per_s")


def write_config(shape: Shape, folder: Path) -> None:
    config = {
        "model_type": "llama",
        "vocab_size": shape.vocabulary,
        "hidden_size": shape.hidden,
        "intermediate_size": shape.inner,
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "tie_word_embeddings": shape.tied,
        "max_position_embeddings": 4096,
    }
    (folder / "config.json").write_text(json.dumps(config))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=ROOT / "build/release/bin/tokenmill")
    parser.add_argument("--shape", choices=SHAPES, default="1b")
    parser.add_argument("--rounds", type=int, default=3)
    options, bench_flags = parser.parse_known_args()
    flags = bench_flags or ["-q", "int4", "--prompt-tokens", "256", "--output-tokens", "33"]

    runs: dict[str, list[dict[str, float]]] = {name: [] for name in SETUPS}
    with tempfile.TemporaryDirectory() as folder:
        write_config(SHAPES[options.shape], Path(folder))
        command = [options.program, "bench", folder, "--load-format", "dummy", "--repetitions", 1]
        for _ in range(options.rounds):
            for name, setup in SETUPS.items():
                runs[name].append(run_json(*command, *flags, *setup.split()))

    print("| Setup | Prefill, tokens/s | Share | Decode, tokens/s | Share |\n|---|---|---|---|---|")
    for name, results in runs.items():
        cells = [name]
        for figure in FIGURES:
            pairs = zip(results, runs[ONE_PROCESS], strict=True)
            shares = [ours[figure] / theirs[figure] for ours, theirs in pairs]
            cells.append(f"{statistics.median(result[figure] for result in results):.1f}")
            cells.append(f"{statistics.median(shares):.0%} ({min(shares):.0%}-{max(shares):.0%})")
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
