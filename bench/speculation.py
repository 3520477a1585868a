"""Speculation against plain decoding, by category of prompt and by concurrency.

    python bench/speculation.py MODEL PROMPTS.jsonl [--share S] [-- FLAGS FOR SERVE]

A prompt file has a JSON object a line, with `category` and `turns`, as Spec-Bench's does. Two fresh
servers run on loopback, one without speculation, and they take turns on each prompt. Plain decoding
costs the same whatever the text, so --plain-tokens N halves the run: the plain server then only
decodes N tokens after each answer, at that answer's mean context length.
The flags may hold no spaces.
"""

import argparse
import json
import math
import sys
import time
import urllib.request
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from serving import server

OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))
COUNTERS = (
    "tokenmill:decode_steps_total",
    "vllm:spec_decode_num_draft_tokens_total",
    "vllm:spec_decode_num_accepted_tokens_total",
)
LOOP_WORDS = 6
LOOP_SHARE = 0.3


@dataclass
class Prompt:
    category: str
    text: str
    weight: float  # How many of the file's prompts it stands for.


@dataclass
class Reply:
    text: str
    tokens: int
    first: float  # When its first and last text arrived.
    last: float
    prompt_tokens: int = 0


@dataclass
class Pair:
    """The same work done plainly and with speculation."""

    label: str
    weight: float
    tokens: int  # After each stream's first.
    plain_seconds: float
    seconds: float
    steps: float
    drafted: float
    accepted: float
    looped: bool


def read_categories(path: Path) -> dict[str, list[str]]:
    categories = defaultdict(list)
    for line in filter(str.strip, path.read_text().splitlines()):
        entry = json.loads(line)
        categories[entry["category"]].append(entry["turns"][0])
    return categories


def sample(path: Path, share: float) -> list[Prompt]:
    """Each category's first prompts, taken in rounds so that the categories are mixed."""
    placed = []
    for category, texts in read_categories(path).items():
        count = min(len(texts), math.ceil(share * len(texts)))
        for index, text in enumerate(texts[:count]):
            placed.append((index, Prompt(category, text, len(texts) / count)))
    return [prompt for _, prompt in sorted(placed, key=lambda item: item[0])]


def loops(text: str) -> bool:
    """Whether much of the text is runs of words that it has already had twice."""
    words = text.split()
    runs = [tuple(words[i : i + LOOP_WORDS]) for i in range(len(words) - LOOP_WORDS + 1)]
    repeats = sum(runs[:i].count(run) >= 2 for i, run in enumerate(runs))
    return repeats > LOOP_SHARE * len(runs)


def events(url: str, body: dict[str, Any]) -> Iterator[dict[str, Any]]:
    request = urllib.request.Request(
        f"{url}/v1/chat/completions" if "messages" in body else f"{url}/v1/completions",
        json.dumps(body).encode(),
        {"Content-Type": "application/json"},
    )
    with OPENER.open(request) as response:
        for line in response:
            if line.startswith(b"data: {"):
                yield json.loads(line.removeprefix(b"data: "))


def stream(url: str, body: dict[str, Any]) -> Reply:
    reply = Reply("", 0, math.inf, 0)
    for event in events(url, body | {"stream": True, "stream_options": {"include_usage": True}}):
        if event["choices"]:
            reply.last = time.perf_counter()
            reply.first = min(reply.first, reply.last)
            reply.text += event["choices"][0].get("delta", {}).get("content") or ""
        if event.get("usage"):
            reply.tokens = event["usage"]["completion_tokens"]
            reply.prompt_tokens = event["usage"]["prompt_tokens"]
    return reply


def ask(url: str, text: str, sampling: dict[str, Any]) -> Reply:
    return stream(url, {"messages": [{"role": "user", "content": text}]} | sampling)


def seconds_per_token(url: str, context: int, tokens: int, temperature: float) -> float:
    """The prompts are all prefixes of one another, so the prefix cache spares their prefill."""
    prompt = [1000 + position % 1000 for position in range(context)]
    body = {"prompt": prompt, "max_tokens": tokens + 1, "temperature": temperature}
    # With logprobs every token is sent as it comes, even part of a character.
    reply = stream(url, body | {"ignore_eos": True, "logprobs": 0})
    return (reply.last - reply.first) / tokens


def read_counters(url: str) -> list[float]:
    with OPENER.open(f"{url}/metrics") as response:
        lines = response.read().decode().splitlines()
    return [
        sum(float(line.split()[-1]) for line in lines if line.startswith(name)) for name in COUNTERS
    ]


def compare(
    urls: Sequence[str], prompts: Sequence[Prompt], sampling: dict[str, Any], plain_first: bool
) -> Pair:
    """Sends the prompts together to the plain server, `urls[0]`, and to the other."""
    before = read_counters(urls[1])
    replies = {}
    with ThreadPoolExecutor(len(prompts)) as pool:
        for url in urls if plain_first else reversed(urls):
            sent = [pool.submit(ask, url, prompt.text, sampling) for prompt in prompts]
            replies[url] = [future.result() for future in sent]
    plain, drafted = (replies[url] for url in urls)
    if [(r.text, r.tokens) for r in plain] != [(r.text, r.tokens) for r in drafted]:
        raise SystemExit(f"speculation changed an answer to: {prompts[0].text[:80]}")
    steps, guessed, accepted = (b - a for a, b in zip(before, read_counters(urls[1]), strict=True))
    return Pair(
        label=prompts[0].category,
        weight=prompts[0].weight,
        tokens=sum(reply.tokens - 1 for reply in plain),
        plain_seconds=max(r.last for r in plain) - min(r.first for r in plain),
        seconds=max(r.last for r in drafted) - min(r.first for r in drafted),
        steps=steps,
        drafted=guessed,
        accepted=accepted,
        looped=any(loops(reply.text) for reply in plain),
    )


