"""Fixtures for the tests that drive the built program."""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEST_VARIABLES = {
    "TOKENMILL_BIN",
    "TOKENMILL_CONFORMANCE_DIR",
    "TOKENMILL_ISA",
    "TOKENMILL_REQUIRE_SERVICES",
}

# A developer's own settings must not reach the program under test.
for name in list(os.environ):
    if name == "VLLM_API_KEY" or (name.startswith("TOKENMILL_") and name not in TEST_VARIABLES):
        del os.environ[name]

# With a worker on each core, PyTorch's spare threads would only spin.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        items[:] = [item for item in items if item.get_closest_marker("slow") is None]


@pytest.fixture(scope="session")
def tokenmill() -> Path:
    """The program: TOKENMILL_BIN, or the release build."""
    path = Path(os.environ.get("TOKENMILL_BIN", ROOT / "build/release/bin/tokenmill")).resolve()
    if not path.is_file():
        pytest.fail(f"{path} does not exist: run 'make build' or set TOKENMILL_BIN")
    return path


@pytest.fixture(scope="session")
def our_logits(tokenmill):
    def run(model, tokens, *options, cache=("kv-f16",)):
        command = [tokenmill.with_name("dump_logits"), model, *cache, *options]
        ids = " ".join(map(str, tokens)).encode()
        with tempfile.TemporaryFile() as output:  # Through a pipe, they take twice as long.
            subprocess.run(command, input=ids, stdout=output, check=True)
            output.seek(0)
            return np.fromfile(output, np.float32).reshape(len(tokens), -1)

    return run


@pytest.fixture(scope="session")
def our_weights(tokenmill):
    """The matrices with these names and shapes, as a back end holds them."""

    def run(model, shapes, device):
        command = [tokenmill.with_name("dump_weights"), model, device]
        names = "".join(f"{name} {rows} {columns}\n" for name, (rows, columns) in shapes.items())
        output = subprocess.run(command, input=names.encode(), stdout=subprocess.PIPE, check=True)
        ends = np.cumsum([rows * columns for rows, columns in shapes.values()])
        parts = np.split(np.frombuffer(output.stdout, np.float32), ends[:-1])
        return {name: part.reshape(shapes[name]) for name, part in zip(shapes, parts, strict=True)}

    return run


@pytest.fixture(scope="session")
def conformance() -> Path:
    """Public test data that is kept outside the repository."""
    folder = os.environ.get("TOKENMILL_CONFORMANCE_DIR")
    if not folder:
        pytest.skip("TOKENMILL_CONFORMANCE_DIR is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def smollm() -> Path:
    """The folder of a real 135M model in the Hugging Face cache, downloaded if it is missing."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    files = [
        "config.json",
        "generation_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "model.safetensors",
    ]
    paths = [try_to_load_from_cache(SMOLLM, file) for file in files]
    if not all(isinstance(path, str) for path in paths):
        paths = [hf_hub_download(SMOLLM, file) for file in files]
    return Path(paths[0]).parent
