"""Random schemas, and random walks through their masks, judged by bench/schemas.py."""

import json
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

BENCH = Path(__file__).parents[2] / "bench/schemas.py"
NAMES = ["a", "b", "ab"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
CONSTANTS = [None, True, 0, 1, 1.5, 12, "", "a", "ab", [], [1], {}, {"a": 1}]
FORMATS = [
    "date",
    "time",
    "date-time",
    "duration",
    "email",
    "idn-email",
    "hostname",
    "idn-hostname",
    "ipv4",
    "ipv6",
    "uri",
    "iri",
    "uri-reference",
    "iri-reference",
    "uri-template",
    "json-pointer",
    "relative-json-pointer",
    "regex",
    "uuid",
]


def random_schema(rng, depth):
    def inner():
        return random_schema(rng, depth - 1)

    def some(choices, most=3):
        return rng.sample(choices, rng.randint(1, most))

    def options():
        return [inner() for _ in range(rng.randint(2, 3))]

    def size(*keywords):
        return {rng.choice(keywords): rng.randint(0, 3)}

    plain = [
        lambda: {"type": some(TYPES)},
        lambda: {"type": rng.choice(TYPES)},
        lambda: {"enum": some(CONSTANTS, 5)},
        lambda: {"required": some(NAMES, 2)},
        lambda: {"dependentRequired": {rng.choice(NAMES): some(NAMES, 2)}},
        lambda: {"multipleOf": rng.choice([0.01, 0.5, 2, 30])},
        lambda: {"pattern": rng.choice(["^a", "(?i)^[ab]$", r"\bab?\b", "^[01]*$"])},
        lambda: {"uniqueItems": True},
        lambda: size("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
        lambda: size("minLength", "maxLength", "minItems", "maxItems"),
        lambda: size("minProperties", "maxProperties"),
    ]
    nested = [
        lambda: {"properties": {name: inner() for name in some(NAMES)}},
        lambda: {"additionalProperties": inner()},
        lambda: {"patternProperties": {"^a": inner()}},
        lambda: {"propertyNames": inner()},
        lambda: {"items": inner()},
        lambda: {"items": inner(), "uniqueItems": True, **size("minItems")},
        lambda: {"prefixItems": options()},
        lambda: {"oneOf": options()},
        lambda: {rng.choice(["anyOf", "allOf", "oneOf"]): options()},
        lambda: {"not": inner()},
        lambda: {"if": inner(), **{branch: inner() for branch in some(["then", "else"], 2)}},
        lambda: {"dependentSchemas": {rng.choice(NAMES): inner()}},
    ]
    if rng.random() < 0.05:
        return rng.random() < 0.5
    parts = some(plain, 2) + (some(nested, 2) if depth > 0 and rng.random() < 0.8 else [])
    return {keyword: value for part in parts for keyword, value in part().items()}


@pytest.fixture
def valid_walks(tokenmill, tmp_path):
    """Fails if an output is invalid or a walk is stuck."""

    def run(schemas, walks):
        (tmp_path / "set").mkdir()
        for number, schema in enumerate(schemas):
            (tmp_path / f"set/{number}.json").write_text(json.dumps(schema))
        walker = tokenmill.with_name("walk_schemas")
        command = [sys.executable, BENCH, tmp_path, "--walks", str(walks), "--walker", walker]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return int(re.search(r"'valid': (\d+)", done.stdout)[1])

    return run


def test_outputs_of_random_schemas_are_valid(valid_walks):
    rng = random.Random(1)
    assert valid_walks([random_schema(rng, 2) for _ in range(100)], 10) > 600


def test_outputs_of_every_standard_format_are_valid(valid_walks):
    schemas = [{"type": "string", "format": name} for name in FORMATS]
    assert valid_walks(schemas, 20) == 20 * len(FORMATS)
