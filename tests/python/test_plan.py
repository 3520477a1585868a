"""`tokenmill plan` on real configurations. tests/cli/plan_test.cpp checks the arithmetic."""

import json
import math
import subprocess

import pytest
from safetensors import safe_open

# As transformers' num_parameters() counts them.
PARAMETERS = {
    "meta-llama--Meta-Llama-3.1-8B": 8_030_261_248,
    "meta-llama--Meta-Llama-3.1-70B": 70_553_706_496,
    "Qwen--Qwen3-0.6B": 596_049_920,
    "Qwen--Qwen3-8B": 8_190_735_360,
    "Qwen--Qwen3-32B-FP8": 32_762_123_264,
}


def plan(tokenmill, *arguments):
    return subprocess.run(
        [tokenmill, "plan", *arguments], capture_output=True, text=True, timeout=300, check=False
    )


@pytest.mark.parametrize("name", PARAMETERS)
def test_public_configs_plan(tokenmill, conformance, name):
    config = conformance / "configs" / f"{name}_config.json"
    result = json.loads(plan(tokenmill, config, "--hardware", "h100", "--json").stdout)
    assert result["parameters"] == PARAMETERS[name]
    assert result["fits"] == ("70B" not in name)


def test_other_configs_are_refused_by_name(tokenmill, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "rwkv"}')
    result = plan(tokenmill, tmp_path)
    assert result.returncode == 1
    assert "'rwkv'" in result.stderr


def test_this_machine_and_a_real_model(tokenmill, smollm):
    result = json.loads(plan(tokenmill, smollm, "--json", "--bandwidth", "10").stdout)
    with safe_open(smollm / "model.safetensors", "numpy") as file:
        names = file.keys()
        values = sum(math.prod(file.get_slice(name).get_shape()) for name in names)
    assert result["parameters"] == values
    assert result["hardware"]["bytes_per_s"] == 10e9
    assert result["hardware"]["int8_ops_per_s"] > 0


def test_text_is_labelled_an_estimate(tokenmill, smollm):
    text = plan(tokenmill, smollm, "--hardware", "rtx4090", "--memory", "1M", "--target", "17000")
    assert text.stdout.startswith("An estimate")
    assert "Does not fit" in text.stdout
    assert "not one stream fits" in text.stdout


def test_ranks_links_and_a_fleet(tokenmill, smollm):
    def planned(flags):
        return json.loads(
            plan(tokenmill, smollm, "--hardware", "a100", "--json", *flags.split()).stdout
        )

    slow = "--link-bandwidth 0.125 --link-latency-us 100"
    tensor, pipeline = planned(f"-tp 3 {slow}"), planned(f"-pp 3 {slow}")
    assert tensor["rank_weight_bytes"] == pytest.approx(tensor["weight_bytes"] / 3)
    decode = [result["one_user"]["decode"] for result in (tensor, pipeline)]
    assert decode[0]["bound_by"] == "link"
    assert decode[1]["tokens_per_s"] > 5 * decode[0]["tokens_per_s"]

    loose = planned("-tp 3 --request-rate 5000")["target"]
    tight = planned("-tp 3 --request-rate 5000 --inter-token-ms 0.5")["target"]
    assert tight["tokens_per_s"] == 5000 * 128
    assert tight["inter_token_ms"] <= 0.5
    assert tight["devices"] == 3 * tight["replicas"] > loose["devices"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [("-tp 10", "use 1 to 9"), ("--inter-token-ms 50", "needs --target or --request-rate")],
)
def test_wrong_calls(tokenmill, smollm, flags, message):
    result = plan(tokenmill, smollm, "--hardware", "h100", *flags.split())
    assert result.returncode == 2
    assert message in result.stderr
