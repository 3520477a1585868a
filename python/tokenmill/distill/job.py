"""The stages of a run: load, gather the data, train, report."""

import torch
import transformers

from .answers import Answers
from .console import DistillError
from .data import text_data
from .head import train_head
from .models import LanguageModel, load
from .prompts import Conversation
from .run import Run, write_json
from .student import load_student, train_student


def _check_target(model: LanguageModel) -> None:
    if len(model.layers) < 3:
        raise DistillError(f"a draft head reads three layers; the model has {len(model.layers)}")
    if model.embeddings.shape != (model.output.out_features, model.config.hidden_size):
        raise DistillError("a draft head needs embeddings as wide as the model's layers")


def run_job(run: Run, prompts: list[Conversation] | None, text: str | None) -> None:
    options = run.options
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    if options.threads:
        torch.set_num_threads(options.threads)
    if options.device == "cuda" and not torch.cuda.is_available():
        raise DistillError("--device cuda: PyTorch finds no GPU")
    device = torch.device(options.device or ("cuda" if torch.cuda.is_available() else "cpu"))
    dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
    teacher = load(options.model, device, dtype, options.revision, options.trust_remote_code)
    student = load_student(options, teacher)
    if student is None:
        _check_target(teacher)

    data = text_data(run, teacher, text) if text else Answers(run, teacher, prompts).data()
    if student is None:
        report = train_head(run, teacher, data)
    else:
        report = train_student(run, teacher, student, data)
    write_json(run.work / "report.json", report | {"minutes": run.seconds() / 60})
    print(f"Wrote {options.output} in {run.seconds() / 60:.1f} minutes")
