"""The chat of `tokenmill run`, on a pseudo-terminal."""

import json
import re
import shlex
import stat
import subprocess
from contextlib import ExitStack

import pytest

from conftest import ROOT
from terminal import (
    BACKSPACE,
    CTRL_C,
    CTRL_D,
    CTRL_R,
    CTRL_U,
    CTRL_Z,
    DOWN,
    LEFT,
    UP,
    on_terminal,
    pasted,
)
from toy_models import babbler, endless, picture, viewer

QUESTION = "What is the capital of France?"
# It refuses each chat with the last message as JSON, which shows exactly what would be sent.
ECHO = [
    "--chat-template",
    "{% set text = messages[-1].content %}{{ raise_exception('sent ' ~ ("
    "text|length ~ ' characters' if text[1000:] else text|tojson(ensure_ascii=true))) }}",
]


@pytest.fixture
def history(tmp_path):
    return tmp_path / "state/tokenmill/history-v1.jsonl"


@pytest.fixture
def tiny(tmp_path, smollm):
    return endless(tmp_path, smollm)


@pytest.fixture
def chat(tokenmill, tmp_path):
    with ExitStack() as stack:

        def start(*arguments):
            variables = {"XDG_STATE_HOME": str(tmp_path / "state"), "LC_ALL": "C"}
            command = [tokenmill, "run", *arguments, "--threads", "1"]
            terminal = stack.enter_context(on_terminal(command, variables))
            terminal.wait_for_end("\n>")
            return terminal

        yield start


def enter(terminal, keys):
    """Types the keys and Enter, and returns what is written up to the next prompt."""
    start = len(terminal.read())
    terminal.type(keys + "\r")
    terminal.wait_for(lambda _: re.search(rb"\x1b\[0m\r\n\r\n\r?> $", terminal.output[start:]))
    return terminal.output[start:].decode()


def sent(terminal, keys):
    return json.loads(re.search(r'sent (".*")', enter(terminal, keys))[1])


def prompt_tokens(output):
    return int(re.search(r"prompt: (\d+) tokens", output)[1])


def test_edits_lines_in_utf8_whatever_the_locale(chat, tiny):
    terminal = chat(*tiny, *ECHO)
    terminal.type(f"naïve 日本語🙂{BACKSPACE}{LEFT}{BACKSPACE}é")
    terminal.wait_for_end("> naïve 日é語")
    assert sent(terminal, "") == "naïve 日é語"
    assert sent(terminal, f"dropped{CTRL_U}one two\x17three") == "one three"

    terminal.type("half")
    terminal.wait_for_end("> half")
    terminal.resize(60)
    assert sent(terminal, " whole") == "half whole"
    terminal.type(CTRL_D)
    assert terminal.wait_for_exit() == 0
    assert terminal.modes() == terminal.first_modes
    assert terminal.output.endswith(b"\x1b[?2004l")


def test_takes_several_lines_typed_or_pasted(chat, tiny):
    terminal = chat(*tiny, *ECHO)
    for keys, message in {
        "a\\\rb": "a\nb",
        '"""\ra\\\r\r/clear\r"""': "a\\\n\n/clear",
        '"""A docstring."""': '"""A docstring."""',
        f"one\x1b\rtwo{UP}!": "one!\ntwo",
        "See: " + pasted("if a:\r\n\tb\x1b[A\r/exit\nc") + "?": "See: if a:\n\tb[A\n/exit\nc?",
        pasted("x" * (2 << 20)) + "short": "short",
        "/etc/hosts is what?": "/etc/hosts is what?",
        " /exit": " /exit",
    }.items():
        assert sent(terminal, keys) == message
    terminal.type(pasted("line\n" * 3000))
    assert "sent 14999 characters" in enter(terminal, "")
    assert "A paste may have at most 1048576 characters." in terminal.output.decode()


