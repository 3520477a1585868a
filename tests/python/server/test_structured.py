"""Constrained output, judged by `jsonschema`, Pydantic and Python's `re`."""

import datetime
import enum
import ipaddress
import json
import re
import uuid
from typing import Annotated, Literal

import jsonschema
import openai
import pytest
from pydantic import BaseModel, Field

from serving import CHAT, COMPLETIONS, PATIENCE, serve, user

Word = Annotated[str, Field(max_length=12)]


class Colour(enum.StrEnum):
    RED = "red"
    DARK_BLUE = 'dark "blue"'


class Address(BaseModel):
    street: str
    code: str = Field(pattern=r"^[A-Z]{2}-\d{3}$")


class Person(BaseModel):
    name: str = Field(min_length=2, max_length=9)
    age: int = Field(ge=0, lt=130)
    home: Address | None
    colour: Colour = Colour.RED


class Tree(BaseModel):
    weight: float = Field(gt=0, le=1)
    children: list["Tree"] = Field(max_length=2)


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(multiple_of=3)


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    good: bool


class Home(BaseModel):
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]] = Field(min_length=1)
    extra: int | Word | list[bool]


class Stamps(BaseModel):
    day: datetime.date
    moment: datetime.datetime
    clock: datetime.time
    key: uuid.UUID
    old: ipaddress.IPv4Address
    new: ipaddress.IPv6Address


class Tables(BaseModel):
    point: tuple[float, Literal[1, "a", None], Word]
    scores: dict[Colour, Annotated[int, Field(ge=-5, le=5)]]
    notes: dict[str, str | None]


class Sets(BaseModel):
    colours: set[Colour] = Field(min_length=2)
    digits: set[Annotated[int, Field(ge=0, le=3)]] = Field(min_length=3)
    words: set[Annotated[str, Field(pattern=r"(?i)^[ab]$")]] = Field(min_length=2)
    price: float = Field(multiple_of=0.25, ge=0, le=100)


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}


@pytest.fixture(scope="module")
def monkey(tokenmill, tiny):
    """Random weights, so nothing but the grammar makes the output right."""
    with serve(tokenmill, tiny, "--load-format", "dummy", "--threads", "1") as running:
        yield running


def sample(monkey, count, **constraint):
    """The bias makes strings, arrays and objects end soon, and keeps lines few."""
    amounts = {'"': 9, "]": 4, "}": 4, "\n": -9}
    bias = {monkey.tokenize(prompt=text)[0]: amount for text, amount in amounts.items()}
    body = {"n": count, "seed": 1, "max_tokens": 2000, "logit_bias": bias, **constraint}
    choices = monkey.post(COMPLETIONS, prompt="a", **body)["choices"]
    assert {choice["finish_reason"] for choice in choices} == {"stop"}
    return [choice["text"] for choice in choices]


@pytest.mark.parametrize("model", [Person, Tree, Home, Stamps, Tables, Sets])
def test_every_output_validates(monkey, model):
    schema = model.model_json_schema()
    texts = sample(monkey, 40, response_format=schema_format(schema))
    assert len(set(texts)) > 30
    for text in texts:
        jsonschema.validate(json.loads(text), schema)
        model.model_validate_json(text)


def test_outputs_validate_under_the_test_suites_schemas(monkey, conformance):
    checked = 0
    for path in sorted((conformance / "json-schema").glob("*.json")):
        for group in json.loads(path.read_text()):
            schema = group["schema"]
            body = {"prompt": "a", "max_tokens": 0, "guided_json": schema}
            # Python's `re` has no \p.
            if monkey.http.post(COMPLETIONS, json=body).is_error or "\\p" in json.dumps(schema):
                continue
            for text in sample(monkey, 3, guided_json=schema):
                jsonschema.Draft202012Validator(schema).validate(json.loads(text))
                checked += 1
    assert checked > 300


