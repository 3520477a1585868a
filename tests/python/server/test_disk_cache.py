"""--prefix-cache-dir, from one server process to the next."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from serving import COMPLETIONS, bearer, serve, tiny_model, wait_until

PROMPT = list(range(100, 400))


@pytest.fixture
def flags(smollm, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    model = tiny_model(tmp_path / "model", smollm)
    return [model, "--load-format", "dummy", "--threads", 1, "--prefix-cache-dir", tmp_path / "kv"]


def ask(server, key=None):
    """The cached tokens and the scores of a completion."""
    body = {"prompt": PROMPT, "max_tokens": 3, "logprobs": 5, "temperature": 0}
    reply = server.http.post(COMPLETIONS, json=body, headers=bearer(key) if key else {}).json()
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"], reply["choices"][0]["logprobs"]


def test_a_killed_server_leaves_its_prompts_to_the_same_key_and_kernels(tokenmill, flags, tmp_path):
    with serve(tokenmill, *flags, "--api-key", "alice", "bob", status=-9) as server:
        cached, cold = ask(server, "alice")
        assert cached == 0
        wait_until(lambda: len(list(tmp_path.glob("kv/*/" + "?" * 64))) == 18, "the writes")
        server.process.kill()
    with serve(tokenmill, *flags, "--api-key", "alice", "bob", key="alice") as server:
        assert ask(server, "bob") == (0, cold)
        assert ask(server, "alice") == (288, cold)
        assert server.metric("tokenmill:prefix_cache_disk_hits_total") == 288
        assert server.metric("tokenmill:prefix_cache_disk_read_bytes_total") == 288 * 256
        assert server.metric("tokenmill:prefix_cache_disk_errors_total") == 0
    portable = os.environ | {"TOKENMILL_ISA": "portable"}
    with serve(tokenmill, *flags, "--api-key", "alice", "bob", env=portable) as server:
        cached, scores = ask(server, "alice")
        # On a processor that has no other kernels, nothing has changed.
        assert cached == 0 or scores == cold


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--device", "reference"], "--device cpu"),
        (["--no-enable-prefix-caching"], "cannot go with"),
    ],
)
def test_what_cannot_work_is_refused_at_start(tokenmill, flags, more, cause):
    command = [tokenmill, "run", *map(str, flags), *more, "-p", "Hi"]
    result = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert result.returncode == 2
    assert "--prefix-cache-dir" in result.stderr and cause in result.stderr


def test_the_benchmark_runs(tokenmill, flags):
    script = Path(__file__).resolve().parents[3] / "bench/restart.py"
    command = [
        sys.executable,
        script,
        "--program",
        tokenmill,
        "--prompt-tokens",
        200,
        "--rounds",
        1,
    ]
    output = subprocess.check_output(
        [*map(str, command), "--model", *map(str, flags[:5])], text=True
    )
    assert "| 192 of 200 | identical |" in output
