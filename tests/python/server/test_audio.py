"""The routes from speech to text, through OpenAI's client, on whisper-tiny."""

import base64
import json
import subprocess

import numpy as np
import openai
import pytest

from recordings import RATE, WHISPER, YOUNG_MAN, ffmpeg, read_wav, silent_flac, wav, words
from serving import bearer, parse_events, serve, wait_until

TRANSCRIPTIONS = "/v1/audio/transcriptions"
SPEECH = YOUNG_MAN.read_bytes()
SILENCE = wav(np.zeros(RATE))


@pytest.fixture(scope="module")
def speech(tokenmill):
    flags = "--served-model-name whisper-1 --api-key one two --enable-log-requests --threads 1"
    with serve(tokenmill, WHISPER, "-q", "int8", *flags.split(), key="one") as running:
        yield running


@pytest.fixture(scope="module")
def audio(speech):
    return openai.OpenAI(base_url=f"{speech.url}/v1", api_key="one", max_retries=0).audio


@pytest.fixture(scope="module")
def plain(audio):
    options = {"model": "whisper-1", "file": SPEECH, "extra_headers": {"X-Request-Id": "plain"}}
    return audio.transcriptions.with_raw_response.create(**options).http_response.json()


def upload(server, content, headers=None, **fields):
    return server.http.post(TRANSCRIPTIONS, files={"file": content}, data=fields, headers=headers)


def test_json_is_counted_and_logged_without_the_file(speech, plain, check_openapi):
    check_openapi("CreateTranscriptionResponseJson", plain)
    assert plain["text"].startswith("He was not") and words(plain["text"])[-2:] == ["young", "man"]
    assert plain["usage"] == {"type": "duration", "seconds": 3}
    entry = speech.log_entry("plain")
    assert (entry["model"], entry["finish"], entry["key"]) == ("whisper-1", "stop", 0)
    assert "body" not in entry and entry["output"] == [" " + plain["text"]]
    assert 150 <= entry["prompt_tokens"] <= speech.metric("vllm:prompt_tokens_total")
    assert 8 <= entry["output_tokens"] <= speech.metric("vllm:generation_tokens_total")


def test_a_stream_has_the_same_text(audio, plain, check_openapi):
    events = list(audio.transcriptions.create(model="whisper-1", file=SPEECH, stream=True))
    for event in events:
        check_openapi("CreateTranscriptionResponseStreamEvent", event.to_dict())
    assert "".join(event.delta for event in events[:-1]) == events[-1].text == plain["text"]


def test_segments_of_a_browsers_recording(audio, check_openapi):
    webm = ffmpeg("-i", YOUNG_MAN, "-c:a", "libopus", "-f", "webm", "-")
    reply = audio.transcriptions.create(
        model="whisper-1",
        file=("blob", webm, "audio/webm;codecs=opus"),
        response_format="verbose_json",
        timestamp_granularities=["word", "segment"],
        temperature=0,
    )
    check_openapi("CreateTranscriptionResponseVerboseJson", reply.to_dict())
    assert (reply.language, round(reply.duration)) == ("english", 3)
    assert "".join(segment.text for segment in reply.segments).strip() == reply.text
    assert "young man" in reply.text and reply.segments[-1].end > 2
    assert [word.word for word in reply.words] == reply.text.split()
    # PocketSphinx's forced alignment has "young" from 2.11 to 2.29 s.
    young = reply.words[-2]
    assert (young.start, young.end) == pytest.approx((2.11, 2.29), abs=0.25)


