"""Chats with images, from the request to the logprobs, against transformers."""

import base64
import io
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from image_dumps import dump_images
from serving import CHAT, bearer, serve
from tiny_vision import VISION_CASES, TinyVision, token_id

ENCODED = "tokenmill:images_encoded_total"
SCORED = {"temperature": 0, "logprobs": True, "top_logprobs": 20, "ignore_eos": True}
SCORED |= {"return_tokens_as_token_ids": True, "max_tokens": 6}


def picture(seed, size=(90, 60)):
    pixels = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), np.uint8)
    return Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR)


def png(image):
    file = io.BytesIO()
    image.save(file, "png")
    return file.getvalue()


def part(item):
    if isinstance(item, str):
        return {"type": "text", "text": item}
    data = base64.b64encode(item if isinstance(item, bytes) else png(item)).decode()
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}


def showing(*items):
    """A user's turn of texts, pictures and files."""
    return [{"role": "user", "content": [part(item) for item in items]}]


def ask(server, *items, **body):
    return server.post(CHAT, messages=showing(*items), **SCORED | body)


def scores(reply):
    return reply["choices"][0]["logprobs"]["content"]


def id_of(entry):
    return int(entry["token"].removeprefix("token_id:"))


def their_inputs(processor, items, **settings):
    content = [part(item) if isinstance(item, str) else {"type": "image"} for item in items]
    text = processor.apply_chat_template(
        [{"role": "user", "content": content}], add_generation_prompt=True
    )
    images = [Image.open(io.BytesIO(i)) if isinstance(i, bytes) else i for i in items]
    images = [image for image in images if not isinstance(image, str)]
    return processor(
        text=text, images=images, add_special_tokens=False, return_tensors="pt", **settings
    )


def their_logprobs(model, inputs, answer):
    """Of every token, at each place of the answer."""
    import torch

    added = torch.tensor([answer[:-1]])
    tails = {"input_ids": added, "attention_mask": added * 0 + 1, "mm_token_type_ids": added * 0}
    longer = {name: torch.cat([inputs[name], tails[name]], 1) for name in tails.keys() & inputs}
    if model.config.model_type == "gemma4_unified":
        # Its forward() alone lets global layers look ahead too, against its own documentation.
        rows = torch.empty(1, longer["input_ids"].shape[1], 1)
        longer["attention_mask"] = model.create_masks_for_generate(
            model.config, rows, None, None, None, longer["mm_token_type_ids"]
        )
    with torch.no_grad():
        logits = model(**dict(inputs) | longer).logits[0, -len(answer) :]
    return logits.double().log_softmax(-1).numpy()


def top_error(reply, expected):
    """The largest error in the logprobs of the server's likeliest tokens."""
    return max(
        abs(top["logprob"] - row[id_of(top)])
        for entry, row in zip(scores(reply), expected, strict=True)
        for top in entry["top_logprobs"]
    )


def compare(server, processor, model, items, settings=None, **body):
    """The server's reply, and transformers' ids for the prompt and logprobs for the answer."""
    inputs = their_inputs(processor, items, **settings or {})
    prompt = inputs["input_ids"][0].tolist()
    assert server.tokenize(messages=showing(*items)) == prompt
    reply = ask(server, *items, **body)
    assert reply["usage"]["prompt_tokens"] == len(prompt)
    return reply, prompt, their_logprobs(model, inputs, [id_of(entry) for entry in scores(reply)])


