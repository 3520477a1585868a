"""Starts `tokenmill serve` for a test, and talks to it."""

import json
import re
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

PATIENCE = 180  # Seconds. Only a failing test waits this long.
COMPLETIONS = "/v1/completions"
CHAT = "/v1/chat/completions"
# A request to the tiny model that outlasts any test.
ENDLESS = {"prompt": "a", "max_tokens": 250_000, "ignore_eos": True, "temperature": 0}


def wait_until(condition, what="the condition"):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def parse_events(text):
    """The JSON events of a stream, which must have ended properly."""
    data = [line.removeprefix("data: ") for line in text.splitlines() if line.startswith("data: ")]
    assert data[-1] == "[DONE]"
    return [json.loads(item) for item in data[:-1]]


def read_to_end(connection):
    with connection, connection.makefile("rb") as file:
        return file.read().decode()


def status_of(raw_reply):
    return int(raw_reply.split(" ", 2)[1])


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def user(text):
    return [{"role": "user", "content": text}]


class Server:
    def __init__(self, process, log_path):
        self.process = process
        self.log_path = log_path
        self.url = wait_until(lambda: self._logged(r"listening on (\S+)"), "the port")[1]
        self.port = int(self.url.rsplit(":", 1)[1])
        self.http = httpx.Client(base_url=self.url, timeout=PATIENCE, trust_env=False)

    def _logged(self, pattern):
        assert self.process.poll() is None, self.log()
        return re.search(pattern, self.log())

    def wait_for_log(self, pattern):
        return wait_until(lambda: self._logged(pattern), pattern)

    def log(self):
        return self.log_path.read_text()

    def log_entry(self, request_id):
        return json.loads(self.wait_for_log(f'(?m)^{{.*"id":"{request_id}".*}}$')[0])

    def post(self, path, **body):
        """The JSON of a reply that must succeed."""
        reply = self.http.post(path, json=body)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def refusal(self, path, status=400, **body):
        """The error of a reply that must have this status."""
        reply = self.http.post(path, json=body)
        assert reply.status_code == status, reply.text
        assert set(reply.json()["error"]) == {"message", "type", "param", "code"}
        return reply.json()["error"]

    def events(self, path, **body):
        reply = self.http.post(path, json={"stream": True, **body})
        assert reply.status_code == 200, reply.text
        return parse_events(reply.text)

    def complete(self, prompt, **body):
        """The first choice of a completion, greedy unless told otherwise."""
        return self.post(COMPLETIONS, prompt=prompt, **{"temperature": 0, **body})["choices"][0]

    def tokenize(self, **body):
        return self.post("/tokenize", **body)["tokens"]

    def metric(self, name, **labels):
        """The sum of the series that have this name and these labels."""
        series = re.findall(rf"(?m)^{name}({{.*}})? (\S+)$", self.http.get("/metrics").text)
        assert series, f"there is no metric {name}"
        wanted = [f'{key}="{value}"' for key, value in labels.items()]
        return sum(float(value) for has, value in series if all(item in has for item in wanted))

    def wait_for_load(self, running, waiting=0):
        def load():
            return [self.metric(f"vllm:num_requests_{state}") for state in ("running", "waiting")]

        wait_until(lambda: load() == [running, waiting], f"{running} running, {waiting} waiting")

    def connect(self, sent=b""):
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=PATIENCE)
        connection.sendall(sent)
        return connection

    def send(self, path, **body):
        """A socket on which a request was sent in HTTP/1.0, whose reply runs until it closes."""
        return self.send_text(path, json.dumps(body))

    def send_text(self, path, content, key=None, length=None):
        """The same for a body in ASCII, which is left unfinished if `length` is more."""
        head = f"POST {path} HTTP/1.0\r\nContent-Length: {length or len(content)}\r\n"
        if authorization := (bearer(key) if key else self.http.headers).get("Authorization"):
            head += f"Authorization: {authorization}\r\n"
        return self.connect(f"{head}\r\n{content}".encode())

    def memory_mib(self, field="VmRSS"):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{field}:\s*(\d+)", status)[1]) / 1024


@contextmanager
def serve(program, *arguments, key=None, wait=True, status=0, **popen):
    """A server on a free loopback port, which must exit with `status`. Requests carry `key`."""
    with tempfile.NamedTemporaryFile() as log:
        command = [program, "serve", *map(str, arguments), "--port", "0"]
        process = subprocess.Popen(command, stderr=log, **popen)
        try:
            server = Server(process, Path(log.name))
            with server.http:
                if key:
                    server.http.headers["Authorization"] = f"Bearer {key}"
                if wait:
                    server.wait_for_log("ready at")
                yield server
            process.terminate()
            assert process.wait(PATIENCE) == status, server.log()[-4000:]
        finally:
            process.kill()
            process.wait()


def tiny_model(folder, smollm, **config):
    """A folder for `--load-format dummy`: a very small Llama with SmolLM's tokenizer."""
    folder.mkdir(parents=True, exist_ok=True)
    shape = {
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
    }
    original = json.loads((smollm / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(original | shape | config))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (folder / name).write_bytes((smollm / name).read_bytes())
    return folder
