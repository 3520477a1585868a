"""`bench MODEL` and `build`. Speeds are only checked for being there."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import httpx
import numpy as np
import pytest
from safetensors.numpy import load_file, save

from serving import PATIENCE, serve, tiny_model
from tiny_families import TinyFamily

CONFIG = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "vocab_size": 300,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "rms_norm_eps": 1e-5,
}


@pytest.fixture
def run(tokenmill, tmp_path):
    def call(*arguments, status=0, **variables):
        environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")} | variables
        done = subprocess.run(
            [tokenmill, *arguments], capture_output=True, text=True, env=environment
        )
        assert done.returncode == status, done.stderr
        return done

    return call


@pytest.fixture
def bench(run, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    model = [tmp_path / "config.json", "--load-format", "dummy"]
    return lambda flags, **options: run("bench", *model, *flags.split(), **options)


def test_bench_reports_both_phases_by_op(bench):
    flags = "--prompt-tokens 40 --output-tokens 9 --concurrency 3 --json --profile"
    figures = json.loads(bench(flags, TOKENMILL_ISA="portable").stdout)
    assert figures["instruction_set"] == "portable"
    assert figures["peak_memory_bytes"] > figures["weight_bytes"] > 0
    for phase in ("prefill", "decode"):
        assert figures[f"{phase}_tokens_per_s"] > 0
        assert figures[f"{phase}_bandwidth_share"] > 0
        assert {"attention", "gate and up", "head", "total"} <= figures["profile"][phase].keys()


def test_bench_names_what_cannot_run(bench):
    assert "maximum context length is 256" in bench("--prompt-tokens 300", status=2).stderr
    assert "runs only: portable" in bench("", status=2, TOKENMILL_ISA="mmx").stderr
    small_pool = (
        "--prompt-tokens 100 --output-tokens 100 --concurrency 8 --kv-cache-memory-bytes 100k"
    )
    assert "--kv-cache-memory-bytes" in bench(small_pool, status=2).stderr


def test_a_built_model_answers_the_same_and_its_cache_mends_itself(run, smollm, tmp_path):
    model = tmp_path / "model"
    shutil.copytree(smollm, model)
    flags = [model, "--quantization", "int4"]

    def answer():
        return run("run", *flags, "-p", "Name a colour.", "--seed", "1", "--max-tokens", "8")

    expected = answer().stdout
    cache = run("build", *flags).stdout.strip()
    assert list(tmp_path.glob("cache/tokenmill/*.packed")) == [Path(cache)]

    def damage():
        with open(cache, "r+b") as file:
            file.seek(50_000_000)
            file.write(bytes(8))

    for spoil, cause in [(damage, "damaged"), (lambda: os.truncate(cache, 5000), "cut short")]:
        spoil()
        rebuilt, mapped = answer(), answer()
        assert cause in rebuilt.stderr
        assert "rebuilding" not in mapped.stderr
        assert rebuilt.stdout == mapped.stdout == expected


def test_the_cache_follows_the_weights_and_not_their_times(run, our_logits, tmp_path, monkeypatch):
    folder = TinyFamily("mistral").save(tmp_path / "model")
    file = folder / "model.safetensors"
    os.utime(file, (1, 1))
    cache = Path(run("build", folder).stdout.strip())

    def logits(cache_home):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / cache_home))
        return our_logits(folder, [1, 2, 3])

    # The same bytes in a new file, as when an image is unpacked on another machine.
    built, original = cache.stat().st_ino, logits("none")
    os.replace(shutil.copy(file, folder / "copy"), file)
    os.utime(file, (1, 1))
    assert np.array_equal(logits("cache"), original)
    assert cache.stat().st_ino == built

    # One weight changes in place, and the file keeps its size and time.
    weights = load_file(file)
    weights["model.layers.1.mlp.down_proj.weight"][5, 7] += 1
    size = file.stat().st_size
    file.write_bytes(save(weights, {"format": "pt"}))
    os.utime(file, (1, 1))
    assert file.stat().st_size == size
    assert not np.array_equal(logits("none"), original)
    assert np.array_equal(logits("cache"), logits("none"))


def test_a_server_names_the_cache_that_is_truncated_under_it(tokenmill, run, smollm, tmp_path):
    model = [tiny_model(tmp_path / "model", smollm), "--load-format", "dummy"]
    cache = run("build", *model).stdout.strip()
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    with serve(tokenmill, *model, status=1, env=environment) as server:
        os.truncate(cache, 0)
        with pytest.raises(httpx.TransportError):
            server.complete("a")
        server.process.wait(PATIENCE)
        assert server.log().count(f"{cache} was truncated") == 1
