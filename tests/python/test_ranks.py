"""Ranks on one machine. tests/model checks the arithmetic, and tests/scaling runs Open MPI."""

import json
import os
import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

from conftest import ROOT
from serving import COMPLETIONS, ENDLESS, PATIENCE, serve, tiny_model, wait_until

GREEDY = ["--temperature", 0, "--max-tokens", 8]


@pytest.fixture(scope="module")
def tiny(smollm, tmp_path_factory):
    """The arguments for a model of two layers and two heads."""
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


def listening_sockets(pid):
    """The local addresses of the process's listening TCP sockets, and of all its UDP ones."""
    links = []
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            links.append(os.readlink(descriptor))
    found = []
    for table in Path(f"/proc/{pid}/net").glob("[tu][cd]p*"):
        for row in map(str.split, table.read_text().splitlines()[1:]):
            listens = row[3] == "0A" or table.name.startswith("udp")
            if listens and f"socket:[{row[9]}]" in links:
                found.append(row[1])
    return found


def status_fields(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    except (FileNotFoundError, ProcessLookupError):
        return ["Z"]


@pytest.mark.parametrize(("flag", "divergence"), [("-tp", 1e-4), ("-pp", 0)])
def test_two_ranks_agree_with_one_process(tokenmill, smollm, flag, divergence):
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


def test_local_ranks_open_one_port_and_start_no_process(tokenmill, tiny):
    with serve(tokenmill, *tiny, "-tp", 2, "-pp", 2, env=os.environ | {"PATH": ""}) as server:
        assert server.complete("Hello", max_tokens=8)["text"]
        assert len(re.findall(r"rank \d holds", server.log())) == 4
        assert listening_sockets(server.process.pid) == [f"0100007F:{server.port:04X}"]
        assert children(server.process.pid) == []
        assert "libmpi" not in Path(f"/proc/{server.process.pid}/maps").read_text()


@pytest.mark.skipif(not {0, 1} <= os.sched_getaffinity(0), reason="needs processors 0 and 1")
def test_ranks_divide_the_cores_and_take_a_numa_node_each(tokenmill, tiny):
    def affinities(server):
        threads = Path(f"/proc/{server.process.pid}/task").iterdir()
        return [os.sched_getaffinity(int(thread.name)) for thread in threads]

    two_nodes = os.environ | {"HWLOC_SYNTHETIC": "numa:2 core:1 pu:1", "HWLOC_THISSYSTEM": "1"}
    with serve(tokenmill, *tiny[:3], "-tp", 2, env=two_nodes) as server:
        assert re.search(r"(?m)loaded .* 1 thread$", server.log())
    with serve(tokenmill, *tiny[:3], "-tp", 2, "--threads", 3, env=two_nodes) as server:
        assert server.complete("Hello", max_tokens=2)["text"]
        # Rank 0's first thread is the engine's, which is bound only while it computes.
        wait_until(lambda: affinities(server).count({0}) == 2, "rank 0's workers alone to be bound")
        assert affinities(server).count({1}) == 3


def test_wrong_calls_are_explained(tokenmill, tiny):
    command = [tokenmill, "run", *tiny, "-p", "Hello", "-tp"]
    too_many = run(*command, 500)
    assert too_many.returncode == 2
    assert "use 1 to 2" in too_many.stderr
    mismatch = run(*command, 2, env=os.environ | {"OMPI_COMM_WORLD_SIZE": "3"})
    assert mismatch.returncode == 2
    assert "mpirun started 3 ranks" in mismatch.stderr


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
        text = server.complete("Hello", max_tokens=8)["text"]

        def all_but_idle():
            def ticks():
                return sum(map(int, status_fields(server.process.pid)[11:13]))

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
