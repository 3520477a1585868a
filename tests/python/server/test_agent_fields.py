"""The fields, routes and headers that agents and editors add to the OpenAI API."""

import gzip
import json

import pytest

from serving import CHAT, COMPLETIONS, tiny_model, user

from .agents import (
    CHAT_TOOLS,
    MESSAGES,
    PATCH,
    RESPONSES,
    THINKING,
    assert_reads_as,
    chat_call,
    named_events,
    prompt_usage,
    saying,
)

HI = {"messages": user("Hi")}
SHOWS_SETTINGS = (
    "{{ messages[0].content }} {{ 'off' if enable_thinking is false else 'on' }}"
    " {{ reasoning_effort }} {{ tone }}"
)


def prompt_of(server, **body):
    choice = server.post(CHAT, **HI, **body, max_tokens=1, return_token_ids=True)["choices"][0]
    assert choice["prompt_token_ids"] == server.tokenize(**HI, **body)
    return server.post("/detokenize", tokens=choice["prompt_token_ids"])["prompt"].split()[1:]


def test_every_spelling_of_an_effort_reaches_the_template(start):
    server = start("--chat-template", SHOWS_SETTINGS)
    for body in [
        {"reasoning_effort": "high"},
        {"reasoning": {"effort": "high"}},
        {"think": "high"},
    ]:
        assert prompt_of(server, **body) == ["on", "high"]
    for body in [
        {"reasoning_effort": "none"},
        {"reasoning": {"enabled": False}},
        {"thinking": {"type": "disabled"}},
        {"thinking": False},
    ]:
        assert prompt_of(server, **body)[0] == "off"
    both = {"reasoning_effort": "low", "think": "high"}
    assert server.refusal(CHAT, **HI, **both)["param"] == "think"


def test_a_model_that_cannot_reason_takes_a_wish_for_it(start):
    server = start()
    server.post(CHAT, **HI, max_tokens=1, reasoning_effort="high", verbosity="low")
    server.post(MESSAGES, **HI, max_tokens=1, thinking={"type": "enabled", "budget_tokens": 1024})


def test_a_request_overrules_the_default_template_variables(start):
    defaults = json.dumps({"enable_thinking": False, "reasoning_effort": "low", "tone": "dry"})
    server = start("--chat-template", SHOWS_SETTINGS, "--default-chat-template-kwargs", defaults)
    assert prompt_of(server) == ["off", "low", "dry"]
    assert prompt_of(server, chat_template_kwargs={"tone": "warm"}) == ["off", "low", "warm"]
    assert prompt_of(server, think=True) == ["on", "low", "dry"]
    assert prompt_of(server, reasoning_effort="high") == ["on", "high", "dry"]
    assert prompt_usage(server, RESPONSES, input="Hi")[0] == len(server.tokenize(**HI))


def test_reasoning_is_counted_and_a_budget_closes_it(scripted):
    def counts(**budget):
        script = saying("think", "thought", "more", "text", "/think")
        usage = scripted.post(CHAT, **HI, **script, **budget)["usage"]
        return usage["completion_tokens_details"]["reasoning_tokens"]

    unlimited = counts(reasoning_budget=-1)
    spellings = [
        {"thinking_token_budget": 1},
        {"reasoning_budget": 1},
        {"thinking": {"type": "enabled", "budget_tokens": 1}},
    ]
    (limited,) = {counts(**budget) for budget in spellings}
    assert 0 < limited < unlimited
    script = saying(*THINKING, "text")
    chat = scripted.post(CHAT, **HI, **script)["usage"]["completion_tokens_details"]
    response = scripted.post(RESPONSES, input="Hi", **script)["usage"]["output_tokens_details"]
    message = scripted.post(MESSAGES, **HI, **script)["usage"]["output_tokens_details"]
    assert chat["reasoning_tokens"] == response["reasoning_tokens"] == message["thinking_tokens"]


@pytest.mark.parametrize("limit", [-1, 32000])
def test_an_output_may_run_to_the_end_of_the_context(start, limit):
    server = start("--max-model-len", 64, "--max-tokens", 2)
    for path, body in [(CHAT, HI), (COMPLETIONS, {"prompt": "a"})]:
        reply = server.post(path, **body, max_tokens=limit, ignore_eos=True)
        assert (reply["usage"]["total_tokens"], reply["choices"][0]["finish_reason"]) == (
            64,
            "length",
        )
    assert server.metric("vllm:request_time_per_output_token_seconds_count") == 2


def test_repeat_penalty_is_the_repetition_penalty(scripted):
    script = saying("text", "more")
    script["repeat_penalty"] = script.pop("repetition_penalty")
    assert scripted.complete("a", **script)["text"] == "I will look. Then more."


def test_custom_tools_in_a_chat(scripted):
    body = {**HI, "tools": [{"type": "custom", "custom": {"name": "patch"}}, *CHAT_TOOLS]}
    body |= saying("call", "patch", "patched", "/call")
    message = scripted.post(CHAT, **body)["choices"][0]["message"]
    (call,) = message["tool_calls"]
    assert (call["type"], call["custom"]) == ("custom", {"name": "patch", "input": PATCH})
    deltas = [event["choices"][0]["delta"] for event in scripted.events(CHAT, **body)]
    (streamed,) = [each for delta in deltas for each in delta.get("tool_calls", [])]
    assert streamed["custom"] == call["custom"]

    result = {"role": "tool", "tool_call_id": call["id"], "content": "Done."}
    written = chat_call("patch", json.dumps({"input": PATCH}), call["id"])
    messages = [*user("Hi"), {"role": "assistant", "tool_calls": [written]}, result]
    assert_reads_as(scripted, CHAT, {"messages": [*user("Hi"), message, result]}, messages=messages)


