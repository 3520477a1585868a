"""How many of a head's guesses an engine would accept, on answers that are already known."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .data import Sample
from .eagle3 import Head


@dataclass
class Acceptance:
    accepted: list[int]
    """By position in the draft."""
    drafts: int = 0

    def by_position(self) -> list[float]:
        return [count / max(self.drafts, 1) for count in self.accepted]

    def rate(self) -> float:
        return sum(self.by_position()) / len(self.accepted)

    def tokens_a_step(self) -> float:
        return 1 + sum(self.by_position())

    def walk(self, right: Sequence[Sequence[bool]]) -> None:
        """`right[k][r]` tells if guess k of a draft at row r is right. Accepted rows start none."""
        row = 0
        while right and row < len(right[0]):
            self.drafts += 1
            taken = 0
            while taken < len(right) and row < len(right[taken]) and right[taken][row]:
                self.accepted[taken] += 1
                taken += 1
            row += taken + 1

    def replay(self, head: Head, states: Tensor, sample: Sample) -> None:
        """Drafts and verifies along one answer, whose first token comes from the prefill."""
        tokens = torch.tensor(sample.tokens, device=states.device)
        steps = head(states, tokens, sample.start, len(self.accepted))
        self.walk(
            [
                (head.tokens[logits.argmax(-1)] == tokens[-len(logits) :]).tolist()
                for logits in steps
            ]
        )
