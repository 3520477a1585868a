"""The teacher's states, computed once and kept on the disk while there is room."""

import hashlib
import shutil
from collections.abc import Sequence

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from .data import Sample
from .models import LanguageModel
from .run import Run


class Features:
    def __init__(self, run: Run, teacher: LanguageModel, layers: Sequence[int] = ()) -> None:
        self._teacher, self._layers = teacher, layers
        self._folder = run.work / "features"
        self._folder.mkdir(exist_ok=True)
        used = sum(file.stat().st_size for file in self._folder.iterdir())
        self._room = (shutil.disk_usage(self._folder).free + used) // 4 - used

    def __call__(self, sample: Sample) -> Tensor:
        """As `LanguageModel.states`, and rounded alike whether they were kept or not."""
        path = self._folder / hashlib.sha256(str(sample.tokens).encode()).hexdigest()
        try:
            states = load_file(path)["states"]
        except (FileNotFoundError, SafetensorError):  # Not yet written, or only in part.
            states = self._teacher.states(sample.tokens, self._layers).to("cpu", torch.bfloat16)
            if states.nbytes <= self._room:
                self._room -= states.nbytes
                save_file({"states": states}, path)
        return states.to(self._teacher.device).float()

    def remove(self) -> None:
        shutil.rmtree(self._folder)
