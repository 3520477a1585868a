"""How images get in: each dialect's spelling, and URLs on a host that the test runs."""

import base64
import os
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

import anthropic
import openai
import pytest

from serving import CHAT, PATIENCE, serve, user, wait_until
from toy_models import data_url, picture, viewer

ONE, TWO = picture(1), picture(2, (30, 60), "JPEG")
LIMIT = 11 << 20


class MediaHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.server.seen.append((self.path, dict(self.headers)))
        name, _, argument = unquote(self.path[1:]).partition("?")
        with suppress(ConnectionError):
            if name in ("one", "two é"):
                self.reply(200, ONE if name == "one" else TWO, Set_Cookie="a=b")
            elif name in ("to", "loop"):
                self.reply(302, b"Moved", Location=argument or "/loop")
            elif name == "announced":
                self.reply(200, b"a", Content_Length=str(LIMIT + 1))
            elif name == "endless":
                self.reply(200)
                while True:
                    self.wfile.write(bytes(1 << 20))
            elif name == "stall":
                self.reply(200, ONE[:20])
                self.rfile.read()
            else:
                self.reply(200 if name == "page" else 404, b"<!doctype html>secret")
        self.server.ended.append(self.path)


@pytest.fixture(scope="module")
def media_host():
    with ThreadingHTTPServer(("127.0.0.1", 0), MediaHandler) as running:
        running.url = f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=[0.02], daemon=True).start()
        yield running
        running.shutdown()


@pytest.fixture
def host(media_host):
    media_host.seen, media_host.ended = [], []
    return media_host


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return [*viewer(tmp_path_factory.mktemp("images")), "--threads=1", "--served-model-name=a"]


@pytest.fixture(scope="module")
def seeing(tokenmill, model, media_host):
    flags = ["--allowed-media-domains=127.0.0.1", f"--media-fetch-timeout={PATIENCE}"]
    flags += [f"--max-image-bytes={LIMIT}", '--limit-mm-per-prompt={"image": 3}']
    # A request through this proxy would reach the host with a whole URL as its path.
    env = os.environ | {"http_proxy": media_host.url, "no_proxy": "", "NO_PROXY": ""}
    with serve(tokenmill, *model, *flags, "--api-key=one", key="one", env=env) as running:
        yield running


def part(url):
    return {"type": "image_url", "image_url": {"url": url}}


def text(words, kind="text"):
    return {"type": kind, "text": words}


def answer(server, messages):
    reply = server.post(CHAT, messages=messages)
    return reply["choices"][0]["message"]["content"], reply["usage"]["prompt_tokens"]


def client_of(kind, server, suffix=""):
    return kind(base_url=server.url + suffix, api_key="one", max_retries=0)


def block(data):
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(data).decode()}
    return {"type": "image", "source": source}


def test_every_dialect_gives_the_same_prompt(seeing, host):
    expected = answer(seeing, user([part(data_url(ONE)), text("or"), part(data_url(TWO))]))
    assert expected != answer(seeing, user([part(data_url(TWO)), text("or"), part(data_url(ONE))]))
    url = f"{host.url}/to?/two%2520%25C3%25A9"
    messages = user([part(data_url(ONE)), text("or"), part(url)])
    assert answer(seeing, messages) == expected
    assert len(seeing.tokenize(messages=messages)) == expected[1]

    with client_of(openai.OpenAI, seeing, "/v1") as client:
        first, second = ({"type": "input_image", "image_url": u} for u in (data_url(ONE), url))
        request = {"model": "a", "input": user([first, text("or", "input_text"), second])}
        response = list(client.responses.create(stream=True, **request))[-1].response
        assert (response.output_text, response.usage.input_tokens) == expected
        assert client.responses.input_tokens.count(**request).input_tokens == expected[1]
        later = client.responses.create(model="a", input="And?", previous_response_id=response.id)
        messages += [{"role": "assistant", "content": expected[0]}, *user("And?")]
        assert (later.output_text, later.usage.input_tokens) == answer(seeing, messages)

    with client_of(anthropic.Anthropic, seeing) as client:
        linked = {"type": "image", "source": {"type": "url", "url": url}}
        request = {"model": "a", "messages": user([block(ONE), text("or"), linked])}
        assert client.messages.create(max_tokens=12, **request).content[0].text == expected[0]
        assert client.messages.count_tokens(**request).input_tokens == expected[1]

    for path, headers in host.seen:
        assert path.startswith("/")
        assert set(headers) == {"Host", "User-Agent", "Accept"}


def test_a_url_is_escaped_only_where_it_must_be(seeing, host):
    answer(seeing, user([part(f"{host.url}/two é?sig=a%2Fb+c%3D&x=y=#part")]))
    assert host.seen[0][0].lower() == "/two%20%c3%a9?sig=a%2fb+c%3d&x=y="
    assert host.seen[0][0].endswith("%2Fb+c%3D&x=y=")


