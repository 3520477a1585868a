"""The Messages API, judged by Anthropic's client."""

import anthropic
import pytest
from anthropic.types import ErrorResponse, Message, ModelInfo, RawMessageStreamEvent
from pydantic import BaseModel, TypeAdapter

from serving import PATIENCE, read_to_end, user

from .agents import (
    ARGUMENTS,
    CHAT_TOOLS,
    CITY,
    MESSAGES,
    QUESTION,
    THINKING,
    THOUGHT,
    WEATHER,
    WEATHER_CALL,
    assert_reads_as,
    chat_call,
    named_events,
    saying,
)

TOOLS = [
    {"name": "weather", "description": WEATHER["description"], "input_schema": CITY},
    {"type": "web_search_20250305", "name": "web_search"},
]
ASKED = {"model": "a", "max_tokens": 100, "messages": user(QUESTION)}
EVENT = TypeAdapter(RawMessageStreamEvent)


def client_of(server, key="one"):
    return anthropic.Anthropic(base_url=server.url, api_key=key, timeout=PATIENCE, max_retries=0)


def play(server, script, **body):
    """The message, once it and its stream have been checked against the client and each other."""
    body = ASKED | {"tools": TOOLS} | body
    whole = Message.model_validate(server.post(MESSAGES, **body, **script))
    events = named_events(server.http.post(MESSAGES, json=body | script | {"stream": True}).text)
    for event in events:
        EVENT.validate_python(event)
    assert (events[0]["type"], events[-1]["type"]) == ("message_start", "message_stop")
    with client_of(server) as client, client.messages.stream(**body, extra_body=script) as stream:
        streamed = stream.get_final_message()

    def summary(message):
        blocks = [block.model_dump(exclude={"id"}, exclude_none=True) for block in message.content]
        return blocks, message.stop_reason, message.stop_sequence, message.usage.output_tokens

    assert summary(streamed) == summary(whole)
    return whole


def test_thinking_text_and_a_call_are_blocks(scripted):
    enabled = {"type": "enabled", "budget_tokens": 1024}
    message = play(scripted, saying(*THINKING, "text", *WEATHER_CALL), thinking=enabled)
    thinking, text, call = message.content
    assert (thinking.thinking, text.text) == (THOUGHT, "I will look.")
    assert (call.name, call.input) == ("weather", {"city": "Paris"})
    assert call.id.startswith("toolu_")
    assert message.stop_reason == "tool_use"


def test_stop_reasons(scripted, start):
    script = saying("text", "more")
    assert play(scripted, script).stop_reason == "end_turn"
    assert play(scripted, script, max_tokens=1).stop_reason == "max_tokens"
    stopped = play(scripted, script, stop_sequences=["more"])
    assert (stopped.stop_reason, stopped.stop_sequence) == ("stop_sequence", "more")
    assert stopped.content[0].text == "I will look. Then "
    small = start("--max-model-len", 64)
    full = small.post(MESSAGES, messages=user("Hi"), max_tokens=32000, ignore_eos=True)
    assert full["stop_reason"] == "model_context_window_exceeded"


def test_the_input_of_a_cut_call_is_still_an_object(scripted):
    message = play(scripted, saying(*WEATHER_CALL), max_tokens=2)
    assert message.stop_reason == "max_tokens"
    assert message.content[0].input["INVALID_JSON"].strip() == '{"city":'


def test_tool_choice(scripted):
    none = play(scripted, saying(*WEATHER_CALL), tool_choice={"type": "none"})
    assert [block.type for block in none.content] == ["text"]
    schema = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}
    tools = [{"name": name, "input_schema": schema} for name in ("lamp", "fan")]
    script = {"seed": 1, "enable_thinking": False}
    (call,) = play(
        scripted, script, tools=tools, tool_choice={"type": "tool", "name": "fan"}
    ).content
    assert (call.name, type(call.input["on"])) == ("fan", bool)
    one = {"type": "any", "disable_parallel_tool_use": True}
    (call,) = play(scripted, script, tools=tools, tool_choice=one).content
    assert call.type == "tool_use"


def test_structured_output(scripted):
    class Switch(BaseModel):
        on: bool

    with client_of(scripted) as client:
        extra = {"enable_thinking": False, "seed": 1}
        message = client.messages.parse(**ASKED, output_format=Switch, extra_body=extra)
    assert isinstance(message.parsed_output, Switch)