@pytest.mark.parametrize("case", VISION_CASES)
def test_tiny_models_match_transformers(tokenmill, tmp_path, case):
    from transformers import AutoProcessor

    tiny = TinyVision(case)
    processor = AutoProcessor.from_pretrained(tiny.save(tmp_path))
    wide, tall = picture(1), picture(2, (40, 100))
    flags = ["--kv-cache-dtype", "f32", "--max-num-batched-tokens", 40, "--threads", 1]
    with serve(tokenmill, tmp_path, *flags) as server:
        for items in [
            (wide, "What is it?"),
            (wide, "What is it? And why?"),
            ("Compare ", tall, wide, " and ", picture(3, (50, 50))),
        ]:
            reply, _, expected = compare(server, processor, tiny.model, items)
            assert top_error(reply, expected) < 1e-3
        assert server.metric(ENCODED) == 3

        # In Ollama's API a message's images come before its text.
        message = {
            "role": "user",
            "content": "So?",
            "images": [base64.b64encode(png(wide)).decode()],
        }
        asked = {"stream": False, "logprobs": True, "options": {"temperature": 0, "num_predict": 1}}
        reply = server.post("/api/chat", model=str(tmp_path), messages=[message], **asked)
        assert reply["logprobs"][0]["logprob"] == scores(ask(server, wide, "So?"))[0]["logprob"]


@pytest.mark.slow
@pytest.mark.parametrize(("file", "splits"), [("grace_hopper.jpg", True), ("logo2.png", False)])
def test_smolvlm_matches_transformers_on_real_pictures(
    tokenmill, our_logits, tmp_path, file, splits
):
    import torch
    from huggingface_hub import try_to_load_from_cache
    from matplotlib.cbook import get_sample_data
    from transformers import AutoModelForImageTextToText, AutoProcessor

    name = "HuggingFaceTB/SmolVLM-256M-Instruct"
    data = Path(get_sample_data(file, asfileobj=False)).read_bytes()
    settings = {"do_image_splitting": splits}
    processor = AutoProcessor.from_pretrained(name)
    model = AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32)
    with serve(tokenmill, name, "--mm-processor-kwargs", json.dumps(settings)) as server:
        server.http.timeout = 1200  # Seventeen tiles take minutes on two cores.
        items = (data, "Describe this picture.")
        reply, prompt, theirs = compare(server, processor, model, items, settings, max_tokens=32)

    # The API gives 20 logprobs, so all come from the same code outside the server.
    path = Path(try_to_load_from_cache(name, "config.json")).parent
    (image,) = dump_images(tokenmill, [data], "encode", path, 2, "cpu", json.dumps(settings))
    image["values"].tofile(tmp_path / "rows")
    tokens = [-1 if token == model.config.image_token_id else token for token in prompt]
    tokens += [id_of(entry) for entry in scores(reply)[:-1]]
    logits = our_logits(path, tokens, f"rows={tmp_path / 'rows'}")[-len(theirs) :]
    ours = torch.from_numpy(logits).double().log_softmax(-1).numpy()
    assert top_error(reply, ours) < 2e-5
    divergence = (np.exp(theirs) * (theirs - ours)).sum(axis=1).max()
    print(f"{file}: KL at most {divergence:.1e}")
    assert divergence < 1e-4


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return TinyVision("smolvlm").save(tmp_path_factory.mktemp("smolvlm"))


@pytest.fixture(scope="module")
def server(tokenmill, folder):
    flags = ["--api-key", "one", "two", "--max-model-len", 600, "--threads", 1]
    with serve(tokenmill, folder, *flags, key="one") as running:
        yield running


