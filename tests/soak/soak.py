"""Runs a server with too small a KV cache under good and careless clients, then checks its health.
A second server then has one key do its worst beside another.

The servers are started here, on loopback, and the load ends by itself.
"""

import argparse
import json
import random
import socket
import statistics
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tests/python"))

from greedy_key import check_greedy_key  # noqa: E402

from serving import CHAT, COMPLETIONS, PATIENCE, parse_events, read_to_end, serve, status_of, user  # noqa: E402

CLIENT_TIMEOUT = 2
# The cache holds about 540 tokens of the default model, and one request takes up to 260.
SERVER_FLAGS = (
    "--quantization int8 --kv-cache-memory-bytes 12MiB --max-model-len 512 --max-queued-requests 6 "
    f"--client-timeout {CLIENT_TIMEOUT} --max-body-bytes 64KiB --disable-access-log"
)
MOST_ACTIONS_PER_CLIENT = 100_000
ALLOWED_GROWTH_MIB = 8
WORDS = ["mill", "river", "stone", "wheat", "wheel", "turns", "grinds", "the", "über", "水", "🌾"]
BAD_BODIES = [
    b"",
    b"{",
    b"[]",
    b"\xff\xfe\x00",
    b"[" * 5000,
    b'{"prompt": 1e999}',
    b'{"prompt": [-1]}',
    b'{"prompt": "a", "n": 100000}',
    b'{"prompt": "a", "temperature": "hot"}',
    b'{"prompt": "' + b"word " * 2000 + b'"}',
]


def random_text(rng):
    # Few beginnings, so that prefixes are shared.
    beginning = random.Random(rng.randrange(3)).choices(WORDS, k=20)
    return " ".join(beginning + rng.choices(WORDS, k=rng.randrange(1, 20)))


def random_request(rng):
    return {"prompt": random_text(rng), "max_tokens": rng.randrange(8, 200), "ignore_eos": True}


class Clients:
    """Each action returns its outcome, and raises if the server did wrong."""

    def __init__(self, server):
        self.server = server
        rng = random.Random(0)
        self.seeded = [random_request(rng) | {"seed": i, "logprobs": 0} for i in range(12)]
        self.solo = [server.post(COMPLETIONS, **body)["choices"][0] for body in self.seeded]

    def _post(self, path, body):
        """The reply, or None if it was a proper refusal."""
        reply = self.server.http.post(path, json=body)
        if reply.status_code == 429:
            assert "Retry-After" in reply.headers and reply.json()["error"]["message"]
            return None
        assert reply.status_code == 200, reply.text
        return reply

    def seeded_answer(self, rng):
        index = rng.randrange(len(self.seeded))
        if not (reply := self._post(COMPLETIONS, self.seeded[index])):
            return "refused"
        assert reply.json()["choices"][0] == self.solo[index], "differs from its solo run"
        return "equal to its solo run"

    def streamed_chat(self, rng):
        count = rng.randrange(1, 4)
        body = {"messages": user(random_text(rng)), "max_tokens": 24, "n": count, "stream": True}
        if not (reply := self._post(CHAT, body | {"priority": rng.randrange(3)})):
            return "refused"
        choices = [choice for event in parse_events(reply.text) for choice in event["choices"]]
        assert sum(choice["finish_reason"] in ("stop", "length") for choice in choices) == count
        return "answered"

    def disconnect(self, rng):
        with self.server.send(COMPLETIONS, **random_request(rng), stream=rng.random() < 0.5):
            time.sleep(rng.choice([0, 0.05, 0.5, 2]))
        return "left"

    def stalled_reader(self, rng):
        body = json.dumps(random_request(rng) | {"stream": True, "echo": True, "logprobs": 20})
        connection = socket.socket()
        # Small buffers and segments make the server's writes block within one reply.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
        connection.settimeout(PATIENCE)
        connection.connect(("127.0.0.1", self.server.port))
        head = f"POST {COMPLETIONS} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n"
        connection.sendall((head + body).encode())
        pause = rng.choice([0, 4 * CLIENT_TIMEOUT])
        time.sleep(pause)
        try:
            reply = read_to_end(connection)
        except (ConnectionResetError, UnicodeDecodeError):
            reply = ""
        if reply and status_of(reply) == 429:
            return "refused"
        if reply.endswith("data: [DONE]\n\n"):
            assert all("error" not in event for event in parse_events(reply))
            return "answered"
        assert pause > CLIENT_TIMEOUT, "a client that was reading was cut off"
        return "cut off"

    def bad_body(self, rng):
        reply = self.server.http.post(COMPLETIONS, content=rng.choice(BAD_BODIES))
        assert reply.status_code == 400 and reply.json()["error"]["message"], reply.text
        return "refused"

    def bad_http(self, rng):
        head = f"POST {COMPLETIONS} HTTP/1.1\r\nHost: localhost\r\nContent-Length:"
        sent, status = rng.choice(
            [
                ("nonsense\r\n\r\n", 400),
                (f"{head} 999999\r\n\r\n", 413),
                (f"{head} 9\r\n\r\n{{", 408),
            ]
        )
        assert status_of(read_to_end(self.server.connect(sent.encode()))) == status
        return "refused"

    def run(self, seed, deadline):
        rng, outcomes = random.Random(seed), Counter()
        careless = [self.disconnect, self.stalled_reader, self.bad_body, self.bad_http]
        actions = [self.seeded_answer, self.seeded_answer, self.streamed_chat, *careless]
        while time.monotonic() < deadline and outcomes.total() < MOST_ACTIONS_PER_CLIENT:
            action = rng.choice(actions)
            try:
                outcome = action(rng)
            except Exception as error:
                outcome = f"FAILED with {error!r:.200}"
            outcomes[f"{action.__name__}: {outcome}"] += 1
            time.sleep(0.1)
        return outcomes


