"""What is trained on, and what is held out."""

from dataclasses import dataclass

from .console import DistillError
from .models import LanguageModel
from .run import Run, replacing

HELD_OUT_TEXT = 4096  # Tokens, or a tenth of a shorter text.
PIECE = 1 << 16  # Characters to tokenize at once.


@dataclass(frozen=True)
class Sample:
    tokens: list[int]
    start: int
    """The first token that is to be predicted. Those before it are the prompt."""


@dataclass(frozen=True)
class Data:
    training: list[Sample]
    held_out: list[Sample]


def text_data(run: Run, model: LanguageModel, text: str) -> Data:
    """Holds out the text's end, in the windows that `tokenmill eval` cuts from held-out.txt."""
    tokenizer, options = model.tokenizer, run.options
    first = tokenizer.encode("a")[:1]
    opening = first if first == [tokenizer.bos_token_id] else []
    room = min(options.max_length, model.context) - len(opening)

    def encode(part: str) -> list[int]:
        tokens: list[int] = tokenizer.encode(part, add_special_tokens=False, verbose=False)
        return tokens

    def windows(tokens: list[int]) -> list[Sample]:
        cut = (opening + tokens[i : i + room] for i in range(0, len(tokens), room))
        return [Sample(window, 1) for window in cut if len(window) > 1]

    tail = text[-PIECE:]
    size = min(len(text) // 10, HELD_OUT_TEXT * len(tail) // len(encode(tail)))
    split = len(text) - size
    tokens: list[int] = []
    for start in range(0, split, PIECE):
        if options.samples and len(tokens) >= options.samples * room:
            break
        tokens += encode(text[start : min(start + PIECE, split)])
    data = Data(windows(tokens)[: options.samples], windows(encode(text[split:])))
    if not data.held_out:
        raise DistillError(f"{options.text} is too short to hold a tenth of it out")
    run.save()
    with replacing(run.work / "held-out.txt") as partial:
        partial.write_bytes(text[split:].encode())
    return data
