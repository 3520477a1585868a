"""Trains a smaller or pruned model to give its teacher's probabilities."""

import math
import random
import shutil
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .console import DistillError, say
from .data import Data, Sample
from .features import Features
from .models import LanguageModel, load
from .options import Options
from .pruning import check_prunable, least_useful, without_layers
from .run import Run
from .training import Trainer, divergence, mixed_precision

CHUNK = 256  # Rows of logits at once; a long text's would take gigabytes.
CALIBRATION_TOKENS = 2048
RELATIVE_RATE = 3e-3  # Of a matrix's typical weight, which differs tenfold between families.


def load_student(options: Options, teacher: LanguageModel) -> LanguageModel | None:
    """Before any layers are dropped."""
    if options.student is None:
        return None
    if options.student == options.model:
        if not options.drop_layers:
            raise DistillError("the student is the teacher; name another, or give --drop-layers")
        student = teacher
    else:
        student = load(options.student, teacher.device, trust_remote_code=options.trust_remote_code)
        if student.tokenizer.get_vocab() != teacher.tokenizer.get_vocab():
            raise DistillError(f"{options.student} has another vocabulary than {options.model}")
    if options.drop_layers:
        check_prunable(student, options.drop_layers)
    if hasattr(student.module.config, "quantization_config"):
        raise DistillError(f"{options.student} is quantized; a student needs unquantized weights")
    teacher.context = min(teacher.context, student.context)
    return student


@torch.no_grad()
def perplexity(
    model: LanguageModel, samples: Sequence[Sample], final: Callable[[Sample], Tensor] | None = None
) -> float:
    loss, count = 0.0, 0
    for sample in samples:
        states = final(sample) if final else model.final_states(sample.tokens)
        rows, tokens = states[sample.start - 1 : -1], model.batch(sample.tokens[sample.start :])[0]
        for some, wanted in zip(torch.split(rows, CHUNK), torch.split(tokens, CHUNK), strict=True):
            loss += float(
                torch.nn.functional.cross_entropy(model.logits(some), wanted, reduction="sum")
            )
        count += len(tokens)
    return math.exp(loss / count)


def _prune(run: Run, model: LanguageModel, samples: Sequence[Sample]) -> LanguageModel:
    options = run.options
    if "dropped" not in run.facts:
        calibration: list[Sample] = []
        for sample in random.Random(options.seed).sample(samples, len(samples)):
            if sum(len(each.tokens) for each in calibration) >= CALIBRATION_TOKENS:
                break
            calibration.append(sample)
        default = "near" if model.device.type == "cpu" else "all"
        dropped = least_useful(model, calibration, options.drop_layers)
        run.save(dropped=dropped, train_layers=options.train_layers or default)
    say(f"Dropping layers {', '.join(map(str, run.facts['dropped']))}")
    return without_layers(model, run.facts["dropped"], options.trust_remote_code)


def beside_gaps(dropped: Sequence[int], left: int) -> list[int]:
    """The layers on each side of where one was dropped, by their numbers among those `left`."""
    gaps = {layer - earlier for earlier, layer in enumerate(dropped)}
    return [layer for layer in range(left) if layer in gaps or layer + 1 in gaps]


def _save(run: Run, student: LanguageModel) -> None:
    """Also rounds the weights as they are stored, so that what is measured is what was written."""
    for weight in student.module.parameters():
        weight.data = weight.data.to(student.stored)
    staging = run.work / "model"
    shutil.rmtree(staging, ignore_errors=True)
    student.module.save_pretrained(staging)
    student.tokenizer.save_pretrained(staging)
    # The configuration goes last: with it, the folder looks like a model.
    for file in sorted(staging.iterdir(), key=lambda file: file.name == "config.json"):
        if file.is_dir():
            shutil.rmtree(run.options.output / file.name, ignore_errors=True)
        else:
            shutil.copymode(staging / "config.json", file)  # safetensors' files are private.
        file.replace(run.options.output / file.name)
    staging.rmdir()
    for weight in student.module.parameters():
        weight.data = weight.data.float()


def train_student(
    run: Run, teacher: LanguageModel, student: LanguageModel, data: Data
) -> dict[str, Any]:
    if run.options.drop_layers:
        student = _prune(run, student, data.training)
    if "before" not in run.facts:
        taught, began = perplexity(teacher, data.held_out), time.monotonic()
        before = perplexity(student, data.held_out)
        run.save(teacher=taught, before=before, measuring=time.monotonic() - began)
    taught, before = run.facts["teacher"], run.facts["before"]
    say(f"Held-out perplexity: teacher {taught:.2f}, student {before:.2f}")

    layers: Sequence[int] = range(len(student.layers))
    if run.facts.get("train_layers") == "near":
        layers = beside_gaps(run.facts["dropped"], len(student.layers))
    for layer in layers:
        student.layers[layer].requires_grad_(True)
    features = Features(run, teacher)
    # Sizes of one family pad the same vocabulary to different lengths.
    shared = min(teacher.output.out_features, student.output.out_features)

    def learn(sample: Sample) -> tuple[float, int]:
        scored = slice(sample.start - 1, -1)
        targets = features(sample)[scored, -1]
        with mixed_precision(student.device):
            states = student.final_states(sample.tokens)[scored]
        cut, total = states.detach().requires_grad_(), 0.0
        for start in range(0, len(cut), CHUNK):
            rows = slice(start, start + CHUNK)
            with mixed_precision(student.device):
                wanted = teacher.logits(targets[rows])[:, :shared].log_softmax(-1)
                loss = divergence(student.logits(cut[rows])[:, :shared], wanted)
            torch.autograd.backward(loss)
            total += loss.item()
        torch.autograd.backward(states, cut.grad)
        return total, len(cut)

    def rate(weight: Tensor) -> float:
        return RELATIVE_RATE * max(0.01, float(weight.square().mean().sqrt()))

    trainer = Trainer(run, student.module, rate)
    position = trainer.train(data.training, learn, reserve=1.5 * run.facts["measuring"])
    _save(run, student)
    features.remove()
    after = perplexity(student, data.held_out)
    won = (
        f"; {(before - after) / (before - taught):.0%} of the gap won back"
        if before > taught
        else ""
    )
    print(
        f"Held-out perplexity: teacher {taught:.2f}, student before {before:.2f}, "
        f"distilled {after:.2f}{won}"
    )
    return {
        "training": vars(position),
        "dropped_layers": run.facts.get("dropped", []),
        "perplexity": {"teacher": taught, "before": before, "distilled": after},
    }
