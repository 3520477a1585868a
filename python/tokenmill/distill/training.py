"""The loop that heads and students share: schedule, progress, checkpoints and stopping."""

import json
import math
import random
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from .console import DistillError, say
from .data import Sample
from .run import Run, replacing

WARM_UP_STEPS = 10
DECAY_SHARE = 0.5  # The rate falls to nothing over the last half of the run.
REPORT_SECONDS = 30
SAVE_SECONDS = 300

Learner = Callable[[Sample], tuple[float, int]]
"""Adds a sample's gradients, summed over its tokens. Returns the summed loss and their count."""


@dataclass
class Position:
    steps: int = 0
    samples: int = 0
    tokens: int = 0
    seconds: float = 0


def mixed_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda")


def divergence(logits: Tensor, wanted: Tensor) -> Tensor:
    """KL from the teacher's log-probabilities, summed over the rows."""
    guessed = logits.float().log_softmax(-1)
    return nn.functional.kl_div(guessed, wanted, reduction="sum", log_target=True)


@contextmanager
def _deferred_stop() -> Iterator[list[int]]:
    """Lets a step end, so that no half-updated weights are saved. A second signal does not wait."""
    received: list[int] = []

    def note(number: int, _: object) -> None:
        if received:
            raise KeyboardInterrupt
        received.append(number)
        say("Saving after this step")

    before = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class Trainer:
    def __init__(self, run: Run, module: nn.Module, rate: Callable[[Tensor], float]) -> None:
        """Trains the weights that require gradients, each with its own peak `rate`."""
        self.run = run
        self.weights = {name: w for name, w in module.named_parameters() if w.requires_grad}
        self.rates = [run.options.learning_rate or rate(w.detach()) for w in self.weights.values()]
        groups = [{"params": [weight]} for weight in self.weights.values()]
        self.optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.95), weight_decay=0, fused=True)
        self.at = Position()
        self.path = run.work / "checkpoint.safetensors"
        if self.path.exists():
            try:
                self._restore()
            except (SafetensorError, KeyError, ValueError, TypeError, RuntimeError) as error:
                raise DistillError(f"cannot resume from {self.path}: {error}") from None

    def _restore(self) -> None:
        with safe_open(self.path, "pt") as file:
            self.at = Position(**json.loads(file.metadata()["position"]))
        stored, state = load_file(self.path), self.optimizer.state_dict()
        for index, (name, weight) in enumerate(self.weights.items()):
            weight.data.copy_(stored[name])
            if f"{name}/step" in stored:  # An expert that no token chose has none.
                parts = ("step", "exp_avg", "exp_avg_sq")
                state["state"][index] = {part: stored[f"{name}/{part}"] for part in parts}
        self.optimizer.load_state_dict(state)

    def _save(self) -> None:
        tensors = {name: weight.data for name, weight in self.weights.items()}
        for name, weight in self.weights.items():
            tensors |= {f"{name}/{part}": v for part, v in self.optimizer.state[weight].items()}
        with replacing(self.path) as partial:
            save_file(tensors, partial, {"position": json.dumps(vars(self.at))})
        self.run.save()

    def _order(self, samples: Sequence[Sample]) -> Iterator[Sample]:
        while True:
            epoch, offset = divmod(self.at.samples, len(samples))
            shuffler = random.Random(f"{self.run.options.seed} {epoch}")
            for sample in shuffler.sample(samples, len(samples))[offset:]:
                self.at.samples += 1
                yield sample

    def _step(self, order: Iterator[Sample], learn: Learner, done: float) -> tuple[float, int]:
        weights = list(self.weights.values())
        least = self.run.options.batch_tokens or (4096 if weights[0].is_cuda else 200)
        loss, tokens = 0.0, 0
        while tokens < least:
            more, count = learn(next(order))
            loss, tokens = loss + more, tokens + count
        for weight in weights:
            if weight.grad is not None:
                weight.grad /= tokens
        if not math.isfinite(loss + float(nn.utils.clip_grad_norm_(weights, 1.0))):
            raise DistillError("training diverged; start again with a lower --learning-rate")
        self.at.steps += 1
        self.at.tokens += tokens
        share = min(1, self.at.steps / WARM_UP_STEPS, max(0, 1 - done) / DECAY_SHARE)
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * share
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss, tokens

    def train(self, samples: Sequence[Sample], learn: Learner, reserve: float) -> Position:
        """Until the epochs are done, or only `reserve` seconds of the job's time are left."""
        run, at = self.run, self.at
        run.save(began=run.facts.get("began", run.seconds()))
        seconds = 60 * run.options.minutes - run.facts["began"] - reserve
        if seconds <= 0 and not at.steps:
            raise DistillError("no time is left to train; repeat the command with more --minutes")

        def done() -> float:
            return max(
                at.seconds / max(seconds, 1e-9), at.samples / len(samples) / run.options.epochs
            )

        count = sum(weight.numel() for weight in self.weights.values())
        say(f"Training {count / 1e6:.1f}M weights on {len(samples)} samples")
        order, loss, tokens = self._order(samples), 0.0, 0
        reported = saved = at.seconds
        began = time.monotonic() - at.seconds
        with _deferred_stop() as stopped:
            while done() < 1 and not stopped:
                more, count = self._step(order, learn, done())
                loss, tokens = loss + more, tokens + count
                at.seconds = time.monotonic() - began
                if at.seconds - reported > REPORT_SECONDS or done() >= 1:
                    say(
                        f"{run.seconds() / 60:5.1f} min  {min(done(), 1):4.0%}  step {at.steps}, "
                        f"epoch {at.samples / len(samples):.2f}, KL {loss / tokens:.3f}, "
                        f"{tokens / (at.seconds - reported):.0f} tokens/s"
                    )
                    reported, loss, tokens = at.seconds, 0.0, 0
                if at.seconds - saved > SAVE_SECONDS:
                    self._save()
                    saved = at.seconds
            self._save()
        if stopped:
            raise KeyboardInterrupt
        return at
