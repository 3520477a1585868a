"""Feeds speech to `tokenmill transcribe MODEL -` in real time, and times each printed word.

A word's lag runs from its end in the recording to the printing of its last letter. The ends come
from PocketSphinx's forced alignment of the transcript: `pip install pocketsphinx`. The default
speech is the LibriVox reading in Debian's pocketsphinx-testdata, with the reader's own pauses.
"""

import argparse
import codecs
import difflib
import math
import os
import re
import statistics
import struct
import subprocess
import threading
import time
import wave
from pathlib import Path
from typing import IO

from pocketsphinx import Decoder  # type: ignore[import-not-found]

ROOT = Path(__file__).resolve().parents[1]
LIBRIVOX = Path("/usr/share/pocketsphinx/test/data/librivox")
RATE = 16000
BYTES_PER_SECOND = 2 * RATE
CHUNK_BYTES = BYTES_PER_SECOND // 50
# As a recorder writes it, which cannot know the length.
HEADER = struct.pack(
    "<4sI8sIHHIIHH4sI",
    *(b"RIFF", 0xFFFFFFFF, b"WAVEfmt ", 16, 1, 1, RATE, BYTES_PER_SECOND, 2, 16),
    *(b"data", 0xFFFFFFFF),
)
SPELLED_OUT = {"mr": "mister", "mrs": "missus", "dr": "doctor"}

Timed = list[tuple[str, float]]


def find_words(text: str) -> list[tuple[str, int]]:
    """Each word in the transcript's spelling, and the place of its last letter."""
    found = re.finditer(r"[\w']+", text.lower())
    return [(SPELLED_OUT.get(word[0], word[0]), word.end() - 1) for word in found]


def read_samples(path: Path) -> bytes:
    with wave.open(str(path)) as file:
        if file.getparams()[:3] != (1, 2, RATE):
            raise SystemExit(f"{path} must be mono, 16 bits and 16 kHz")
        return bytes(file.readframes(file.getnframes()))


def read_librivox(folder: Path) -> tuple[bytes, str]:
    lines = re.findall(r"<s> (.*) </s> \((.*)\)", (folder / "transcription").read_text())
    samples = b"".join(read_samples(folder / f"{name}.wav") for _, name in lines)
    return samples, " ".join(text for text, _ in lines)


def align(samples: bytes, transcript: str) -> Timed:
    """Each word, with the second at which it ends."""
    words = [word for word, _ in find_words(transcript)]
    decoder = Decoder(samprate=RATE, lm=None, bestpath=False, loglevel="FATAL")
    decoder.set_align_text(" ".join(words))
    decoder.start_utt()
    decoder.process_raw(samples, full_utt=True)
    decoder.end_utt()
    ends = [(part.end_frame + 1) / 100 for part in decoder.seg() if part.word[0] not in "<[("]
    return list(zip(words, ends, strict=True))


def speak(pipe: IO[bytes], samples: bytes, start: float) -> None:
    with pipe:
        pipe.write(HEADER)
        for at in range(0, len(samples), CHUNK_BYTES):
            time.sleep(max(0, start + (at + CHUNK_BYTES) / BYTES_PER_SECOND - time.monotonic()))
            pipe.write(samples[at : at + CHUNK_BYTES])


def listen(command: list[str], samples: bytes, lead_in: int) -> tuple[str, Timed]:
    """The output, and its words with the second of the recording at which each was printed."""
    # Silence comes first, while the model loads, and last, so that the pipe's end hurries no word.
    padded = bytes(lead_in * BYTES_PER_SECOND) + samples + bytes(3 * BYTES_PER_SECOND)
    text = ""
    times: list[float] = []
    utf8 = codecs.getincrementaldecoder("utf-8")()
    with subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        assert program.stdout is not None
        start = time.monotonic()
        speaker = threading.Thread(target=speak, args=(program.stdin, padded, start))
        speaker.start()
        while printed := os.read(program.stdout.fileno(), 4096):
            text += utf8.decode(printed)
            times += [time.monotonic() - start - lead_in] * (len(text) - len(times))
        speaker.join()
    if program.returncode != 0:
        raise SystemExit(program.returncode)
    return text, [(word, times[last]) for word, last in find_words(text)]


def word_error_rate(reference: list[str], heard: list[str]) -> float:
    costs = list(range(len(heard) + 1))
    for row, word in enumerate(reference, 1):
        above, costs = costs, [row]
        for column, other in enumerate(heard):
            costs.append(min(above[column] + (word != other), above[column + 1] + 1, costs[-1] + 1))
    return costs[-1] / len(reference)


def lags(spoken: Timed, printed: Timed) -> Timed:
    """A misheard stretch of words counts as printed with the last word that stands for it."""
    said, heard = ([word for word, _ in timed] for timed in (spoken, printed))
    matcher = difflib.SequenceMatcher(None, said, heard, autojunk=False)
    result = []
    for _, first, end, their_first, their_end in matcher.get_opcodes():
        if their_end == their_first:
            continue
        for index in range(first, end):
            counterpart = their_first + (index + 1 - first) * (their_end - their_first) / (
                end - first
            )
            word, ended = spoken[index]
            result.append((word, printed[math.ceil(counterpart) - 1][1] - ended))
    return result


def report(spoken: Timed, printed: Timed, from_file: str) -> None:
    reference = [word for word, _ in spoken]
    as_file = [word for word, _ in find_words(from_file)]
    live = [word for word, _ in printed]
    timed = lags(spoken, printed)
    word, worst = max(timed, key=lambda item: item[1])
    median = statistics.median(lag for _, lag in timed)
    print(f"lag of {len(timed)} words: median {median:.2f} s, worst {worst:.2f} s ('{word}')")
    print(
        f"word error rate: live {word_error_rate(reference, live):.1%}, "
        f"as a file {word_error_rate(reference, as_file):.1%}, "
        f"live against the file's output {word_error_rate(as_file, live):.1%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to tokenmill.")
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--program", default=str(ROOT / "build/release/bin/tokenmill"))
    parser.add_argument("--wav", type=Path, help="English speech: mono, 16 bits, 16 kHz")
    parser.add_argument("--transcript", type=Path, help="what it says, with numbers in words")
    parser.add_argument("--lead-in", type=int, default=3, help="seconds of silence before it")
    options, flags = parser.parse_known_args()
    if bool(options.wav) != bool(options.transcript):
        parser.error("--wav and --transcript go together")
    if options.wav:
        samples, transcript = read_samples(options.wav), options.transcript.read_text()
    else:
        samples, transcript = read_librivox(LIBRIVOX)
    spoken = align(samples, transcript)
    command = [options.program, "transcribe", options.model, "-", *flags]
    whole = subprocess.run(command, input=HEADER + samples, stdout=subprocess.PIPE, check=True)
    text, printed = listen(command, samples, options.lead_in)
    print(text)
    report(spoken, printed, whole.stdout.decode())


if __name__ == "__main__":
    main()
