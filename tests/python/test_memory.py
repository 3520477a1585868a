"""The default KV pool under limits that are set on the server's own process."""

import re
import resource
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from serving import serve, tiny_model

DUMMY = ["--load-format", "dummy"]


def pool_of(server):
    """The bytes and the tokens that the start-up line states."""
    size, unit, tokens = re.search(r"up to (\S+) (.)iB \((\d+) tokens\)", server.log()).groups()
    return float(size) * 1024 ** ("KMG".index(unit) + 1), int(tokens)


@pytest.mark.parametrize(
    ("kind", "flags"),
    [
        (resource.RLIMIT_AS, ["--threads", 48]),
        (resource.RLIMIT_AS, ["-tp", 2]),
        (resource.RLIMIT_DATA, []),
    ],
)
def test_the_default_pool_fits_a_limit_on_mappings(tokenmill, smollm, tmp_path, kind, flags):
    if re.search(rb"__[at]san_init", Path(tokenmill).read_bytes()):
        pytest.skip("a sanitizer reserves terabytes of address space")
    limit = 4_000_000 * 1024
    shape = {"num_attention_heads": 8, "num_key_value_heads": 8, "head_dim": 64}
    model = tiny_model(tmp_path, smollm, max_position_embeddings=131072, **shape)
    lower = partial(resource.setrlimit, kind, (limit, limit))
    with serve(tokenmill, model, *DUMMY, *flags, preexec_fn=lower) as server:
        assert limit / 16 < pool_of(server)[0] < limit / 2
        with ThreadPoolExecutor(8) as clients:
            ask = partial(server.complete, max_tokens=2, ignore_eos=True)
            answers = list(clients.map(ask, [f"Question {number}" for number in range(8)]))
        assert {answer["finish_reason"] for answer in answers} == {"length"}


def test_the_start_up_line_counts_a_window_once(tokenmill, smollm, tmp_path):
    flags = [*DUMMY, "--threads", 1, "--kv-cache-memory-bytes", "16MiB"]
    tokens = {}
    for window in (None, 512):
        shape = {"model_type": "mistral", "sliding_window": window}
        with serve(tokenmill, tiny_model(tmp_path, smollm, **shape), *flags) as server:
            tokens[window] = pool_of(server)[1]
    # A token takes 256 bytes. Of 8,192, a window holds only itself and one step: 65 blocks of 512.
    assert tokens == {None: 65536, 512: 4096 * 512 // 65 * 16}
