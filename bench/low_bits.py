"""Times one stream's decode in each low-bit type, in turn with the peers on the same file.

The models have the shape of Llama 3.2 1B, and every matrix is random blocks of the one type.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from engines import IK_LLAMA_CPP, LLAMA_CPP, OURS, Work, as_flags, batched_bench, measure_ours
from shapes import SHAPES, add_vocabulary, open_writer, tensor_shapes

SHAPE = SHAPES["1b"]
WORK = Work(prompt=8, output=24)
# name: (GGUF's number, values in a block, its bytes, bytes that keep its scales small)
TYPES = {
    "IQ1_S": (19, 256, 50, {1: 8}),
    "IQ1_M": (29, 256, 56, {53: 0x84, 55: 0x04}),
    "IQ2_XXS": (16, 256, 66, {1: 8}),
    "IQ2_XS": (17, 256, 74, {1: 8}),
    "IQ2_S": (22, 256, 82, {1: 8}),
    "IQ3_XXS": (18, 256, 98, {1: 8}),
    "IQ3_S": (21, 256, 110, {1: 8}),
    "TQ1_0": (34, 256, 54, {53: 32}),
    "TQ2_0": (35, 256, 66, {65: 32}),
    "Q1_0": (41, 128, 18, {1: 32}),
    "Q2_0": (42, 64, 18, {1: 32}),
    "NVFP4": (40, 64, 36, dict.fromkeys(range(4), 8)),
}
NOT_IN_IK = {"TQ1_0", "TQ2_0", "Q2_0", "NVFP4"}
REPACKED_BY_IK = {"IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"}


def write_model(path: Path, kind: str) -> None:
    number, values, size, fixed = TYPES[kind]
    # A prime number of blocks, so that no two rows are the same.
    noise = np.random.default_rng(0).integers(0, 256, (200_003, size), np.uint8)
    noise[:, list(fixed)] = list(fixed.values())
    writer = open_writer(SHAPE, path, context=2048)
    add_vocabulary(writer, SHAPE.vocabulary)
    for name, shape in tensor_shapes(SHAPE).items():
        if len(shape) == 1:
            writer.add_tensor(f"{name}.weight", np.ones(shape, np.float32))
            continue
        # As a signed array, the writer takes it with the shape and the type's number as given.
        blocks = np.resize(noise, (shape[0] * shape[1] // values, size)).view(np.int8)
        writer.add_tensor(f"{name}.weight", blocks, shape, number)  # type: ignore[arg-type]
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def model_file(kind: str, folder: Path) -> Path:
    path = folder / f"1b-{kind}.gguf"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        write_model(path.with_suffix(".partial"), kind)
        path.with_suffix(".partial").rename(path)
    return path


def peers(kind: str, model: Path, options: argparse.Namespace) -> dict[str, Callable[[], float]]:
    def decode(programs: Path, *more: str) -> float:
        flags = as_flags({"-t": options.threads, "-tb": options.threads, "-fa": "on"})
        return batched_bench(programs, model, WORK, [*flags, *more])[1]

    found: dict[str, Callable[[], float]] = {LLAMA_CPP: partial(decode, options.llama_cpp)}
    if kind not in NOT_IN_IK:
        found[IK_LLAMA_CPP] = partial(decode, options.ik_llama_cpp)
    if kind in REPACKED_BY_IK:
        found[f"{IK_LLAMA_CPP} -rtr"] = partial(decode, options.ik_llama_cpp, "-rtr")
    return found


def compare(kind: str, options: argparse.Namespace) -> list[str]:
    model = model_file(kind, options.folder)
    speeds = defaultdict(list)
    for _ in range(options.rounds):
        ours = measure_ours(options.program, model, WORK, options.threads, "--repetitions", "1")
        speeds[OURS].append(ours["decode_tokens_per_s"])
        for name, decode in peers(kind, model, options).items():
            speeds[name].append(decode())
    medians = {name: median(each) for name, each in speeds.items()}
    own = medians.pop(OURS)
    fastest = max(medians, key=medians.__getitem__)
    size = model.stat().st_size
    return [
        kind,
        f"{own:.1f}",
        f"{medians[fastest]:.1f} ({fastest})",
        f"{own / medians[fastest]:.2f}",
        f"{size / 1e6:.0f}",
        f"{ours['weight_bytes'] / size:.2f}",
        f"{ours['peak_memory_bytes'] / size:.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("types", nargs="*", default=list(TYPES), help="default: all")
    parser.add_argument("--program", type=Path, default="build/release/bin/tokenmill")
    for peer in ("--llama-cpp", "--ik-llama-cpp"):
        parser.add_argument(peer, type=Path, required=True, help="holds llama-batched-bench")
    parser.add_argument("--folder", type=Path, default="build/low-bits", help="keeps the models")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print("| Type | Tokens/s | Fastest peer | Ratio | File, MB | Weights / file | Peak / file |")
    print("|---" * 7 + "|")
    for kind in options.types:
        print("|", " | ".join(compare(kind, options)), "|", flush=True)


if __name__ == "__main__":
    main()
