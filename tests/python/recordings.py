"""Recordings for tests, made from Debian's pocketsphinx-testdata and with ffmpeg."""

import io
import re
import struct
import subprocess
import wave
from pathlib import Path

import numpy as np

RATE = 16000
WHISPER = "openai/whisper-tiny"
LIBRIVOX = Path("/usr/share/pocketsphinx/test/data/librivox")
YOUNG_MAN = LIBRIVOX / "sense_and_sensibility_01_austen_64kb-0880.wav"  # Three seconds.


def read_wav(path):
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2")


def wav(samples, rate=RATE, channels=1):
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((channels, 2, rate, 0, "NONE", ""))
        file.writeframes(np.asarray(samples, "<i2").tobytes())
    return buffer.getvalue()


def stream_header(length=0x80000000):
    """A WAV header from a writer that cannot go back to it, by default arecord's."""
    header = wav([])
    return header[:4] + struct.pack("<I", length) + header[8:40] + struct.pack("<I", length)


def ffmpeg(*arguments):
    command = ["ffmpeg", "-nostdin", "-v", "error", "-y", *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout


def silent_flac(seconds):
    """A valid file with 14 bytes or so for every 16 seconds."""

    def crc(data, polynomial, bits):
        value = 0
        for byte in data:
            value ^= byte << (bits - 8)
            for _ in range(8):
                value = value << 1 ^ (polynomial | 1 << bits if value >> (bits - 1) else 0)
        return value.to_bytes(bits // 8, "big")

    rate, block = 4000, 64000
    shape = (rate << 44 | 15 << 36).to_bytes(8, "big")  # Mono, 16 bits, and no length.
    file = b"fLaC\x80\0\0\x22" + struct.pack(">HH6x", block, block) + shape + bytes(16)
    for number in range(seconds * rate // block):
        frame = b"\xff\xf8\x70\x08" + chr(number).encode() + struct.pack(">H", block - 1)
        frame += crc(frame, 0x07, 8) + bytes(3)
        file += frame + crc(frame, 0x8005, 16)
    return file


def words(text):
    return re.findall(r"[\w']+", text.lower())
