"""Tool calls and reasoning, through the OpenAI client."""

import json
import re
from typing import Literal

import openai
import pytest
from pydantic import BaseModel, Field

from serving import CHAT, PATIENCE, serve, tiny_model, user

TEMPLATE = """\
{% if tools %}<|im_start|>system
{# A call is in <tool_call> tags. #}You can call: {{ tools | tojson }}<|im_end|>
{% endif %}{% for m in messages %}<|im_start|>{{ 'user' if m.role == 'tool' else m.role }}
{{ m.content }}{% for call in m.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>
{% endfor %}<|im_end|>
{% endfor %}<|im_start|>assistant
{{ '' }}"""
THINKING = "{% if think is defined %}<think>{{ '' if think else '</think>' }}{% endif %}"
ARGUMENTS = '{"city": "Paris", "unit": "C"}'
# Tokens that take the place of SmolLM's 3 to 9. Those in angle brackets stay special.
SCRIPT = [
    "<think>",
    "Hm, the weather.\n",
    "</think>",
    "\n\nI will look.\n",
    "<tool_call>",
    f'\n{{"name": "Weather", "arguments": {ARGUMENTS}}}\n',
    "</tool_call>",
]
FIRST, END = 3, 10
QUESTION = user("What is the weather in Paris?")


class Weather(BaseModel):
    city: str = Field(max_length=8)
    unit: Literal["C", "F"]


class Clock(BaseModel):
    hour: int = Field(ge=0, le=23)


STRICT = [openai.pydantic_function_tool(model) for model in (Weather, Clock)]
TOOLS = [{**tool, "function": {**tool["function"], "strict": False}} for tool in STRICT]


def client_of(server):
    return openai.OpenAI(base_url=server.url + "/v1", api_key="a", timeout=PATIENCE)


@pytest.fixture(scope="module")
def actor(tokenmill, smollm, tmp_path_factory):
    """Random weights, and a vocabulary in which biases can play a script."""
    folder = tiny_model(tmp_path_factory.mktemp("actor"), smollm)
    (folder / "chat_template.jinja").write_text(TEMPLATE + THINKING)
    (folder / "tokenizer_config.json").write_text('{"eos_token": "<|im_end|>"}')
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    for token, text in zip(tokenizer["added_tokens"][FIRST:END], SCRIPT, strict=True):
        vocabulary[text] = vocabulary.pop(token["content"])
        token.update(content=text, special=text.startswith("<"))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    flags = ["--load-format", "dummy", "--threads", "1", "--served-model-name", "a"]
    with serve(tokenmill, folder, *flags) as running:
        yield running


def script():
    """Each token is the likeliest once those before it have been penalised."""
    return {
        "logit_bias": {token: 100 - 8 * (token - FIRST) for token in range(FIRST, END + 1)},
        "repetition_penalty": 50,
        "temperature": 0,
        "stop_token_ids": [END],
    }


def play(actor, **body):
    """The choice, once it has been checked against the stream that the client puts together."""
    extra = script() | body
    with client_of(actor) as client:
        arguments = {"model": "a", "messages": QUESTION, "extra_body": extra}
        arguments["extra_headers"] = {"X-Request-Id": "same"}
        whole = client.chat.completions.create(**arguments).choices[0]
        state = openai.lib.streaming.chat.ChatCompletionStreamState()
        for chunk in client.chat.completions.create(**arguments, stream=True):
            state.handle_chunk(chunk)
    streamed = state.current_completion_snapshot.choices[0]

    def summary(choice):
        message = choice.message
        calls = [(c.id, c.function.name, c.function.arguments) for c in message.tool_calls or []]
        thoughts = [getattr(message, name, None) for name in ("reasoning", "reasoning_content")]
        return choice.finish_reason, message.role, message.content or "", thoughts, calls

    assert summary(streamed) == summary(whole)
    return whole


@pytest.mark.parametrize("tools", [TOOLS, STRICT], ids=["free", "strict"])
def test_reasoning_content_and_a_call_are_told_apart(actor, tools):
    choice = play(actor, tools=tools)
    assert choice.finish_reason == "tool_calls"
    assert choice.message.reasoning_content == "Hm, the weather."
    assert choice.message.content == "I will look."
    (call,) = choice.message.tool_calls
    assert (call.type, call.function.name) == ("function", "Weather")
    assert call.function.arguments == ARGUMENTS


def test_tool_choice_none_finds_no_call(actor):
    choice = play(actor, tools=TOOLS, tool_choice="none")
    assert (choice.finish_reason, choice.message.tool_calls) == ("stop", None)
    assert ARGUMENTS in choice.message.content


