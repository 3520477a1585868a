"""Embeds texts with ONNX Runtime or OpenVINO, in the peer's own Python. See embeddings.py."""

import json
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

Feed = dict[str, NDArray[np.int64]]
Infer = Callable[[list[Feed]], list[Any]]


def onnx_runtime(model: str, threads: int, streams: int) -> Infer:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads // streams
    session = onnxruntime.InferenceSession(model, options)
    pool = ThreadPoolExecutor(streams)
    return lambda feeds: list(pool.map(lambda feed: session.run(None, feed)[0], feeds))


def open_vino(model: str, threads: int, streams: int) -> Infer:
    import openvino

    settings = {"INFERENCE_NUM_THREADS": threads, "NUM_STREAMS": streams}
    # Where the processor has BF16, the default would not be of equal precision.
    compiled = openvino.Core().compile_model(
        model, "CPU", settings | {"INFERENCE_PRECISION_HINT": "f32"}
    )
    queue = openvino.AsyncInferQueue(compiled, streams)

    def infer(feeds: list[Feed]) -> list[Any]:
        results: list[Any] = [None] * len(feeds)

        def keep(request: Any, index: int) -> None:
            results[index] = request.get_output_tensor(0).data.copy()

        queue.set_callback(keep)
        for index, feed in enumerate(feeds):
            queue.start_async(feed, index)
        queue.wait_all()
        return results

    return infer


def embed(infer: Infer, tokenizer: Tokenizer, texts: list[str], batch: int) -> NDArray[np.float32]:
    """Sorts by length, so that a batch has the least padding, and pools by the mean."""
    ids = [encoding.ids for encoding in tokenizer.encode_batch(texts)]
    order = sorted(range(len(ids)), key=lambda index: -len(ids[index]))
    feeds: list[Feed] = []
    for first in range(0, len(order), batch):
        members = [ids[index] for index in order[first : first + batch]]
        tokens, mask = np.zeros((2, len(members), len(members[0])), np.int64)
        for row, member in enumerate(members):
            tokens[row, : len(member)], mask[row, : len(member)] = member, 1
        feeds.append({"input_ids": tokens, "attention_mask": mask, "token_type_ids": 0 * mask})
    sums = np.concatenate(
        [
            np.einsum("bt,btd->bd", feed["attention_mask"].astype(np.float32), hidden)
            for feed, hidden in zip(feeds, infer(feeds), strict=True)
        ]
    )[np.argsort(order)]
    unit: NDArray[np.float32] = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    return unit


def main() -> None:
    job = json.loads(Path(sys.argv[1]).read_text())
    tokenizer = Tokenizer.from_file(job["tokenizer"])
    tokenizer.no_padding()
    tokenizer.enable_truncation(job["max_tokens"])
    load = onnx_runtime if job["engine"] == "ONNX Runtime" else open_vino
    results = []
    for streams in job["streams"]:
        infer = load(job["model"], job["threads"], streams)
        embed(infer, tokenizer, job["texts"][:4], 1)
        for batch in job["batches"]:
            start = time.perf_counter()
            vectors = embed(infer, tokenizer, job["texts"], batch)
            seconds = time.perf_counter() - start
            results.append({"streams": streams, "batch": batch, "seconds": seconds})
    json.dump({"runs": results, "vectors": vectors.tolist()}, sys.stdout)


if __name__ == "__main__":
    main()
