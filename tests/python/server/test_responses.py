"""The Responses API, judged by OpenAI's client and its OpenAPI file."""

import json
import re

import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel, Field, TypeAdapter

from serving import PATIENCE, bearer, read_to_end, user

from .agents import (
    ARGUMENTS,
    CHAT_TOOLS,
    PATCH,
    QUESTION,
    RESPONSES,
    THINKING,
    THOUGHT,
    WEATHER,
    WEATHER_CALL,
    assert_reads_as,
    chat_call,
    named_events,
    saying,
)

FUNCTION = {"type": "function", **WEATHER}
SPAWN = {"type": "function", "name": "spawn", "description": "Starts one."}
TOOLS = [
    FUNCTION,
    {"type": "custom", "name": "patch"},
    {"type": "namespace", "name": "team", "description": "Other agents.", "tools": [SPAWN]},
    {"type": "web_search"},
]
SCRIPTS = {
    "text": saying("text", "more"),
    "everything": saying(*THINKING, "text", *WEATHER_CALL, "more"),
    "custom": saying("call", "patch", "patched", "/call"),
    "namespace": saying("call", "agent", "/call"),
    "cut": saying(*WEATHER_CALL) | {"max_output_tokens": 2},
    "nothing": saying(),
}
EVENT = TypeAdapter(ResponseStreamEvent)


@pytest.fixture
def client(scripted):
    with openai.OpenAI(base_url=scripted.url + "/v1", api_key="one", timeout=PATIENCE) as opened:
        yield opened


def respond(server, script, **body):
    return server.post(RESPONSES, **{"input": QUESTION, "tools": TOOLS} | SCRIPTS[script] | body)


def stream(server, script, **body):
    body = {"input": QUESTION, "tools": TOOLS, "stream": True} | SCRIPTS[script] | body
    return named_events(server.http.post(RESPONSES, json=body).text)


def without_ids(items):
    return [{key: item[key] for key in item if not key.endswith("id")} for item in items]


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_stream_adds_up_to_the_whole_reply(scripted, script):
    extra = {"include": ["reasoning.encrypted_content"], "instructions": "Be\u2028brief."}
    whole = respond(scripted, script, **extra)
    Response.model_validate(whole)
    events = stream(scripted, script, **extra)
    for event in events:
        EVENT.validate_python(event)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert events[0]["type"] == "response.created"
    assert events[-1]["type"] == f"response.{whole['status']}"
    output = events[-1]["response"]["output"]
    assert without_ids(output) == without_ids(whole["output"])
    assert [e["item"] for e in events if e["type"] == "response.output_item.done"] == output
    for item in output:
        text = item["content"][0]["text"] if "content" in item else item.get("arguments")
        deltas = [e.get("delta", "") for e in events if e.get("item_id") == item["id"]]
        assert "".join(deltas) == item.get("input", text)


@pytest.mark.parametrize("script", ["everything", "custom", "namespace", "cut"])
def test_replies_follow_the_openapi_file(scripted, check_openapi, script):
    check_openapi("Response", respond(scripted, script))
    for event in stream(scripted, script, include=["reasoning.encrypted_content"]):
        check_openapi("ResponseStreamEvent", event)


def test_the_client_reads_reasoning_text_and_a_call(client):
    extra = saying(*THINKING, "text", *WEATHER_CALL)
    with client.responses.stream(model="a", input=QUESTION, tools=TOOLS, extra_body=extra) as run:
        response = run.get_final_response()
    reasoning, _, call = response.output
    assert (reasoning.content[0].text, reasoning.encrypted_content) == (THOUGHT, None)
    assert response.output_text == "I will look."
    assert (call.name, call.arguments, call.status) == ("weather", ARGUMENTS, "completed")
    assert response.usage.output_tokens == 9