@pytest.mark.parametrize("display", ["summarized", "omitted"])
def test_blocks_read_as_the_same_chat(scripted, display):
    script = saying(*THINKING, "text", *WEATHER_CALL)
    first = play(scripted, script, thinking={"type": "adaptive", "display": display})
    assert first.content[0].thinking == ("" if display == "omitted" else THOUGHT)
    call_id = first.content[2].id
    result = {"type": "tool_result", "tool_use_id": call_id, "is_error": True, "content": "Fog."}
    source = {"type": "text", "media_type": "text/plain", "data": "A map."}
    blocks = [{"type": "text", "text": "And now?"}, {"type": "document", "source": source}, result]
    billing = {"type": "text", "text": "x-anthropic-billing-header: cc_version=2; cch=a1b2c;"}
    body = {
        "system": [billing, {"type": "text", "text": "Be brief.", "cache_control": {}}],
        "messages": [
            *user(QUESTION),
            {"role": "assistant", "content": first.to_dict()["content"]},
            *user(blocks),
        ],
        "tools": TOOLS,
    }
    answer = {"role": "assistant", "content": "I will look.", "reasoning": THOUGHT}
    messages = [
        {"role": "system", "content": "Be brief."},
        *user(QUESTION),
        answer | {"tool_calls": [chat_call("weather", ARGUMENTS, call_id)]},
        {"role": "tool", "tool_call_id": call_id, "content": "Error: Fog."},
        *user("And now?\nA map."),
    ]
    assert_reads_as(scripted, MESSAGES, body, messages=messages, tools=CHAT_TOOLS)
    with client_of(scripted) as client:
        counted = client.messages.count_tokens(model="a", **body).input_tokens
    assert counted == len(scripted.tokenize(messages=messages, tools=CHAT_TOOLS))


def test_a_last_assistant_message_is_continued(scripted):
    messages = [*user(QUESTION), {"role": "assistant", "content": "It is"}]
    body = {"messages": messages}
    assert_reads_as(scripted, MESSAGES, body, **body, continue_final_message=True)
    assert play(scripted, saying("more"), **body).content[0].text == " Then more."
    empty = {"messages": [*user(QUESTION), {"role": "assistant", "content": []}]}
    assert_reads_as(scripted, MESSAGES, empty, messages=user(QUESTION))


def test_a_thread_goes_on_with_the_whole_conversation(scripted):
    with client_of(scripted) as client:
        thread = client.beta.messages.thread(model="a", max_tokens=1, system="Be brief.")
        messages = []
        for question in (QUESTION, "And in Rome?", "And in Oslo?"):
            reply = thread.send(*user(question), extra_body=saying("more"))
            messages += user(question)
            whole = client.messages.count_tokens(model="a", system="Be brief.", messages=messages)
            read = reply.usage.input_tokens + reply.usage.cache_read_input_tokens
            assert read == whole.input_tokens
            messages.append({"role": "assistant", "content": reply.content[0].text})


def test_the_client_lists_models(scripted):
    with client_of(scripted) as client:
        assert [model.id for model in client.models.list()] == ["a"]
    assert ModelInfo.model_validate(scripted.http.get("/v1/models/a").json()).max_input_tokens


def test_errors_have_the_apis_own_form(start):
    limits = ["--max-body-bytes", 2000, "--max-model-len", 64, "--requests-per-minute", 3]
    server = start("--api-key", "one", "--served-model-name", "a", *limits)

    def error(ask, key="one"):
        with client_of(server, key) as client, pytest.raises(anthropic.APIStatusError) as raised:
            ask(client)
        assert raised.value.body["type"] == "error"
        assert raised.value.request_id
        return raised.value.status_code, *raised.value.body["error"].values()

    def creating(**body):
        return lambda client: client.messages.create(**ASKED | body)

    assert error(creating(), "wrong")[:2] == (401, "authentication_error")
    assert error(lambda client: client.models.list(), "wrong")[:2] == (401, "authentication_error")
    assert error(creating(system="a" * 2000))[:2] == (413, "request_too_large")
    assert error(creating(model="b"))[:2] == (404, "not_found_error")
    assert "/v1/messages/batches" in error(lambda client: client.messages.batches.list())[2]
    assert error(creating(system="a " * 99))[2].startswith("prompt is too long")
    assert error(creating(messages=[]))[:2] == (400, "invalid_request_error")
    assert error(creating())[:2] == (429, "rate_limit_error")


def test_a_stream_that_is_ended_by_a_shutdown_has_an_error_event(start):
    server = start("--shutdown-timeout", 0)
    connection = server.send(MESSAGES, messages=user("Go"), ignore_eos=True, stream=True)
    server.wait_for_load(running=1)
    server.process.terminate()
    events = named_events(read_to_end(connection).split("\r\n\r\n", 1)[1])
    assert ErrorResponse.model_validate(events[-1]).error.type == "overloaded_error"
    # Or the fixture's own SIGTERM could reach it as it exits.
    assert server.process.wait(PATIENCE) == 0


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"messages": user([{"type": "image"}])}, "messages[0].content[0].source"),
        ({"messages": user([{"type": "tool_result"}])}, "messages[0].content[0].tool_use_id"),
        ({"messages": [{"role": "tool", "content": "a"}]}, "messages[0].role"),
        ({"system": 3}, "system"),
        ({"stop_sequences": ["a"] * 65}, "stop_sequences"),
        ({"thinking": {"type": "enabled", "budget_tokens": "a"}}, "thinking.budget_tokens"),
        ({"tool_choice": {"type": "all"}}, "tool_choice.type"),
    ],
)
def test_a_bad_field_is_named(scripted, body, named):
    reply = scripted.http.post(MESSAGES, json=ASKED | body)
    assert reply.status_code == 400
    assert ErrorResponse.model_validate(reply.json()).error.message.startswith(f"'{named}' ")