def test_history_is_kept_privately_between_runs(chat, tiny, history):
    first = chat(*tiny, *ECHO)
    other = chat(*tiny, *ECHO)
    sent(first, "één\x1b\rtwee")
    sent(other, "three")
    sent(first, " secret")
    assert [json.loads(line) for line in history.read_text().splitlines()] == ["één\ntwee", "three"]
    assert stat.S_IMODE(history.stat().st_mode) == 0o600
    assert stat.S_IMODE(history.parent.stat().st_mode) == 0o700

    with history.open("a") as file:
        file.write('7\n"cut sho')
    later = chat(*tiny, *ECHO)
    assert sent(later, UP + UP) == "één\ntwee"
    assert sent(later, CTRL_R + "hre") == "three"
    draft = "d" * 1500
    later.type(pasted(draft) + UP + DOWN)
    enter(later, "")
    assert json.loads(history.read_text().splitlines()[-1]) == draft
    assert stat.S_IMODE(history.stat().st_mode) == 0o600

    before = history.read_text()
    private = chat(*tiny, *ECHO, "--no-history")
    assert sent(private, UP + "only now") == sent(private, UP) == "only now"
    assert history.read_text() == before


def test_a_history_of_the_release_opens_whole(chat, tiny, history):
    released = (ROOT / "tests/released/368607a/history/history-v1.jsonl").read_bytes()
    history.parent.mkdir(parents=True)
    history.write_bytes(released)
    terminal = chat(*tiny, *ECHO)
    assert "temperature is 0.2" in enter(terminal, UP)
    assert sent(terminal, UP * 2) == 'say "a\\b"\tnow'
    assert sent(terminal, CTRL_R + "twee") == "één\ntwee 🙂"
    assert sent(terminal, CTRL_R + "Hel") == "Hello"
    assert history.read_bytes().startswith(released)


def test_the_history_is_trimmed_and_a_fault_in_it_stops_no_chat(chat, tiny, history):
    history.parent.mkdir(parents=True)
    history.symlink_to(history.parents[1] / "elsewhere")
    history.write_text("".join(f'"{number}"\n' for number in range(2500)))
    assert sent(chat(*tiny, *ECHO), UP) == "2499"
    assert len(history.read_text().splitlines()) == 1001
    assert history.is_symlink() and stat.S_IMODE(history.stat().st_mode) == 0o600

    history.unlink()
    history.mkdir()
    terminal = chat(*tiny, *ECHO)
    assert sent(terminal, "Hi") == "Hi"
    assert terminal.output.count(b"no history is kept") == 1


def test_ctrl_c_stops_the_answer_and_not_the_program(chat, tiny):
    terminal = chat(*tiny, "--temperature", "1", "--seed", "1")
    start = len(terminal.output)
    terminal.type("Hi\r")
    terminal.wait_for(lambda _: len(terminal.output) > start + 100)
    terminal.type(CTRL_C)
    terminal.wait_for_end("; stopped]\n\n>")

    terminal.type("unsent")
    terminal.wait_for_end("> unsent")
    terminal.type(CTRL_C)
    terminal.wait_for_end("> unsent\n\n>")
    terminal.type(CTRL_C)
    terminal.wait_for_end("Ctrl-D or /exit leaves.\n\n>")
    assert "max-tokens is 2." in enter(terminal, "/set max\t2")
    assert "output: 2 tokens" in enter(terminal, "Go on")
    terminal.type("/exit\r")
    assert terminal.wait_for_exit() == 0


def test_goes_on_editing_after_ctrl_z(tokenmill, tiny):
    shell = ["bash", "--norc", "--noprofile"]
    with on_terminal(shell, {"PS1": "shell$ ", "HISTFILE": ""}) as terminal:
        command = [tokenmill, "run", *tiny, *ECHO, "--threads", "1", "--no-history"]
        terminal.type(shlex.join(map(str, command)) + "\r")
        terminal.wait_for_end("\n>")
        terminal.type("ac")
        terminal.wait_for_end("> ac")
        terminal.type(CTRL_Z)
        terminal.wait_for_end("shell$")
        terminal.type("fg\r")
        terminal.wait_for_end("> ac")
        assert sent(terminal, LEFT + "b") == "abc"
        terminal.type(CTRL_D)
        terminal.wait_for_end("shell$")


