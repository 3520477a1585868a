"""Times a GGUF model's prefill and 16 streams, in turn with ik_llama.cpp on the same file."""

import argparse
from pathlib import Path
from statistics import median

from engines import IK_LLAMA_CPP, Work, measure_ours, measure_peer

CASES = {
    "prefill 512": (Work(512, 1), "prefill_tokens_per_s"),
    "1 stream": (Work(16, 48), "decode_tokens_per_s"),
    "16 streams": (Work(16, 24, 16), "decode_tokens_per_s"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--program", type=Path, default="build/release/bin/tokenmill")
    parser.add_argument("--ik-llama-cpp", type=Path, required=True, help="its folder of programs")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    model, threads = options.model, options.threads
    print(f"| Work | Tokens/s | {IK_LLAMA_CPP} | Ratio | Least and most |\n{'|---' * 5}|")
    for name, (work, figure) in CASES.items():
        ours, theirs = [], []
        for _ in range(options.rounds):
            ours.append(
                measure_ours(options.program, model, work, threads, "--repetitions", "1")[figure]
            )
            theirs.append(
                measure_peer(IK_LLAMA_CPP, options.ik_llama_cpp, model, work, threads)[figure]
            )
        ratios = [own / other for own, other in zip(ours, theirs, strict=True)]
        speeds = f"{median(ours):.1f} | {median(theirs):.1f} | {median(ratios):.2f}"
        print(f"| {name} | {speeds} | {min(ratios):.2f} to {max(ratios):.2f} |", flush=True)


if __name__ == "__main__":
    main()
