"""Debian's Chromium, and a reverse proxy whose replies a test can write."""

import http.client
import json
import queue
import shutil
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from playwright.sync_api import sync_playwright

from serving import CHAT, PATIENCE

HOST_NAME = "llm.test"  # The browser takes it for loopback, and finds no other name.
PREFIX = "/team/llm"


def launch_options():
    program = shutil.which("chromium")
    assert program, "chromium is missing: run 'scripts/install-packages test'"
    flags = [
        "--disable-background-networking",
        "--disable-gpu",
        "--no-proxy-server",
        f"--host-resolver-rules=MAP {HOST_NAME} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    return {"executable_path": program, "args": flags}


@contextmanager
def chromium():
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(**launch_options()) as browser,
    ):
        yield browser


def say(page, text):
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


def finished_turn(page, index=0):
    """The turn at `index`, once its answer has ended and been stored."""
    turn = page.locator(".turn").nth(index)
    turn.and_(page.locator("[aria-busy=false]")).wait_for()
    page.locator("#chat-list[aria-busy=false]").wait_for(state="attached")
    return turn


def exchange(page, proxy, question, answer):
    """Adds a turn with this answer."""
    index = page.locator(".turn").count()
    proxy.answer(answer)
    say(page, question)
    return finished_turn(page, index)


def titles(page):
    return page.locator("#chat-list span")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def another_tab(page):
    tab = page.context.new_page()
    tab.goto(page.url)
    tab.get_by_role("status").get_by_text("Ready").wait_for()
    return tab


class Script:
    """A streamed answer that arrives part by part, as the test says."""

    def __init__(self):
        self.parts = queue.Queue()

    def event(self, **fields):
        self.parts.put(f"data: {json.dumps(fields, ensure_ascii=False)}\n\n".encode())

    def delta(self, **delta):
        self.event(choices=[{"delta": delta}])

    def finish(self):
        self.event(choices=[{"delta": {}, "finish_reason": "stop"}])
        self.parts.put(b"data: [DONE]\n\n")
        self.cut()

    def cut(self):
        self.parts.put(None)


class Proxy(ThreadingHTTPServer):
    """Serves tokenmill under PREFIX. Like nginx by default, it replaces the Host header."""

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), Forwarder)
        self.upstream_port = upstream_port
        self.url = f"http://127.0.0.1:{self.server_port}{PREFIX}/"
        self.replies = {}  # Paths that it answers itself: (status, an iterable of bytes).
        self.posted = []

    def script(self):
        script = Script()
        self.replies[CHAT] = (200, iter(lambda: script.parts.get(timeout=PATIENCE), None))
        return script

    def answer(self, text):
        script = self.script()
        script.delta(content=text)
        script.finish()


class Forwarder(BaseHTTPRequestHandler):
    def forward(self):
        path = self.path.removeprefix(PREFIX)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if body:
            self.server.posted.append(json.loads(body))
        with suppress(ConnectionError):
            if path == self.path:
                self.reply(404, [])
            elif path in self.server.replies:
                self.reply(*self.server.replies[path])
            else:
                self.pass_on(path, body)

    do_GET = do_POST = forward

    def pass_on(self, path, body):
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)
        del self.headers["Host"]
        upstream.request(self.command, path, body, dict(self.headers))
        with upstream.getresponse() as reply:
            framing = {"Connection", "Transfer-Encoding"}
            headers = [pair for pair in reply.getheaders() if pair[0] not in framing]
            self.reply(reply.status, iter(reply.read1, b""), headers)
        upstream.close()

    def reply(self, status, parts, headers=(("X-Content-Type-Options", "nosniff"),)):
        self.send_response(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        for part in parts:
            self.wfile.write(part)

    def log_message(self, *_):
        pass


@contextmanager
def proxy_for(server):
    with Proxy(server.port) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
