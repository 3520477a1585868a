"""Speculation as a client sees it: the same replies, and figures that say what it did."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from serving import serve, tiny_model

COUNTING = "1, 2, 3, 4, 5, 6, 7, 8, 9. Again: 1, 2, 3, 4, 5, 6, 7, 8, 9. Again: 1,"
BODIES = [
    {"logprobs": 2},
    {"stop": ["5, 6"], "logprobs": 0},
    {"temperature": 0.8, "seed": 1, "top_p": 0.9, "repetition_penalty": 1.1},
]


def test_replies_equal_those_without_it(tokenmill, smollm, server):
    def reply(to, body):
        whole = to.post("/v1/completions", prompt=COUNTING, max_tokens=24, **body)
        return whole["choices"], whole["usage"]["completion_tokens"]

    bodies = [{"temperature": 0} | body for body in BODIES]
    with serve(tokenmill, smollm, "--quantization", "int8", "--no-speculation") as plain:
        expected = [reply(plain, body) for body in bodies]
        assert plain.metric("vllm:spec_decode_num_draft_tokens_total") == 0
    before = server.metric("vllm:spec_decode_num_accepted_tokens_total")
    assert [reply(server, body) for body in bodies] == expected
    with ThreadPoolExecutor(len(bodies)) as pool:
        assert list(pool.map(lambda body: reply(server, body), bodies)) == expected

    server.wait_for_load(0)
    accepted = server.metric("vllm:spec_decode_num_accepted_tokens_total")
    assert before < accepted <= server.metric("vllm:spec_decode_num_draft_tokens_total")
    assert accepted == server.metric("vllm:spec_decode_num_accepted_tokens_per_pos_total")
    drafts = server.metric("vllm:spec_decode_num_drafts_total")
    assert 0 < drafts <= server.metric("tokenmill:decode_steps_total")


def test_bench_speculates_only_when_asked(tokenmill, tiny):
    def report(*flags):
        command = [tokenmill, "bench", tiny, "--load-format", "dummy", "--threads", "1", "--json"]
        sizes = ["--prompt-tokens", "8", "--output-tokens", "8"]
        return json.loads(subprocess.check_output([*command, *sizes, *flags], timeout=120))

    assert "speculation" not in report()
    assert report("--speculation")["speculation"]["tokens_per_step"] >= 1


def test_a_draft_model_needs_the_same_vocabulary(tokenmill, smollm, tiny, start, tmp_path):
    def config(model):
        return ["--speculative-config", json.dumps({"model": str(model)})]

    drafted = start(*config(tiny))
    assert f"drafting with {tiny}" in drafted.log()
    body = {"max_tokens": 20, "temperature": 1, "seed": 3}
    assert drafted.complete("a", **body) == start("--no-speculation").complete("a", **body)

    other = tiny_model(tmp_path, smollm)
    tokenizer = json.loads((other / "tokenizer.json").read_text())
    ids = tokenizer["model"]["vocab"]
    ids["a"], ids["b"] = ids["b"], ids["a"]
    (other / "tokenizer.json").write_text(json.dumps(tokenizer))
    command = [tokenmill, "run", tiny, "--load-format", "dummy", "-p", "a", *config(other)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 2
    assert f"has another vocabulary than the model: token {ids['b']} differs" in result.stderr


@pytest.mark.slow
def test_a_sibling_in_the_cache_drafts_without_a_flag(tokenmill, smollm):
    def answer(*flags):
        command = [tokenmill, "run", "HuggingFaceTB/SmolLM2-1.7B-Instruct", "-q", "int8", *flags]
        command += ["-p", "Why is the sky blue?", "--max-tokens", "24", "--seed", "1"]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True)

    drafted = answer("--log-level", "info")
    assert f"drafting with {smollm}".encode() in drafted.stderr
    assert drafted.stdout == answer("--no-speculation").stdout
