"""Ranks on two hosts, which are network namespaces. `make test-scaling` runs these."""

import json
import os
import re
import signal
import subprocess
import time
from contextlib import ExitStack, suppress

import pytest

from conftest import ROOT
from serving import ENDLESS, PATIENCE, tiny_model, wait_until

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


def test_a_cut_link_fails_open_requests_and_the_job(mpirun, tokenmill, smollm, tmp_path):
    model = tiny_model(
        tmp_path / "model", smollm, num_hidden_layers=2, max_position_embeddings=2**18
    )
    flags = ["--load-format", "dummy", "--threads", "1", "-pp", "2"]
    request = ["-sN", "--noproxy", "*", "--json", json.dumps(ENDLESS | {"stream": True})]
    curl = ["ip", "netns", "exec", LEADER, "curl", *request, "127.0.0.1:8000/v1/completions"]
    log = tmp_path / "log"
    with log.open("w") as file:
        job = subprocess.Popen([*mpirun, tokenmill, "serve", model, *flags], stderr=file)
    try:
        wait_until(lambda: "ready at" in log.read_text(), "the server")
        with subprocess.Popen(curl, stdout=subprocess.PIPE, text=True) as client:
            assert client.stdout.readline().startswith("data: ")
            ip(f"-n {FOLLOWER} link set wire down")
            cut = time.monotonic()
            assert re.search(r'data: {"error".*rank 1 has died', client.stdout.read())
        told = time.monotonic()
        assert job.wait(PATIENCE) != 0
        print(f"error after {told - cut:.1f} s, exit after {time.monotonic() - cut:.1f} s")
        wait_until(lambda: not processes_of(FOLLOWER), "the other host's processes to end")
    finally:
        job.kill()
        job.wait()
