"""Whisper's tokens against transformers', and what it makes of silence."""

import base64
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

from recordings import LIBRIVOX, RATE, read_wav, wav
from serving import serve

FILES = ("config.json", "generation_config.json", "tokenizer.json", "model.safetensors")


def whisper_folder(size):
    name = f"openai/whisper-{size}"
    paths = [try_to_load_from_cache(name, file) for file in FILES]
    if not all(isinstance(path, str) for path in paths):
        paths = [hf_hub_download(name, file) for file in FILES]
    return Path(paths[0]).parent


def recordings(kind):
    """People reading from a book (librivox, 25 s) or naming cards (10 s)."""
    return [read_wav(path) for path in sorted(LIBRIVOX.with_name(kind).glob("*.wav"))]


def silence(seconds):
    return np.zeros(seconds * RATE, np.int16)


def room_noise(seconds, level):
    """Pink noise and mains hum."""
    count = int(seconds * RATE)
    spectrum = np.fft.rfft(np.random.default_rng(0).standard_normal(count))
    noise = np.fft.irfft(spectrum / np.sqrt(np.fft.rfftfreq(count, 1 / RATE) + 20), count)
    hum = np.sin(np.arange(count) * 2 * np.pi * 50 / RATE)
    return (level * (noise / noise.std() + hum)).astype(np.int16)


def transcribe(server, samples, task="transcribe", **fields):
    route = "/v1/audio/" + ("transcriptions" if task == "transcribe" else "translations")
    fields = {"response_format": "verbose_json", **fields}
    return server.post(route, file=base64.b64encode(wav(samples)).decode(), **fields)


class Reference:
    def __init__(self, folder):
        self.model = transformers.WhisperForConditionalGeneration.from_pretrained(
            folder, dtype=torch.float32
        )
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.extractor = transformers.WhisperFeatureExtractor(self.model.config.num_mel_bins)

    def features(self, samples):
        whole = {"truncation": False, "padding": "longest"} if len(samples) > 30 * RATE else {}
        floats = samples.astype(np.float32) / 32768
        return self.extractor(
            floats, sampling_rate=RATE, return_tensors="pt", **whole
        ).input_features

    def segments(self, samples, prompt=None, **options):
        if prompt:
            ids = self.tokenizer.encode(f"<|startofprev|> {prompt}", add_special_tokens=False).ids
            options["prompt_ids"] = torch.tensor(ids)
        output = self.model.generate(
            self.features(samples), return_timestamps=True, return_segments=True, **options
        )
        return output["segments"][0]


def word_ends(reference, segments):
    """When the last letters of each word end."""
    ends = []
    for part in segments:
        for token, end in zip(part["tokens"].tolist(), part["token_timestamps"], strict=True):
            spelling = reference.tokenizer.id_to_token(token) or "<|"
            if spelling.startswith("Ġ"):
                ends.append(float(end))
            elif not spelling.startswith("<|") and any(map(str.isalnum, spelling)):
                ends[-1] = float(end)
    return ends