def test_a_25_mib_file_longer_than_a_window_gives_subtitles(audio):
    samples = np.zeros((25 << 20) // 2 - 22, "<i2")
    samples[800 * RATE :][: len(read_wav(YOUNG_MAN))] = read_wav(YOUNG_MAN)
    srt = audio.transcriptions.create(model="whisper-1", file=wav(samples), response_format="srt")
    assert srt.startswith("1\n00:13:") and srt.count("-->") == 1 and "young man" in srt


def test_translation(audio, tmp_path):
    spoken = tmp_path / "german.wav"
    command = ["espeak-ng", "-v", "de", "-s", "130", "-w", spoken, "Guten Morgen. Vielen Dank."]
    subprocess.run(command, check=True)
    options = {"model": "whisper-1", "file": spoken, "response_format": "text"}
    assert "morning" in words(audio.translations.create(**options, extra_body={"language": "de"}))


@pytest.mark.parametrize(("name", "expected"), [("text", "\n"), ("srt", ""), ("vtt", "WEBVTT\n\n")])
def test_silence_has_no_text(audio, name, expected):
    options = {"model": "whisper-1", "file": SILENCE, "response_format": name}
    assert audio.transcriptions.create(**options) == expected


def test_json_bodies_bring_the_file_in_base64(speech, plain):
    url = "data:audio/wav;base64," + base64.b64encode(SPEECH).decode()
    assert speech.post(TRANSCRIPTIONS, file_url=url) == plain
    assert speech.post(TRANSCRIPTIONS, file=base64.b64encode(SILENCE).decode())["text"] == ""
    assert speech.refusal(TRANSCRIPTIONS, file_url=f"{speech.url}/a.wav")["param"] == "file_url"
    assert speech.refusal(TRANSCRIPTIONS)["param"] == "file"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"timestamp_granularities": ["word"]}, "needs the 'response_format' verbose_json"),
        ({"include": ["logprobs"]}, "'include' is not supported"),
        ({"chunking_strategy": {"type": "server_vad"}}, "'chunking_strategy' is not supported"),
        ({"known_speaker_names": ["a"]}, "'known_speaker_names' is not supported"),
        ({"response_format": "diarized_json"}, "'response_format' must be"),
        ({"response_format": "srt", "stream": True}, "'stream' needs"),
        ({"temperature": -1}, "'temperature' must be"),
        ({"language": "klingon"}, "klingon"),
        ({"prompt": "a" * 70_000}, "'prompt' is over"),
        ({"file": b"<html>Not found</html>"}, "is not wav"),
        ({"file": wav([]), "stream": True}, "no samples"),
        ({"file": silent_flac(11 * 3600)}, "limit of 10 hours"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_their_cause(audio, fields, message):
    with pytest.raises(openai.BadRequestError) as refusal:
        audio.transcriptions.create(**{"model": "whisper-1", "file": SILENCE} | fields)
    assert message in refusal.value.body["message"]


def test_forms_are_guarded_as_json_is(speech):
    assert upload(speech, SILENCE, {"Origin": "http://page.example"}).status_code == 403
    assert upload(speech, SILENCE, bearer("three")).status_code == 401
    assert upload(speech, SILENCE, model="other").status_code == 404
    assert upload(speech, SILENCE, prompt="42", language="", stream="False").status_code == 200
    assert parse_events(upload(speech, SILENCE, stream="true").text)[0]["text"] == ""
    for path, mib in ((TRANSCRIPTIONS, 40), ("/v1/completions", 16)):
        with speech.send_text(path, "", length=(mib << 20) + 1) as connection:
            assert connection.recv(12).endswith(b"413")


def test_a_long_recording_delays_no_other_key_and_ends_with_its_client(speech, plain):
    aborted = speech.metric("vllm:request_success_total", finished_reason="abort")
    long = base64.b64encode(wav(np.tile(read_wav(YOUNG_MAN), 80))).decode()
    with speech.send_text(TRANSCRIPTIONS, json.dumps({"file": long}), key="two"):
        speech.wait_for_load(1)
        assert upload(speech, SPEECH).json() == plain
    wait_until(
        lambda: speech.metric("vllm:request_success_total", finished_reason="abort") > aborted
    )
    speech.wait_for_load(0)


def test_seconds_count_against_the_rate_of_tokens(tokenmill):
    with serve(tokenmill, WHISPER, "--tokens-per-minute", 100, "-q", "int8") as server:
        assert upload(server, silent_flac(64)).status_code == 200
        assert upload(server, SILENCE).json()["error"]["code"] == "rate_limit_exceeded"


def test_a_model_that_generates_says_so(scripted):
    assert "/v1/chat/completions" in upload(scripted, SILENCE).json()["error"]["message"]