def test_a_call_that_is_cut_short_is_delivered(actor):
    choice = play(actor, tools=TOOLS, stop=["Paris"])
    assert choice.finish_reason == "stop"
    assert choice.message.tool_calls[0].function.arguments == '{"city": "'
    choice = play(actor, tools=TOOLS, max_tokens=5)
    assert choice.finish_reason == "length"
    assert choice.message.content == "I will look.\n<tool_call>"


def test_the_template_may_open_or_close_the_reasoning(actor):
    opened = play(actor, chat_template_kwargs={"think": True}, max_tokens=3).message
    assert (opened.reasoning, opened.content) == ("Hm, the weather.", "I will look.\n")
    closed = play(actor, chat_template_kwargs={"think": False}, max_tokens=1).message
    assert closed.content == "Hm, the weather.\n"


@pytest.mark.parametrize(
    "name", ["Qwen3.5-4B", "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B"], ids=["qwen", "deepseek"]
)
def test_real_templates_open_and_close_the_reasoning(start, conformance, name):
    server = start("--chat-template", conformance / f"templates/{name}.jinja")
    body = {"messages": QUESTION, "max_tokens": 2}
    body["logit_bias"] = {server.tokenize(prompt="a")[0]: 100}
    for thinks, parts in [(True, ("aa", "")), (False, (None, "aa"))]:
        reply = server.post(CHAT, **body, chat_template_kwargs={"enable_thinking": thinks})
        message = reply["choices"][0]["message"]
        assert (message.get("reasoning_content"), message["content"]) == parts


def test_only_the_continued_turn_can_hold_open_reasoning(actor):
    def continued(question, start):
        messages = [*user(question), {"role": "assistant", "content": start}]
        body = {"messages": messages, "continue_final_message": True, "max_tokens": 1}
        reply = actor.post(CHAT, **body, logit_bias={FIRST + 1: 100})
        return reply["choices"][0]["message"]

    assert continued("What is <think>?", "Well")["content"] == SCRIPT[1]
    assert continued("Why?", "<think>Well")["reasoning"] == SCRIPT[1].strip()


def test_the_grammar_applies_after_the_reasoning(actor):
    wanted = {"type": "json_schema", "json_schema": {"schema": Clock.model_json_schema()}}
    message = play(actor, response_format=wanted).message
    assert message.reasoning == "Hm, the weather."
    Clock.model_validate_json(message.content)


def test_a_two_step_tool_loop_on_the_real_model(tokenmill, smollm, tmp_path):
    (template := tmp_path / "template.jinja").write_text(TEMPLATE)
    flags = ["-q", "int8", "--threads", "1", "--chat-template", template]
    flags += ["--served-model-name", "a"]
    with serve(tokenmill, smollm, *flags) as server, client_of(server) as client:
        body = {"model": "a", "tools": STRICT[:1], "temperature": 0, "max_tokens": 60}
        first = client.chat.completions.parse(
            **body, messages=QUESTION, tool_choice="required", parallel_tool_calls=False
        ).choices[0]
        assert (first.finish_reason, first.message.content) == ("tool_calls", None)
        (call,) = first.message.tool_calls
        assert isinstance(call.function.parsed_arguments, Weather)

        result = {"role": "tool", "tool_call_id": call.id, "content": "It is 21 degrees in Paris."}
        messages = [*QUESTION, first.message, result]
        second = client.chat.completions.create(**body, messages=messages, tool_choice="none")
        assert second.choices[0].message.content
        assert second.usage.prompt_tokens_details.cached_tokens > 0


