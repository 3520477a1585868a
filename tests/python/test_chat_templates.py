"""`tokenmill render` against the renderer of transformers."""

import copy
import json
import re
import subprocess
from pathlib import Path

import pytest

TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
HELLO = [{"role": "user", "content": "Hello"}]
VARIABLES = {
    "n": 5,
    "big": 2**64 - 1,
    "s": "héllo Wörld😀",
    "l": [3, 1, 2],
    "d": {"b": [1, None], "a": 7},
    "people": [
        {"name": "b", "age": 30, "pet": {"kind": "cat"}},
        {"name": "C", "age": 20},
        {"name": "a", "age": 30},
    ],
}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "get_weather",
            "description": 'Weather <now> & "later" in a city, in °C. It\'s quick.',
            "parameters": {
                "type": "object",
                "properties": {
                    "city": {"type": "string", "description": "The city"},
                    "unit": {
                        "type": "string",
                        "enum": ["C", "F"],
                        "description": "",
                        "default": "C",
                    },
                    "days": {"type": "array", "items": {"type": "integer"}, "description": "Days"},
                    "margin": {"type": "number", "minimum": 0.5, "description": "Allowed error"},
                },
                "required": ["city"],
            },
        },
    },
    {
        "type": "function",
        "function": {
            "name": "now",
            "description": "The time",
            "parameters": {"type": "object", "properties": {}},
        },
    },
]


def says(role, content, **more):
    return {"role": role, "content": content, **more}


def tool_call(number, name, **arguments):
    function = {"name": name, "arguments": arguments}
    return {"id": f"call0000{number}", "type": "function", "function": function}


def tool_result(number, name, content):
    return says("tool", content, tool_call_id=f"call0000{number}", name=name)


WEATHER = tool_call(1, "get_weather", city="Zürich", days=[1, 2], margin=1.0, exact=True)
CLOCK = tool_call(2, "now", zone="Lisbon")
SHOWN = ["Lisbon", "Be brief", "Use tools", "Hello", "Once", "Zürich", "degrees", "noon", "Thanks"]
CONVERSATIONS = {
    "single": {"messages": HELLO},
    "turns": {
        "messages": [
            says("system", "Be brief.\n"),
            says("user", "  你好, é 😀 \u3000"),
            says("assistant", "\n'Hi' \\ <b>"),
            says("user", "{{ not a tag }}\r\n<|im_end|>"),
        ]
    },
    "finished": {"messages": [*HELLO, says("assistant", "Hi")], "add_generation_prompt": False},
    "continued": {"messages": [*HELLO, says("assistant", "Once ")], "continue_final_message": True},
    "reasoning": {
        "messages": [
            *HELLO,
            says("assistant", "<think>\nEasy.\n</think>\n\nHi"),
            says("user", "And?"),
            says("assistant", "Bye", reasoning_content="Time to go."),
        ],
        "chat_template_kwargs": {"enable_thinking": False, "reasoning_effort": "high"},
    },
    "call": {
        "messages": [
            *HELLO,
            says("assistant", "", tool_calls=[WEATHER]),
            tool_result(1, "get_weather", '{"degrees": 21}'),
        ]
    },
    "calls": {
        "messages": [
            says("system", "Use tools."),
            *HELLO,
            says("assistant", None, tool_calls=[WEATHER, CLOCK], reasoning="Both."),
            tool_result(1, "get_weather", "21"),
            tool_result(2, "now", "noon"),
            says("assistant", "21 at noon."),
            says("user", "Thanks"),
        ]
    },
}


def run_render(tokenmill, request, *arguments):
    return subprocess.run(
        [tokenmill, "render", *arguments], input=json.dumps(request).encode(), capture_output=True
    )


def render(tokenmill, request, *arguments):
    result = run_render(tokenmill, request, *arguments)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout.decode()


def reference(source, request):
    """What transformers renders, or None if it fails."""
    from transformers.utils.chat_template_utils import render_jinja_template

    continues = request.get("continue_final_message", False)
    try:
        rendered, _ = render_jinja_template(
            [request["messages"]],
            tools=request.get("tools"),
            chat_template=source,
            continue_final_message=continues,
            add_generation_prompt=request.get("add_generation_prompt", not continues),
            **request["chat_template_kwargs"],
        )
    except Exception:
        return None
    return rendered[0]


