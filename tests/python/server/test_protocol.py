"""What clients send and rely on, on the real model."""

import json

import openai
import pytest

from serving import CHAT, COMPLETIONS, PATIENCE, user

QUESTION = user("What is the capital of France?")
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {}}}]


def test_replies_follow_the_openapi_file(server, check_openapi):
    usage = {"stream_options": {"include_usage": True}}
    for extra in ({}, {"logprobs": True, "top_logprobs": 2, "n": 2}):
        body = {"messages": QUESTION, "max_tokens": 3, **extra}
        check_openapi("CreateChatCompletionResponse", server.post(CHAT, **body))
        for event in server.events(CHAT, **body, **usage):
            check_openapi("CreateChatCompletionStreamResponse", event)
    for extra in ({}, {"logprobs": 2, "n": 2}):
        body = {"prompt": "Hi", "max_tokens": 3, **extra}
        check_openapi("CreateCompletionResponse", server.post(COMPLETIONS, **body))
        for event in server.events(COMPLETIONS, **body, **usage):
            for choice in event["choices"]:  # The file has no schema for an unfinished one.
                choice["finish_reason"] = choice["finish_reason"] or "stop"
            check_openapi("CreateCompletionResponse", event)
    check_openapi("ListModelsResponse", server.http.get("/v1/models").json())
    check_openapi("Model", server.http.get("/v1/models/smol").json())
    check_openapi("ErrorResponse", server.http.post(CHAT, json={}).json())


def test_the_openai_client_holds_a_streamed_chat(server):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", timeout=PATIENCE)
    settings = {"model": client.models.list().data[0].id, "temperature": 0, "stop": "."}
    with client.chat.completions.stream(messages=QUESTION, **settings) as stream:
        message = stream.get_final_completion().choices[0].message
    assert message.role == "assistant"
    assert "Paris" in message.content
    whole = client.chat.completions.create(messages=QUESTION, **settings)
    assert whole.choices[0].message.content == message.content

    history = [*QUESTION, whole.choices[0].message, *user("And the capital of Italy?")]
    second = client.chat.completions.create(messages=history, **settings)
    assert "Rome" in second.choices[0].message.content
    assert second.usage.prompt_tokens_details.cached_tokens >= 32
    with pytest.raises(openai.NotFoundError, match="does not exist"):
        client.chat.completions.create(messages=QUESTION, model="another")


def test_a_load_generators_request(server):
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Hello"}]},
    ]
    *events, last = server.events(
        CHAT,
        messages=messages,
        max_completion_tokens=5,
        temperature=0,
        ignore_eos=True,
        repetition_penalty=1.1,
        stream_options={"include_usage": True, "continuous_usage_stats": True},
    )
    deltas = [event["choices"][0]["delta"] for event in events]
    assert [delta.get("role") for delta in deltas] == ["assistant", None, None, None, None]
    assert deltas[0]["content"]
    assert [event["usage"]["completion_tokens"] for event in events] == [1, 2, 3, 4, 5]
    assert (last["choices"], last["usage"]["completion_tokens"]) == ([], 5)


def test_a_long_prefill_is_kept_alive_with_comments(server):
    body = {"prompt": list(range(1000, 1300)), "max_tokens": 1, "stream": True}
    assert server.http.post(COMPLETIONS, json=body).text.startswith(": keep-alive\n\n")


def test_prompt_logprobs_survive_a_prefix_hit(server):
    text = "Ünïcödé and plain words, long enough to fill a few blocks of the cache. " * 2
    tokens = server.tokenize(prompt=text)
    first = server.complete(text, echo=True, logprobs=1, max_tokens=1)
    again = server.complete([tokens], echo=True, logprobs=1, max_tokens=1)
    assert first == again
    scores = first["logprobs"]
    assert {len(values) for values in scores.values()} == {len(tokens) + 1}
    assert scores["token_logprobs"][0] is None
    assert scores["top_logprobs"][0] is None
    for token, offset in zip(scores["tokens"], scores["text_offset"], strict=True):
        assert token.startswith("bytes:") or first["text"].startswith(token, offset)
    # How lm-evaluation-harness tells that a token was the greedy one.
    assert scores["token_logprobs"][-1] == max(scores["top_logprobs"][-1].values())

    scored = server.complete(text, echo=True, logprobs=1, max_tokens=0)
    assert (scored["text"], scored["finish_reason"]) == (text, "length")
    assert scored["logprobs"]["token_logprobs"] == scores["token_logprobs"][:-1]


def test_chat_logprobs_spell_the_content(server):
    body = {"max_tokens": 4, "temperature": 0, "logprobs": True, "top_logprobs": 3}
    choice = server.post(CHAT, messages=QUESTION, **body)["choices"][0]
    entries = choice["logprobs"]["content"]
    assert b"".join(bytes(e["bytes"]) for e in entries).decode() == choice["message"]["content"]
    for entry in entries:
        assert len(entry["top_logprobs"]) == 3
        assert entry["top_logprobs"][0].items() <= entry.items()


def test_each_prompt_of_a_list_is_answered_as_if_alone(server):
    body = {"n": 2, "seed": 1, "temperature": 1, "max_tokens": 6, "ignore_eos": True}
    both = server.post(COMPLETIONS, prompt=["Once upon", "def f("], **body)
    alone = [server.post(COMPLETIONS, prompt=p, **body) for p in ("Once upon", "def f(")]
    texts = [choice["text"] for choice in both["choices"]]
    assert texts == [choice["text"] for reply in alone for choice in reply["choices"]]
    assert len(set(texts)) == 4
    assert both["usage"]["prompt_tokens"] == len(server.tokenize(prompt="Once upon def f("))
    assert both["usage"]["completion_tokens"] == 24


