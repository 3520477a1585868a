"""Answers the `question` column of a data set on a Ray cluster, with one engine per actor.

Usage: python ray_batch.py MODEL INPUT.jsonl OUTPUT_FOLDER [--actors N] [--threads N]
"""

import argparse
from typing import Any

import ray.data

from tokenmill import LLM, SamplingParams


class Answerer:
    def __init__(self, model: str, threads: int) -> None:
        # Actors may share a machine, so each is told its part of the cores and the memory.
        self.llm = LLM(model, quantization="int8", threads=threads, kv_cache_memory_bytes="1G")

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        chats = [[{"role": "user", "content": question}] for question in batch["question"]]
        # With a seed, an answer depends neither on its batch nor on the actor that gets it.
        params = SamplingParams(temperature=0.2, max_tokens=64, seed=0)
        results = self.llm.chat(chats, params, use_tqdm=False)
        return batch | {"answer": [result.outputs[0].text for result in results]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "input", "output"):
        parser.add_argument(name)
    parser.add_argument("--actors", type=int, default=1)
    parser.add_argument("--threads", type=int, default=4, help="cores for each actor")
    parser.add_argument("--batch-size", type=int, default=256)
    options = parser.parse_args()

    # Blocks are what Ray hands to actors, and one file would be one block.
    questions = ray.data.read_json(options.input, lines=True).repartition(
        target_num_rows_per_block=options.batch_size
    )
    answers = questions.map_batches(
        Answerer,
        fn_constructor_args=(options.model, options.threads),
        compute=ray.data.ActorPoolStrategy(size=options.actors),
        num_cpus=options.threads,
        batch_size=options.batch_size,
    )
    answers.write_json(options.output)


if __name__ == "__main__":
    main()
