"""A distilled head's acceptance in the engine, against that in PyTorch.

    python bench/head_acceptance.py MODEL HEAD PROMPTS [--count N] [-- FLAGS FOR SERVE]

HEAD is a folder from `tokenmill distill`, and PROMPTS a file as it takes them, with none that the
head was trained on. A server on loopback answers greedily, with the head as its only drafter at a
fixed length: once with the head as stored, and once in the default 4 bits. PyTorch then drafts and
verifies along the same answers. Fails if the head as stored differs by over two points anywhere.
The flags and HEAD may hold no spaces.
"""

import argparse
import json
import re
import sys
import types
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from speculation import OPENER

from serving import server

# The trainer's modules need no compiled part, so they are taken from the source as it is.
# ruff: noqa: E402
sys.modules["tokenmill"] = types.ModuleType("tokenmill")
sys.modules["tokenmill"].__path__ = [str(Path(__file__).resolve().parents[1] / "python/tokenmill")]

from tokenmill.distill.acceptance import Acceptance
from tokenmill.distill.data import Sample
from tokenmill.distill.head_format import load_head
from tokenmill.distill.models import load
from tokenmill.distill.prompts import Conversation, read_prompts

TOLERANCE = 0.02


def answer(url: str, prompt: Conversation, max_tokens: int) -> Sample:
    body = {"messages": prompt, "temperature": 0, "max_tokens": max_tokens}
    request = urllib.request.Request(
        f"{url}/v1/chat/completions",
        json.dumps(body | {"return_token_ids": True}).encode(),
        {"Content-Type": "application/json"},
    )
    with OPENER.open(request) as response:
        [choice] = json.load(response)["choices"]
    asked = choice["prompt_token_ids"]
    return Sample(asked + choice["token_ids"], len(asked))


def read_acceptance(url: str, length: int) -> Acceptance:
    with OPENER.open(f"{url}/metrics") as response:
        text = response.read().decode()

    def total(name: str, label: str = "") -> int:
        pattern = rf"^vllm:spec_decode_num_{name}_total.*{label}.* (\S+)$"
        return round(sum(map(float, re.findall(pattern, text, re.MULTILINE))))

    accepted = [total("accepted_tokens_per_pos", f'position="{i}"') for i in range(length)]
    return Acceptance(accepted, total("drafts"))


def in_engine(
    options: argparse.Namespace, prompts: list[Conversation], **extra: str
) -> tuple[list[Sample], Acceptance]:
    config = {
        "model": str(options.head.resolve()),
        "method": "eagle3",
        "num_speculative_tokens": options.draft_tokens,
        "fixed_length": True,
        **extra,
    }
    flags = ["--speculative-config", json.dumps(config, separators=(",", ":")), *options.engine]
    with (
        server(" ".join(["serve", *flags]), options.program, options.model, "/ready") as url,
        ThreadPoolExecutor(options.concurrency) as pool,
    ):
        answers = list(pool.map(lambda prompt: answer(url, prompt, options.max_tokens), prompts))
        return answers, read_acceptance(url, options.draft_tokens)


def in_pytorch(options: argparse.Namespace, answers: list[Sample]) -> Acceptance:
    device = torch.device("cpu")
    target, head = load(str(options.model), device), load_head(options.head, device)
    acceptance = Acceptance([0] * options.draft_tokens)
    for sample in answers:
        # The engine does not guess the last token that a request has room for.
        sample = Sample(sample.tokens[: sample.start + options.max_tokens - 1], sample.start)
        acceptance.replay(head, target.states(sample.tokens, head.shape.layers)[:, :-1], sample)
    return acceptance


def row(label: str, acceptance: Acceptance) -> str:
    shares = ", ".join(f"{share:.1%}" for share in acceptance.by_position())
    return (
        f"| {label} | {acceptance.drafts} | {shares} | {acceptance.rate():.1%} "
        f"| {acceptance.tokens_a_step():.3f} |"
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("model", "head", "prompts"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--program", type=Path, default=Path("build/release/bin/tokenmill"))
    parser.add_argument("--count", type=int, help="use only the first prompts")
    parser.add_argument("--draft-tokens", type=int, default=3)
    parser.add_argument("--max-tokens", type=int, default=128)
    parser.add_argument(
        "--concurrency", type=int, default=1, help="above 1, drafts pause for others' prompts"
    )
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    return parser.parse_args(words[:split], argparse.Namespace(engine=words[split + 1 :]))


def main() -> None:
    options = parse_arguments()
    prompts = read_prompts(options.prompts)[: options.count]
    print(
        "| Head | Drafts | Accepted by position | Accepted | Tokens a step |\n" + "|---" * 5 + "|"
    )
    answers, stored = in_engine(options, prompts, quantization="none")
    print(row("engine, as stored", stored), flush=True)
    reference = in_pytorch(options, answers)
    print(row("PyTorch", reference), flush=True)
    again, rounded = in_engine(options, prompts)
    print(row("engine, 4 bits", rounded))
    if again != answers:
        raise SystemExit("the head's precision changed an answer")
    pairs = zip(stored.by_position(), reference.by_position(), strict=True)
    gap = max(abs(ours - theirs) for ours, theirs in pairs)
    tokens = sum(len(sample.tokens) - sample.start for sample in answers)
    print(f"\n{len(answers)} answers, {tokens} tokens; at most {100 * gap:.2f} points from PyTorch")
    if gap > TOLERANCE or not stored.drafts:
        raise SystemExit("the engine and PyTorch disagree")


if __name__ == "__main__":
    main()
