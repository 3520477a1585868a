"""OpenVINO GenAI as a peer: a short trial finds its fastest settings for each case."""

import json
import sys
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from cases import Case
from engines import Work, run

GROUP, KV = "DYNAMIC_QUANTIZATION_GROUP_SIZE", "KV_CACHE_PRECISION"
# By default its KV cache is 8-bit and, with VNNI, 32 activations share an int8 scale.
CANDIDATES: dict[str, dict[str, object]] = {
    "default": {},
    "group 128": {GROUP: 128},
    "group 256": {GROUP: 256},
    "float activations": {GROUP: 0},
    "f16 KV": {KV: "f16"},
    "group 128, f16 KV": {GROUP: 128, KV: "f16"},
}

Trial = dict[str, dict[str, float]]
"""Tokens/s by case, then by candidate."""


@dataclass(frozen=True)
class OpenVino:
    python: Path
    export: Path
    threads: int

    def command(self, job: str, settings: str) -> list[object]:
        properties = CANDIDATES[settings] | {"INFERENCE_NUM_THREADS": self.threads}
        worker = Path(__file__).with_name("openvino_worker.py")
        # Importing the package sends telemetry, except in CI.
        return ["env", "CI=true", self.python, worker, job, self.export, json.dumps(properties)]

    def speeds(self, settings: str, works: list[Work]) -> list[dict[str, Any]]:
        sizes = json.dumps([astuple(work) for work in works])
        figures: list[dict[str, Any]] = json.loads(run(*self.command("speed", settings), sizes))
        return figures

    def measure(self, settings: str, work: Work) -> dict[str, Any]:
        return self.speeds(settings, [work])[0] | {"settings": settings}

    def trial(self, cases: list[Case]) -> Trial:
        """Each case must report one phase."""
        works = [shortened(case.work) for case in cases]
        speeds: Trial = {case.name: {} for case in cases}
        for settings in CANDIDATES:
            print(f"trial: {self.export}, {settings}", file=sys.stderr, flush=True)
            for case, figures in zip(cases, self.speeds(settings, works), strict=True):
                (phase,) = case.phases
                speeds[case.name][settings] = figures[f"{phase}_tokens_per_s"]
        return speeds


def shortened(work: Work) -> Work:
    if work.output == 1:
        return Work(work.prompt // 4, 1, work.streams)
    return Work(2, work.output // 3, work.streams)


def fastest(trial: Trial, case: Case) -> str:
    return max(trial[case.name], key=trial[case.name].__getitem__)
