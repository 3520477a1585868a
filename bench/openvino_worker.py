"""Runs an OpenVINO export, in an interpreter that has the openvino-genai package.

  openvino_worker.py speed FOLDER PROPERTIES WORKS
  openvino_worker.py logits FOLDER PROPERTIES

PROPERTIES is a JSON object of the CPU plug-in's properties. `speed` takes a JSON list of
[prompt, output, streams] and prints the tokens/s of each. `logits` reads and writes what
dump_logits does.
"""

import json
import sys
import time
from importlib import import_module
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

# By name, because the project's own environment, where types are checked, has neither.
ov = import_module("openvino")
genai = import_module("openvino_genai")

BLOCK = 32
"""Tokens in a block of the CPU plug-in's KV cache."""
WARM_UP_TOKENS = 32


class Bench:
    def __init__(self, folder: Path, properties: dict[str, Any], works: list[list[int]]) -> None:
        scheduler = genai.SchedulerConfig()
        # Room for all of the work at once, so that nothing is preempted or grown while timed.
        scheduler.num_kv_blocks = max(n * ceil((i + o + BLOCK) / BLOCK) for i, o, n in works)
        scheduler.max_num_batched_tokens = max(WARM_UP_TOKENS, *(i * n for i, _, n in works))
        self.pipeline = genai.ContinuousBatchingPipeline(folder, scheduler, "CPU", properties)
        self.vocabulary = json.loads((folder / "config.json").read_text())["vocab_size"]
        self.random = np.random.default_rng(0)

    def step(self) -> float:
        start = time.perf_counter()
        self.pipeline.step()
        return time.perf_counter() - start

    def measure(self, prompt: int, output: int, streams: int) -> dict[str, float]:
        # The first token comes from the prefill.
        config = genai.GenerationConfig(max_new_tokens=output + 1, ignore_eos=True)
        prompts = self.random.integers(self.vocabulary, size=(streams, 1, prompt))
        requests = [
            self.pipeline.add_request(index, ov.Tensor(ids), config)
            for index, ids in enumerate(prompts)
        ]
        prefill = self.step()
        decode = sum(self.step() for _ in range(output))
        if self.pipeline.has_non_finished_requests() or any(
            len(request.read_all()[0].generated_ids) != output + 1 for request in requests
        ):
            raise SystemExit("the streams did not run in step, so their phases cannot be timed")
        return {
            "prefill_tokens_per_s": streams * prompt / prefill,
            "decode_tokens_per_s": streams * output / decode,
        }


def print_speeds(folder: Path, properties: dict[str, Any], works: list[list[int]]) -> None:
    bench = Bench(folder, properties, works)
    speeds = []
    for prompt, output, streams in works:
        # Weights are packed and kernels compiled on first use.
        bench.measure(max(1, min(prompt, WARM_UP_TOKENS // streams)), 1, streams)
        speeds.append(bench.measure(prompt, output, streams))
    print(json.dumps(speeds))


def dump_logits(folder: Path, properties: dict[str, Any]) -> None:
    """The pipeline gives no logits, so this runs the graph that it runs: paged attention's."""
    sequences = [[int(word) for word in line.split()] for line in sys.stdin]
    core = ov.Core()
    graph = core.read_model(folder / "openvino_model.xml")
    import_module("openvino._offline_transformations").paged_attention_transformation(graph)
    model = core.compile_model(graph, "CPU", properties)
    request = model.create_infer_request()
    blocks = ceil(max(map(len, sequences)) / BLOCK)
    for port in model.inputs:
        if port.any_name.startswith(("key_cache.", "value_cache.")):
            block = [size.get_length() for size in list(port.partial_shape)[1:]]
            request.set_tensor(port, ov.Tensor(port.element_type, [blocks, *block]))
    for tokens in sequences:
        used = ceil(len(tokens) / BLOCK)
        inputs = {
            "input_ids": np.array(tokens, np.int64),
            "position_ids": np.arange(len(tokens), dtype=np.int64),
            "past_lens": np.zeros(1, np.int32),
            "subsequence_begins": np.array([0, len(tokens)], np.int32),
            "block_indices": np.arange(used, dtype=np.int32),
            "block_indices_begins": np.array([0, used], np.int32),
            "max_context_len": np.array(len(tokens), np.int32),
        }
        sys.stdout.buffer.write(request.infer(inputs)["logits"].astype(np.float32).tobytes())


def main() -> None:
    match sys.argv[1:]:
        case ["speed", folder, properties, works]:
            print_speeds(Path(folder), json.loads(properties), json.loads(works))
        case ["logits", folder, properties]:
            dump_logits(Path(folder), json.loads(properties))
        case _:
            raise SystemExit(__doc__)


if __name__ == "__main__":
    main()
