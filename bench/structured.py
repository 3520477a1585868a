"""Structured output against plain decoding: whether every output validates, and what it costs.

    python bench/structured.py MODEL [--generations N] [--concurrency C] [-- FLAGS FOR SERVE]

One fresh server runs on loopback. Each constrained request is paired with a plain one that has the
same prompt and makes as many tokens. Times run from the request to the reply, so they hold the
compiling of each grammar and the first computing of its masks. The flags may hold no spaces.
"""

import argparse
import datetime
import json
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any, Literal

import jsonschema  # type: ignore[import-untyped]
from pydantic import BaseModel, Field

from serving import server

OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))
# Limits keep a small model from running on. They are also the harder case: every count of
# characters has a mask of its own.
Word = Annotated[str, Field(max_length=20)]
Sentence = Annotated[str, Field(max_length=100)]


class Address(BaseModel):
    city: Word
    postcode: str = Field(pattern=r"^\d{5}$")


class Person(BaseModel):
    name: Word
    age: int = Field(ge=0, le=120)
    address: Address | None


class Review(BaseModel):
    summary: Sentence
    sentiment: Literal["positive", "neutral", "negative"]
    stars: int = Field(ge=1, le=5)


class Item(BaseModel):
    product: Word
    price: float = Field(gt=0)


class Order(BaseModel):
    items: list[Item] = Field(min_length=1, max_length=2)
    paid: bool


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int


class Dog(BaseModel):
    kind: Literal["dog"]
    breed: Word


class Pet(BaseModel):
    name: Word
    animal: Cat | Dog = Field(discriminator="kind")


class Meeting(BaseModel):
    title: Word
    day: datetime.date
    room: int | Word | None = None


class Contact(BaseModel):
    owner: Person
    verified: bool | None = None


class Place(BaseModel):
    name: Word
    position: tuple[float, float]


class Ratings(BaseModel):
    scores: dict[Literal["taste", "price"], int] = Field(max_length=2)
    tags: list[Word] = Field(max_length=3)


SCHEMAS = [
    model.model_json_schema()
    for model in (Person, Review, Order, Pet, Meeting, Contact, Place, Ratings)
]


def ask_together(url: str, bodies: list[dict[str, Any]]) -> tuple[list[dict[str, Any]], float]:
    def ask(body: dict[str, Any]) -> Any:
        request = urllib.request.Request(url + "/v1/chat/completions", json.dumps(body).encode())
        with OPENER.open(request, timeout=600) as reply:
            return json.load(reply)

    start = time.perf_counter()
    with ThreadPoolExecutor(len(bodies)) as pool:
        return list(pool.map(ask, bodies)), time.perf_counter() - start


def body_for(seed: int, kind: str, **fields: Any) -> dict[str, Any]:
    name = SCHEMAS[seed % len(SCHEMAS)]["title"].lower()
    messages = [{"role": "user", "content": f"Make up a {name}, as JSON."}]
    # A salt keeps each request from what the others left in the caches of prefixes and drafts.
    salt = f"{kind} {seed}"
    return {"messages": messages, "seed": seed, "temperature": 0.7, "cache_salt": salt, **fields}


def is_valid(choice: dict[str, Any], schema: dict[str, Any]) -> bool:
    validator = jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker())
    ended = choice["finish_reason"] == "stop"
    return ended and bool(validator.is_valid(json.loads(choice["message"]["content"])))


def measure(url: str, generations: int, concurrency: int) -> dict[str, float]:
    valid = tokens = plain_tokens = 0
    seconds = plain_seconds = 0.0
    for first in range(0, generations, concurrency):
        seeds = range(first, min(first + concurrency, generations))
        schemas = [SCHEMAS[seed % len(SCHEMAS)] for seed in seeds]
        constrained = [
            body_for(seed, "constrained", guided_json=schema, max_tokens=400)
            for seed, schema in zip(seeds, schemas, strict=True)
        ]
        replies, elapsed = ask_together(url, constrained)
        valid += sum(map(is_valid, [reply["choices"][0] for reply in replies], schemas))
        counts = [reply["usage"]["completion_tokens"] for reply in replies]
        tokens += sum(counts)
        seconds += elapsed

        plain = [
            body_for(seed, "plain", max_tokens=count, ignore_eos=True)
            for seed, count in zip(seeds, counts, strict=True)
        ]
        replies, elapsed = ask_together(url, plain)
        plain_tokens += sum(reply["usage"]["completion_tokens"] for reply in replies)
        plain_seconds += elapsed
    speed, plain_speed = tokens / seconds, plain_tokens / plain_seconds
    return {
        "generations": generations,
        "valid": valid,
        "tokens": tokens,
        "tokens_per_s": round(speed, 1),
        "plain_tokens_per_s": round(plain_speed, 1),
        "ratio": round(speed / plain_speed, 3),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--generations", type=int, default=200)
    parser.add_argument("--concurrency", type=int, default=1)
    parser.add_argument("--tokenmill", type=Path, default=Path("build/release/bin/tokenmill"))
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options = parser.parse_args(sys.argv[1:split])
    command = " ".join(["serve", *sys.argv[split + 1 :]])
    with server(command, options.tokenmill, options.model, "/ready") as url:
        result = measure(url, options.generations, options.concurrency)
    print(json.dumps(result))
    sys.exit(0 if result["valid"] == result["generations"] else 1)


if __name__ == "__main__":
    main()