def as_sent_by_clients(request):
    """The request with its tool-call arguments as JSON text."""
    request = copy.deepcopy(request)
    for message in request["messages"]:
        for call in message.get("tool_calls", []):
            call["function"] = {
                **call["function"],
                "arguments": json.dumps(call["function"]["arguments"], ensure_ascii=False),
            }
    return request


def content_forms(request):
    """The request with each spelling of the content that a message with calls lacks."""
    messages = request["messages"]
    yield {**request, "messages": [{k: v for k, v in m.items() if v is not None} for m in messages]}
    yield request
    yield {**request, "messages": [{**m, "content": m["content"] or ""} for m in messages]}


def texts_of(request):
    """What a prompt must have, as every template spells it."""
    texts = ["Allowed error"] if request["tools"] else []
    for message in request["messages"]:
        texts += [text for text in SHOWN if text in json.dumps(message, ensure_ascii=False)]
    return texts


def compare_template(tokenmill, path):
    """Renders every conversation with and without tools; returns how many transformers takes."""
    source = path.read_text()
    taken = 0
    for name, conversation in CONVERSATIONS.items():
        for tools in (None, TOOLS):
            variables = TOKENS | conversation.get("chat_template_kwargs", {})
            request = {**conversation, "tools": tools, "chat_template_kwargs": variables}
            sent = as_sent_by_clients(request)
            texts = texts_of(request)
            forms = [*content_forms(request), *content_forms(sent)]
            prompts = filter(None, (reference(source, form) for form in forms))
            whole = [prompt for prompt in prompts if all(text in prompt for text in texts)]
            ours = render(tokenmill, sent, "--chat-template", path)
            case = f"{path.name}, {name}, tools={tools is not None}"
            assert all(text in ours for text in texts), case
            # Ministral reads reasoning only from a part of the content.
            assert (
                not whole or re.sub(r"\[THINK](Time to go|Both)\.\[/THINK]", "", ours) in whole
            ), case
            taken += bool(whole)
    return taken


def test_public_templates(tokenmill, conformance):
    paths = sorted((conformance / "templates").glob("*.jinja"))
    assert paths
    for path in paths:
        assert compare_template(tokenmill, path) >= 4, path.name


def language_cases():
    lines = Path(__file__).with_name("jinja_cases.txt").read_text().split("\n")
    return [
        pytest.param(line, id=f"line{number}")
        for number, line in enumerate(lines, 1)
        if line and not line.startswith("#")
    ]


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize("case", language_cases())
def test_language(tokenmill, tmp_path, case):
    source = case.removeprefix("!").replace("⏎", "\n").replace("⇥", "\t")
    path = tmp_path / "case.jinja"
    path.write_text(source)
    request = {"messages": HELLO, "chat_template_kwargs": VARIABLES}
    expected = reference(source, request)
    assert (expected is None) == case.startswith("!")
    if expected is None:
        result = run_render(tokenmill, request, "--chat-template", path)
        assert result.returncode in (1, 2)
        assert b"line 1: " in result.stderr or b"refuses" in result.stderr
    else:
        assert render(tokenmill, request, "--chat-template", path) == expected


def test_model_folder(tokenmill, smollm):
    from transformers import AutoTokenizer

    request = CONVERSATIONS["turns"]
    expected = AutoTokenizer.from_pretrained(smollm).apply_chat_template(
        request["messages"], tokenize=False, add_generation_prompt=True
    )
    assert render(tokenmill, request, smollm) == expected


def write_vocabulary(path, templates):
    import gguf

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_token_list(["a", "<begin>", "<end>"])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    if templates:
        writer.add_chat_template([{"name": n, "template": t} for n, t in templates.items()])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def test_gguf(tokenmill, tmp_path):
    templates = {"default": "{{ bos_token }}plain{{ eos_token }}", "tool_use": "{{ tools|length }}"}
    path = write_vocabulary(tmp_path / "named.gguf", templates)
    assert render(tokenmill, {"messages": HELLO}, path) == "<begin>plain<end>"
    assert render(tokenmill, {"messages": HELLO, "tools": TOOLS}, path) == "2"


def test_model_without_a_template(tokenmill, tmp_path):
    result = run_render(
        tokenmill, {"messages": HELLO}, write_vocabulary(tmp_path / "base.gguf", {})
    )
    assert result.returncode == 1
    assert b"has no chat template" in result.stderr