def cached(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_an_image_is_encoded_once_for_each_key_and_shares_no_hit_with_another(server):
    before = server.metric(ENCODED)
    image = picture(10)
    first = ask(server, image, "a", n=3)
    again = ask(server, image, "a")
    assert scores(again) == scores(first)
    assert cached(again) >= again["usage"]["prompt_tokens"] - 16
    assert cached(ask(server, "First: ", image, "b")) == 0
    assert server.metric(ENCODED) == before + 1

    other = image.copy()
    other.putpixel((89, 59), (0, 0, 0))
    reply = ask(server, other, "a")
    assert cached(reply) == 0
    assert scores(reply) != scores(first)

    body = {"messages": showing(image, "a"), **SCORED}
    reply = server.http.post(CHAT, json=body, headers=bearer("two")).json()
    assert (cached(reply), scores(reply)) == (0, scores(first))
    assert server.metric(ENCODED) == before + 3


def test_answers_are_the_same_alone_and_together(server):
    chats = [(picture(20 + i % 3), "q" * i) for i in range(1, 7)]
    alone = [scores(ask(server, *items, cache_salt=items[1])) for items in chats]
    with ThreadPoolExecutor(len(chats)) as pool:
        assert list(pool.map(lambda items: scores(ask(server, *items)), chats)) == alone


def test_placeholders_that_a_client_writes_take_no_image(server):
    image = picture(30)
    prompt = server.tokenize(messages=showing(image, "a"))
    typed = server.tokenize(messages=showing(image, "<image>a"))
    assert len(typed) == len(prompt) + len("<image>")
    assert typed.count(token_id("<image>")) == prompt.count(token_id("<image>"))

    ask(server, image, "a")
    raw = server.post("/v1/completions", prompt=prompt, max_tokens=1)
    assert cached(raw) == 0


def test_lengths_are_checked_before_pixels_are_decoded(server):
    whole = png(picture(40))
    start = whole.index(b"IDAT") + 4
    damaged = whole[:start] + bytes(64) + whole[start + 64 :]
    assert server.tokenize(messages=showing(damaged)) == server.tokenize(messages=showing(whole))
    assert server.refusal(CHAT, messages=showing(*[damaged] * 6))["code"] == (
        "context_length_exceeded"
    )
    assert server.refusal(CHAT, messages=showing("a", damaged))["param"].startswith(
        "messages[0].content[1]"
    )


def test_count_tokens_counts_an_image(server):
    data = base64.b64encode(png(picture(41))).decode()
    block = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
    counted = server.post(
        "/v1/messages/count_tokens", messages=[{"role": "user", "content": [block]}]
    )
    assert counted["input_tokens"] == len(server.tokenize(messages=showing(picture(41))))


def test_truncation_keeps_or_drops_an_image_whole(server):
    first, second, third = picture(50), picture(51), picture(52)
    opening = len("user\n") + 1
    last = len(server.tokenize(messages=showing(second, "a"))) - opening
    before = server.metric(ENCODED)
    replies = [
        ask(server, cut, second, "a", truncate_prompt_tokens=last + 9) for cut in (first, third)
    ]
    assert replies[0]["usage"]["prompt_tokens"] == last
    assert scores(replies[0]) == scores(replies[1])
    reply = ask(server, first, "a", truncate_prompt_tokens=30, truncation_side="right")
    assert reply["usage"]["prompt_tokens"] == opening
    assert server.metric(ENCODED) == before + 1


def test_the_disk_tells_images_and_processors_apart(tokenmill, folder, tmp_path):
    def after_a_restart(images, *flags):
        with serve(tokenmill, folder, "--prefix-cache-dir", tmp_path, "--threads", 1, *flags) as s:
            replies = [ask(s, image, "What is in this picture?") for image in images]
            return [cached(reply) for reply in replies], scores(replies[0]), s.metric(ENCODED)

    _, first, _ = after_a_restart([picture(60)])
    (same, other), again, encoded = after_a_restart([picture(60), picture(61)])
    assert same > 100
    assert (other, again, encoded) == (0, first, 1)
    sharper = ("--mm-processor-kwargs", '{"resample": 3}')
    assert after_a_restart([picture(60)], *sharper)[0] == [0]


def test_a_cascade_gives_images_to_a_model_that_takes_them(tokenmill, folder, smollm, server):
    cascades = {
        "unfit": {"small": "text", "large": "large", "threshold": 0},
        "unsure": {"small": "small", "large": "large", "threshold": 1},
        "sure": {"small": "small", "large": "large", "threshold": 0},
    }
    flags = ["--served-model-name", "large", "--extra-model", f"small={folder}", f"text={smollm}"]
    expected = scores(ask(server, picture(70), "a"))
    with serve(tokenmill, folder, *flags, "--cascade", json.dumps(cascades), "--threads", 1) as s:
        for name, answering in [("unfit", "large"), ("unsure", "large"), ("sure", "small")]:
            reply = ask(s, picture(70), "a", model=name)
            assert (reply["model"], scores(reply)) == (answering, expected)
        error = s.refusal(CHAT, model="text", messages=showing(picture(70)))
        assert error["message"].startswith("This model takes no images")