def soak(server, seconds, client_count):
    """Prints what happened, and returns whether each check passed."""
    clients = Clients(server)
    deadline = time.monotonic() + seconds
    memory = []
    with ThreadPoolExecutor(client_count) as pool:
        runs = [pool.submit(clients.run, seed, deadline) for seed in range(client_count)]
        while time.monotonic() < deadline:
            memory.append(server.memory_mib())
            time.sleep(0.5)
    outcomes = sum((run.result() for run in runs), Counter())
    for outcome, count in sorted(outcomes.items()):
        print(f"{count:7} {outcome}")

    server.wait_for_load(running=0)
    # The first quarter is left out: it touches the KV cache and the allocator's arenas.
    quarter = len(memory) // 4
    early, late = map(statistics.median, (memory[quarter : 2 * quarter], memory[-quarter:]))
    preemptions = server.metric("vllm:num_preemptions_total")
    errors = server.metric("vllm:request_success_total", finished_reason="error")
    print(f"{preemptions:7.0f} preemptions\nresident memory: {early:.1f} MiB, then {late:.1f} MiB")
    return {
        "every request was answered or cleanly refused": errors == 0
        and not any("FAILED" in outcome for outcome in outcomes),
        "seeded answers were compared": outcomes["seeded_answer: equal to its solo run"] > 0,
        "the KV cache ran out": preemptions > 0,
        "no block leaked": server.metric("vllm:kv_cache_usage_perc") == 0,
        "memory is flat": late - early < ALLOWED_GROWTH_MIB,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--program", default=ROOT / "build/release/bin/tokenmill")
    options = parser.parse_args()
    if not (0.1 <= options.minutes <= 1440 and 1 <= options.clients <= 100):
        parser.error("--minutes is from 0.1 to 1440, and --clients from 1 to 100")

    with serve(options.program, options.model, "--host=127.0.0.1", *SERVER_FLAGS.split()) as server:
        checks = soak(server, 30 * options.minutes, options.clients)
    checks |= check_greedy_key(options.program, options.model, 30 * options.minutes)
    for check, passed in checks.items():
        print("passed:" if passed else "FAILED:", check)
    return 0 if all(checks.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
