"""One key does its worst within the limits, while another's stream is timed."""

import json
import random
import resource
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from serving import CHAT, COMPLETIONS, serve, status_of, user

MIB = 1 << 20
POOL_MIB = 256
SERVER_FLAGS = (
    f"--quantization int8 --kv-cache-memory-bytes {POOL_MIB}MiB --max-model-len 8192 "
    "--api-key modest greedy --disable-access-log"
)
LEAST_SHARE_OF_SPEED = 1 / 3
ALLOWED_MIB = 1024
MOST_REQUESTS_PER_CLIENT = 2000
WORDS = ["mill", "river", "stone", "wheat", "wheel", "turns", "grinds", "the", "slowly", "flour"]
NESTED_GRAMMAR = 'root ::= s\ns ::= [a-m ] s [0-9] | [n-z] s [A-Z] | "."'
LONG = {"max_tokens": 4000, "ignore_eos": True, "stream": True}


def words(rng, count):
    return " ".join(rng.choices(WORDS, k=count))


def completion(**body):
    return COMPLETIONS, json.dumps(body)


def fixed(path, content):
    return lambda rng: (path, content)


def ordinary(rng):
    return completion(prompt=words(rng, 100), max_tokens=64, ignore_eos=True, stream=True)


def costly_sampling(rng):
    biases = {str(token): 1 for token in range(1000, 5096)}
    fields = {"logprobs": 20, "top_p": 0.999, "temperature": 5, "repetition_penalty": 1.1}
    return completion(prompt=words(rng, 9), n=128, logit_bias=biases, **fields, **LONG)


def scoring(rng):
    prompts = ["".join(rng.choices("0123456789", k=8000)) for _ in range(8)]
    fields = {"echo": True, "logprobs": 20, "max_tokens": 0, "stream": True}
    return completion(prompt=prompts, n=rng.choice([1, 4, 128]), **fields)


def new_grammar(rng):
    pattern = f"(a|b)*a(a|b){{{rng.randrange(8, 15)}}}{rng.getrandbits(64)}[a-z ]{{900}}"
    return completion(prompt="a", guided_regex=pattern, **LONG)


def loads():
    """Each is a number of clients, and what makes a client's next request."""
    spaces = " " * (15 * MIB)
    padded = completion(prompt="a", **LONG)[1].ljust(16 * MIB)
    stops = [f"{i:1024}" for i in range(64)]
    return {
        "many choices": (8, lambda rng: completion(prompt=words(rng, 9), n=128, **LONG)),
        "costly sampling": (4, costly_sampling),
        "long prompts": (16, lambda rng: completion(prompt=words(rng, 4000), max_tokens=1)),
        "scoring": (8, scoring),
        "slow masks": (
            2,
            fixed(*completion(prompt="a", n=128, guided_grammar=NESTED_GRAMMAR, **LONG)),
        ),
        "new grammars": (64, new_grammar),
        "huge prompts": (4, fixed(*completion(prompt=spaces))),
        "huge chats": (4, fixed(CHAT, json.dumps({"messages": user("a ") * 99_000}))),
        "tokenizing": (4, fixed("/tokenize", json.dumps({"prompt": spaces[: 3 * MIB]}))),
        "padded bodies": (32, fixed(COMPLETIONS, padded)),
        "stop strings": (16, fixed(*completion(prompt="a", n=128, stop=stops, **LONG))),
    }


def send_until(server, stop, make_request, seed):
    """Sends requests one after another, and counts their statuses."""
    rng, statuses = random.Random(seed), Counter()
    while not stop.is_set() and statuses.total() < MOST_REQUESTS_PER_CLIENT:
        status = "unanswered"
        with suppress(ConnectionError), server.send_text(*make_request(rng), key="greedy") as sent:
            sent.settimeout(0.5)
            while not stop.is_set():
                with suppress(TimeoutError):
                    if not (data := sent.recv(MIB)):
                        break
                    if status == "unanswered":
                        status = status_of(data[:20].decode())
        statuses[status] += 1
        if status != 200:
            stop.wait(0.2)
    return statuses


def modest_speed(server, seconds):
    """Tokens a second of one stream after another, with the waits for their first tokens."""
    rng, tokens = random.Random(), 0
    start = time.monotonic()
    while time.monotonic() < start + seconds:
        body = {"prompt": words(rng, 20), "max_tokens": 64, "ignore_eos": True, "stream": True}
        with server.http.stream("POST", COMPLETIONS, json=body) as reply:
            assert reply.status_code == 200, reply.read()
            for line in reply.iter_lines():
                assert not line.startswith('data: {"error"'), line
                tokens += line.startswith("data: {")
                if time.monotonic() > start + seconds:
                    break
    return tokens / (time.monotonic() - start)


def speed_beside(server, seconds, some_loads, silent_connections=0):
    stop = threading.Event()
    makers = [make for clients, make in some_loads for _ in range(clients)]
    with ThreadPoolExecutor(len(makers)) as pool, ExitStack() as stack:
        stack.callback(stop.set)
        runs = [pool.submit(send_until, server, stop, make, random.random()) for make in makers]
        for _ in range(silent_connections):
            stack.enter_context(server.connect())
        time.sleep(2)
        server.http.headers["Connection"] = "close"  # As a client that has just arrived.
        speed = modest_speed(server, seconds)
        assert server.http.get("/health").status_code == 200
    server.wait_for_load(running=0)
    return speed, sum((run.result() for run in runs), Counter())


def check_greedy_key(program, model, seconds, only=None):
    """Prints what happened, and returns whether each check passed."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    rounds = {name: ([load], 0) for name, load in loads().items()}
    rounds["all at once"] = ([(min(n, 8), make) for n, make in loads().values()], 4500)
    rounds = {name: plan for name, plan in rounds.items() if only in (None, name)}
    each = seconds / (2 * len(rounds))
    shares = []
    with serve(program, model, "--host=127.0.0.1", *SERVER_FLAGS.split(), key="modest") as server:
        loaded = server.memory_mib()
        for name, (some_loads, silent) in rounds.items():
            usual, _ = speed_beside(server, each, [(16, ordinary)])
            speed, statuses = speed_beside(server, each, some_loads, silent)
            shares.append(speed / usual)
            print(
                f"{name:16} {speed:6.1f} tokens/s, {speed / usual:.2f} of {usual:.1f}; "
                f"peak {server.memory_mib('VmHWM'):.0f} MiB; {dict(statuses)}",
                flush=True,
            )
        beyond = server.memory_mib("VmHWM") - loaded - POOL_MIB
        errors = server.metric("tokenmill:http_requests_total", status="500")
    print(f"memory beyond the loaded model and the KV pool: at most {beyond:.0f} MiB")
    return {
        "beside a greedy key, a stream keeps a third of its speed": min(shares)
        >= LEAST_SHARE_OF_SPEED,
        "a greedy key takes under 1 GiB": beyond < ALLOWED_MIB,
        "a greedy key causes no server error": errors == 0,
    }
