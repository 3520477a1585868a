"""A model hub on loopback that answers as huggingface.co does, or as badly as a test asks."""

import hashlib
import json
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

MODEL = "owner/model"


@dataclass
class Request:
    method: str
    path: str
    range: str | None
    authorization: str | None
    to_storage: bool
    time: float


def is_large(name):
    return name.endswith((".safetensors", ".gguf"))


def etag(name, data):
    if is_large(name):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class MockHub:
    """Large files are redirected to a second port, which stands for the storage host."""

    def __init__(self, files):
        self.commits = {}
        self.publish(files)
        self.requests = []
        self.mirror = False  # no listing, no redirects, bare 404s
        self.honours_ranges = True
        self.error = None  # (status, X-Error-Code) for every request
        self.etag = etag
        self.refusals = []  # (part of "METHOD path", status, headers); each answers one request
        self.largest_reply = None  # storage answers 400 to a request for more, as Xet's bridge does
        self.longest_range = None  # ranges are cut to this
        self.size = len  # what the hub announces for a large file
        self.faults = []  # each changes the body of one download of a large file
        self.servers = [ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)]
        self.url, self.storage_url = (f"http://127.0.0.1:{s.server_port}" for s in self.servers)
        for server in self.servers:
            server.hub = self
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def publish(self, files):
        self.files = dict(files)
        self.commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[self.commit] = self.files

    def close(self):
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def downloads(self):
        """The requests that were answered with a file's contents."""
        return [
            request
            for request in self.requests
            if request.method == "GET"
            and "/resolve/" in request.path
            and (request.to_storage or self.mirror or not is_large(request.path))
        ]

    def downloaded(self):
        return {request.path.split("/", 5)[5] for request in self.downloads()}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def reply(self, status, headers=(), body=b"", length=None):
        self.send_response(status)
        for name, value in {"Content-Length": length or len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        hub = self.server.hub
        to_storage = self.server is hub.servers[1]
        asked = (self.headers["Range"], self.headers["Authorization"])
        self.path, _, self.query = self.path.partition("?")
        hub.requests.append(
            Request(self.command, unquote(self.path), *asked, to_storage, time.monotonic())
        )
        if refusal := next(
            (r for r in hub.refusals if r[0] in f"{self.command} {self.path}"), None
        ):
            hub.refusals.remove(refusal)
            self.reply(*refusal[1:])
        elif hub.error:
            self.reply(hub.error[0], {"X-Error-Code": hub.error[1]})
        elif self.path.startswith(f"/api/models/{MODEL}/") and not hub.mirror:
            siblings = [{"rfilename": name} for name in hub.files]
            listing = {"sha": hub.commit, "siblings": siblings}
            self.reply(200, body=json.dumps(listing).encode())
        elif self.path.startswith(f"/{MODEL}/resolve/"):
            revision, name = self.path.split("/", 4)[4].split("/", 1)
            self.resolve(hub, hub.commit if revision == "main" else revision, unquote(name))
        else:
            self.reply(404 if hub.mirror else 401)

    def do_HEAD(self):
        self.do_GET()

    def resolve(self, hub, commit, name):
        if commit not in hub.commits:
            return self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        data = hub.commits[commit].get(name)
        about = {"X-Repo-Commit": commit}
        if data is None:
            return self.reply(404, {} if hub.mirror else {**about, "X-Error-Code": "EntryNotFound"})
        tag = f'"{hub.etag(name, data)}"'
        if self.server is hub.servers[1]:
            return self.send_file(hub, name, data, {"ETag": '"storage"'})
        if hub.mirror:
            return self.send_file(hub, name, data, {**about, "ETag": tag})
        if self.query:
            return self.send_file(hub, name, data, {**about, "ETag": f"W/{tag}"})
        if not is_large(name):
            return self.reply(307, {**about, "Location": f"{self.path}?cached"}, b"Redirecting")
        location = f"{hub.storage_url}/{MODEL}/resolve/{commit}/{quote(name)}"
        linked = {"X-Linked-Etag": tag, "X-Linked-Size": hub.size(data), "Location": location}
        return self.reply(302, {**about, **linked})

    def send_file(self, hub, name, data, headers):
        status, start, end = 200, 0, hub.size(data)
        if self.headers["Range"] and hub.honours_ranges:
            first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            status, start, end = 206, int(first), int(last) + 1 if last else end
        if self.server is hub.servers[1] and end - start > (hub.largest_reply or end):
            return self.reply(400)
        if status == 206:
            end = min(end, len(data), start + (hub.longest_range or end))
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(data)}"
            data = data[start:end]
        faulty = hub.faults and self.command == "GET" and is_large(name)
        self.reply(status, headers, hub.faults.pop(0)(data) if faulty else data, len(data))
