"""Mean KL divergence from a reference, over the second half of each 512-token chunk of a text."""

import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from engines import run_peer
from numpy.typing import NDArray

CHUNK = 512
SCORED = slice(CHUNK // 2, CHUNK - 1)
CHUNK_FLAGS = ("-c", CHUNK, "-b", CHUNK)
LOGIT_RANGE = 24
"""The file clips what lies further below a position's largest logit."""


def log_softmax(logits: NDArray[np.float32]) -> NDArray[np.float64]:
    shifted = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))


class Reference:
    """The file that `llama-perplexity --kl-divergence-base` writes and reads."""

    def __init__(self, path: Path) -> None:
        self.path = path
        _, self.vocabulary, chunks = (int(n) for n in np.fromfile(path, np.int32, 3, offset=8))
        self.tokens = np.fromfile(path, np.int32, chunks * CHUNK, offset=20).reshape(chunks, CHUNK)
        width = 4 + self.vocabulary + self.vocabulary % 2
        rows = np.memmap(path, np.uint16, "r", offset=20 + self.tokens.nbytes)
        self.rows = rows.reshape(chunks, CHUNK // 2 - 1, width)

    def log_probabilities(self, chunk: int) -> NDArray[np.float64]:
        header = np.array(self.rows[chunk, :, :4]).view(np.float32).astype(np.float64)
        codes = self.rows[chunk, :, 4 : 4 + self.vocabulary]
        return np.asarray(header[:, :1] * codes + header[:, 1:])


def write_reference(
    path: Path, tokens: NDArray[np.int32], vocabulary: int, logits: Iterable[NDArray[np.float32]]
) -> None:
    """`logits` has every position of each row of `tokens`."""
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        file.write(b"_logits_" + np.array([CHUNK, vocabulary, len(tokens)], np.int32).tobytes())
        file.write(tokens.tobytes())
        for chunk in logits:
            values = log_softmax(chunk[SCORED])
            floor = values.max(axis=1, keepdims=True) - LOGIT_RANGE
            step = np.full_like(floor, LOGIT_RANGE / 65535)
            header = np.hstack([step, floor]).astype(np.float32).view(np.uint16)
            codes = np.rint(np.maximum(values - floor, 0) / step).astype(np.uint16)
            file.write(np.hstack([header, np.pad(codes, [(0, 0), (0, vocabulary % 2)])]).tobytes())
    partial.replace(path)


def logits_divergence(reference: Reference, *command: object) -> float:
    """`command` reads token ids and writes logits, as dump_logits does."""
    words = [str(word) for word in command]
    size = 4 * CHUNK * reference.vocabulary
    means = []
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdin and process.stdout
        np.savetxt(process.stdin, reference.tokens, "%d")
        process.stdin.close()
        for chunk in range(len(reference.tokens)):
            if len(data := process.stdout.read(size)) < size:
                break
            theirs = log_softmax(np.frombuffer(data, np.float32).reshape(CHUNK, -1)[SCORED])
            base = reference.log_probabilities(chunk)
            # The file clips the tail, so llama.cpp leaves it out of the sum.
            means.append(np.where(base > -16, np.exp(base) * (base - theirs), 0).sum(axis=1).mean())
        surplus = process.stdout.read(1)
    if process.returncode or surplus or len(means) < len(reference.tokens):
        raise SystemExit(f"{' '.join(words)} did not give {reference.vocabulary} logits a token")
    return float(np.mean(means))


def peer_divergence(reference: Reference, programs: Path, model: Path, *flags: object) -> float:
    base = ("--kl-divergence-base", reference.path.resolve(), "--kl-divergence")
    report = run_peer(programs / "llama-perplexity", model, *CHUNK_FLAGS, *base, *flags)
    return float(re.findall(r"Mean\s+KLD:\s+([\d.]+)", report)[0])
