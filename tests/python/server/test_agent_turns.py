"""An agent's conversation, in each API: no turn reads what an earlier one has read."""

import itertools
import json

import pytest

from serving import CHAT, user

from .agents import MESSAGES, RESPONSES, TEMPLATE, chat_call, prompt_usage

SYSTEM = "You are a coding agent. Read before you write, and run the tests when you are done. " * 8
SHELL = {"name": "shell", "description": "Runs a command."}
SCHEMA = {"type": "object", "properties": {"cmd": {"type": "string"}}, "required": ["cmd"]}
TASK = "The test of the parser fails. Find out why, and mend it."
# What the agent said, each command that it ran with its output, and what the user said next.
TURNS = [
    ("I will look around.", {"ls": "parser.py\ntest_parser.py\nREADME.md"}, None),
    ("", {"cat parser.py": "def parse(text):\n    return text.split(',')\n" * 12}, None),
    ("", {"cat test_parser.py": "assert parse('') == []", "git status": "clean"}, None),
    ("An empty text gives one empty field. Shall I return an empty list?", {}, "Yes, do."),
    ("", {"sed -i 's/return/return [] if not text else/' parser.py": ""}, None),
    ("Now the tests.", {"pytest -q": "F.\n1 failed, 1 passed: 'a, b' kept its “blank”"}, None),
    ("", {"sed -i 's/text.split/split_fields/' parser.py": "", "pytest -q": "2 passed"}, None),
    ("Both pass now.", {}, "Thanks. Commit that."),
    ("", {"git commit -am 'Parse empty text'": "[main 1a2b3c4] 1 file changed"}, None),
]


def turns(count):
    for number, (said, commands, reply) in enumerate(TURNS[:count]):
        runs = [
            (f"call_{number}_{place}", {"cmd": command}, output)
            for place, (command, output) in enumerate(commands.items())
        ]
        yield said, runs, user(reply) if reply else []


def chat_request(count):
    messages = [{"role": "system", "content": SYSTEM}, *user(TASK)]
    for said, runs, reply in turns(count):
        calls = [chat_call("shell", json.dumps(arguments), name) for name, arguments, _ in runs]
        messages.append({"role": "assistant", "content": said or None, "tool_calls": calls or None})
        messages += [{"role": "tool", "tool_call_id": run[0], "content": run[2]} for run in runs]
        messages += reply
    tool = {"type": "function", "function": SHELL | {"parameters": SCHEMA}}
    return {"messages": messages, "tools": [tool]}


def responses_request(count):
    """As Codex sends it."""
    items = [{"role": "developer", "content": text} for text in (SYSTEM, "Ask before you delete.")]
    items += [*user("<cwd>/project</cwd>"), *user([{"type": "input_text", "text": TASK}])]
    for said, runs, reply in turns(count):
        if said:
            items.append({"role": "assistant", "content": [{"type": "output_text", "text": said}]})
        for name, arguments, _ in runs:
            call = {"call_id": name, "name": "shell", "arguments": json.dumps(arguments)}
            items.append({"type": "function_call", **call})
        items += [{"type": "function_call_output", "call_id": r[0], "output": r[2]} for r in runs]
        items += reply
    tools = [{"type": "function", **SHELL, "parameters": SCHEMA}, {"type": "web_search"}]
    return {"input": items, "tools": tools, "store": False, "client_metadata": {"turn": count}}


def messages_request(count):
    """As Claude Code sends it."""
    system = [f"x-anthropic-billing-header: cc_version=2.1; cch={count:05x};", SYSTEM]
    messages = user(TASK)
    for said, runs, reply in turns(count):
        blocks = [{"type": "text", "text": said}] if said else []
        blocks += [{"type": "tool_use", "id": r[0], "name": "shell", "input": r[1]} for r in runs]
        results = [{"type": "tool_result", "tool_use_id": r[0], "content": r[2]} for r in runs]
        messages += [{"role": "assistant", "content": blocks}, *(reply or user(results))]
    return {
        "system": [{"type": "text", "text": text} for text in system],
        "messages": messages,
        "tools": [SHELL | {"input_schema": SCHEMA}],
    }


@pytest.mark.parametrize("template", [None, "Qwen-Qwen2.5-7B-Instruct", "Qwen3-Coder"])
def test_each_turn_computes_little_more_than_its_new_tokens(start, request, template):
    if template:
        template = request.getfixturevalue("conformance") / f"templates/{template}.jinja"
    server = start("--chat-template", template or TEMPLATE)
    dialects = {CHAT: chat_request, RESPONSES: responses_request, MESSAGES: messages_request}
    for path, body_after in dialects.items():
        usage = [prompt_usage(server, path, **body_after(n), cache_salt=path) for n in range(10)]
        work = [
            (tokens - before, tokens - cached)
            for (before, _), (tokens, cached) in itertools.pairwise([(0, 0), *usage])
        ]
        print(path, "new and computed tokens:", work)
        assert all(new > 0 and computed < 1.1 * new + 32 for new, computed in work), path
