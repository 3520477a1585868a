"""Several ranks under real Open MPI. tests/model checks the arithmetic for every family."""

import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

from conftest import ROOT
from services import program
from serving import COMPLETIONS, ENDLESS, PATIENCE, read_to_end, serve, tiny_model, wait_until

MPIRUN = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
GREEDY = ["--temperature", 0, "--max-tokens", 8]


@pytest.fixture(scope="module")
def tiny(smollm, tmp_path_factory):
    """The arguments for a model of two layers and two heads."""
    program("mpirun")
    shape = {"num_hidden_layers": 2, "num_attention_heads": 2, "head_dim": 32}
    folder = tmp_path_factory.mktemp("ranks")
    tiny_model(folder, smollm, max_position_embeddings=262144, **shape)
    return [folder, "--load-format", "dummy", "--threads", 1]


def run(*command, **options):
    words = list(map(str, command))
    return subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE, **options)


def children(parent):
    processes = [int(folder.name) for folder in Path("/proc").glob("[0-9]*")]
    return [pid for pid in processes if status_fields(pid)[1:2] == [str(parent)]]


def ranks_of(launcher):
    """The processes under the launcher's mpirun, by rank."""

    def rank(pid):
        return re.search(rb"OMPI_COMM_WORLD_RANK=(\d+)", Path(f"/proc/{pid}/environ").read_bytes())

    (mpirun,) = children(launcher.pid)
    return sorted(children(mpirun), key=lambda pid: int(rank(pid)[1]))


def status_fields(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    except (FileNotFoundError, ProcessLookupError):
        return ["Z"]


def wait_for_end(processes):
    wait_until(lambda: all(status_fields(pid)[0] == "Z" for pid in processes), "the ranks to end")


@pytest.mark.parametrize(("flag", "divergence"), [("-tp", 1e-4), ("-pp", 0)])
def test_two_ranks_agree_with_one_process(tokenmill, smollm, flag, divergence):
    program("mpirun")
    text = ["--text", ROOT / "LICENSE", "--max-tokens", 100]
    result = run(tokenmill, "eval", smollm, "--reference", smollm, *text, "--json", flag, 2)
    assert result.returncode == 0, result.stderr
    assert abs(json.loads(result.stdout)["kl_divergence"]) <= divergence
    held = [float(size) for size in re.findall(r"(\S+) MiB of them in layers", result.stderr)]
    layer_parameters = 30 * 576 * (2 * 576 + 2 * 192 + 3 * 1536)
    assert len(held) == 2
    assert max(held) * 2**20 < 0.6 * 2 * layer_parameters


def test_a_job_has_the_streams_and_status_of_one_process(tokenmill, tiny):
    alone = run(tokenmill, "run", *tiny, *GREEDY, input=":")
    piped = run(tokenmill, "run", *tiny, *GREEDY, "-pp", 2, input=":")
    assert (piped.returncode, piped.stdout) == (0, alone.stdout), piped.stderr
    refused = run(tokenmill, "run", *tiny, "-pp", 2, "-p", ":", "--max-model-len", 2)
    assert refused.returncode == 2
    assert "maximum context length" in refused.stderr.splitlines()[-1]


def test_the_same_command_runs_under_mpirun(tokenmill, tiny):
    command = [tokenmill, "run", *tiny, *GREEDY, "-p", "Hello", "-tp", 2]
    launched = run(program("mpirun"), *MPIRUN, "-n", 4, *command, "-pp", 2)
    assert launched.returncode == 0, launched.stderr
    assert launched.stdout == run(*command).stdout != ""


def test_wrong_calls_are_explained(tokenmill, tiny):
    command = [tokenmill, "run", *tiny, "-p", "Hello", "-tp"]
    too_many = run(*command, 500)
    assert too_many.returncode == 2
    assert "use 1 to 2" in too_many.stderr
    mismatch = run(*command, 2, env=os.environ | {"OMPI_COMM_WORLD_SIZE": "3"})
    assert mismatch.returncode == 2
    assert "mpirun started 3 ranks" in mismatch.stderr
    missing = run(*command, 2, env=os.environ | {"PATH": "/nonexistent"})
    assert missing.returncode == 1
    assert "openmpi-bin" in missing.stderr


def test_one_process_needs_no_mpi(tokenmill):
    assert "libmpi" not in run("ldd", tokenmill).stdout


def test_each_rank_packs_its_own_weights(tokenmill, tiny, tmp_path):
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    command = [tokenmill, "run", *tiny, *GREEDY, "-p", "Hello", "-tp", 2]
    assert run(tokenmill, "build", *tiny, "-tp", 2, env=environment).returncode == 0
    assert len(list(tmp_path.glob("tokenmill/*.packed"))) == 2
    packed = run(*command, env=environment)
    assert packed.stdout == run(*command).stdout != ""
    assert "rebuilding" not in packed.stderr


def test_a_server_sleeps_swaps_models_and_drains(tokenmill, tiny):
    with serve(tokenmill, *tiny, "-tp", 2, "--admin-key", "admin", key="admin") as server:
        ranks = ranks_of(server.process)
        text = server.complete("Hello", max_tokens=8)["text"]

        def all_but_idle():
            def ticks():
                return sum(int(field) for pid in ranks for field in status_fields(pid)[11:13])

            before = ticks()
            time.sleep(0.5)
            return ticks() - before < 0.05 * os.sysconf("SC_CLK_TCK")

        wait_until(all_but_idle, "the ranks to sleep")
        server.refusal("/admin/models/load", model="/nonexistent/model")
        server.post("/admin/models/load", model=str(tiny[0]))
        server.post("/admin/models/commit")
        assert server.complete("Hello", max_tokens=8)["text"] == text

        with server.send(COMPLETIONS, **ENDLESS, stream=True):
            server.wait_for_load(running=1)
            server.process.terminate()
            server.wait_for_log("draining 1 request")
            steps = server.metric("vllm:generation_tokens_total")
            wait_until(lambda: server.metric("vllm:generation_tokens_total") > steps, "a token")
        assert server.process.wait(PATIENCE) == 0
    wait_for_end(ranks)


@pytest.mark.parametrize("flag", ["-tp", "-pp"])
def test_a_dead_rank_fails_open_requests_and_the_job(tokenmill, tiny, flag):
    with serve(tokenmill, *tiny, flag, 2, status=1) as server:
        ranks = ranks_of(server.process)
        streamed = server.send(COMPLETIONS, **ENDLESS, stream=True)
        whole = server.send(COMPLETIONS, **ENDLESS)
        server.wait_for_load(running=2)
        os.kill(ranks[1], signal.SIGKILL)
        assert re.search(r'data: {"error".*rank 1 has died', read_to_end(streamed))
        assert re.match(r"(?s)HTTP/1.. 500 .*rank 1 has died", read_to_end(whole))
        server.process.wait(PATIENCE)
    wait_for_end(ranks)


@pytest.mark.parametrize(("victim", "status"), [("launcher", -signal.SIGKILL), ("rank 0", 1)])
def test_no_rank_is_left_behind(tokenmill, tiny, victim, status):
    with serve(tokenmill, *tiny, "-tp", 2, status=status) as server:
        ranks = ranks_of(server.process)
        os.kill(server.process.pid if victim == "launcher" else ranks[0], signal.SIGKILL)
        server.process.wait(PATIENCE)
    wait_for_end(ranks)
