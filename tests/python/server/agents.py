"""A scripted model, and what the tests of the agents' APIs share."""

import json
import uuid

from serving import CHAT, tiny_model

RESPONSES = "/v1/responses"
MESSAGES = "/v1/messages"
TEMPLATE = """\
{% if tools %}<|im_start|>system
{# A call is in <tool_call> tags. #}You can call: {{ tools | tojson }}<|im_end|>
{% endif %}{% for m in messages %}<|im_start|>{{ m.role }}
{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}
{%- for call in m.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>
{% endfor %}<|im_end|>
{% endfor %}<|im_start|>assistant
{% if enable_thinking is false %}<think></think>{% endif %}"""
THOUGHT = "Hm, the wéather."
ARGUMENTS = '{"city": "Paris"}'
PATCH = 'a "b"\nç'
# Tokens that take the place of SmolLM's from 3 on. Markers stay special.
PIECES = {
    "think": "<think>",
    "thought": THOUGHT,
    "/think": "</think>",
    "text": "I will look.",
    "call": "<tool_call>",
    "weather": '\n{"name": "weather", "arguments": {"city": ',
    "paris": '"Paris"}}\n',
    "/call": "</tool_call>",
    "patch": '\n{"name": "patch", "arguments": {"input": "a \\"b\\"\\n\\u00',
    "patched": 'e7"}}\n',
    "agent": '\n{"name": "team__spawn", "arguments": {}}\n',
    "more": " Then more.",
    "end": "<end>",
}
FIRST = 3
THINKING = ["think", "thought", "/think"]
WEATHER_CALL = ["call", "weather", "paris", "/call"]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "weather", "description": "The weather in a city.", "parameters": CITY}
CHAT_TOOLS = [{"type": "function", "function": WEATHER}]
QUESTION = "What is the weather in Paris?"


def scripted_model(folder, smollm):
    tiny_model(folder, smollm)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    (folder / "tokenizer_config.json").write_text('{"eos_token": "<|im_end|>"}')
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    for token, text in zip(tokenizer["added_tokens"][FIRST:], PIECES.values(), strict=False):
        vocabulary[text] = vocabulary.pop(token["content"])
        token.update(content=text, special=text.startswith("<"))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder


def saying(*names):
    """Fields that play these pieces, none of which the prompt may have.

    Each is the likeliest token once those before it have been penalised.
    """
    tokens = [FIRST + list(PIECES).index(name) for name in (*names, "end")]
    return {
        "logit_bias": {token: 100 - 8 * place for place, token in enumerate(tokens)},
        "repetition_penalty": 50,
        "temperature": 0,
        "stop_token_ids": tokens[-1:],
    }


def named_events(text):
    """The events of a stream in which each is named by its type."""
    events = []
    for block in text.removesuffix("\n\n").split("\n\n"):
        if not block.startswith(":"):
            name, data = block.splitlines()
            events.append(json.loads(data.removeprefix("data: ")))
            assert name == f"event: {events[-1]['type']}"
    return events


def prompt_usage(server, path, **body):
    """How many tokens a request's prompt has, and how many of those were cached."""
    limit = "max_output_tokens" if path == RESPONSES else "max_tokens"
    usage = server.post(path, **body, **{limit: 1})["usage"]
    if path == CHAT:
        return usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"]
    if path == RESPONSES:
        return usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"]
    cached = usage["cache_read_input_tokens"]
    return usage["input_tokens"] + cached, cached


def assert_reads_as(server, path, body, **chat):
    """The request has the chat completion's length, and each of its whole cache blocks."""
    salt = uuid.uuid4().hex
    tokens, _ = prompt_usage(server, CHAT, **chat, cache_salt=salt)
    assert prompt_usage(server, path, **body, cache_salt=salt) == (tokens, (tokens - 1) // 16 * 16)


def chat_call(name, arguments, call_id="call_1"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
