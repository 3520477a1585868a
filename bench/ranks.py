"""Times two one-thread ranks against one two-thread process, in turns, on a model's shape."""

import argparse
import statistics
import sys
from pathlib import Path

import gguf
import numpy as np
from engines import run_json
from gguf import GGMLQuantizationType as Type
from shapes import SHAPES, Shape, add_vocabulary, open_writer, tensor_shapes

ROOT = Path(__file__).resolve().parents[1]
ONE_PROCESS = "one process, 2 threads"
SETUPS = {
    ONE_PROCESS: "--threads 2",
    "2 tensor ranks": "--threads 1 --tensor-parallel-size 2",
    "2 pipeline stages": "--threads 1 --pipeline-parallel-size 2",
}
FIGURES = ("prefill_tokens_per_s", "decode_tokens_per_s")


def write_random_model(shape: Shape, path: Path) -> None:
    """Noise as Q4_0 blocks, with Q8_0 embeddings: rounding at each start would take far longer."""
    writer = open_writer(shape, path.with_suffix(".partial"), context=4096)
    add_vocabulary(writer, shape.vocabulary)
    random = np.random.default_rng(0)
    for name, size in tensor_shapes(shape).items():
        if len(size) == 1:
            writer.add_tensor(f"{name}.weight", np.ones(size, np.float32))
            continue
        kind, scale = (Type.Q4_0, 4e-3) if name.startswith("blk") else (Type.Q8_0, 3e-4)
        values, width = gguf.GGML_QUANT_SIZES[kind]
        blocks = random.integers(1, 128, (size[0], size[1] // values, width), np.uint8)
        blocks[..., :2] = np.array([scale], np.float16).view(np.uint8)
        blocks[:, ::2, 1] |= 0x80  # The scales' signs alternate, so that rows sum to about zero.
        writer.add_tensor(f"{name}.weight", blocks.reshape(size[0], -1), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    path.with_suffix(".partial").rename(path)


def random_model(shape: str) -> Path:
    path = ROOT / f"build/bench-models/{shape}-noise.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_random_model(SHAPES[shape], path)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `bench`.")
    parser.add_argument("--program", type=Path, default=ROOT / "build/release/bin/tokenmill")
    parser.add_argument("--shape", choices=SHAPES, default="1b")
    parser.add_argument("--rounds", type=int, default=3)
    options, bench_flags = parser.parse_known_args()
    flags = bench_flags or ["--prompt-tokens", "256", "--output-tokens", "33"]

    runs: dict[str, list[dict[str, float]]] = {name: [] for name in SETUPS}
    command = [options.program, "bench", random_model(options.shape), "--repetitions", 1]
    for _ in range(options.rounds):
        for name, setup in SETUPS.items():
            runs[name].append(run_json(*command, *flags, *setup.split()))
            print(name, *(f"{runs[name][-1][figure]:.1f}" for figure in FIGURES), file=sys.stderr)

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