def test_a_tool_may_return_an_image(seeing):
    call = {"id": "c", "function": {"name": "look", "arguments": "{}"}}
    result = {"role": "tool", "tool_call_id": "c", "content": [text("a"), part(data_url(ONE))]}
    start = [*user("Look"), {"role": "assistant", "tool_calls": [call]}]
    expected, tokens = answer(seeing, [*start, result])
    assert tokens > answer(seeing, [*start, result | {"content": "a"}])[1] + 16

    output = [text("a", "input_text"), {"type": "input_image", "image_url": data_url(ONE)}]
    items = [{"type": "function_call", "call_id": "c", **call["function"]}]
    items += [{"type": "function_call_output", "call_id": "c", "output": output}]
    reply = seeing.post("/v1/responses", input=[*user("Look"), *items])
    assert reply["output"][0]["content"][0]["text"] == expected

    use = {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "look"}]}
    returned = {"type": "tool_result", "tool_use_id": "c", "content": [text("a"), block(ONE)]}
    reply = seeing.post("/v1/messages", messages=[*user("Look"), use, *user([returned])])
    assert reply["content"][0]["text"] == expected

    # A refusal would come back with every later turn.
    returned["content"] = [block(picture(1, form="GIF"))]
    reply = seeing.post("/v1/messages", messages=[*user("Look"), use, *user([returned])])
    note = "[omitted: this model reads only text, JPEG, PNG and WebP]"
    assert reply["content"][0]["text"] == answer(seeing, [*start, result | {"content": note}])[0]


def test_data_urls_as_clients_write_them(seeing):
    digits = base64.b64encode(ONE).decode()
    expected = answer(seeing, user([part(data_url(ONE))]))
    for given in [
        part(data_url(ONE, "application/octet-stream")),
        part(f" DATA:image/jpg;name=a.png;base64,{base64.encodebytes(ONE).decode()}"),
        part(f"data:;base64,{base64.urlsafe_b64encode(ONE).decode().rstrip('=')}"),
        part(f"data:image/png;base64,{quote(digits, safe='')}"),
        part(f"data:image/png,{quote(ONE)}"),
        {"type": "image_url", "image_url": data_url(ONE)},
        {"type": "image", "url": data_url(ONE)},
    ]:
        assert answer(seeing, user([given])) == expected


@pytest.mark.parametrize(
    ("url", "cause", "requests"),
    [
        ("data:image/png;base64,@@", "valid base64", 0),
        ("iVBORw0KGgo", "a URL such as data:", 0),
        ("file://{file}", "not a valid http or https URL", 0),
        ("http://localhost:{port}/one", "'localhost' is not among", 0),
        ("http://127.0.0.1@localhost:{port}/one", "user name", 0),
        ("{host}/to?http://localhost:{port}/one", "after a redirect, the host 'localhost'", 1),
        ("{host}/to?file://{file}", "after a redirect, it is not a valid http", 1),
        ("{host}/loop", "redirects more than 5 times", 6),
        ("{host}/missing", "status 404", 1),
        ("{host}/page", "JPEG", 1),
        ("{host}/announced", f"limit of {LIMIT} bytes", 1),
        ("{host}/endless", f"limit of {LIMIT} bytes", 1),
    ],
)
def test_a_bad_url_is_refused_with_its_cause(seeing, host, tmp_path, url, cause, requests):
    (tmp_path / "a.png").write_bytes(ONE)
    url = url.format(host=host.url, port=host.server_port, file=tmp_path / "a.png")
    error = seeing.refusal(CHAT, messages=user([text("a"), part(url)]), stream=True)
    assert cause in error["message"]
    assert "secret" not in error["message"]
    assert error["param"] == "messages[0].content[1].image_url.url"
    assert len(host.seen) == requests


def test_limits_are_checked_before_anything_is_fetched(seeing, host):
    linked = part(f"{host.url}/one")
    assert "limit of 3 images" in seeing.refusal(CHAT, messages=user([linked] * 4))["message"]
    large = part(data_url(bytes(LIMIT + 1)))
    assert str(LIMIT) in seeing.refusal(CHAT, messages=user([linked, large]))["message"]
    assert not host.seen


def test_a_slow_host_holds_up_nobody_and_a_hang_up_ends_the_download(seeing, host):
    waiting = [seeing.send(CHAT, messages=user([part(f"{host.url}/stall")])) for _ in range(6)]
    wait_until(lambda: len(host.seen) == 6, "the downloads")
    answer(seeing, user([part(f"{host.url}/one")]))
    assert "/stall" not in host.ended
    for connection in waiting:
        connection.close()
    wait_until(lambda: host.ended.count("/stall") == 6, "the hang-ups")


def test_a_download_has_a_deadline(tokenmill, model, host):
    flags = ["--allowed-media-domains=127.0.0.1", "--media-fetch-timeout=0.2"]
    with serve(tokenmill, *model, *flags) as server:
        error = server.refusal(CHAT, messages=user([part(f"{host.url}/stall")]))
    assert "longer than --media-fetch-timeout" in error["message"]


def test_by_default_no_url_is_fetched_and_phone_photos_fit(tokenmill, model, host):
    photo = part(data_url(picture(3, form="JPEG").ljust(7 << 20, b"\0")))
    with serve(tokenmill, *model, "--enable-log-requests", "--tokens-per-minute=9000") as server:
        # A refusal keeps the deposit for its body.
        error = server.refusal(CHAT, messages=user([photo, part(f"{host.url}/one")]))
        assert "--allowed-media-domains" in error["message"]
        answer(server, user([photo, photo, text("What is it?")]))
        server.wait_for_log("What is it")
        assert len(server.log()) < 10_000
    assert not host.seen


def test_a_model_without_vision_says_so_and_fetches_nothing(start, host):
    server = start("--allowed-media-domains=127.0.0.1")
    url = f"{host.url}/one"
    for path, body in {
        CHAT: {"messages": user([part(url)])},
        "/v1/responses": {"input": user([{"type": "input_image", "image_url": url}])},
        "/v1/messages": {"messages": user([block(ONE)])},
        "/v1/messages/count_tokens": {"messages": user([block(ONE)])},
    }.items():
        reply = server.http.post(path, json=body)
        assert reply.status_code == 400
        assert "takes no images" in reply.json()["error"]["message"]
    assert not host.seen
