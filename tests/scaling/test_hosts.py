"""Ranks on two hosts, which are network namespaces. `make test-scaling` runs these."""

import json
import os
import re
import signal
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from conftest import ROOT
from serving import COMPLETIONS, ENDLESS, PATIENCE, tiny_model, wait_until

pytest_plugins = ["conftest"]

SUBNET = "10.231.77"
LEADER, FOLLOWER = (f"tokenmill-{os.getpid()}-{side}" for side in "ab")
# As docs/scaling.md has them.
KEEPALIVE = [f"--mca oob_tcp_keepalive_{setting}" for setting in ("time 2", "intvl 1", "probes 4")]

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="making namespaces takes root")


def ip(arguments):
    subprocess.run(["ip", *arguments.split()], check=True)


def processes_of(host):
    return subprocess.check_output(["ip", "netns", "pids", host], text=True).split()


def second_rank_on(host):
    def is_second(process):
        return b"OMPI_COMM_WORLD_RANK=1\0" in Path(f"/proc/{process}/environ").read_bytes()

    (rank,) = filter(is_second, processes_of(host))
    return int(rank)


def remove_host(host):
    for process in processes_of(host):
        with suppress(ProcessLookupError):
            os.kill(int(process), signal.SIGKILL)
    ip(f"netns delete {host}")


@pytest.fixture
def mpirun(smollm, tmp_path, monkeypatch):
    """The start of a command that runs one rank in each namespace."""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")  # The two reach only each other.
    # In place of ssh. With a name of its own, the second host shares no memory with the first.
    agent = tmp_path / "agent"
    agent.write_text(
        f'#!/bin/sh\nshift\nexec ip netns exec {FOLLOWER} unshare --uts sh -c "hostname b; $*"\n'
    )
    agent.chmod(0o755)
    with ExitStack() as cleanup:
        for host in (LEADER, FOLLOWER):
            ip(f"netns add {host}")
            cleanup.callback(remove_host, host)
        ip(f"-n {LEADER} link add wire type veth peer name wire netns {FOLLOWER}")
        for number, host in enumerate((LEADER, FOLLOWER), 1):
            ip(f"-n {host} address add {SUBNET}.{number}/24 dev wire")
            ip(f"-n {host} link set wire up")
            ip(f"-n {host} link set lo up")
        yield [
            *f"ip netns exec {LEADER} mpirun --allow-run-as-root --bind-to none".split(),
            *f"--mca plm_rsh_agent {agent} --host {SUBNET}.1,{SUBNET}.2".split(),
            *" ".join(KEEPALIVE).split(),
        ]


def bytes_sent(host):
    output = subprocess.check_output(["ip", "-n", host, "-j", "-s", "link", "show", "wire"])
    return json.loads(output)[0]["stats64"]["tx"]["bytes"]


@pytest.mark.parametrize(("flag", "divergence"), [("-tp", 1e-4), ("-pp", 0)])
def test_two_hosts_agree_with_one_process(mpirun, tokenmill, smollm, flag, divergence):
    command = [tokenmill, "eval", smollm, "--reference", smollm, "--text", ROOT / "LICENSE"]
    flags = f"--max-tokens 100 --threads 1 --json {flag} 2".split()
    output = subprocess.check_output([*mpirun, *command, *flags], timeout=PATIENCE)
    print(
        "KL",
        json.loads(output)["kl_divergence"],
        "with",
        bytes_sent(LEADER),
        "and",
        bytes_sent(FOLLOWER),
        "bytes sent",
    )
    assert abs(json.loads(output)["kl_divergence"]) <= divergence
    assert bytes_sent(FOLLOWER) > 99 * 576 * 4


@pytest.mark.parametrize("sizes", ["-tp 2", "-pp 2", "-tp 2 -pp 2"])
def test_threads_give_the_bits_that_open_mpi_gives(mpirun, tokenmill, smollm, tmp_path, sizes):
    shape = {"num_hidden_layers": 2, "num_attention_heads": 2, "head_dim": 32}
    model = tiny_model(tmp_path / "model", smollm, **shape)
    request = {"prompt": "One two three. " * 40, "echo": True, "logprobs": 5, "temperature": 0}
    line = {"custom_id": "a", "method": "POST", "url": COMPLETIONS, "body": request}
    (tmp_path / "requests").write_text(json.dumps(line) + "\n")

    def choices(launcher, output):
        command = [tokenmill, "batch", model, "-i", tmp_path / "requests", "-o", output]
        flags = f"--load-format dummy --threads 1 {sizes}".split()
        subprocess.run([*launcher, *command, *flags], check=True, timeout=PATIENCE)
        return json.loads(output.read_text())["response"]["body"]["choices"]

    ranks = ["--oversubscribe", "-n", str(2 ** sizes.count("2"))]
    assert choices([*mpirun, *ranks], tmp_path / "mpi") == choices([], tmp_path / "threads")


@pytest.mark.parametrize("fault", ["cut link", "killed rank"])
def test_a_lost_rank_fails_open_requests_and_the_job(mpirun, tokenmill, smollm, tmp_path, fault):
    model = tiny_model(
        tmp_path / "model", smollm, num_hidden_layers=2, max_position_embeddings=2**18
    )
    flags = ["--load-format", "dummy", "--threads", "1", "-pp", "2"]
    request = ["-sN", "--noproxy", "*", "--json", json.dumps(ENDLESS | {"stream": True})]
    curl = ["ip", "netns", "exec", LEADER, "curl", *request, "127.0.0.1:8000/v1/completions"]
    if fault == "killed rank":
        mpirun[mpirun.index("--host") + 1] = f"{SUBNET}.1:2"
    log = tmp_path / "log"
    with log.open("w") as file:
        job = subprocess.Popen([*mpirun, tokenmill, "serve", model, *flags], stderr=file)
    try:
        wait_until(lambda: "ready at" in log.read_text(), "the server")
        with subprocess.Popen(curl, stdout=subprocess.PIPE, text=True) as client:
            assert client.stdout.readline().startswith("data: ")
            if fault == "cut link":
                ip(f"-n {FOLLOWER} link set wire down")
            else:
                os.kill(second_rank_on(LEADER), signal.SIGKILL)
            cut = time.monotonic()
            assert re.search(r'data: {"error".*rank 1 has died', client.stdout.read())
        told = time.monotonic()
        assert job.wait(PATIENCE) != 0
        print(f"error after {told - cut:.1f} s, exit after {time.monotonic() - cut:.1f} s")
        wait_until(lambda: not processes_of(FOLLOWER), "the other host's processes to end")
    finally:
        job.kill()
        job.wait()
