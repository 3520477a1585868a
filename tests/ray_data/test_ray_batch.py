"""examples/ray_batch.py with two actors and the installed wheel. `make test-ray` runs this."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tokenmill import LLM, SamplingParams

pytest_plugins = ["conftest"]

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/ray_batch.py"
COUNTRIES = ["France", "Italy", "Japan", "Spain", "Egypt", "Canada", "Peru", "Kenya"]
# Ray reads files with CPUs that the actors leave free, so it is told of more than they take.
ON_A_PRIVATE_CLUSTER = """
import ray, runpy, sys
ray.init("local", num_cpus=3, include_dashboard=False, object_store_memory=200 << 20)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def loopback_only(home):
    """The environment of a Ray that neither listens nor connects beyond loopback."""
    # Without this file Ray asks the clouds' metadata services where it runs, statistics or not.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return os.environ | {
        "HOME": str(home),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this keeps it on 127.0.0.1.
        "RAY_USAGE_STATS_ENABLED": "0",
    }


def test_actors_give_the_answers_of_one_engine(smollm, tmp_path):
    rows = [{"id": name, "question": f"What is the capital of {name}?"} for name in COUNTRIES]
    questions, output = tmp_path / "questions.jsonl", tmp_path / "answers"
    questions.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    command = [sys.executable, "-c", ON_A_PRIVATE_CLUSTER, EXAMPLE, smollm, questions, output]
    flags = ["--actors", "2", "--threads", "1", "--batch-size", "2"]
    subprocess.run([*command, *flags], env=loopback_only(tmp_path), check=True, timeout=600)
    written = [
        json.loads(line) for path in output.iterdir() for line in path.read_text().splitlines()
    ]

    results = LLM(smollm, quantization="int8", threads=1).chat(
        [[{"role": "user", "content": row["question"]}] for row in rows],
        SamplingParams(temperature=0.2, max_tokens=64, seed=0),
    )
    expected = [
        row | {"answer": result.outputs[0].text} for row, result in zip(rows, results, strict=True)
    ]
    assert sorted(written, key=lambda row: COUNTRIES.index(row["id"])) == expected
    assert "Paris" in expected[0]["answer"]