def test_custom_and_namespaced_calls(scripted):
    (call,) = respond(scripted, "custom")["output"]
    assert (call["type"], call["name"], call["input"]) == ("custom_tool_call", "patch", PATCH)
    (call,) = respond(scripted, "custom", max_output_tokens=2)["output"]
    assert (call["status"], call["input"]) == ("incomplete", PATCH[:-1])
    (call,) = respond(scripted, "namespace")["output"]
    assert (call["type"], call["namespace"], call["name"]) == ("function_call", "team", "spawn")


def test_a_custom_tools_regex_is_enforced_and_its_lark_grammar_is_named(scripted):
    def call(syntax, definition):
        grammar = {"type": "grammar", "syntax": syntax, "definition": definition}
        tool = {"type": "custom", "name": "pick", "format": grammar}
        body = {"input": "Go", "tools": [tool], "tool_choice": {"type": "custom", "name": "pick"}}
        body |= {"max_output_tokens": 100, "enable_thinking": False, "seed": 1}
        return scripted.http.post(RESPONSES, json=body)

    enforced = call("regex", r'[a-c]{3}"\d|x')
    assert re.fullmatch(r'[a-c]{3}"\d|x', enforced.json()["output"][0]["input"])
    assert "X-Unenforced-Keywords" not in enforced.headers
    assert call("lark", 'start: "a"').headers["X-Unenforced-Keywords"] == "lark"


def test_a_limit_leaves_the_response_incomplete(scripted):
    response = respond(scripted, "cut")
    assert response["incomplete_details"] == {"reason": "max_output_tokens"}
    (call,) = response["output"]
    assert (call["status"], call["arguments"].strip()) == ("incomplete", '{"city":')


def test_text_format(client):
    class Clock(BaseModel):
        hour: int = Field(ge=0, le=23)

    body = {"model": "a", "input": "When?", "extra_body": {"enable_thinking": False, "seed": 1}}
    assert isinstance(client.responses.parse(**body, text_format=Clock).output_parsed, Clock)


def test_items_read_as_the_same_chat(scripted):
    first = respond(scripted, "everything", include=["reasoning.encrypted_content"])
    reasoning, *rest = first["output"]
    call_id = rest[1]["call_id"]
    image = {"type": "input_image", "image_url": "data:,"}
    result = {"type": "function_call_output", "call_id": call_id}
    result["output"] = [{"type": "input_text", "text": "Sun."}, image]
    answer = {"role": "assistant", "content": "I will look.Then more."}
    answer |= {"reasoning": THOUGHT, "tool_calls": [chat_call("weather", ARGUMENTS, call_id)]}
    omitted = "Sun.\n[omitted: this model reads only text]"
    messages = [{"role": "system", "content": "Be brief."}, *user(QUESTION), answer]
    messages.append({"role": "tool", "tool_call_id": call_id, "content": omitted})

    question = {"role": "user", "content": [{"type": "input_text", "text": QUESTION}]}
    hosted = {"type": "web_search_call", "id": "ws_1", "status": "completed"}
    sealed = {"type": "reasoning", "encrypted_content": reasoning["encrypted_content"]}
    references = [{"type": "item_reference", "id": item["id"]} for item in first["output"]]
    for conversation in [
        {"input": [question, hosted, reasoning, *rest, result]},
        {"input": [question, sealed, *rest, result]},
        {"input": [question, *references, result]},
        {"input": [result], "previous_response_id": first["id"]},
    ]:
        body = {"instructions": "Be brief.", "tools": [FUNCTION, TOOLS[-1]], **conversation}
        assert_reads_as(scripted, RESPONSES, body, messages=messages, tools=CHAT_TOOLS)
    counted = scripted.post(RESPONSES + "/input_tokens", **body)["input_tokens"]
    assert counted == len(scripted.tokenize(messages=messages, tools=CHAT_TOOLS))


