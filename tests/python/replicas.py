"""Replicas of a tiny model, and the checks that every balancer in front of them must pass."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from string import ascii_lowercase

import httpx

from serving import CHAT, ENDLESS, PATIENCE, serve, tiny_model, user, wait_until

KEY = "key-for-tests"
SHORT = {"model": "tiny", "max_tokens": 2, "ignore_eos": True}


def replica_starter(tokenmill, smollm, folder):
    """A function like serve() for one more replica."""
    model = tiny_model(folder, smollm, max_position_embeddings=262144)
    flags = ["--load-format", "dummy", "--threads", 1, "--served-model-name", "tiny"]
    flags += ["--api-key", KEY]
    return lambda *more, **how: serve(tokenmill, model, *flags, *more, key=KEY, **how)


def client_of(port):
    headers = {"Authorization": f"Bearer {KEY}"}
    address = f"http://127.0.0.1:{port}"
    return httpx.Client(base_url=address, headers=headers, timeout=PATIENCE, trust_env=False)


def fields_for(path, text):
    return {"messages": user(text)} if path == CHAT else {"prompt": text}


def ask(client, text, path=CHAT):
    return client.post(path, json=SHORT | fields_for(path, text))


class Stream:
    """Reads an endless answer until it breaks or is stopped."""

    def __init__(self, client, text, path=CHAT):
        self.text = text
        self.events = 0
        self.stopping = threading.Event()
        self.thread = threading.Thread(target=self.read, args=(client, path), daemon=True)
        self.thread.start()
        self.wait_for_token()

    def read(self, client, path):
        endless = {"max_tokens": ENDLESS["max_tokens"], "stream": True}
        body = SHORT | endless | fields_for(path, self.text)
        try:
            with client.stream("POST", path, json=body) as reply:
                for line in reply.iter_lines():
                    self.events += '"choices"' in line
                    if self.stopping.is_set():
                        return
        except httpx.TransportError:
            return

    def wait_for_token(self):
        seen = self.events
        wait_until(lambda: self.events > seen or not self.thread.is_alive(), "a token")
        assert self.thread.is_alive(), "the stream has ended"

    def wait_for_end(self):
        wait_until(lambda: not self.thread.is_alive(), "a stream to end")

    def stop(self):
        self.stopping.set()
        self.wait_for_end()


def streams_on_both(client, first, path=CHAT):
    """At least one stream on `first`, and at least one on the other replica."""
    on_first, on_other = [], []
    while not (on_first and on_other):
        count = len(on_first) + len(on_other)
        assert count < 26, "one replica gets all the requests"
        stream = Stream(client, f"{ascii_lowercase[count]} " * 100, path)
        is_first = first.metric("vllm:num_requests_running") > len(on_first)
        (on_first if is_first else on_other).append(stream)
    return on_first, on_other


@contextmanager
def steady_load(client, requests_after=10):
    """Four clients ask from before the block until after it, and every request must succeed."""
    statuses = []
    done = threading.Event()

    def keep_asking(letter):
        while not done.is_set():
            statuses.append(ask(client, letter * 40).status_code)
        statuses.extend(ask(client, letter * 40).status_code for _ in range(requests_after))

    with ThreadPoolExecutor(4) as pool:
        askers = [pool.submit(keep_asking, letter) for letter in "WXYZ"]
        try:
            wait_until(lambda: len(statuses) >= 10 or any(a.done() for a in askers), "the load")
            yield
        finally:
            done.set()
        for asker in askers:
            asker.result()
    assert set(statuses) == {200}
    print(len(statuses), "unstreamed requests succeeded")


def check_a_kill_fails_only_the_streams_on_that_replica(replica, balancer):
    with (
        replica(status=-signal.SIGKILL) as doomed,
        replica() as survivor,
        balancer([doomed, survivor]) as client,
    ):
        on_doomed, on_survivor = streams_on_both(client, doomed)
        # Even those that the replica had begun are tried again, since they had no reply yet.
        with steady_load(client):
            doomed.process.kill()
        for stream in on_doomed:
            stream.wait_for_end()
        for stream in on_survivor:
            stream.wait_for_token()
            stream.stop()
        survivor.wait_for_load(running=0)


def check_a_draining_replica_fails_nothing(replica, balancer):
    with (
        replica("--shutdown-timeout", PATIENCE) as leaving,
        replica() as staying,
        balancer([leaving, staying]) as client,
    ):
        on_leaving, on_staying = streams_on_both(client, leaving)
        with steady_load(client):
            leaving.process.terminate()
            leaving.wait_for_log("draining")
        for stream in on_leaving + on_staying:
            stream.wait_for_token()
            stream.stop()
        leaving.process.wait(PATIENCE)
