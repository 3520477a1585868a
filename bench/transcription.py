"""Times tokenmill's server and faster-whisper on one recording, in alternating runs.

Both have the model loaded, and decode greedily with timestamps, a window after another, in a given
language and without earlier text as a prompt. A time includes reading the file. The peer's model is
a folder from ct2-transformers-converter, with tokenizer.json copied into it.
"""

import argparse
import base64
import json
import os
import statistics
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from difflib import SequenceMatcher
from pathlib import Path

from engines import HUGE_PAGES

from serving import server

ROOT = Path(__file__).resolve().parents[1]
# The peer's compute type, and our flags for it.
PRECISIONS = {"float32": "", "int8": "--quantization int8"}

Transcribe = Callable[[], list[int]]
"""Gives the recording's tokens."""


@contextmanager
def ours(options: argparse.Namespace, precision: str) -> Iterator[Transcribe]:
    command = f"serve --threads {options.threads} {PRECISIONS[precision]}"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with server(command, options.program, options.model, "/ready") as url:

        def transcribe() -> list[int]:
            fields = {
                "file": base64.b64encode(options.audio.read_bytes()).decode(),
                "language": options.language,
                "temperature": 0,
                "response_format": "verbose_json",
            }
            request = urllib.request.Request(
                f"{url}/v1/audio/transcriptions",
                json.dumps(fields).encode(),
                {"Content-Type": "application/json"},
            )
            with opener.open(request) as reply:
                return [token for part in json.load(reply)["segments"] for token in part["tokens"]]

        yield transcribe


@contextmanager
def peer(options: argparse.Namespace, precision: str) -> Iterator[Transcribe]:
    worker = Path(__file__).with_name("transcription_worker.py")
    arguments = [options.peer_model, precision, options.threads, options.language]
    with subprocess.Popen(
        [options.peer_python, worker, *map(str, arguments)],
        env=os.environ | HUGE_PAGES,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def transcribe() -> list[int]:
            assert process.stdin and process.stdout
            print(options.audio, file=process.stdin, flush=True)
            if not (line := process.stdout.readline()):
                raise SystemExit("faster-whisper failed")
            tokens: list[int] = json.loads(line)
            return tokens

        yield transcribe


def seconds_of(transcribe: Transcribe) -> float:
    time.sleep(0.5)  # The other's threads spin for a while after its run.
    start = time.perf_counter()
    transcribe()
    return time.perf_counter() - start


def compare(options: argparse.Namespace, precision: str) -> list[str]:
    with ours(options, precision) as our_run, peer(options, precision) as peer_run:
        # These first runs also warm both up.
        our_tokens, peer_tokens = our_run(), peer_run()
        pairs = []
        for _ in range(options.rounds):
            pairs.append((seconds_of(our_run), seconds_of(peer_run)))
            print(precision, *(f"{seconds:.2f}" for seconds in pairs[-1]), file=sys.stderr)
    ratios = [theirs / own for own, theirs in pairs]
    return [
        precision,
        *(f"{statistics.median(times):.2f}" for times in zip(*pairs, strict=True)),
        f"{statistics.median(ratios):.2f}x ({min(ratios):.2f}-{max(ratios):.2f})",
        f"{len(our_tokens)}, {len(peer_tokens)}",
        f"{SequenceMatcher(None, our_tokens, peer_tokens, autojunk=False).ratio():.0%}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="such as openai/whisper-tiny")
    parser.add_argument("audio", type=Path)
    parser.add_argument("--peer-python", type=Path, required=True, help="has faster-whisper")
    parser.add_argument("--peer-model", type=Path, required=True)
    parser.add_argument("--program", type=Path, default=ROOT / "build/release/bin/tokenmill")
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=list(PRECISIONS))
    parser.add_argument("--language", default="en")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    print("| Precision | tokenmill, s | faster-whisper, s | Speed | Tokens of each | Alike |")
    print("|---|---|---|---|---|---|")
    for precision in options.precisions:
        print(f"| {' | '.join(compare(options, precision))} |", flush=True)


if __name__ == "__main__":
    main()