@pytest.mark.parametrize(
    ("kind", "value", "pattern"),
    [
        ("regex", r" [a-c]{2}é\d+\.", r" [a-c]{2}é\d+\."),
        ("choice", ["yes", "no", "a.b"], r"yes|no|a\.b"),
        ("grammar", 'root ::= "[" (root | [xy]) "]"', r"\[+[xy]\]+"),
        ("json", '{"enum": [1, null]}', "1|null"),
    ],
)
def test_both_of_vllms_spellings(monkey, kind, value, pattern):
    texts = sample(monkey, 4, structured_outputs={kind: value})
    assert all(re.fullmatch(pattern, text) for text in texts)
    assert sample(monkey, 4, **{f"guided_{kind}": value}) == texts


def test_json_object_is_an_object(monkey):
    for text in sample(monkey, 8, response_format={"type": "json_object"}):
        assert isinstance(json.loads(text), dict)


def test_the_openai_client_parses(server):
    class City(BaseModel):
        name: Word
        capital: bool
        size: Literal["small", "large"] | None

    with openai.OpenAI(base_url=server.url + "/v1", api_key="a", timeout=PATIENCE) as client:
        body = {"model": "smol", "messages": user("Describe Paris in JSON."), "temperature": 0}
        message = client.chat.completions.parse(**body, response_format=City).choices[0].message
        assert isinstance(message.parsed, City)
        with client.chat.completions.stream(**body, response_format=City) as stream:
            assert stream.get_final_completion().choices[0].message.parsed == message.parsed


def test_whitespace_is_bounded_however_much_the_model_wants_it(monkey):
    schema = Dog.model_json_schema()
    bias = {monkey.tokenize(prompt=blank)[0]: 100 for blank in " \n"}
    body = {"messages": user("a"), "logit_bias": bias, "max_tokens": 300, "seed": 1}
    choice = monkey.post(CHAT, **body, response_format=schema_format(schema))["choices"][0]
    assert choice["finish_reason"] == "stop"
    Dog.model_validate_json(choice["message"]["content"])


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("guided_json", {"type": "array", "contains": {}}, "contains"),
        ("response_format", {"type": "json_schema"}, "schema"),
        ("response_format", {"type": "yaml"}, "type"),
        ("guided_json", "{", "not valid JSON"),
        ("guided_json", False, "no output"),
        ("guided_regex", "(a", "lacks a )"),
        ("structured_outputs", {"regex": "a", "choice": ["a"]}, "combined"),
        ("structured_outputs", {"regex": "a", "whitespace_pattern": " "}, "whitespace_pattern"),
    ],
)
def test_a_refusal_names_the_field_and_the_cause(monkey, name, value, cause):
    error = monkey.refusal(CHAT, messages=user("a"), **{name: value})
    assert error["param"] == name
    assert cause in error["message"]


def test_a_grammar_that_is_slow_to_compile_is_served_too(monkey):
    pattern = "[ab]*a[ab]{12}"
    (text,) = sample(monkey, 1, guided_regex=pattern)
    assert re.fullmatch(pattern, text)
    error = monkey.refusal(COMPLETIONS, prompt="a", guided_regex="[ab]*a[ab]{40}")
    assert "too large" in error["message"]


def test_a_grammar_that_grows_too_ambiguous_fails_alone(monkey):
    body = {"prompt": "a", "max_tokens": 5000, "ignore_eos": True}
    error = monkey.refusal(COMPLETIONS, **body, guided_grammar='root ::= root root | "7"')
    assert "too ambiguous" in error["message"]
    assert sample(monkey, 1, guided_choice=["still here"]) == ["still here"]


def test_token_ids_come_back_on_request(monkey):
    body = {"prompt": "a b", "max_tokens": 5, "seed": 1, "return_token_ids": True}
    whole = monkey.post(COMPLETIONS, **body)["choices"][0]
    assert whole["prompt_token_ids"] == monkey.tokenize(prompt="a b")
    assert monkey.post("/detokenize", tokens=whole["token_ids"])["prompt"] == whole["text"]
    parts = [event["choices"][0] for event in monkey.events(COMPLETIONS, **body)]
    assert [token for part in parts for token in part["token_ids"]] == whole["token_ids"]
    assert ["prompt_token_ids" in part for part in parts] == [True] + [False] * 4
