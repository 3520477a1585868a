"""The command line."""

import argparse
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Options:
    model: str
    revision: str | None
    output: Path
    prompts: Path | None
    text: Path | None
    samples: int | None
    answer_tokens: int
    max_length: int
    draft_tokens: int
    draft_vocab: int | None
    student: str | None
    drop_layers: int
    train_layers: str | None
    minutes: float
    epochs: int
    batch_tokens: int | None
    learning_rate: float | None
    seed: int
    device: str | None
    generator: str | None
    threads: int | None
    trust_remote_code: bool


def _positive(kind: type[int] | type[float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        value = kind(text)
        if not 0 < value < math.inf:
            raise argparse.ArgumentTypeError(f"must be above 0, not {text}")
        return value

    return number


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tokenmill distill",
        usage="%(prog)s MODEL -o FOLDER [FLAGS]",
        description="Train an EAGLE-3 draft head for a model, or a student to follow it. "
        "Ctrl-C saves, and the same command resumes.",
        allow_abbrev=False,
    )
    count, amount = _positive(int), _positive(float)

    add = parser.add_argument
    add("model", metavar="MODEL", help="A Hugging Face id or a model folder")
    add("-o", "--output", type=Path, required=True, metavar="FOLDER", help="A new or empty folder")
    add("--revision", metavar="NAME", help="Branch, tag or commit of MODEL (default: main)")
    add("--trust-remote-code", action="store_true", help="Run Python code that comes with a model")

    data = parser.add_argument_group("Data")
    add = data.add_mutually_exclusive_group().add_argument
    add(
        "--prompts",
        type=Path,
        metavar="FILE",
        help="Prompts for MODEL to answer, as JSON or one a line (default: it writes its own)",
    )
    add(
        "--text",
        type=Path,
        metavar="FILE",
        help="Plain text: a student learns on it, and a head on MODEL's answers to its passages",
    )
    add = data.add_argument
    add("--samples", type=count, metavar="N", help="Most answers, or windows of the text")
    add("--answer-tokens", type=count, default=256, metavar="N", help="Longest answer (256)")
    add(
        "--max-length",
        type=count,
        metavar="N",
        help="Tokens in a prompt with its answer (2048), or in a window of the text (512)",
    )
    add(
        "--generator",
        choices=["engine", "transformers"],
        help="What makes the answers (default: engine on a CPU, transformers on a GPU)",
    )

    add = parser.add_argument_group("Draft head").add_argument
    add("--draft-tokens", type=count, default=3, metavar="N", help="Draft length to train for (3)")
    add(
        "--draft-vocab",
        type=count,
        metavar="N",
        help="Tokens that the head can guess (default: those in the answers, up to 32000)",
    )

    add = parser.add_argument_group("Student").add_argument
    add(
        "--student",
        nargs="?",
        const="",
        metavar="MODEL",
        help="Train this model, which has the same vocabulary, in place of a head",
    )
    add(
        "--drop-layers",
        type=count,
        default=0,
        metavar="N",
        help="Remove the layers that matter least from the student, which is MODEL unless named",
    )
    add(
        "--train-layers",
        choices=["all", "near"],
        help="near trains only those beside a dropped one (default: near on a CPU, all on a GPU)",
    )

    add = parser.add_argument_group("Training").add_argument
    add("--minutes", type=amount, default=60, metavar="X", help="Time for the whole job (60)")
    add("--epochs", type=count, default=10, metavar="N", help="Most passes over the data (10)")
    add(
        "--batch-tokens",
        type=count,
        metavar="N",
        help="Least tokens in a step (default: 200 on a CPU, 4096 on a GPU)",
    )
    add(
        "--learning-rate",
        type=amount,
        metavar="X",
        help="At its peak (default: from the head's width, or the size of the student's weights)",
    )
    add("--seed", type=int, default=0, metavar="N", help="For answers, order and first weights (0)")
    add("--device", choices=["cpu", "cuda"], help="(default: cuda if PyTorch finds a GPU)")
    add("--threads", type=count, metavar="N", help="Compute threads (default: the physical cores)")
    return parser


def _named(model: str) -> str:
    """A folder keeps its meaning when the run is resumed from elsewhere."""
    return str(Path(model).resolve()) if Path(model).exists() else model


def parse(arguments: Sequence[str]) -> Options:
    parser = _parser()
    given = parser.parse_args(arguments)
    if given.student == "" and not given.drop_layers:
        parser.error("--student needs a model, or --drop-layers N")
    given.model = _named(given.model)
    if given.student:
        given.student = _named(given.student)
    elif given.drop_layers:
        given.student = given.model
    if given.draft_vocab and given.student:
        parser.error("--draft-vocab is for a draft head, not a student")
    if given.train_layers and not given.drop_layers:
        parser.error("--train-layers needs --drop-layers")
    given.max_length = given.max_length or (512 if given.text and given.student else 2048)
    if given.max_length < 8:
        parser.error("--max-length must be at least 8")
    if given.answer_tokens <= given.draft_tokens and not given.student:
        parser.error("--answer-tokens must be above --draft-tokens")
    return Options(**vars(given))
