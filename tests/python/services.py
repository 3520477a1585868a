"""Runs other programs for a test, with the settings in deploy/."""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from conftest import ROOT
from serving import wait_until

DEPLOY = ROOT / "deploy"


def program(name):
    unpacked = ROOT / "build/services/usr"
    folders = [unpacked / "bin", unpacked / "sbin", Path(sys.executable).parent]
    folders += [os.environ["PATH"], "/usr/sbin"]
    if path := shutil.which(name, path=os.pathsep.join(map(str, folders))):
        return path
    stop = pytest.fail if os.environ.get("TOKENMILL_REQUIRE_SERVICES") else pytest.skip
    stop(f"{name} is missing: run 'scripts/install-packages deploy'")


def adapted(name, folder, replacements):
    """A copy of a file of deploy/, with the addresses and paths of this test."""
    text = (DEPLOY / name).read_text()
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, str(new))
    (folder / name).write_text(text)
    return folder / name


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def service(command, port, **popen):
    def is_listening():
        assert process.poll() is None, f"{command[0]} exited"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command, **popen) as process:
        try:
            wait_until(is_listening, command[0])
            yield
        finally:
            process.terminate()
