"""Runs clang-tidy on the translation units that have not passed it in their present form.

A pass is remembered under a hash of the command, the checks and every file that the unit reads.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TIDY = "clang-tidy-22"  # Earlier versions spend most of their time in system headers.
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tokenmill-tidy"


@dataclass
class Unit:
    file: str
    arguments: list[str]
    directory: str


def portable(text: str) -> bytes:
    """The same in every checkout."""
    return text.replace(str(ROOT), "").encode()


@functools.cache
def file_digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes().replace(bytes(ROOT), b"")).digest()


def inputs(unit: Unit) -> list[Path]:
    output = unit.arguments.index("-o")
    command = [*unit.arguments[:output], *unit.arguments[output + 2 :], "-M", "-w"]
    rule = subprocess.check_output(command, cwd=unit.directory, text=True)
    return [Path(unit.directory, name) for name in shlex.split(rule.replace("\\\n", " "))[1:]]


def check(unit: Unit, build: Path, checks: bytes) -> bool:
    digest = hashlib.sha256(checks + portable(shlex.join(unit.arguments)))
    for path in inputs(unit):
        digest.update(portable(str(path)) + file_digest(path))
    passed = PASSES / digest.hexdigest()
    if passed.exists():
        return True
    started = time.monotonic()
    command = [TIDY, "-quiet", "-p", str(build), unit.file]
    run = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    report = re.sub(r"(?m)^\d+ warnings? generated\.\n", "", run.stdout)
    name = os.path.relpath(unit.file, ROOT)
    print(f"[{time.monotonic() - started:.0f} s] {name}\n{report}", end="", flush=True)
    if run.returncode == 0:
        passed.touch()
    return run.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("build", type=Path)
    parser.add_argument("folders", nargs="*")
    options = parser.parse_args()

    wanted = re.compile("|".join(f"/(src|tests)/{folder}/" for folder in options.folders))
    units = {
        entry["file"]: Unit(entry["file"], shlex.split(entry["command"]), entry["directory"])
        for entry in json.loads((options.build / "compile_commands.json").read_text())
        if wanted.search(entry["file"])
    }
    checks = subprocess.check_output([TIDY, "--version"])
    for config in [ROOT / ".clang-tidy", *sorted(ROOT.glob("[st]*/**/.clang-tidy"))]:
        checks += config.read_bytes()
    PASSES.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(options.jobs) as pool:
        results = list(pool.map(lambda unit: check(unit, options.build, checks), units.values()))
    print(f"clang-tidy: {sum(results)} of {len(results)} translation units pass")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
