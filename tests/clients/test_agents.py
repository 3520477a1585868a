"""Agents' clients, unmodified and on their defaults, with a real model that chooses its calls."""

import os
import subprocess

import pytest

from serving import serve, user

pytest_plugins = ["conftest"]

MODEL = "ibm-granite/granite-4.0-350m"
NAME = "granite"
KEY = "key-for-tests"
QUESTION = "What is the weather in Oslo?"


@pytest.fixture(scope="module")
def server(tokenmill):
    flags = ["-q", "int8", "--served-model-name", NAME, "--api-key", KEY, "--temperature", 0]
    with serve(tokenmill, MODEL, *flags, key=KEY) as running:
        yield running


@pytest.fixture(autouse=True)
def environment(server, monkeypatch):
    """All that docs/clients.md asks of a user."""
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)


@pytest.fixture
def get_weather():
    """A tool, which the test must have had called once."""
    cities = []

    def get_weather(city: str) -> str:
        """Current weather in a city."""
        cities.append(city)
        return "It is 13 degrees Celsius."

    yield get_weather
    assert cities == ["Oslo"]


def test_openai_agents(get_weather):
    from agents import Agent, Runner, function_tool

    agent = Agent(name="Assistant", model=NAME, tools=[function_tool(get_weather)])
    assert "13" in Runner.run_sync(agent, QUESTION).final_output


def test_pydantic_ai(get_weather):
    from pydantic_ai import Agent

    assert "13" in Agent(f"openai:{NAME}", tools=[get_weather]).run_sync(QUESTION).output


def test_anthropic(get_weather):
    import anthropic

    with anthropic.Anthropic() as client:
        runner = client.beta.messages.tool_runner(
            model=NAME,
            max_tokens=1024,
            tools=[anthropic.beta_tool(get_weather)],
            messages=user(QUESTION),
        )
        message = runner.until_done()
    assert "13" in message.content[0].text
    assert message.usage.cache_read_input_tokens > 0


def test_codex(server, tmp_path):
    from codex_cli_bin import bundled_codex_path

    (tmp_path / ".codex").mkdir()
    (tmp_path / ".codex/config.toml").write_text(f"""
        model = "{NAME}"
        model_provider = "tokenmill"
        model_context_window = 32768

        # So that it calls nothing but this server.
        check_for_update_on_startup = false
        analytics.enabled = false
        feedback.enabled = false
        features = {{ apps = false, plugins = false }}

        [model_providers.tokenmill]
        name = "tokenmill"
        base_url = "{server.url}/v1"
        env_key = "OPENAI_API_KEY"
    """)
    question = "What is the capital of France?"
    done = subprocess.run(
        [bundled_codex_path(), "exec", "--skip-git-repo-check", question],
        cwd=tmp_path,
        env={"HOME": tmp_path, "PATH": os.environ["PATH"], "OPENAI_API_KEY": KEY},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stderr
    assert "Paris" in done.stdout
