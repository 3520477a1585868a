"""Times a long prompt's first token cold, and after a restart with a prefix cache on disk."""

import argparse
import json
import os
import random
import re
import statistics
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]


def ask_new_server(command: list[str], prompt: list[int]) -> tuple[float, dict[str, Any]]:
    """Starts a server, and gives the seconds to a completion's one token, and the reply."""
    with subprocess.Popen([*command, "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr is not None
            log = ""
            while not (ready := re.search(r"ready at (http://[^/\s]+)", log)):
                line = server.stderr.readline()
                if not line:
                    raise SystemExit(log)
                log += line
            body = {"prompt": prompt, "max_tokens": 1, "temperature": 0, "logprobs": 20}
            request = urllib.request.Request(
                f"{ready[1]}/v1/completions",
                json.dumps(body).encode(),
                {"Content-Type": "application/json"},
            )
            start = time.perf_counter()
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request
            ) as reply:
                answer = json.load(reply)
            return time.perf_counter() - start, answer
        finally:
            server.terminate()
            server.communicate()


def drop_from_page_cache(folder: Path) -> None:
    """So that the second server reads the disk, as it would after a reboot."""
    os.sync()
    for path in folder.glob("*/*"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `serve`.")
    parser.add_argument("--program", type=Path, default=ROOT / "build/release/bin/tokenmill")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--prompt-tokens", type=int, default=8000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=ROOT / "build", help="on the disk to time")
    options, flags = parser.parse_known_args()
    options.folder.mkdir(parents=True, exist_ok=True)

    print("| Cold, s | After a restart, s | Sooner by | On disk, MiB | Cached tokens | Logprobs |")
    print("|---|---|---|---|---|---|")
    gains = []
    for seed in range(options.rounds):
        prompt = random.Random(seed).choices(range(100, 10_000), k=options.prompt_tokens)
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            command = [str(options.program), "serve", options.model, *flags]
            command += ["--prefix-cache-dir", folder]
            cold, expected = ask_new_server(command, prompt)
            size = sum(path.stat().st_size for path in Path(folder).glob("*/*"))
            drop_from_page_cache(Path(folder))
            warm, actual = ask_new_server(command, prompt)
        if actual["choices"] != expected["choices"]:
            raise SystemExit(f"the logprobs differ:\n{expected}\n{actual}")
        cached = actual["usage"]["prompt_tokens_details"]["cached_tokens"]
        gains.append(cold / warm)
        print(
            f"| {cold:.2f} | {warm:.3f} | {gains[-1]:.0f}x | {size / 2**20:.0f} "
            f"| {cached} of {len(prompt)} | identical |"
        )
    print(f"\nMedian: {statistics.median(gains):.0f}x")


if __name__ == "__main__":
    main()
