"""bench/compare.py on a tiny model, with a stand-in for OpenVINO's interpreter."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from test_eval import LICENCE, save_model

COMPARE = Path(__file__).parents[2] / "bench/compare.py"

# Groups of 256 win prefill and an f16 KV cache wins decode. Only the first loses quality.
PEER = """#!{python}
import json, os, sys
job, _, properties, *works = sys.argv[2:]
properties = json.loads(properties)
assert os.environ["CI"] == "true" and properties.pop("INFERENCE_NUM_THREADS") == 1
wide = properties == dict(DYNAMIC_QUANTIZATION_GROUP_SIZE=256)
if job == "logits":
    os.execv("{dump_logits}", ["dump_logits", "{model}", "int4" if wide else "reference"])
f16 = properties == dict(KV_CACHE_PRECISION="f16")
speeds = dict(prefill_tokens_per_s=300 if wide else 100, decode_tokens_per_s=20 if f16 else 10)
print(json.dumps([speeds for _ in json.loads(works[0])]))
"""


def compare(*flags):
    command = [sys.executable, COMPARE, *map(str, flags)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("compare")


@pytest.fixture(scope="module")
def runs(tokenmill, folder):
    """The timing, and then the divergence alone."""
    model, peer = folder / "tiny", folder / "python"
    save_model(model)
    dump_logits = tokenmill.with_name("dump_logits")
    peer.write_text(PEER.format(python=sys.executable, dump_logits=dump_logits, model=model))
    peer.chmod(0o755)
    flags = ["--model", model, "--tokenmill", tokenmill, "--baseline", tokenmill, "--threads", 1]
    flags += ["--openvino-python", peer, "--openvino-int8", folder, "--only", "*int8-1x*"]
    flags += ["--output", folder, "--models", folder]
    done = [
        compare(*flags, "--rounds", 2),
        compare(*flags, "--rounds", 0, "--text", LICENCE, "--chunks", 2),
    ]
    assert [run.returncode for run in done] == [0, 0], [run.stderr for run in done]
    return done


def speed_rows(run):
    header, _, *rows = (
        line.strip("| ").split(" | ") for line in run.stdout.split("\n\n")[0].splitlines()
    )
    return {row[1]: dict(zip(header, row, strict=True)) for row in rows}


def test_ratios_are_over_the_peers_best_settings_and_over_the_baseline(runs, folder):
    rounds, rows = json.loads((folder / "rounds.json").read_text()), speed_rows(runs[0])
    assert [row["OpenVINO"] for row in rows.values()] == ["300.0", "20.0"]
    first, second = rounds["tiny-int8-1x512+1"]
    assert list(first) == ["tokenmill", "baseline", "OpenVINO"]
    assert list(second) == ["baseline", "OpenVINO", "tokenmill"]
    for column, other in [("Ratio", "OpenVINO"), ("Over the baseline", "baseline")]:
        low, high = sorted(
            each["tokenmill"]["prefill_tokens_per_s"] / each[other]["prefill_tokens_per_s"]
            for each in (first, second)
        )
        assert rows["prefill 512"][column] == f"**{(low + high) / 2:.2f}x** ({low:.2f}-{high:.2f})"


def test_divergence_is_measured_alone_at_the_settings_that_were_timed(runs, folder):
    assert "trial" not in runs[1].stderr and "round" not in runs[1].stderr
    means = json.loads((folder / "divergence.json").read_text())["means"]["tiny-int8"]
    lossy, exact = means["OpenVINO (group 256)"], means["OpenVINO (f16 KV)"]
    assert abs(exact) < 1e-4 and lossy > means["tokenmill"] == means["baseline"] > exact
    assert [row["OpenVINO"] for row in speed_rows(runs[1]).values()] == [
        f"300.0 (KL {lossy:.4f})",
        f"20.0 (KL {exact:.4f})",
    ]


def test_divergence_agrees_with_pytorch(runs, folder, our_logits):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = folder / "tiny"
    ids = AutoTokenizer.from_pretrained(model).encode(LICENCE.read_text())
    tokens = torch.tensor(ids[:1024]).reshape(2, 512)
    ours = torch.tensor(np.stack([our_logits(model, row, "int4") for row in tokens.tolist()]))
    theirs = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)(tokens).logits
    base, lossy = (torch.distributions.Categorical(logits=x[:, 256:-1]) for x in (theirs, ours))
    expected = torch.distributions.kl_divergence(base, lossy).mean().item()
    means = json.loads((folder / "divergence.json").read_text())["means"]["tiny-int8"]
    assert means["OpenVINO (group 256)"] == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "--llama-cpp is needed"),
        ("--llama-cpp x --text x", "need --model"),
        ("--model x --openvino-int4 x", "need each other"),
        ("--model x --text x --tokenmill none/tokenmill", "dump_logits beside none/tokenmill"),
    ],
)
def test_incomplete_flags_are_refused(flags, message):
    done = compare(*flags.split())
    assert done.returncode == 2 and message in done.stderr
