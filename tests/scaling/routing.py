"""Runs the real vllm-router through deploy/router/start."""

import os
from contextlib import contextmanager
from pathlib import Path

from replicas import client_of
from services import DEPLOY, free_port, program, service


@contextmanager
def router(*arguments, **variables):
    """A client of the router, which listens on loopback whatever the arguments say."""
    port = free_port()
    command = [DEPLOY / "router/start", *arguments, "--host=127.0.0.1", f"--port={port}"]
    command += ["--prometheus-host=127.0.0.1", f"--prometheus-port={free_port()}"]
    path = f"{Path(program('vllm-router')).parent}{os.pathsep}{os.defpath}"
    # Nothing else is inherited, so no proxy or cluster of the developer's is used.
    environment = {"PATH": path, **variables}
    with service([*command, "--log-level=error"], port, env=environment), client_of(port) as client:
        yield client
