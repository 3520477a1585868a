"""The audio decoder, on files as recorders write them and on files that are wrong."""

import os
import select
import struct
import subprocess

import numpy as np
import pytest

from recordings import RATE, YOUNG_MAN, ffmpeg, read_wav, silent_flac, stream_header, wav
from serving import PATIENCE

PICTURE = "-map 0 -map 1 -frames:v 1 -c:v png -disposition:v attached_pic"
VIDEO = "-map 1 -map 0"
# What ffmpeg is told to write, and the most samples by which the codec may delay or pad the sound.
FILES = {
    "surround.wav": ("-ar 96000 -af pan=5.1|c0=c0|c1=c0|c2=c0|c3=c0|c4=c0|c5=c0 -c:a pcm_s24le", 0),
    "telephone.wav": ("-ar 8000 -c:a pcm_mulaw", 0),
    "cover.mp3": (f"{PICTURE} -ar 44100", 1),
    "lossless.flac": ("-ar 48000", 0),
    "vorbis.ogg": ("-ar 44100 -c:a libvorbis", 400),
    "opus.ogg": ("-c:a libopus", 1),
    "index-last.m4a": ("-ar 44100 -b:a 160k -aac_coder fast", 400),
    "fragments.m4a": ("-ar 48000 -aac_coder fast -movflags empty_moov -frag_duration 500000", 700),
    "video.mp4": (f"{VIDEO} -c:v mpeg4 -ar 48000 -aac_coder fast -movflags faststart", 400),
    "no-duration.webm": (f"{VIDEO} -c:v libvpx -c:a libopus -live 1", 320),
    "raw.aac": ("-aac_coder fast", 2048),
}
OTHERS = {
    "mute.mp4": "-map 1 -c:v mpeg4",
    "ac3.mp4": "-map 0 -ar 48000 -c:a ac3",
    "a.aiff": "-map 0",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")
    arguments = ["-i", YOUNG_MAN, "-f", "lavfi", "-i", "testsrc=size=32x32:rate=5:duration=3"]
    for name, options in ({name: told for name, (told, _) in FILES.items()} | OTHERS).items():
        arguments += [*([] if "-map" in options else ["-map", 0]), *options.split(), folder / name]
    ffmpeg(*arguments)
    return folder


@pytest.fixture(scope="module")
def decode(tokenmill, tmp_path_factory):
    """The samples of a file's bytes, or the message that refuses them."""
    path = tmp_path_factory.mktemp("decoded") / "input"

    def run(content, piped=False):
        path.write_bytes(content)
        command = [tokenmill.with_name("dump_audio"), "-" if piped else path]
        result = subprocess.run(command, input=content, capture_output=True, timeout=PATIENCE)
        if result.returncode == 1:
            assert result.stderr.count(b"\n") == 1  # FFmpeg prints nothing.
            return result.stderr.decode()
        assert (result.returncode, result.stderr) == (0, b"")
        return np.frombuffer(result.stdout, np.float32)

    return run


@pytest.mark.parametrize("name", FILES)
def test_each_container_gives_the_sound_from_a_file_and_from_a_pipe(folder, decode, name):
    content, slack = (folder / name).read_bytes(), FILES[name][1]
    original, decoded = read_wav(YOUNG_MAN) / 32768, decode(content)
    assert abs(len(decoded) - len(original)) <= slack
    part = original[RATE : 2 * RATE]
    delay = np.correlate(decoded[RATE : 2 * RATE + slack], part).argmax()
    # Up to 3.4 kHz, which a telephone passes too.
    error, sound = np.fft.rfft([decoded[RATE + delay :][:RATE] - part, part])[:, :3400]
    assert np.linalg.norm(error) < 0.25 * np.linalg.norm(sound)
    # A pipe keeps an MP3 file's padding, which the resampler's last outputs then see.
    same = len(original) - 32
    assert np.array_equal(decode(content, piped=True)[:same], decoded[:same])


@pytest.mark.parametrize("length", [0, 0x7FFFFFFF, 0xFFFFFFFF])
def test_a_wav_header_need_not_know_the_length(decode, length):
    samples = read_wav(YOUNG_MAN)
    assert np.array_equal(decode(stream_header(length) + samples.tobytes()), samples / 32768)


def test_channels_are_averaged_and_floats_are_bounded(decode):
    assert np.array_equal(decode(wav([16384, 0] * 100, channels=2)), [0.25] * 100)
    header = bytearray(stream_header(0))
    struct.pack_into("<HHIIHH", header, 20, 3, 1, RATE, 4 * RATE, 4, 32)
    floats = np.array([0.5, np.nan, np.inf, -7], "<f4")
    assert decode(bytes(header) + floats.tobytes()).tolist() == [0.5, 0, 1, -1]


def test_a_cut_or_scratched_file_gives_what_is_left(folder, decode):
    content = (folder / "cover.mp3").read_bytes()
    middle = len(content) // 2
    assert RATE < len(decode(content[:middle])) < 2 * RATE
    assert len(decode(content[:middle] + bytes(500) + content[middle + 500 :])) > 2.8 * RATE


def test_a_stream_is_decoded_as_it_comes(tokenmill):
    command = [tokenmill.with_name("dump_audio"), "-"]
    with subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        received = 0
        program.stdin.write(stream_header())
        for sent in (2048, 4096):
            program.stdin.write(bytes(2 * 2048))
            while received < sent:
                assert select.select([program.stdout], [], [], PATIENCE)[0]
                received += len(os.read(program.stdout.fileno(), 1 << 16)) // 4
        program.stdin.close()


def test_a_playlist_opens_nothing(decode, tmp_path):
    named = tmp_path / "named.mp3"
    os.mkfifo(named)  # Opening it would block.
    for playlist in (
        f"#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\n{named}\n#EXT-X-ENDLIST\n",
        f"ffconcat version 1.0\nfile '{named}'\n",
    ):
        assert "is not wav" in decode(playlist.encode())


def test_what_is_refused_is_named(folder, decode):
    assert "is empty" in decode(b"")
    assert "no samples" in decode(wav([]))
    assert "is not wav" in decode((folder / "a.aiff").read_bytes())
    assert "damaged" in decode((folder / "index-last.m4a").read_bytes()[:9000])
    assert "no sound track" in decode((folder / "mute.mp4").read_bytes())
    assert "ac3, is not supported" in decode((folder / "ac3.mp4").read_bytes())
    assert "sample rate is 1 Hz" in decode(wav([0] * 100, rate=1))
    assert "9 channels" in decode(wav([0] * 900, channels=9))


def test_an_index_may_not_list_more_than_the_file_holds(folder, decode):
    content = bytearray((folder / "index-last.m4a").read_bytes())
    packets = 2_000_000
    struct.pack_into(">II", content, content.rindex(b"stsz") + 8, 1, packets)
    struct.pack_into(">I", content, content.rindex(b"stsc") + 16, packets)
    struct.pack_into(">I", content, content.rindex(b"stts") + 12, packets)
    assert "more packets than it has bytes" in decode(bytes(content).replace(b"edts", b"free"))


def test_the_length_is_limited_by_what_is_decoded(tokenmill, tmp_path):
    (tmp_path / "long.flac").write_bytes(silent_flac(3700))
    command = [tokenmill.with_name("dump_audio"), tmp_path / "long.flac"]
    result = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    assert "longer than the limit" in result.stderr


def test_the_program_starts_without_ffmpeg(tokenmill):
    libraries = subprocess.run(["ldd", tokenmill], capture_output=True, text=True).stdout
    assert "libc.so" in libraries
    assert "libav" not in libraries


def test_missing_libraries_are_named(tokenmill, tmp_path):
    for major in range(57, 70):
        (tmp_path / f"libavutil.so.{major}").touch()
    command = [tokenmill, "transcribe", tmp_path, YOUNG_MAN]
    variables = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    result = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert result.returncode == 1
    assert "needs FFmpeg's libraries" in result.stderr
