"""Times a mean-pooling embedding model beside ONNX Runtime and OpenVINO, in alternating runs.

tokenmill is timed over HTTP and the peers in their own process, both from text to unit vectors. A
trial picks each peer's fastest file, batch size and number of streams.
"""

import argparse
import base64
import json
import os
import statistics
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import Any

import numpy as np
from engines import run
from numpy.typing import NDArray

from serving import server

ROOT = Path(__file__).resolve().parents[1]
BATCHES = [1, 4, 32]
TRIAL_TEXTS = 32

Job = dict[str, Any]


def ask_ours(url: str, texts: list[str]) -> tuple[float, int, NDArray[np.float32]]:
    body = {"input": texts, "encoding_format": "base64", "truncate_prompt_tokens": -1}
    request = urllib.request.Request(
        f"{url}/v1/embeddings", json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    start = time.perf_counter()
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        answer = json.load(reply)
    vectors = [np.frombuffer(base64.b64decode(each["embedding"]), "<f4") for each in answer["data"]]
    return time.perf_counter() - start, answer["usage"]["prompt_tokens"], np.stack(vectors)


def ask_peer(python: Path, job: Job) -> dict[str, Any]:
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump(job, file)
        file.flush()
        # Importing OpenVINO sends telemetry, except in CI.
        worker = ["env", "CI=true", python, Path(__file__).with_name("embeddings_worker.py")]
        answer: dict[str, Any] = json.loads(run(*worker, file.name))
    return answer


def fastest(python: Path, job: Job, files: list[str]) -> Job:
    trial = job | {"texts": job["texts"][:: max(1, len(job["texts"]) // TRIAL_TEXTS)]}
    trial |= {"batches": BATCHES, "streams": sorted({1, job["threads"]})}
    runs = [
        each | {"model": file}
        for file in files
        for each in ask_peer(python, trial | {"model": file})["runs"]
    ]
    best = min(runs, key=lambda each: each["seconds"])
    return job | {"model": best["model"], "batches": [best["batch"]], "streams": [best["streams"]]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `serve`.")
    parser.add_argument("model", type=Path, help="a sentence-transformers folder")
    parser.add_argument("--texts", type=Path, required=True, help="a file with one on each line")
    parser.add_argument("--count", type=int, default=200, help="taken evenly from the file")
    parser.add_argument("--python", type=Path, required=True, help="with the peers and tokenizers")
    parser.add_argument("--onnx", nargs="*", default=[], help="exports for ONNX Runtime")
    parser.add_argument("--openvino", nargs="*", default=[], help="exports for OpenVINO")
    parser.add_argument("--program", type=Path, default=ROOT / "build/release/bin/tokenmill")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    options, flags = parser.parse_known_args()

    lines = [line.strip() for line in options.texts.read_text().splitlines() if line.strip()]
    texts = lines[:: max(1, len(lines) // options.count)][: options.count]
    settings = json.loads((options.model / "sentence_bert_config.json").read_text())
    common = {
        "texts": texts,
        "tokenizer": str(options.model / "tokenizer.json"),
        "max_tokens": settings["max_seq_length"],
        "threads": options.threads,
    }
    peers = [
        fastest(options.python, common | {"engine": engine}, files)
        for engine, files in (("ONNX Runtime", options.onnx), ("OpenVINO", options.openvino))
        if files
    ]

    command = " ".join(["serve", "--threads", str(options.threads), *flags])
    ours: list[float] = []
    theirs: list[list[dict[str, Any]]] = [[] for _ in peers]
    with server(command, options.program, options.model, "/health") as url:
        ask_ours(url, texts[:4])
        for _ in range(options.rounds):
            seconds, tokens, vectors = ask_ours(url, texts)
            ours.append(seconds)
            for job, answers in zip(peers, theirs, strict=True):
                answers.append(ask_peer(options.python, job))

    print(f"{len(texts)} texts, {tokens} tokens")
    print(f"tokenmill: {tokens / statistics.median(ours):.0f} tokens/s")
    for job, answers in zip(peers, theirs, strict=True):
        times = [answer["runs"][0]["seconds"] for answer in answers]
        ratios = [peer / own for peer, own in zip(times, ours, strict=True)]
        cosine = (vectors * np.array(answers[0]["vectors"])).sum(axis=1).min()
        print(
            f"{job['engine']} ({Path(job['model']).name}, batch {job['batches'][0]}, "
            f"{job['streams'][0]} streams): {tokens / statistics.median(times):.0f} tokens/s; "
            f"tokenmill is {statistics.median(ratios):.2f}x ({min(ratios):.2f} to "
            f"{max(ratios):.2f}); least cosine with it {cosine:.5f}"
        )


if __name__ == "__main__":
    main()