def test_parameters_that_are_no_object_are_refused(scripted):
    tool = {"type": "function", "function": {"name": "put", "parameters": {"type": "array"}}}
    error = scripted.refusal(CHAT, **HI, tools=[tool])
    assert "the tool put, whose parameters must be an object" in error["message"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("pattern", ["^a$", "^[ab]*a[ab]{12}$"], ids=["quick", "deferred"])
def test_what_a_schema_without_strict_leaves_out_is_named(scripted, stream, pattern):
    listed = {"type": "array", "contains": {"type": "integer"}}
    schema = {"properties": {"a": listed, "b": {"type": "string", "pattern": pattern}}}
    named = {"type": "json_schema", "name": "s", "schema": schema}
    function = {"name": "f", "parameters": schema}
    one = {"max_tokens": 1, **HI}
    for path, body in [
        (CHAT, one | {"response_format": {"type": "json_schema", "json_schema": named}}),
        (CHAT, one | {"tools": [{"function": function}], "tool_choice": "required"}),
        (MESSAGES, one | {"output_config": {"format": named}}),
        (RESPONSES, {"input": "Hi", "max_output_tokens": 1, "text": {"format": named}}),
    ]:
        reply = scripted.http.post(
            path, json=body | {"stream": stream, "cache_salt": f"{path} {stream}"}
        )
        assert reply.status_code == 200, reply.text
        keywords = reply.headers["X-Unenforced-Keywords"].split(", ")
        assert keywords == ["contains"]
        assert scripted.log_entry(reply.headers["X-Request-Id"])["unenforced"] == keywords
    strict = {"type": "json_schema", "json_schema": named | {"strict": True}}
    assert scripted.refusal(CHAT, **one, response_format=strict)["param"] == "response_format"
    assert scripted.refusal(CHAT, **one, guided_json=schema)["param"] == "guided_json"


def test_allowed_tools_are_enforced_without_becoming_strict(scripted):
    schema = {"properties": {"a": {"type": "array", "contains": {"const": 1}}}}
    listed = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": listed}}
    body = {"tools": CHAT_TOOLS + listed, "tool_choice": choice, "max_tokens": 1, **HI}
    reply = scripted.http.post(CHAT, json=body)
    assert (reply.status_code, reply.headers["X-Unenforced-Keywords"]) == (200, "contains")


def test_a_gap_is_filled_in_both_spellings(start, smollm, tmp_path):
    folder = tiny_model(tmp_path, smollm)
    text = (folder / "tokenizer.json").read_text()
    for old, new in [
        ("issue_start", "prefix"),
        ("issue_comment", "suffix"),
        ("gh_stars", "middle"),
    ]:
        text = text.replace(f"<{old}>", f"<|fim_{new}|>")
    (folder / "tokenizer.json").write_text(text)
    server = start(model=folder)
    spelled = "<|fim_prefix|>def f(<|fim_suffix|>return a<|fim_middle|>"
    expected = server.complete(spelled, max_tokens=4)["text"]
    assert server.complete("def f(", suffix="return a", max_tokens=4)["text"] == expected

    body = {"input_prefix": "def f(", "input_suffix": "return a", "n_predict": 4, "temperature": 0}
    whole = server.post("/infill", **body)
    assert (whole["content"], whole["stop_type"]) == (expected, "limit")
    assert whole["tokens_evaluated"] == len(server.tokenize(prompt=spelled))
    lines = server.http.post("/infill", json=body | {"stream": True}).text.split("\n\n")
    events = [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data")]
    assert "".join(event["content"] for event in events) == expected
    assert [event["stop"] for event in events] == [False, False, False, True]
    extra = [{"filename": "b.py", "text": "b = 1"}]
    assert server.post("/infill", **body, input_extra=extra)["tokens_evaluated"] > len(
        server.tokenize(prompt=spelled)
    )
    assert server.refusal(COMPLETIONS, prompt=["a", "b"], suffix="c")["param"] == "suffix"


def test_routes_answer_without_their_version(scripted):
    assert scripted.post("/chat/completions", **HI, max_tokens=1)["choices"]
    assert scripted.post("/completions/", prompt="a", max_tokens=1)["choices"]
    assert scripted.http.get("/models/a").json()["id"] == "a"
    body = {**HI, "max_tokens": 1, "stream": True}
    assert named_events(scripted.http.post("/messages?beta=true", json=body).text)
    stored = scripted.post("/responses", input="Hi", max_output_tokens=1)
    assert scripted.http.get(f"/responses/{stored['id']}").json() == stored
    assert "/v1/v1/messages" in scripted.refusal("/v1/v1/messages", 404)["message"]


def test_a_compressed_body_is_refused_by_name(scripted):
    body = gzip.compress(json.dumps(HI).encode())
    reply = scripted.http.post(CHAT, content=body, headers={"Content-Encoding": "gzip"})
    assert reply.status_code == 415
    assert "'gzip'" in reply.json()["error"]["message"]
