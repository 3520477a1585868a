"""The output folder, and the state that lets a run resume."""

import fcntl
import hashlib
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .console import DistillError, say
from .options import Options

VERSION = 1
WORK = "distill"
# These may differ when a run resumes, as nothing already done depends on them.
FREE = ("output", "minutes", "epochs", "device", "generator", "threads", "trust_remote_code")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` once it is whole and on the disk."""
    partial = path.with_name(f"{path.name}.partial")
    try:
        partial.touch()
        mode = partial.stat().st_mode
        yield partial
        partial.chmod(mode)  # safetensors makes files that a server's user could not read.
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: object, indent: int | None = 2) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(value, indent=indent) + "\n")


class Run:
    def __init__(self, options: Options, state: dict[str, Any]) -> None:
        self.options = options
        self.work = options.output / WORK
        self.facts: dict[str, Any] = state["facts"]
        """What has been decided or measured, and is not again when the run resumes."""
        self._state = state
        self._began: float = time.monotonic() - state["seconds"]

    def seconds(self) -> float:
        """Spent so far, over all starts."""
        return time.monotonic() - self._began

    def save(self, **facts: object) -> None:
        self.facts.update(facts)
        self.work.mkdir(exist_ok=True)
        write_json(self.work / "state.json", self._state | {"seconds": self.seconds()})


def _settings(options: Options, data: object) -> dict[str, Any]:
    settings = {name: value for name, value in vars(options).items() if name not in FREE}
    for name in ("prompts", "text"):  # A file may move, but not change.
        if settings[name]:
            settings[name] = "sha256:" + hashlib.sha256(json.dumps(data).encode()).hexdigest()[:16]
    return settings


def _read_state(path: Path, settings: dict[str, Any]) -> dict[str, Any]:
    try:
        state: dict[str, Any] = json.loads(path.read_bytes())
        if state["version"] != VERSION:
            raise DistillError(f"{path} has version {state['version']}; this reads {VERSION}")
        began = {name: state["settings"][name] for name in settings}
        state |= {"seconds": float(state["seconds"]), "facts": dict(state["facts"])}
    except (ValueError, KeyError, TypeError):
        raise DistillError(f"{path} is damaged; choose another --output") from None
    changes = [
        f"{'MODEL' if name == 'model' else '--' + name.replace('_', '-')} "
        f"was {'not given' if began[name] is None else began[name]}"
        for name in settings
        if began[name] != settings[name]
    ]
    if changes:
        raise DistillError(
            f"{path.parents[1]} holds a run with other settings ({'; '.join(changes)}). "
            "Repeat those to resume it, or choose another --output"
        )
    return state


@contextmanager
def open_run(options: Options, data: object) -> Iterator[Run]:
    """Writes nothing yet, so a mistyped model leaves the folder free for the next try."""
    folder, settings = options.output, _settings(options, data)
    folder.mkdir(parents=True, exist_ok=True)
    lock = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DistillError(f"another distill is writing to {folder}") from None
        path = folder / WORK / "state.json"
        if path.exists():
            state = _read_state(path, settings)
            say(f"Resuming after {state['seconds'] / 60:.1f} minutes")
        elif any(folder.iterdir()):
            raise DistillError(f"{folder} holds other files; choose a new or empty --output")
        else:
            state = {"version": VERSION, "settings": settings, "seconds": 0.0, "facts": {}}
        yield Run(options, state)
    finally:
        os.close(lock)