@pytest.mark.parametrize(
    "name",
    [
        "Qwen-Qwen2.5-7B-Instruct",
        "Qwen3-Coder",
        "meta-llama-Llama-3.2-3B-Instruct",
        "mistralai-Mistral-Nemo-Instruct-2407",
        "mistralai-Ministral-3-14B-Reasoning-2512",
        "GLM-4.6",
        "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B",
        "google-gemma-4-31B-it",
        "ibm-granite-granite-3.3-2B-Instruct",
        "openai-gpt-oss-120b",
    ],
)
def test_forced_calls_are_valid_and_go_back_into_the_template(start, conformance, name):
    server = start("--chat-template", conformance / f"templates/{name}.jinja")
    tools = [{**tool, "function": {**tool["function"], "description": "a"}} for tool in TOOLS]
    body = {"tools": tools, "seed": 1, "max_tokens": 400}
    # With the reasoning closed for it, a random model gets to its call.
    prompt = {"messages": [*QUESTION, {"role": "assistant", "content": "So"}]}
    prompt["continue_final_message"] = True
    reply = server.post(CHAT, **body, **prompt, tool_choice="required", n=6)
    named = {"type": "function", "function": {"name": "Clock"}}
    (clock,) = server.post(CHAT, **body, **prompt, tool_choice=named)["choices"]
    assert [call["function"]["name"] for call in clock["message"]["tool_calls"]] == ["Clock"]

    ids = []
    for choice in [*reply["choices"], clock]:
        assert choice["finish_reason"] == "tool_calls"
        for call in choice["message"]["tool_calls"]:
            model = {"Weather": Weather, "Clock": Clock}[call["function"]["name"]]
            model.model_validate_json(call["function"]["arguments"])
            assert re.fullmatch(r"(call_\w{15})?[a-zA-Z0-9]{9}", call["id"])
            ids.append(call["id"])
    assert len(set(ids)) == len(ids)
    result = {"role": "tool", "tool_call_id": ids[-1], "content": "noon"}
    server.post(CHAT, messages=[*QUESTION, clock["message"], result], tools=tools, max_tokens=1)


def test_a_template_without_tools_is_given_them_as_text(server):
    body = {"messages": QUESTION, "tools": TOOLS[1:], "seed": 1}
    prompt = server.post("/detokenize", tokens=server.tokenize(messages=QUESTION, tools=TOOLS[1:]))
    assert '"name": "Clock"' in prompt["prompt"]
    assert server.post(CHAT, **body, max_tokens=1)["choices"]
    (call,) = server.post(CHAT, **body, tool_choice="required")["choices"][0]["message"][
        "tool_calls"
    ]
    Clock.model_validate_json(call["function"]["arguments"])


def test_a_template_with_an_unknown_syntax_can_only_be_forced(start):
    server = start("--chat-template", TEMPLATE.replace("tool_call>", "invoke>"))
    assert "tool_choice" in server.refusal(CHAT, messages=QUESTION, tools=TOOLS)["message"]


@pytest.mark.parametrize(
    ("body", "param", "cause"),
    [
        ({"tools": TOOLS * 2}, "tools", "repeats the name Weather"),
        ({"tools": [{"type": "custom"}]}, "tools", "function"),
        ({"tools": [{"function": {"name": "a b"}}]}, "tools", "name"),
        ({"tools": TOOLS, "tool_choice": {"function": {"name": "b"}}}, "tool_choice", "'tools'"),
        ({"tools": TOOLS, "tool_choice": "any"}, "tool_choice", "required"),
        (
            {"tools": [{"function": {"name": "f", "strict": True, "parameters": {"not": {}}}}]},
            "tools",
            "in the tool f, the schema's keyword 'not'",
        ),
    ],
)
def test_bad_tools_are_refused_with_the_cause(actor, body, param, cause):
    error = actor.refusal(CHAT, messages=QUESTION, **body)
    assert error["param"] == param
    assert cause in error["message"]


@pytest.mark.parametrize(
    "name", ["Qwen3.5-4B", "GLM-4.6", "google-gemma-4-31B-it", "openai-gpt-oss-120b"]
)
def test_a_budget_closes_each_familys_reasoning_before_a_forced_call(start, conformance, name):
    # The prompt opens the reasoning, as a random model would not.
    opener = {"G": "<think>", "g": "<|channel>thought\n", "o": "<|channel|>analysis<|message|>"}
    source = (conformance / f"templates/{name}.jinja").read_text()
    server = start("--chat-template", source + "{{ " + json.dumps(opener.get(name[0], "")) + " }}")
    body = {"messages": QUESTION, "tools": TOOLS[1:], "tool_choice": "required", "seed": 1}
    body |= {"reasoning_effort": "high", "parallel_tool_calls": False, "max_tokens": 200}
    body["logit_bias"] = {server.tokenize(prompt="z")[0]: 100}
    message = server.post(CHAT, **body, thinking_token_budget=5)["choices"][0]["message"]
    assert message["reasoning_content"] == "zzzzz"
    Clock.model_validate_json(message["tool_calls"][0]["function"]["arguments"])


def test_no_effort_closes_reasoning_that_has_no_switch(start):
    server = start("--chat-template", TEMPLATE + "<think>{# </think> #}")
    body = {"messages": QUESTION, "logit_bias": {server.tokenize(prompt="z")[0]: 100}}
    for effort, part in [("low", "reasoning_content"), ("none", "content")]:
        reply = server.post(CHAT, **body, max_tokens=12, reasoning_effort=effort)
        message = reply["choices"][0]["message"]
        assert [name for name in ("reasoning_content", "content") if message.get(name)] == [part]
