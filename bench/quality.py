"""KL divergence from the unquantized model: tokenmill beside llama.cpp on the same GGUF files.

Both are scored against the same reference, llama.cpp's own run of the unquantized file, at the same
positions: the second half of each 512-token chunk of the text.
"""

import argparse
import tempfile
from pathlib import Path

from divergence import CHUNK_FLAGS, Reference, logits_divergence, peer_divergence
from engines import run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="an F32 or F16 GGUF of a model that adds no BOS")
    parser.add_argument("--text", type=Path, required=True)
    parser.add_argument("--llama-cpp", type=Path, required=True, help="its folder of programs")
    parser.add_argument("--dump-logits", type=Path, default=Path("build/release/bin/dump_logits"))
    parser.add_argument("--types", nargs="+", default=["Q8_0", "Q4_K_M", "Q4_0"])
    parser.add_argument("--chunks", type=int, default=8)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        base, quantized = Path(folder, "base"), Path(folder, "model.gguf")
        perplexity = [arguments.llama_cpp / "llama-perplexity", "-m", arguments.model, *CHUNK_FLAGS]
        text = ["-f", arguments.text, "--chunks", arguments.chunks]
        run(*perplexity, *text, "--kl-divergence-base", base)
        reference = Reference(base)
        print(
            "| File | llama.cpp | tokenmill | Ratio | tokenmill, int8 KV |\n|---|---|---|---|---|"
        )
        for kind in arguments.types:
            run(arguments.llama_cpp / "llama-quantize", arguments.model, quantized, kind)
            theirs = peer_divergence(reference, arguments.llama_cpp, quantized)
            dump = (arguments.dump_logits.resolve(), quantized)
            ours = logits_divergence(reference, *dump, "kv-f16")
            narrow = logits_divergence(reference, *dump, "kv-int8")
            print(
                f"| {kind} | {theirs:.5f} | {ours:.5f} | {ours / theirs:.2f} | {narrow:.5f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
