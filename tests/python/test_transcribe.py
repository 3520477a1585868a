"""`tokenmill transcribe`, on whisper-tiny."""

import json
import os
import select
import signal
import subprocess

import numpy as np
import pytest

from recordings import LIBRIVOX, RATE, WHISPER, YOUNG_MAN, read_wav, stream_header, wav, words
from serving import PATIENCE


@pytest.fixture(scope="module")
def command(tokenmill):
    return [tokenmill, "transcribe", WHISPER, "-q", "int8", "--threads", "1"]


def output(*command, piped=b""):
    return subprocess.run(command, input=piped, stdout=subprocess.PIPE, check=True).stdout.decode()


def test_a_piped_file_gives_what_the_file_gives(command):
    flags = ["--format", "verbose_json", "--language", "en"]
    named = json.loads(output(*command, YOUNG_MAN, *flags))
    assert words(named["text"])[-2:] == ["young", "man"] and named["duration"] == 2.99
    assert json.loads(output(*command, "-", *flags, piped=YOUNG_MAN.read_bytes())) == named


def test_a_live_stream_is_printed_while_it_is_open(command):
    noise = np.random.default_rng(0).normal(0, 30, 40 * RATE).astype("<i2")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    # A test run in the background would hand down a SIGINT that is ignored.
    with subprocess.Popen(["env", "--default-signal=INT", *command, "-"], **pipes) as program:
        program.stdin.write(stream_header() + noise.tobytes() + read_wav(YOUNG_MAN).tobytes())
        program.stdin.flush()
        text = b""
        while b"man" not in text:
            assert select.select([program.stdout], [], [], PATIENCE)[0] and program.poll() is None
            text += os.read(program.stdout.fileno(), 4096)
        program.send_signal(signal.SIGINT)
        text += program.stdout.read()
        assert program.wait() == -signal.SIGINT
    assert text.startswith(b"He was not") and text.count(b"young man") == 1
    assert len(words(text.decode())) <= 9 and text.endswith(b"\n")


@pytest.mark.slow
def test_a_long_pipe_is_caught_up_with_and_loses_no_sentence(command):
    reading = np.concatenate([read_wav(path) for path in sorted(LIBRIVOX.glob("*.wav"))])
    piped = wav(np.concatenate([np.tile(reading, 4), np.zeros(700 * RATE), reading]))
    heard = words(output(*command, "-", piped=piped))
    assert [heard.count(word) for word in ("john", "young", "selfish", "married", "himself")] == [
        5
    ] * 5


def test_bad_input_is_refused_before_the_model_is_looked_for(tokenmill, tmp_path):
    (tmp_path / "notes.txt").write_text("These are not the sounds you are looking for.")
    for name, status, message in (("notes.txt", 2, "is not wav"), ("absent.wav", 1, "absent.wav")):
        arguments = [tokenmill, "transcribe", tmp_path / "no-model", tmp_path / name]
        result = subprocess.run(arguments, capture_output=True, text=True)
        assert (result.returncode, result.stdout) == (status, "") and message in result.stderr
