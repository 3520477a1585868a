"""Runs one measurement on tokenmill or on a peer."""

import json
import os
import re
import shlex
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

OURS = "tokenmill"
BASELINE = "baseline"
LLAMA_CPP = "llama.cpp"
IK_LLAMA_CPP = "ik_llama.cpp"
OPENVINO = "OpenVINO"
PEERS = (LLAMA_CPP, IK_LLAMA_CPP, OPENVINO)

# tokenmill asks for huge pages itself; this gets them for the weights that a peer repacks.
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


@dataclass(frozen=True)
class Work:
    """`streams` times: `prompt` tokens in, `output` tokens out."""

    prompt: int
    output: int
    streams: int = 1


def run(*command: object) -> str:
    done = subprocess.run(
        [str(word) for word in command],
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if done.returncode != 0:
        raise SystemExit(f"{shlex.join(done.args)} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def run_json(*command: object) -> dict[str, Any]:
    figures: dict[str, Any] = json.loads(run(*command, "--json"))
    return figures


def as_flags(values: dict[str, object]) -> list[str]:
    return [str(word) for pair in values.items() for word in pair]


def measure_ours(
    program: Path, model: Path | str, work: Work, threads: int, *options: str
) -> dict[str, Any]:
    flags: dict[str, object] = {
        "--prompt-tokens": work.prompt,
        # The first token comes from the prefill, so this makes as many decode steps as a peer's.
        "--output-tokens": work.output + 1,
        "--concurrency": work.streams,
        "--threads": threads,
    }
    return run_json(program, "bench", model, *as_flags(flags), *options)


def run_peer(program: Path, model: Path, *flags: object) -> str:
    """Standard output and standard error, as the peers differ in which gets their results."""
    command = [str(word) for word in (program.resolve(), "-m", model.resolve(), *flags)]
    # One peer leaves a log file in its working folder.
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            command,
            cwd=folder,
            env=os.environ | HUGE_PAGES,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
    if done.returncode != 0:
        raise SystemExit(f"{program} failed:\n{done.stderr[-2000:]}")
    return done.stdout + done.stderr


def batched_bench(programs: Path, model: Path, work: Work, flags: list[str]) -> tuple[float, float]:
    """Prefill and decode tokens/s."""
    context = work.streams * ((work.prompt + work.output + 255) // 256 * 256)
    sizes = as_flags(
        {"-npp": work.prompt, "-ntg": work.output, "-npl": work.streams, "-c": context}
    )
    program = programs / "llama-batched-bench"
    report = run_peer(program, model, *sizes, *flags)
    row = re.search(rf"^\|\s*{work.prompt} \|.*", report, re.MULTILINE)
    if row is None:
        raise SystemExit(f"{program} gave no result:\n{report[-2000:]}")
    cells = row[0].split("|")
    return float(cells[6]), float(cells[8])


def measure_peer(
    peer: str, programs: Path, model: Path, work: Work, threads: int
) -> dict[str, Any]:
    flags = as_flags({"-t": threads, "-tb": threads})
    repacking: list[list[str]] = [[]]
    if peer == IK_LLAMA_CPP:
        # Repacking at load helps its decode, and its prefill for some types only.
        repacking = [["-rtr"], []] if work.output == 1 else [["-rtr"]]
    # With much in the cache, the peers often decode faster without flash attention.
    flash = ["on", "off"] if work.prompt * work.streams > 512 else ["on"]
    speeds = [
        batched_bench(programs, model, work, [*flags, *repack, "-fa", setting])
        for repack in repacking
        for setting in flash
    ]
    return {
        "prefill_tokens_per_s": max(prefill for prefill, _ in speeds),
        "decode_tokens_per_s": max(decode for _, decode in speeds),
    }
