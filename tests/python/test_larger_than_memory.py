"""Models under a limit on the process's own memory, which a mapped file does not count against."""

import re
import resource
import subprocess
from functools import partial
from pathlib import Path

import pytest

from serving import serve, tiny_model

EXPERTS = {
    "model_type": "qwen3_moe",
    "architectures": ["Qwen3MoeForCausalLM"],
    "hidden_size": 512,
    "num_attention_heads": 8,
    "head_dim": 64,
    "num_hidden_layers": 2,
    "num_experts": 128,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 1024,
}
EXPERT_BYTES = 2 * 128 * 3 * 512 * 1024 * 2
FLAGS = ["--load-format", "dummy", "--threads", "1"]
# Stacks count against the limit too, though they are never touched.
SMALL_STACK = 2 << 20


def limit_memory(limit):
    resource.setrlimit(resource.RLIMIT_STACK, (SMALL_STACK, SMALL_STACK))
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))


@pytest.fixture(autouse=True)
def cache(tokenmill, tmp_path, monkeypatch):
    if re.search(rb"__[at]san_init", Path(tokenmill).read_bytes()):
        pytest.skip("a sanitizer reserves terabytes of address space")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    yield tmp_path / "cache/tokenmill"
    for file in tmp_path.glob("cache/tokenmill/*.packed"):
        file.unlink()


def answer(server):
    return server.complete("Hello there", max_tokens=3, logprobs=5, ignore_eos=True)


def test_an_expert_model_runs_in_half_its_size(tokenmill, smollm, tmp_path, cache):
    model = tiny_model(tmp_path / "model", smollm, **EXPERTS)
    with serve(tokenmill, model, *FLAGS) as server:
        expected = answer(server)
    assert not list(cache.glob("*.packed"))

    limited = partial(limit_memory, EXPERT_BYTES // 2)
    for is_first in (True, False):
        with serve(tokenmill, model, *FLAGS, preexec_fn=limited) as server:
            assert answer(server) == expected
            assert "experts stay on disk" in server.log()
            assert ("packing the weights" in server.log()) == is_first
            # Mapped pages count here, so most experts were never read.
            assert server.memory_mib("VmHWM") < EXPERT_BYTES / 2 / 2**20


def test_a_dense_model_that_cannot_run_is_refused_but_can_be_built(tokenmill, smollm, tmp_path):
    shape = {"hidden_size": 512, "intermediate_size": 8192, "num_hidden_layers": 10}
    model = tiny_model(tmp_path / "model", smollm, **shape)
    limit = 200 << 20

    def run(*arguments):
        command = [tokenmill, *arguments, model, *FLAGS]
        lower = partial(limit_memory, limit)
        return subprocess.run(command, capture_output=True, text=True, preexec_fn=lower)

    assert re.search(r"the weights need \d+ MiB of memory", run("run", "-p", "Hi").stderr)
    built = run("build")
    assert built.returncode == 0, built.stderr
    assert Path(built.stdout.strip()).stat().st_size > limit
