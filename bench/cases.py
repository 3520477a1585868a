"""What is compared."""

from dataclasses import dataclass
from pathlib import Path

from engines import Work


@dataclass(frozen=True)
class Case:
    model: str
    """A key of SHAPES, or a real model's name."""
    quantization: str
    work: Work
    phases: list[str]
    """To report: "prefill", "decode" or both."""
    slow: bool = False
    """Takes the peers minutes: one round, and only the peer that is faster at long contexts."""

    @property
    def weights(self) -> str:
        return f"{self.model}-{self.quantization}"

    @property
    def name(self) -> str:
        work = self.work
        return f"{self.weights}-{work.streams}x{work.prompt}+{work.output}"

    def describe(self, phase: str) -> str:
        if phase == "prefill":
            return f"prefill {self.work.prompt:,}"
        if self.work.streams > 1:
            return f"decode, {self.work.streams} streams"
        return f"decode after {self.work.prompt:,}" if self.work.prompt > 512 else "decode"


PREFILL = Work(512, 1)
DECODE = Work(16, 64)

CASES = [
    Case("1b", "Q4_0", PREFILL, ["prefill"]),
    Case("1b", "Q4_0", DECODE, ["decode"]),
    Case("1b", "Q4_0", Work(64, 32, 4), ["decode"]),
    Case("1b", "Q4_0", Work(64, 32, 16), ["decode"]),
    Case("1b", "Q4_K_M", PREFILL, ["prefill"]),
    Case("1b", "Q4_K_M", DECODE, ["decode"]),
    Case("1b", "Q8_0", PREFILL, ["prefill"]),
    Case("1b", "Q8_0", DECODE, ["decode"]),
    Case("135m", "Q4_0", PREFILL, ["prefill"]),
    Case("135m", "Q4_0", Work(16, 128), ["decode"]),
    Case("135m", "Q4_0", Work(64, 32, 16), ["decode"]),
    Case("135m", "Q4_0", Work(4096, 64), ["prefill", "decode"]),
    Case("135m", "Q4_0", Work(10000, 32), ["prefill", "decode"], slow=True),
    Case("8b", "Q4_0", Work(128, 16), ["prefill", "decode"]),
]


def model_cases(model: str) -> list[Case]:
    """For a real model, which each engine quantizes in its own way."""
    works = [(PREFILL, "prefill"), (Work(16, 24), "decode"), (Work(8, 12, 16), "decode")]
    return [
        Case(Path(model).name, mode, work, [phase])
        for mode in ("int8", "int4")
        for work, phase in works
    ]
