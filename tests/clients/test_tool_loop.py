"""The OpenAI client's tool loop, with a real model that chooses its own calls."""

import json

import openai
from openai.lib.streaming.chat import ChatCompletionStreamState

from serving import PATIENCE, serve, user

pytest_plugins = ["conftest"]

MODEL = "ibm-granite/granite-4.0-350m"
CELSIUS = {"Oslo": 13, "Rome": 27}
WEATHER = {
    "name": "get_weather",
    "description": "Current weather in a city",
    "parameters": {
        "type": "object",
        "properties": {"city": {"type": "string"}},
        "required": ["city"],
    },
}


def test_parallel_calls_are_streamed_and_their_results_used(tokenmill):
    with (
        serve(tokenmill, MODEL, "-q", "int8", "--served-model-name", "a") as server,
        openai.OpenAI(base_url=server.url + "/v1", api_key="a", timeout=PATIENCE) as client,
    ):
        tools = [{"type": "function", "function": WEATHER}]
        body = {"model": "a", "tools": tools, "temperature": 0, "max_tokens": 80}
        messages = user("What is the weather in Oslo and in Rome?")
        state = ChatCompletionStreamState()
        for chunk in client.chat.completions.create(**body, messages=messages, stream=True):
            state.handle_chunk(chunk)
        first = state.current_completion_snapshot.choices[0]
        assert first.finish_reason == "tool_calls"

        messages.append(first.message)
        for call in first.message.tool_calls:
            result = {"celsius": CELSIUS[json.loads(call.function.arguments)["city"]]}
            messages.append(
                {"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)}
            )
        second = client.chat.completions.create(**body, messages=messages).choices[0]
        assert second.finish_reason == "stop"
        assert all(str(degrees) in second.message.content for degrees in CELSIUS.values())
