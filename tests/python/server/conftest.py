import json
from contextlib import ExitStack

import jsonschema
import pytest

from serving import serve, tiny_model

from .agents import scripted_model

POOL_BYTES = 65 * (360 << 10) - 1  # Room for 64 blocks of 360 KiB and their padding.


def with_nullable(schema):
    """The file mixes OpenAPI 3.0's `nullable` into JSON Schema, where it would mean nothing."""
    if isinstance(schema, list):
        return [with_nullable(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    plain = {key: with_nullable(value) for key, value in schema.items()}
    return {"anyOf": [plain, {"type": "null"}]} if schema.get("nullable") is True else plain


@pytest.fixture(scope="package")
def server(tokenmill, smollm):
    """The real model, with a pool of 1,024 tokens and room for 8 sequences."""
    flags = (
        f"--quantization int8 --kv-cache-memory-bytes {POOL_BYTES} "
        "--max-model-len 1000 --max-num-seqs 8 --max-num-batched-tokens 64 "
        "--served-model-name smol alias --sse-keep-alive-interval 0.01"
    )
    with serve(tokenmill, smollm, *flags.split()) as running:
        yield running


@pytest.fixture(scope="package")
def tiny(tmp_path_factory, smollm):
    """Its context is so long that a request which fills it never ends during a test."""
    return tiny_model(tmp_path_factory.mktemp("tiny"), smollm, max_position_embeddings=1 << 18)


@pytest.fixture(scope="package")
def scripted_folder(tmp_path_factory, smollm):
    return scripted_model(tmp_path_factory.mktemp("scripted"), smollm)


@pytest.fixture(scope="package")
def scripted(tokenmill, scripted_folder):
    """A model that says what `agents.saying` asks for. Requests carry the first of two keys."""
    flags = "--load-format dummy --threads 1 --served-model-name a --api-key one two"
    with serve(tokenmill, scripted_folder, *flags.split(), key="one") as running:
        yield running


@pytest.fixture(scope="package")
def check_openapi(conformance):
    """Checks a value against the schema with a name in OpenAI's file."""
    components = json.loads((conformance / "openapi/openapi.json").read_text())["components"]
    root = {"components": with_nullable(components)}

    def check(name, value):
        schema = root | {"$ref": f"#/components/schemas/{name}"}
        jsonschema.Draft202012Validator(schema).validate(value)

    return check


@pytest.fixture
def start(tokenmill, tiny):
    """Starts a server of the test's own, on random weights."""
    with ExitStack() as stack:

        def start_server(*flags, model=tiny, **options):
            flags = ("--load-format", "dummy", "--threads", "1", *flags)
            return stack.enter_context(serve(tokenmill, model, *flags, **options))

        yield start_server
