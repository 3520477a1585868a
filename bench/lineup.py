"""The engines that take part in a case, and the weights that each one reads."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from cases import Case
from divergence import Reference, logits_divergence, peer_divergence
from engines import (
    BASELINE,
    IK_LLAMA_CPP,
    LLAMA_CPP,
    OPENVINO,
    OURS,
    Work,
    measure_ours,
    measure_peer,
    run,
)
from huggingface_hub import snapshot_download
from openvino_peer import OpenVino, Trial, fastest
from shapes import shape_file

GGUF_TYPES = {"int8": "Q8_0", "int4": "Q4_0"}


@dataclass(frozen=True)
class Engine:
    name: str
    measure: Callable[[Work], dict[str, Any]]
    divergence: Callable[[Reference], float]
    settings: str = ""
    """What the divergence depends on, if that differs between the cases of one model."""
    gguf: Path | None = None


def local(model: Path | str) -> Path:
    """dump_logits takes no Hugging Face id."""
    if Path(model).exists():
        return Path(model)
    return Path(snapshot_download(str(model), allow_patterns=["*.json", "*.safetensors"]))


def our_engine(name: str, program: Path, model: Path | str, threads: int, mode: str) -> Engine:
    """`mode` is a value of --quantization, or empty for a file that is quantized already."""
    flags, options = (["-q", mode], [mode]) if mode else ([], [])
    dump_logits = program.absolute().with_name("dump_logits")
    return Engine(
        name,
        lambda work: measure_ours(program, model, work, threads, *flags),
        lambda reference: logits_divergence(reference, dump_logits, local(model), *options),
        gguf=model if isinstance(model, Path) else None,
    )


def gguf_engine(name: str, programs: Path, model: Path, threads: int) -> Engine:
    flags = ["-t", threads, "-fa", "on", *(["-rtr"] if name == IK_LLAMA_CPP else [])]
    return Engine(
        name,
        partial(measure_peer, name, programs, model, threads=threads),
        lambda reference: peer_divergence(reference, programs, model, *flags),
        gguf=model,
    )


def openvino_engine(peer: OpenVino, settings: str) -> Engine:
    return Engine(
        OPENVINO,
        partial(peer.measure, settings),
        lambda reference: logits_divergence(reference, *peer.command("logits", settings)),
        settings,
    )


def openvino_for(arguments: argparse.Namespace, mode: str) -> OpenVino | None:
    export = getattr(arguments, f"openvino_{mode}")
    return OpenVino(arguments.openvino_python, export, arguments.threads) if export else None


def gguf_file(arguments: argparse.Namespace, case: Case) -> Path:
    folder: Path = arguments.models
    if not arguments.model:
        quantizer = arguments.llama_cpp / "llama-quantize"
        return shape_file(case.model, case.quantization, folder, quantizer)
    kind = GGUF_TYPES[case.quantization]
    path = folder / f"{case.model}-{kind}.gguf"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        run(arguments.tokenmill, "quantize", arguments.model, "--type", kind, "-o", path)
    return path


def lineup(arguments: argparse.Namespace, case: Case, trial: Trial) -> list[Engine]:
    model = arguments.model or gguf_file(arguments, case)
    mode = case.quantization if arguments.model else ""
    engines = [
        our_engine(name, program, model, arguments.threads, mode)
        for name, program in [(OURS, arguments.tokenmill), (BASELINE, arguments.baseline)]
        if program
    ]
    engines += [
        gguf_engine(name, programs, gguf_file(arguments, case), arguments.threads)
        for name, programs in [
            (LLAMA_CPP, arguments.llama_cpp),
            (IK_LLAMA_CPP, arguments.ik_llama_cpp),
        ]
        if programs
    ]
    if mode and (peer := openvino_for(arguments, mode)):
        engines.append(openvino_engine(peer, fastest(trial, case)))
    return engines
