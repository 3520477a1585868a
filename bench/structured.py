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
from pathlib import Path
from typing import Annotated, Any, Literal

import jsonschema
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


class Chain(BaseModel):
    step: Word
    then: "Chain | None" = None


class Place(BaseModel):
    name: Word
    position: tuple[float, float]


class Ratings(BaseModel):
    scores: dict[Literal["taste", "price"], int] = Field(max_length=2)
    tags: list[Word] = Field(max_length=3)


SCHEMAS = [
    model.model_json_schema()
    for model in (Person, Review, Order, Pet, Meeting, Chain, Place, Ratings)
]


def ask(url: str, body: dict[str, Any]) -> tuple[dict[str, Any], float]:
    request = urllib.request.Request(url + "/v1/chat/completions", json.dumps(body).encode())
    start = time.perf_counter()
    with OPENER.open(request, timeout=600) as reply:
        return json.load(reply), time.perf_counter() - start


def is_valid(choice: dict[str, Any], schema: dict[str, Any]) -> bool:
    validator = jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker())
    ended = choice["finish_reason"] == "stop"
    return ended and bool(validator.is_valid(json.loads(choice["message"]["content"])))


def measure(url: str, generations: int, concurrency: int) -> dict[str, float]:
    valid = made = tokens = plain_tokens = 0
    seconds = plain_seconds = 0.0
    for seed in range(generations // concurrency):
        schema = SCHEMAS[seed % len(SCHEMAS)]
        name = schema.get("title", "chain").lower()
        messages = [{"role": "user", "content": f"Make up a {name}, as JSON."}]
        body = {"messages": messages, "seed": seed, "temperature": 0.7, "n": concurrency}
        wanted = {"type": "json_schema", "json_schema": {"name": name, "schema": schema}}
        # A salt keeps each request from what the others left in the caches of prefixes and drafts.
        reply, elapsed = ask(
            url, body | {"response_format": wanted, "max_tokens": 1000, "cache_salt": f"a{seed}"}
        )
        made += len(reply["choices"])
        valid += sum(is_valid(choice, schema) for choice in reply["choices"])
        count = reply["usage"]["completion_tokens"]
        tokens += count
        seconds += elapsed
        length = {"max_tokens": round(count / concurrency), "ignore_eos": True}
        reply, elapsed = ask(url, body | length | {"cache_salt": f"b{seed}"})
        plain_tokens += reply["usage"]["completion_tokens"]
        plain_seconds += elapsed
    speed, plain_speed = tokens / seconds, plain_tokens / plain_seconds
    return {
        "generations": made,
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
