"""What a comparison has measured so far, kept as JSON files in its output folder."""

import json
from pathlib import Path
from typing import Any

from openvino_peer import Trial

Rounds = dict[str, list[dict[str, Any]]]
"""By case; a round has each engine's figures."""


def engine_label(name: str, settings: str) -> str:
    return f"{name} ({settings})" if settings else name


class Record:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.rounds: Rounds = self.read("rounds.json")
        self.trial: Trial = self.read("openvino-trial.json")
        quality = self.read("divergence.json")
        self.reference: str = quality.get("reference", "")
        self.divergences: dict[str, dict[str, float]] = quality.get("means", {})
        """By a case's weights, then by engine label."""

    def read(self, name: str) -> dict[str, Any]:
        path = self.folder / name
        return json.loads(path.read_text()) if path.exists() else {}

    def save(self) -> None:
        for name, content in [
            ("rounds.json", self.rounds),
            ("openvino-trial.json", self.trial),
            ("divergence.json", {"reference": self.reference, "means": self.divergences}),
        ]:
            partial = self.folder / f"{name}.partial"
            partial.write_text(json.dumps(content))
            partial.replace(self.folder / name)
