"""Runs the real vllm-router through deploy/router/start."""

import os
from contextlib import contextmanager
from pathlib import Path

from replicas import client_of
from services import DEPLOY, free_port, program, service
from serving import wait_until

PROGRAMS = ("vllm-router", "haproxy")


@contextmanager
def router(*arguments, **variables):
    """A client of the router, which listens on loopback whatever the arguments say."""
    port = free_port()
    command = [DEPLOY / "router/start", *arguments, "--host=127.0.0.1", "--port", str(port)]
    command += [f"--inner-port={free_port()}"]
    command += ["--prometheus-host=127.0.0.1", f"--prometheus-port={free_port()}"]
    path = os.pathsep.join([*(str(Path(program(name)).parent) for name in PROGRAMS), os.defpath])
    # Nothing else is inherited, so no proxy or cluster of the developer's is used.
    environment = {"PATH": path, **variables}
    with service([*command, "--log-level=error"], port, env=environment), client_of(port) as client:
        wait_until(lambda: client.get("/liveness").status_code == 200, "the router")
        yield client
