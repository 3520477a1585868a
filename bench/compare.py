"""Measures tokenmill beside its peers, and writes tables and a chart.

By default, tokenmill, llama.cpp and ik_llama.cpp read the same GGUF files of random weights. With
--model, each engine runs its own 8-bit and 4-bit form of a real model, OpenVINO GenAI can take
part, and --text adds each engine's KL divergence from the fp32 model.

Each round runs every engine on a case back to back, in rotating order, so that a machine's drift
cancels in the ratios. A peer that the first round finds far behind another is not run again.
Results are kept in the output folder, so an interrupted run resumes.
"""

import argparse
import fnmatch
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from cases import CASES, Case, model_cases
from engines import PEERS
from fp32_reference import fp32_reference
from lineup import GGUF_TYPES, lineup, openvino_for
from record import Record, engine_label
from report import write_report

from serving import CLIENTS, measure_serving

FAR_AHEAD = 1.25


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-cpp", type=Path, help="its folder of programs")
    parser.add_argument("--ik-llama-cpp", type=Path, help="its folder of programs")
    parser.add_argument("--serving-model", type=Path, help="a real GGUF model, for the HTTP runs")
    parser.add_argument("--tokenmill", type=Path, default=Path("build/release/bin/tokenmill"))
    parser.add_argument("--baseline", type=Path, help="another tokenmill, such as a release")
    parser.add_argument(
        "--models", type=Path, default=Path("build/bench-models"), help="takes 25 GB"
    )
    parser.add_argument("--output", type=Path, default=Path("build/bench"))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3, help="0 leaves the timing out")
    parser.add_argument("--only", default="*", help="a pattern for case names, such as '1b-Q4_0*'")
    real = parser.add_argument_group("a real model")
    real.add_argument("--model", help="a Hugging Face id or a model folder")
    real.add_argument("--openvino-python", type=Path, help="an interpreter with openvino-genai")
    for mode in GGUF_TYPES:
        real.add_argument(f"--openvino-{mode}", type=Path, help="the folder of its export")
    real.add_argument("--text", type=Path, help="to measure KL divergence on")
    real.add_argument("--chunks", type=int, default=4, help="of 512 tokens of the text")
    arguments = parser.parse_args()
    exported = arguments.openvino_int8 or arguments.openvino_int4
    if not arguments.llama_cpp and (arguments.serving_model or not arguments.model):
        parser.error("--llama-cpp is needed with --serving-model, and without --model")
    if not arguments.model and (exported or arguments.text):
        parser.error("--text and OpenVINO's exports need --model")
    if bool(exported) != bool(arguments.openvino_python):
        parser.error("--openvino-python and --openvino-int8 or --openvino-int4 need each other")
    for program in filter(None, [arguments.tokenmill, arguments.baseline]):
        if arguments.text and not program.with_name("dump_logits").exists():
            parser.error(f"--text needs dump_logits beside {program}")
    return arguments


def read_into_page_cache(path: Path) -> None:
    with path.open("rb", buffering=0) as file:
        buffer = bytearray(1 << 24)
        while file.readinto(buffer):
            pass


def far_behind(peer: str, case: Case, figures: dict[str, Any]) -> bool:
    keys = [f"{phase}_tokens_per_s" for phase in case.phases]
    return peer in figures.keys() & PEERS and any(
        all(figures[other][key] > FAR_AHEAD * figures[peer][key] for key in keys)
        for other in figures.keys() & PEERS
    )


def engine_round(arguments: argparse.Namespace, case: Case, record: Record) -> dict[str, Any]:
    earlier = record.rounds.get(case.name, [])
    engines = [
        engine
        for engine in lineup(arguments, case, record.trial)
        if not (earlier and far_behind(engine.name, case, earlier[0]))
    ]
    if case.slow:
        engines = [engines[0], engines[-1]]
    first = len(earlier) % len(engines)
    figures = {}
    for engine in engines[first:] + engines[:first]:
        if engine.gguf:
            # A peer that maps the file would otherwise read the disk inside its timing.
            read_into_page_cache(engine.gguf)
        figures[engine.name] = engine.measure(case.work)
    return figures


def tune_openvino(arguments: argparse.Namespace, cases: list[Case], record: Record) -> None:
    for mode in GGUF_TYPES:
        untried = [c for c in cases if c.quantization == mode and c.name not in record.trial]
        if untried and (peer := openvino_for(arguments, mode)):
            record.trial |= peer.trial(untried)
            record.save()


def measure_speeds(arguments: argparse.Namespace, cases: list[Case], record: Record) -> None:
    def add_round(name: str, index: int, measure: Callable[[], dict[str, Any]]) -> None:
        if not fnmatch.fnmatch(name, arguments.only) or len(record.rounds.get(name, [])) > index:
            return
        print(f"round {index + 1}: {name}", file=sys.stderr, flush=True)
        figures = measure()
        record.rounds.setdefault(name, []).append(figures)
        record.save()

    for index in range(arguments.rounds):
        for case in cases:
            if index == 0 or not case.slow:
                add_round(case.name, index, partial(engine_round, arguments, case, record))
        for clients in CLIENTS if arguments.serving_model else ():
            paths = (arguments.tokenmill, arguments.llama_cpp, arguments.serving_model)
            add_round(
                f"serving-{clients}",
                index,
                partial(measure_serving, *paths, clients, arguments.threads),
            )


def measure_divergences(arguments: argparse.Namespace, cases: list[Case], record: Record) -> None:
    reference = fp32_reference(arguments.model, arguments.text, arguments.chunks, arguments.models)
    if record.reference != reference.path.name:
        # Figures from other tokens are not comparable.
        record.reference, record.divergences = reference.path.name, {}
    for case in cases:
        known = record.divergences.setdefault(case.weights, {})
        for engine in lineup(arguments, case, record.trial):
            if (label := engine_label(engine.name, engine.settings)) not in known:
                print(f"divergence: {case.weights}, {label}", file=sys.stderr, flush=True)
                known[label] = engine.divergence(reference)
                record.save()


def main() -> None:
    arguments = parse_arguments()
    record = Record(arguments.output)
    cases = model_cases(arguments.model) if arguments.model else CASES
    chosen = [case for case in cases if fnmatch.fnmatch(case.name, arguments.only)]
    tune_openvino(arguments, chosen, record)
    measure_speeds(arguments, chosen, record)
    if arguments.text:
        measure_divergences(arguments, chosen, record)
    print(write_report(cases, record))


if __name__ == "__main__":
    main()