def assert_same_segments(server, reference, samples, words=False, **options):
    granularities = {"timestamp_granularities": ["segment", "word"]} if words else {}
    reply = transcribe(server, samples, **granularities, **options)
    ours = reply["segments"]
    if words:
        options["attention_mask"] = torch.ones(1, len(samples) // 160, dtype=torch.long)
    theirs = reference.segments(samples, return_token_timestamps=words, **options)
    assert [part["tokens"] for part in ours] == [part["tokens"].tolist() for part in theirs]
    for end in ("start", "end"):
        expected = [min(float(part[end]), len(samples) / RATE) for part in theirs]
        assert [part[end] for part in ours] == pytest.approx(expected, abs=0.011)
    if words:
        assert len(reply["words"]) == len(reply["text"].split())
        ends = [word["end"] for word in reply["words"]]
        assert ends == pytest.approx(word_ends(reference, theirs), abs=0.011)


@pytest.fixture(scope="module")
def tiny(tokenmill):
    with serve(tokenmill, whisper_folder("tiny"), "--threads", 1) as server:
        yield server


def test_a_long_recording_has_transformers_tokens_and_word_times(tiny):
    reference = Reference(whisper_folder("tiny"))
    samples = np.concatenate(recordings("librivox") + recordings("librivox")[:1])
    assert_same_segments(tiny, reference, samples, words=True, language="en", prompt="Mr. Dashwood")


@pytest.mark.slow
@pytest.mark.parametrize("size", ["tiny", "base", "small"])
def test_every_kind_of_request_has_transformers_tokens(tokenmill, size):
    reference = Reference(whisper_folder(size))
    sentence = recordings("librivox")[0]
    with serve(tokenmill, whisper_folder(size), "--threads", 1) as server:
        assert_same_segments(server, reference, sentence)
        assert_same_segments(
            server, reference, np.concatenate(recordings("librivox") + recordings("cards"))
        )
        assert_same_segments(server, reference, sentence, task="translate", prompt="Dashwood")
        tokens = reference.model.generate(reference.features(sentence), language="en")[0]
        text = transcribe(server, sentence, language="en", response_format="json")["text"]
        assert text == reference.tokenizer.decode(tokens.tolist()).strip()


@pytest.mark.parametrize("level", [0, 3, 300])
def test_silence_gives_no_text(tiny, level):
    for seconds in (0.5, 8, 100):
        assert transcribe(tiny, room_noise(seconds, level))["text"] == ""


def test_silence_around_speech_adds_no_text(tiny):
    samples = np.concatenate([silence(70), recordings("librivox")[1], silence(60)])
    reply = transcribe(tiny, samples + room_noise(len(samples) / RATE + 1, 20)[: len(samples)])
    assert reply["language"] == "english"
    (segment,) = reply["segments"]
    assert segment["text"].startswith(" He was not")
    assert segment["text"].endswith(" young man.")
    assert 69 < segment["start"] < segment["end"] < 75


@pytest.mark.slow
@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_quantized_weights_hear_the_same_words(tokenmill, weights):
    with serve(tokenmill, whisper_folder("tiny"), "--threads", 1, "-q", weights) as server:
        text = transcribe(server, recordings("librivox")[0])["text"]
    assert "leisure to consider how much there might be" in text


def write_random_whisper(folder, languages, dtype, **shape):
    """Its vocabulary is the bytes and then Whisper's other tokens, of which it may choose none."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    names = ["endoftext", "startoftranscript", *(languages or ["en"]), "translate", "transcribe"]
    names += ["startoflm", "startofprev", "nospeech", "notimestamps"]
    tokenizer.add_special_tokens([f"<|{name}|>" for name in names])
    tokenizer.add_tokens([AddedToken(f"<|{i / 50:.2f}|>") for i in range(1501)])
    ids = {name: len(alphabet) + i for i, name in enumerate(names)}
    tokens = {f"{kind}_token_id": ids["endoftext"] for kind in ("bos", "eos", "pad")}
    tokens["decoder_start_token_id"] = ids["startoftranscript"]

    sizes = {"d_model": 64, "encoder_ffn_dim": 96, "decoder_ffn_dim": 128}
    sizes |= {"encoder_attention_heads": 1, "decoder_attention_heads": 2}
    config = transformers.WhisperConfig(
        vocab_size=tokenizer.get_vocab_size(), max_target_positions=40, **tokens, **sizes, **shape
    )
    torch.manual_seed(0)
    model = transformers.WhisperForConditionalGeneration(config)
    # Otherwise it would repeat one token, whose embedding is also its row of the head.
    varied = ("decoder.embed_positions.weight", "decoder.layer_norm.weight")
    for name, weights in model.named_parameters():
        weights.data += torch.randn_like(weights) * (1 if name.endswith(varied) else 0.1)
    model.to(dtype).save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    generation = {
        **tokens,
        "max_length": 40,
        "is_multilingual": bool(languages),
        "no_timestamps_token_id": ids["notimestamps"],
        "suppress_tokens": [*ids.values(), *range(ids["notimestamps"] + 2, config.vocab_size)],
        "begin_suppress_tokens": [220],
    }
    if languages:
        generation["lang_to_id"] = {f"<|{code}|>": ids[code] for code in languages}
        generation["task_to_id"] = {task: ids[task] for task in ("translate", "transcribe")}
        generation["forced_decoder_ids"] = [[1, None], [2, ids["transcribe"]]]
    (folder / "generation_config.json").write_text(json.dumps(generation))


SHAPES = {
    "english": ([], torch.float32, {"encoder_layers": 1, "decoder_layers": 1}),
    "large-v3": (
        ["en", "de", "yue"],
        torch.float16,
        {"num_mel_bins": 128, "encoder_layers": 2, "decoder_layers": 2},
    ),
    "turbo-and-distil": (
        ["en", "de"],
        torch.bfloat16,
        {"num_mel_bins": 128, "encoder_layers": 3, "decoder_layers": 1},
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_other_shapes_have_transformers_tokens_and_scores(tokenmill, tmp_path, shape):
    languages, dtype, sizes = SHAPES[shape]
    write_random_whisper(tmp_path, languages, dtype, **sizes)
    reference = Reference(tmp_path)
    samples = recordings("librivox")[0]
    options = {"task": "translate"} if languages else {}
    (theirs,) = reference.segments(
        samples, return_dict_in_generate=True, output_scores=True, **options
    )
    with serve(tokenmill, tmp_path, "--threads", 1) as server:
        (ours,) = transcribe(server, samples, **options)["segments"]
    assert ours["tokens"] == theirs["tokens"].tolist()
    assert len(set(ours["tokens"])) > 3
    logprobs = torch.stack(theirs["result"]["scores"]).log_softmax(-1).max(-1).values
    assert ours["avg_logprob"] == pytest.approx(float(logprobs.mean()), abs=1e-4)