def test_commands_and_a_full_context_with_a_real_model(chat, smollm):
    terminal = chat(smollm, "--temperature=0", "--max-model-len=128", "--max-tokens=8")
    assert "no message to answer again" in enter(terminal, "/retry")
    assert "did you mean '/clear'?" in enter(terminal, "/claer")
    assert "top-p: must be from" in enter(terminal, "/set top_p 2")
    assert "/set NAME VALUE" in enter(terminal, "/he\t")

    first = enter(terminal, QUESTION)
    second = enter(terminal, "And of Italy?")
    assert "Paris" in first and "Rome" in second
    assert prompt_tokens(enter(terminal, "/retry")) == prompt_tokens(second)
    too_long = enter(terminal, pasted("word " * 200))
    assert "maximum context length is 128 tokens" in too_long and "forgotten" not in too_long
    enter(terminal, "/undo")
    assert prompt_tokens(enter(terminal, "And of Italy?")) == prompt_tokens(second)

    full = enter(terminal, "I know many of them already. " * 10 + "What is the capital of Spain?")
    assert "The context is full: the oldest 2 of 2 turns are forgotten." in full
    assert prompt_tokens(full) <= 120

    enter(terminal, "/clear")
    enter(terminal, "/system Be brief.")
    assert prompt_tokens(enter(terminal, QUESTION)) < prompt_tokens(first)


def test_reasoning_is_dimmed_and_not_sent_back(tokenmill, smollm, tmp_path, chat):
    template = (
        "{{ raise_exception('sent \"' ~ messages[1].content ~ '\"') if messages[1:] }}"
        "{# </think> #}<think>"
    )
    flags = babbler(tmp_path, smollm, [*"<think>abc", "</think>"])
    flags += ["--chat-template", template, "--max-tokens=60"]
    whole = subprocess.check_output([tokenmill, "run", *flags, "-p", "a"], text=True)
    reasoning, answer = whole.strip().split("</think>", 1)
    assert reasoning and answer

    terminal = chat(*flags)
    before, after = enter(terminal, "a").split(f"\r\n\r\n{answer}\r\n")
    assert "".join(re.findall(r"\x1b\[2m(.*?)\x1b\[0m", before)) == reasoning
    assert "output: 60 tokens" in after
    assert sent(terminal, "b") == answer


def test_a_models_control_characters_reach_a_pipe_but_no_terminal(
    tokenmill, smollm, tmp_path, chat
):
    # As byte-level BPE spells a, [, ESC, BEL, CR, LF, DEL and the two bytes of CSI.
    hostile = babbler(tmp_path, smollm, "a[ěćčĊġÂĽ")
    command = [tokenmill, "run", *hostile, "--threads", "1", "-p", "a"]
    piped = subprocess.check_output(command).decode()
    signs = {"\x1b": "␛", "\x07": "␇", "\x7f": "\ufffd", "\x9b": "\ufffd", "\r": "", "\n": "\r\n"}
    assert set(signs) <= set(piped)
    shown = piped.translate(str.maketrans(signs))
    with on_terminal(command, stderr=subprocess.DEVNULL) as terminal:
        assert terminal.wait_for_exit() == 0
    assert terminal.output.decode() == shown
    assert shown in enter(chat(*hostile), "a")


def test_an_error_that_quotes_a_models_file_sends_no_escape(tokenmill, tiny):
    template = ["--chat-template", "{{ raise_exception('\x1b[2J') }}"]
    result = subprocess.run([tokenmill, "run", *tiny, *template, "-p", "a"], capture_output=True)
    assert "␛[2J" in result.stderr.decode() and b"\x1b" not in result.stderr


def test_pictures_go_with_a_prompt_or_the_next_message(tokenmill, chat, tmp_path):
    model = viewer(tmp_path)
    file = tmp_path / "it's a.png"
    file.write_bytes(picture(1))

    def once(*flags):
        command = [tokenmill, "run", *model, "--threads=1", "-p", "What?", *flags]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=300)
        return done.stderr.decode()

    with_one = prompt_tokens(once("--image", file))
    assert f"{model[0] / 'config.json'}: " in once("--image", model[0] / "config.json")

    terminal = chat(*model, "--image", file)
    assert prompt_tokens(enter(terminal, "What?")) == with_one
    assert prompt_tokens(enter(terminal, "/retry")) == with_one
    enter(terminal, "/clear")
    assert "missing.png" in enter(terminal, "/image missing.png")
    assert "has 1 picture." in enter(terminal, f"/image {file}")
    assert "has 2 pictures" in enter(terminal, f"/image {shlex.quote(str(file))} ")
    enter(terminal, "/image")
    assert prompt_tokens(enter(terminal, "What?")) < with_one
    enter(terminal, "/undo")
    enter(terminal, f"/image {file}")
    assert prompt_tokens(enter(terminal, "What?")) == with_one
    assert with_one < prompt_tokens(enter(terminal, "More")) < 2 * with_one
