"""Reads the user's prompts or text."""

import json
import re
import textwrap
from pathlib import Path
from typing import Any

from .console import DistillError

Conversation = list[dict[str, str]]

PASSAGE = 400  # Characters. A head learns only from answers, so a long prompt is time lost.

ROLES = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "model": "assistant",
}
FIELDS = (
    "messages",
    "conversations",
    "conversation",
    "turns",
    "prompt",
    "instruction",
    "question",
    "text",
)


def read_text(path: Path) -> str:
    data = path.read_bytes()
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise DistillError(f"{path}, line {line}: not UTF-8; save the file as UTF-8") from None
    if not text.strip():
        raise DistillError(f"{path} is empty")
    return re.sub("\r\n?", "\n", text)


def passages(text: str) -> list[Conversation]:
    """Each line as a prompt, or each piece of a long one, without repeats."""
    pieces = (piece for line in text.split("\n") for piece in textwrap.wrap(line.strip(), PASSAGE))
    return [[{"role": "user", "content": piece}] for piece in dict.fromkeys(pieces)]


def _content(content: object) -> str | None:
    """None for a message that is not only text."""
    match content:
        case str():
            content.encode()  # JSON can spell half a character, which no tokenizer takes.
            return content
        case list() if all(isinstance(part, dict) and "text" in part for part in content):
            return _content("\n".join(str(part["text"]) for part in content))
    return None


def _conversation(turns: list[Any]) -> Conversation:
    """Up to the user's last turn before any tool call or image: the model writes the answer."""
    messages = []
    for turn in turns:
        if not isinstance(turn, dict):
            raise ValueError("a message must be an object with a role and content")
        role = ROLES.get(str(turn.get("role", turn.get("from"))).lower())
        content = _content(turn.get("content", turn.get("value")))
        if role is None or content is None or turn.get("tool_calls"):
            break
        messages.append({"role": role, "content": content})
    while messages and not (messages[-1]["role"] == "user" and messages[-1]["content"].strip()):
        messages.pop()
    if not messages:
        raise ValueError("there is no text from a user")
    return messages


def _prompt(record: object) -> Conversation:
    match record:
        case str():
            return _conversation([{"role": "user", "content": record}])
        case [str() as first, *_]:  # Later turns refer to answers that are not in the file.
            return _prompt(first)
        case list():
            return _conversation(record)
        case {"body": dict() as request}:  # A batch file.
            return _prompt(request)
        case {"instruction": str() as task, "input": str() as subject} if subject.strip():
            return _prompt(f"{task}\n\n{subject}")
        case dict():
            for field in FIELDS:
                if isinstance(record.get(field), str | list):
                    return _prompt(record[field])
    raise ValueError(f"expected text or a list under one of {', '.join(FIELDS)}")


def _records(path: Path, text: str) -> list[tuple[str, object]]:
    """Each with its place in the file."""
    lines = [(n, line.strip()) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    suffix = path.suffix.lower()
    if suffix not in (".json", ".jsonl", ".ndjson") and not re.match(r'\s*(\[\s*)?\{\s*"', text):
        return [(f"line {number}", line) for number, line in lines]
    records: list[tuple[str, object]] = []
    decoder, space = json.JSONDecoder(), re.compile(r"[\s\ufeff]*+")
    end, number, counted = 0, 1, 0
    while (gap := space.match(text, end)) and (start := gap.end()) < len(text):
        number, counted = number + text.count("\n", counted, start), start
        try:
            record, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # A line that was cut short is only found out on the next.
            line = error.lineno if text[start] == "[" else number
            raise DistillError(f"{path}, line {line}: not JSON: {error.msg}") from None
        records.append((f"line {number}", record))
    match records:
        case [(_, list() as items)]:
            return [(f"item {number}", item) for number, item in enumerate(items, 1)]
    return records


def read_prompts(path: Path) -> list[Conversation]:
    """Without repeats, which could be both trained on and held out."""
    if path.suffix.lower() in (".csv", ".tsv", ".parquet", ".xlsx"):
        raise DistillError(f"{path} is a table; save its prompts as JSONL, or one a line")
    prompts = {}
    for place, record in _records(path, read_text(path)):
        try:
            prompt = _prompt(record)
        except ValueError as error:
            raise DistillError(f"{path}, {place}: {error}") from None
        prompts[json.dumps(prompt)] = prompt
    if not prompts:
        raise DistillError(f"{path} has no prompts")
    return list(prompts.values())
