"""What every command shares: exit statuses, help, and where settings come from."""

import json
import os
import re
import subprocess

import pytest

from conftest import ROOT


def call(tokenmill, *arguments, text="", **variables):
    command = [tokenmill, *map(str, arguments)]
    environment = os.environ | variables
    return subprocess.run(
        command, input=text, capture_output=True, text=True, env=environment, timeout=180
    )


def help_of_each_command(tokenmill):
    listing = call(tokenmill, "--help").stdout
    names = re.findall(r"(?m)^  ([a-z]+) ", listing)
    assert {"serve", "run", "tokenize", "render", "bench", "plan"} <= set(names)
    return {name: call(tokenmill, name, "--help") for name in names}


def test_version(tokenmill):
    result = call(tokenmill, "--version")
    assert result.returncode == 0
    assert re.fullmatch(r"tokenmill \d+\.\d+\.\d+\n", result.stdout)


def test_each_command_has_help_that_fits(tokenmill):
    for name, result in help_of_each_command(tokenmill).items():
        assert (result.returncode, result.stderr) == (0, "")
        assert f"Usage: tokenmill {name}" in result.stdout
        assert max(map(len, result.stdout.splitlines())) <= 100


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "a command is needed"),
        (["server"], "did you mean 'serve'?"),
        (["run"], "MODEL is required"),
        (["serve", "--served-model-name", "a"], "needs a MODEL"),
        (["serve", "m", "--keep-alive", "1m"], "without a MODEL"),
        (["serve", "--keep-alive", "soon"], "such as 90s"),
        (["serve", "m", "--prot", "1"], "did you mean '--port'?"),
        (["serve", "m", "--data_parallel_size", "2"], "can only be 1"),
        (["serve", "m", "--ssl-keyfile", "key.pem"], "need --ssl-certfile"),
    ],
)
def test_a_wrong_call_exits_with_2(tokenmill, arguments, message):
    result = call(tokenmill, *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_failure_exits_with_1(tokenmill, tmp_path):
    (tmp_path / "cut.gguf").write_bytes(b"GGUF\x03\0\0\0")
    result = call(tokenmill, "tokenize", tmp_path / "cut.gguf")
    assert (result.returncode, result.stdout) == (1, "")
    assert "cut.gguf" in result.stderr


def test_lost_output_is_a_failure(tokenmill):
    with open("/dev/full", "w") as full:
        result = subprocess.run([tokenmill, "--version"], stdout=full, stderr=subprocess.PIPE)
    assert result.returncode == 1


def test_a_flag_overrides_a_variable_and_a_variable_the_file(tokenmill, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("chat_template: '{{ \"file\" }}'")
    request = json.dumps({"messages": [{"role": "user", "content": "Hi"}]})
    variable = {"TOKENMILL_CHAT_TEMPLATE": '{{ "variable" }}'}

    def rendered(*arguments, **variables):
        return call(tokenmill, "render", "--config", config, *arguments, text=request, **variables)

    assert rendered().stdout == "file"
    assert rendered(**variable).stdout == "variable"
    assert rendered("--chat-template", '{{ "flag" }}', **variable).stdout == "flag"


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("TOKENMILL_API_KEY", "", "TOKENMILL_API_KEY: is empty"),
        ("TOKENMILL_API_KEY", ",", "TOKENMILL_API_KEY: is empty"),
        ("TOKENMILL_API_KEY", "$(KEY)", "the name of a variable"),
        ("TOKENMILL_ADMIN_KEY", " ", "TOKENMILL_ADMIN_KEY: is empty"),
        ("VLLM_API_KEY", "", "VLLM_API_KEY: is empty"),
        ("VLLM_API_KEY", " ,\n", "VLLM_API_KEY: is empty"),
        ("TOKENMILL_CONFIG", "", "TOKENMILL_CONFIG: is empty"),
        ("TOKENMILL_APIKEY", "hunter2", "TOKENMILL_APIKEY; did you mean TOKENMILL_API_KEY?"),
        ("TOKENMILL_API_KEYS", "", "did you mean TOKENMILL_API_KEY?"),
        ("tokenmill_api_key", "hunter2", "did you mean TOKENMILL_API_KEY?"),
        ("TOKENMILL_CONFG", "a.yaml", "did you mean TOKENMILL_CONFIG?"),
        ("TOKENMILL_", "hunter2", "unknown variable"),
    ],
)
def test_an_empty_or_mistyped_variable_starts_no_server(tokenmill, tmp_path, name, value, message):
    result = call(tokenmill, "serve", tmp_path, "--port", 0, **{name: value})
    assert result.returncode == 2 and message in result.stderr
    assert "listening" not in result.stderr and "hunter2" not in result.stderr


def test_variables_of_other_commands_the_build_and_linked_services_pass(tokenmill, tmp_path):
    variables = {"TOKENMILL_CALIBRATION": "a", "TOKENMILL_CUDA": "ON", "tokenmill_folder": "a"}
    for service in ("TOKENMILL", "TOKENMILL_ROUTER"):
        links = {
            "SERVICE_HOST": "10.0.0.1",
            "SERVICE_PORT": "8000",
            "SERVICE_PORT_HTTP": "8000",
            "PORT": "tcp://10.0.0.1:8000",
            "PORT_8000_TCP": "tcp://10.0.0.1:8000",
            "PORT_8000_TCP_ADDR": "10.0.0.1",
            "PORT_8000_TCP_PORT": "8000",
            "PORT_53_UDP_PROTO": "udp",
            "NAME": "/web/tokenmill",
            "ENV_HOME": "/data",
        }
        variables |= {f"{service}_{name}": value for name, value in links.items()}
    (tmp_path / "cut.gguf").write_bytes(b"GGUF")
    result = call(tokenmill, "serve", tmp_path / "cut.gguf", "--port", 0, **variables)
    assert result.returncode == 1 and "cut.gguf" in result.stderr


def test_a_file_for_serve_works_with_other_commands(tokenmill, smollm):
    config = ROOT / "deploy/tokenmill.yaml"
    result = call(tokenmill, "tokenize", smollm, "--config", config, text="Hello")
    assert result.returncode == 0, result.stderr
    assert result.stdout == call(tokenmill, "tokenize", smollm, text="Hello").stdout


def test_the_manuals_example_file_is_accepted(tokenmill, tmp_path):
    example = re.search(r"(?s)```yaml\n(.*?)```", (ROOT / "docs/configuration.md").read_text())[1]
    (tmp_path / "config.yaml").write_text(example)
    (tmp_path / "cut.gguf").write_bytes(b"GGUF")
    # Getting as far as the model shows that every setting was taken.
    arguments = ["run", tmp_path / "cut.gguf", "--config", tmp_path / "config.yaml"]
    result = call(tokenmill, *arguments, text="Hello")
    assert result.returncode == 1
    assert "cut.gguf" in result.stderr
