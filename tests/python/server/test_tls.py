"""HTTPS, with certificates from the openssl command and Python's own client."""

import json
import os
import shutil
import socket
import ssl
import subprocess

import httpx
import openai
import pytest

from serving import COMPLETIONS, ENDLESS, PATIENCE, parse_events, read_to_end, status_of, wait_until

SHORT = {"prompt": "Hello", "max_tokens": 8, "temperature": 0, "ignore_eos": True}


def openssl(folder, arguments):
    subprocess.run(["openssl", *arguments.split()], cwd=folder, check=True, capture_output=True)


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    """NAME.pem and NAME.key: a root, a middle authority under it, and what they have signed."""
    folder = tmp_path_factory.mktemp("pki")
    signers = {"root": None, "stranger": None, "middle": "root", "client": "root"}
    for name, signer in (signers | {"server": "middle", "renewed": "root"}).items():
        request = (
            f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN={name} "
            f"-addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.pem "
            "-addext keyUsage=keyCertSign,digitalSignature"
        )
        openssl(folder, request + (f" -CA {signer}.pem -CAkey {signer}.key" if signer else ""))
    chain = (folder / "server.pem").read_text() + (folder / "middle.pem").read_text()
    (folder / "chain.pem").write_text(chain)
    return folder


def trusting(pki, client=None):
    context = ssl.create_default_context(cafile=pki / "root.pem")
    if client:
        context.load_cert_chain(pki / f"{client}.pem", pki / f"{client}.key")
    return context


def client_of(server, context):
    return httpx.Client(base_url=server.url, verify=context, timeout=PATIENCE, trust_env=False)


def secured(server, context, **options):
    return context.wrap_socket(server.connect(), server_hostname="127.0.0.1", **options)


@pytest.fixture
def start_tls(start, pki):
    def start_server(*flags):
        return start(
            "--ssl-certfile", pki / "chain.pem", "--ssl-keyfile", pki / "server.key", *flags
        )

    return start_server


def test_answers_are_those_of_plain_http(start, start_tls, pki):
    expected = start().post(COMPLETIONS, **SHORT)["choices"][0]["text"]
    server = start_tls("--served-model-name", "a")
    assert server.url.startswith("https://")
    with client_of(server, trusting(pki)) as http:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", http_client=http)
        chunks = client.completions.create(
            model="a", prompt="Hello", max_tokens=8, temperature=0, stream=True
        )
        assert "".join(chunk.choices[0].text for chunk in chunks) == expected
        padded = json.dumps(SHORT) + " " * 3_000_000
        assert http.post(COMPLETIONS, content=padded).json()["choices"][0]["text"] == expected
        page = http.get("/", headers={"Origin": server.url, "Sec-Fetch-Site": "same-origin"})
        assert page.status_code == 200

    plain = read_to_end(server.send(COMPLETIONS, **SHORT))
    assert status_of(plain) == 400
    assert "https://" in plain


def test_a_slow_reader_gets_everything_and_a_hang_up_stops_the_work(start_tls, pki):
    server = start_tls()
    server.http = client_of(server, trusting(pki))

    def send(body):
        raw = socket.socket()
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
        raw.settimeout(PATIENCE)
        raw.connect(("127.0.0.1", server.port))
        # Reading then fails unless the stream ends with TLS's own goodbye.
        connection = trusting(pki).wrap_socket(
            raw, server_hostname="127.0.0.1", suppress_ragged_eofs=False
        )
        text = json.dumps(body | {"stream": True})
        head = f"POST {COMPLETIONS} HTTP/1.0\r\nContent-Length: {len(text)}\r\n\r\n"
        connection.sendall((head + text).encode())
        return connection

    with server.http, server.connect(b"\x16\x03\x01"):  # Half a handshake holds up nobody.
        slow = send(SHORT | {"max_tokens": 100, "n": 16, "logprobs": 20})
        wait_until(lambda: server.metric("vllm:generation_tokens_total") == 1600)
        events = parse_events(read_to_end(slow))
        assert sum(len(event["choices"][0]["logprobs"]["tokens"]) for event in events) == 1600

        with send(ENDLESS):
            server.wait_for_load(running=1)
        server.wait_for_load(running=0)


@pytest.mark.parametrize(("demand", "admitted"), [(1, {None, "client"}), (2, {"client"})])
def test_clients_certificates(start_tls, pki, demand, admitted):
    server = start_tls("--ssl-ca-certs", pki / "root.pem", "--ssl-cert-reqs", demand)
    for name in None, "client", "stranger":
        with client_of(server, trusting(pki, name)) as http:
            if name in admitted:
                assert http.get("/health").status_code == 200
            else:
                with pytest.raises(httpx.TransportError):
                    http.get("/health")

    context = trusting(pki, "client")
    session = None
    for resumes in False, True:
        with secured(server, context, session=session) as connection:
            connection.sendall(b"GET /health HTTP/1.1\r\nHost: a\r\n\r\n")
            assert status_of(connection.recv(100).decode()) == 200
            assert connection.session_reused == resumes
            session = connection.session


def test_a_renewed_certificate_is_taken_up(start, pki, tmp_path):
    shutil.copy(pki / "chain.pem", tmp_path / "a.pem")
    shutil.copy(pki / "server.key", tmp_path / "a.key")
    files = ("--ssl-certfile", tmp_path / "a.pem", "--ssl-keyfile", tmp_path / "a.key")
    server = start(*files, "--enable-ssl-refresh")
    for suffix, name in (".pem", "server"), (".key", "renewed"):
        shutil.copy(pki / f"renewed{suffix}", tmp_path / f"a{suffix}")
        os.utime(tmp_path / f"a{suffix}", (1, 1))
        with secured(server, trusting(pki)) as connection:
            assert connection.getpeercert()["subject"] == ((("commonName", name),),)


def test_one_file_as_windows_saves_it(start, pki, tmp_path):
    text = (pki / "server.key").read_text() + (pki / "chain.pem").read_text()
    (tmp_path / "both.pem").write_text(text, encoding="utf-8-sig", newline="\r\n")
    server = start("--ssl-certfile", tmp_path / "both.pem", "--ssl-ciphers", "ECDHE+CHACHA20")
    context = trusting(pki)
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    with secured(server, context) as connection:
        assert "CHACHA20" in connection.cipher()[0]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--ssl-certfile absent.pem", "'absent.pem': No such file"),
        ("--ssl-certfile=", "cannot read a PEM certificate"),
        ("--ssl-certfile server.key", "cannot read a PEM certificate from 'server.key'"),
        ("--ssl-certfile chain.pem", "cannot read a PEM key from 'chain.pem'"),
        ("--ssl-certfile chain.pem --ssl-keyfile root.key", "is not the key"),
        ("--ssl-certfile chain.pem --ssl-keyfile locked.key", "has a passphrase"),
        ("--ssl-certfile chain.pem --ssl-cert-reqs 2", "needs --ssl-ca-certs"),
        ("--ssl-cert-reqs 2", "need --ssl-certfile"),
    ],
)
def test_wrong_files_are_named_before_a_model_loads(tokenmill, pki, flags, message):
    openssl(pki, "pkey -in server.key -aes128 -passout pass:secret -out locked.key")
    command = [tokenmill, "serve", "./absent", "--port", "0", *flags.split()]
    result = subprocess.run(command, cwd=pki, capture_output=True, text=True, check=False)
    assert result.returncode != 0
    assert message in result.stderr