def test_custom_and_namespaced_calls_go_back_as_the_model_wrote_them(scripted):
    calls = [respond(scripted, script)["output"][0] for script in ("custom", "namespace")]
    ids = [call["call_id"] for call in calls]
    results = [
        {"type": f"{call['type']}_output", "call_id": call["call_id"], "output": "Done."}
        for call in calls
    ]
    written = [
        chat_call("patch", json.dumps({"input": PATCH}), ids[0]),
        chat_call("team__spawn", "{}", ids[1]),
    ]
    messages = [*user("Go"), {"role": "assistant", "tool_calls": written}]
    messages += [{"role": "tool", "tool_call_id": each, "content": "Done."} for each in ids]
    body = {"input": [*user("Go"), *calls, *results]}
    assert_reads_as(scripted, RESPONSES, body, messages=messages)


def test_a_stored_response_is_its_keys_alone_until_it_is_deleted(scripted, client):
    first = stream(scripted, "text")[-1]["response"]
    path = f"{RESPONSES}/{first['id']}"
    assert scripted.http.get(path).json() == first
    continued = {"input": "And?", "previous_response_id": first["id"], "max_output_tokens": 1}
    reference = {"input": [{"id": first["output"][0]["id"]}], "max_output_tokens": 1}

    def statuses(key):
        replies = [scripted.http.get(path, headers=bearer(key))]
        for body in (continued, reference):
            replies.append(scripted.http.post(RESPONSES, json=body, headers=bearer(key)))
        return [reply.status_code for reply in replies]

    assert scripted.http.delete(path, headers=bearer("two")).status_code == 404
    assert (statuses("one"), statuses("two")) == ([200, 200, 200], [404, 400, 400])
    assert scripted.http.put(path).headers["Allow"] == "GET, HEAD, DELETE"
    client.responses.delete(first["id"])
    assert statuses("one") == [404, 400, 400]
    assert scripted.refusal(RESPONSES, **continued)["code"] == "previous_response_not_found"
    with pytest.raises(openai.NotFoundError):
        client.responses.retrieve(respond(scripted, "text", store=False)["id"])


def test_what_is_left_out_is_logged(scripted):
    body = {"input": "Go", "tools": TOOLS, "max_output_tokens": 1, "client_metadata": {}}
    entry = scripted.log_entry(scripted.http.post(RESPONSES, json=body).headers["X-Request-Id"])
    assert entry["ignored_fields"] == ["tools.web_search", "client_metadata"]


def test_a_stream_that_is_ended_by_a_shutdown_fails_as_a_response(start):
    server = start("--shutdown-timeout", 0)
    first = server.post(RESPONSES, input="Go", max_output_tokens=1)
    body = {"input": "On", "previous_response_id": first["id"], "ignore_eos": True}
    connection = server.send(RESPONSES, **body, stream=True)
    server.wait_for_load(running=1)
    server.process.terminate()
    events = named_events(read_to_end(connection).split("\r\n\r\n", 1)[1])
    failed = EVENT.validate_python(events[-1])
    assert (events[0]["type"], failed.type) == ("response.created", "response.failed")
    assert (failed.response.error.code, failed.sequence_number) == ("server_error", len(events) - 1)


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({"input": []}, "input"),
        ({"input": 3}, "input"),
        ({"input": [3]}, "input[0]"),
        ({"input": [{"role": "user"}]}, "input[0].content"),
        ({"input": user([{"type": "input_image"}])}, "input[0].content[0].image_url"),
        ({"input": user([{"type": "input_file"}])}, "input[0].content[0].type"),
        ({"input": [{"type": "function_call", "call_id": "a"}]}, "input[0].name"),
        ({"input": [{"type": "item_reference", "id": "__"}]}, "input[0]"),
        ({"tools": TOOLS, "tool_choice": {"type": "web_search"}}, "tool_choice"),
        ({"tools": [FUNCTION | {"parameters": {"type": "array"}}]}, "tools"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format"),
        ({"reasoning": {"effort": 3}}, "reasoning.effort"),
        ({"background": True}, "background"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"max_tokens": 3}, "max_tokens"),
        ({"top_logprobs": 3}, "top_logprobs"),
    ],
)
def test_a_bad_field_is_named(scripted, body, param):
    assert scripted.refusal(RESPONSES, **{"input": "Go"} | body)["param"] == param