def compare_briefly(
    urls: Sequence[str], prompt: Prompt, sampling: dict[str, Any], plain_tokens: int
) -> Pair:
    """Like compare() for one prompt, but from a sample of the plain server's speed."""
    before = read_counters(urls[1])
    reply = ask(urls[1], prompt.text, sampling)
    steps, guessed, accepted = (b - a for a, b in zip(before, read_counters(urls[1]), strict=True))
    context = reply.prompt_tokens + reply.tokens // 2
    pace = seconds_per_token(urls[0], context, plain_tokens, sampling["temperature"])
    return Pair(
        label=prompt.category,
        weight=prompt.weight,
        tokens=reply.tokens - 1,
        plain_seconds=pace * (reply.tokens - 1),
        seconds=reply.last - reply.first,
        steps=steps,
        drafted=guessed,
        accepted=accepted,
        looped=loops(reply.text),
    )


def row(label: str, pairs: Sequence[Pair]) -> str:
    kept = [pair for pair in pairs if not pair.looped and pair.tokens > 0]
    if not kept:
        return f"| {label} | 0 | | | | | |"

    def total(field: str) -> float:
        return float(sum(pair.weight * getattr(pair, field) for pair in kept))

    return (
        f"| {label} | {len(kept)} | {sum(pair.tokens for pair in kept)} "
        f"| {total('accepted') / max(total('drafted'), 1):.0%} "
        f"| {1 + total('accepted') / total('steps'):.2f} "
        f"| {total('tokens') / total('plain_seconds'):.1f} "
        f"| {total('plain_seconds') / total('seconds'):.2f}x |"
    )


def table(pairs: Sequence[Pair], whole: str | None) -> str:
    lines = [
        "| Work | Runs | Tokens | Accepted | Tokens a step | Plain tokens/s | Speed-up |",
        "|---|---|---|---|---|---|---|",
    ]
    for label in dict.fromkeys(pair.label for pair in pairs):
        lines.append(row(label, [pair for pair in pairs if pair.label == label]))
    if whole:
        lines.append(row(f"**{whole}**", pairs))
    return "\n".join([*lines, f"\nLeft out as loops: {sum(pair.looped for pair in pairs)}\n"])


def crowds(path: Path, sizes: Sequence[int], skipped: Sequence[Prompt]) -> list[list[Prompt]]:
    """Groups of prompts that have not been sent: the shortest, so that decoding is what counts."""
    texts = {text for texts in read_categories(path).values() for text in texts}
    left = sorted(texts - {prompt.text for prompt in skipped}, key=lambda text: (len(text), text))
    if sum(sizes) > len(left):
        raise SystemExit(f"{path} has only {len(left)} prompts left for --concurrency")
    return [[Prompt(f"{size} streams", left.pop(0), 1) for _ in range(size)] for size in sizes]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("prompts", type=Path)
    parser.add_argument("--program", type=Path, default=Path("build/release/bin/tokenmill"))
    parser.add_argument("--share", type=float, default=1, help="of each category's prompts")
    parser.add_argument("--max-tokens", type=int, default=1024)
    parser.add_argument("--temperature", type=float, default=0)
    parser.add_argument("--plain-tokens", type=int, help="default: the whole answer")
    parser.add_argument("--concurrency", type=int, nargs="*", default=[], help="of extra runs")
    parser.add_argument("--crowd-tokens", type=int, default=64, help="each stream's, in those runs")
    own, engine = sys.argv[1:], []
    if "--" in own:
        own, engine = own[: own.index("--")], own[own.index("--") + 1 :]
    return parser.parse_args(own, argparse.Namespace(engine=engine))


def main() -> None:
    options = parse_arguments()
    sampling = {"temperature": options.temperature, "seed": 0, "max_tokens": options.max_tokens}
    crowd_sampling = sampling | {"max_tokens": options.crowd_tokens}
    command = " ".join(["serve", *options.engine])
    prompts = sample(options.prompts, options.share)
    groups = crowds(options.prompts, options.concurrency, prompts)
    with (
        server(f"{command} --no-speculation", options.program, options.model, "/ready") as off,
        server(command, options.program, options.model, "/ready") as on,
    ):
        alone = []
        for index, prompt in enumerate(prompts):
            if options.plain_tokens:
                alone.append(compare_briefly([off, on], prompt, sampling, options.plain_tokens))
            else:
                alone.append(compare([off, on], [prompt], sampling, index % 2 == 0))
            print(f"{index + 1}/{len(prompts)} {alone[-1]}", file=sys.stderr, flush=True)
        print(table(alone, "all"), flush=True)
        together = [compare([off, on], g, crowd_sampling, i % 2 == 0) for i, g in enumerate(groups)]
    if together:
        print(table(together, None))


if __name__ == "__main__":
    main()