def test_a_salt_keeps_cached_prefixes_apart(server):
    def cached(salt):
        reply = server.post(COMPLETIONS, prompt=[7] * 40, max_tokens=1, cache_salt=salt)
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    assert [cached("a"), cached("a"), cached("b")] == [0, 32, 0]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (COMPLETIONS, {"prompt": [5] * 1001, "stream": True}),
        (CHAT, {"messages": user("word " * 2000)}),
    ],
)
def test_a_prompt_over_the_context_is_refused(server, path, body):
    error = server.refusal(path, **body)
    assert error["message"].startswith("This model's maximum context length is 1000 tokens")
    assert error["code"] == "context_length_exceeded"


def test_a_prompt_is_cut_only_on_request(server):
    choice = server.complete("a " * 2000 + "b c", truncate_prompt_tokens=2, echo=True, max_tokens=0)
    assert choice["text"] == " b c"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("tools", TOOLS * 2),
        ("tool_choice", "required"),
        ("structural_tag", "{}"),
        ("best_of", 3),
        ("use_beam_search", True),
        ("chat_template", "{{ 1 }}"),
        ("temperature", -1),
        ("temperature", "hot"),
        ("n", 129),
        ("max_tokens", 1.5),
        ("top_logprobs", 21),
        ("stop", ["a"] * 65),
        ("logit_bias", {"a": 1}),
        ("messages", []),
    ],
)
def test_a_bad_or_unsupported_field_is_named(server, name, value):
    error = server.refusal(CHAT, **{"messages": QUESTION, name: value})
    assert error["param"] == name
    assert name in error["message"]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (COMPLETIONS, {"prompt": [49152]}),
        (COMPLETIONS, {"prompt": ""}),
        (COMPLETIONS, {"prompt": "a", "logit_bias": {"49152": 1}}),
        (COMPLETIONS, {"prompt": "a", "suffix": "b"}),
        (CHAT, {"messages": user([{"type": "image_url", "image_url": {"url": "data:,"}}])}),
        (CHAT, {"messages": [3]}),
        ("/detokenize", {"tokens": [49152]}),
    ],
)
def test_what_the_model_cannot_read_is_refused(server, path, body):
    assert server.refusal(path, **body)["type"] == "invalid_request_error"


def test_neutral_null_and_unknown_fields_pass(server):
    body = {"messages": QUESTION, "max_tokens": 2, "temperature": 0}
    harmless = {"tools": TOOLS, "tool_choice": "none", "response_format": {"type": "text"}}
    harmless |= {"best_of": 1, "user": "u", "stop": None, "seed": None, "n": None, "novel": 1}
    reply = server.http.post(CHAT, json=body | harmless | {"model": "alias", "priority": -1})
    assert reply.json()["choices"] == server.post(CHAT, **body)["choices"]
    assert server.log_entry(reply.headers["X-Request-Id"])["ignored_fields"] == ["novel"]


def test_the_informative_routes(server, smollm):
    models = server.http.get("/v1/models").json()["data"]
    assert [(m["id"], m["max_model_len"]) for m in models] == [("smol", 1000), ("alias", 1000)]
    assert server.http.get("/v1/models/none").status_code == 404
    assert server.http.get("/version").json()["version"]
    info = server.http.get("/tokenizer_info?model=alias").json()
    config = json.loads((smollm / "tokenizer_config.json").read_text())
    for name in ("bos_token", "eos_token", "chat_template"):
        assert info[name] == config[name]
    reply = server.post("/tokenize", prompt="Hello world", return_token_strs=True)
    assert (reply["count"], reply["token_strs"]) == (2, ["Hello", " world"])


@pytest.mark.parametrize(("side", "kept"), [("left", " c d"), ("right", "a b"), (None, " c d")])
def test_truncation_keeps_the_end_that_was_asked_for(server, side, kept):
    fields = {"truncate_prompt_tokens": 2, "truncation_side": side, "echo": True, "max_tokens": 0}
    assert server.complete("a b c d", **fields)["text"] == kept


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("truncation_side", "middle"),
        ("logprob_token_ids", [1]),
        ("reasoning_effort", "plenty"),
        ("thinking", "yes"),
        ("suffix", "b"),
        ("think", True),
        ("stop_sequences", ["."]),
        ("system", "Be brief."),
    ],
)
def test_a_field_that_cannot_be_honoured_is_refused_by_name(server, name, value):
    assert server.refusal(CHAT, messages=user("Hi"), **{name: value})["param"] == name


@pytest.mark.parametrize("name", ["think", "enable_thinking"])
def test_a_switch_for_reasoning_reaches_the_template(start, server, name):
    assert server.post(CHAT, messages=user("Hi"), max_tokens=1, **{name: False})["choices"]
    switched = start("--chat-template", "{{ 'off' if enable_thinking is false else 'on' }}")
    for value, text in [(False, "off"), (True, "on"), (None, "on")]:
        body = {"messages": user("Hi"), name: value}
        choice = switched.post(CHAT, **body, max_tokens=1, return_token_ids=True)["choices"][0]
        expected = switched.tokenize(prompt=text)
        assert choice["prompt_token_ids"] == switched.tokenize(**body) == expected
    both = {name: False, "chat_template_kwargs": {"enable_thinking": True}}
    assert switched.refusal(CHAT, messages=user("Hi"), **both)["param"] == name
