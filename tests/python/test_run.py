"""`tokenmill run`, with a real model."""

import json
import os
import pty
import re
import subprocess

from toy_models import endless

QUESTION = "What is the capital of France?"


def run(tokenmill, model, *flags, **streams):
    command = [tokenmill, "run", model, "--max-tokens", "12", *flags]
    if not streams:
        streams = {"stdin": subprocess.DEVNULL}
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **streams)


def linked_copy(model, folder, without):
    for file in model.iterdir():
        if file.name not in without:
            (folder / file.name).symlink_to(file.resolve())
    return folder


def test_answers_a_prompt_from_a_flag_or_a_pipe(tokenmill, smollm):
    flagged = run(tokenmill, smollm, "--temperature", "0", "-p", QUESTION)
    piped = run(tokenmill, smollm, "--temperature", "0", input=QUESTION)
    assert flagged.returncode == 0, flagged.stderr
    assert flagged.stdout == piped.stdout == "The capital of France is Paris.\n"
    assert re.search(r"\[prompt: \d+ tokens at .*; output: 8 tokens at .*\]\n$", flagged.stderr)


def test_piped_input_follows_the_prompt(tokenmill, smollm, tmp_path):
    echo = "{{ raise_exception('sent ' ~ messages[-1].content|tojson) }}"
    command = [tokenmill, "run", *endless(tmp_path, smollm), "--threads", "1", "-p", "Summarize:"]

    def log(*flags, **options):
        done = subprocess.run([*command, *flags], capture_output=True, timeout=300, **options)
        assert (done.returncode, done.stdout) == (2, b"")
        return done.stderr.decode()

    def sent(**options):
        return json.loads(re.search(r'sent (".*")', log("--chat-template", echo, **options))[1])

    assert sent(input="\ufeffOne\ntwo\n".encode()) == "Summarize:\n\nOne\ntwo\n"
    assert sent(input=b"") == sent(preexec_fn=lambda: os.close(0)) == "Summarize:"
    with open(os.devnull, "w") as as_nohup_leaves_it:
        assert sent(stdin=as_nohup_leaves_it) == "Summarize:"
    for data in ("café".encode("latin-1"), "Hi".encode("utf-16"), "Hi".encode("utf-16-le")):
        assert "not text in UTF-8" in log(input=data)
    assert "maximum context length" in log("--max-model-len", "64", input=b"word " * 100)
    with open("/dev/zero") as endless_input:
        assert "larger than the limit" in log(stdin=endless_input)


def test_a_seed_repeats_an_answer(tokenmill, smollm):
    flags = ["--temperature", "1.5", "--system", "Be odd.", "-p", "Say something."]
    first, again, other = (run(tokenmill, smollm, *flags, "--seed", seed).stdout for seed in "112")
    assert first == again != other


def test_completes_text_without_a_chat_template(tokenmill, smollm, tmp_path):
    model = linked_copy(smollm, tmp_path, without={"tokenizer_config.json"})
    config = json.loads((smollm / "tokenizer_config.json").read_text())
    del config["chat_template"]
    (model / "tokenizer_config.json").write_text(json.dumps(config))
    result = run(tokenmill, model, "--temperature", "0", "-p", "one, two, three,")
    assert result.stdout.startswith(" four, five,")
    assert "cut at the length limit" in result.stderr
    assert run(tokenmill, model, "--system", "Hi", "-p", "Hi").returncode == 2


def test_chats_with_its_output_piped_and_survives_a_message_that_is_too_long(tokenmill, smollm):
    keyboard, terminal = pty.openpty()
    lines = [QUESTION, "word " * 200, "And of Italy?", "/clear", QUESTION]
    os.write(keyboard, "\n".join([*lines, "\x04"]).encode())
    flags = ["--temperature", "0", "--max-model-len", "128", "--no-history"]
    result = run(tokenmill, smollm, *flags, stdin=terminal)
    os.close(keyboard)
    os.close(terminal)
    assert result.returncode == 0, result.stderr
    first, second, third = result.stdout.splitlines()
    assert "Paris" in first and "Rome" in second and third == first
    assert "This model's maximum context length is 128 tokens" in result.stderr
    lengths = [int(count) for count in re.findall(r"prompt: (\d+) tokens", result.stderr)]
    assert lengths[0] == lengths[2] < lengths[1]
    assert "cached" in result.stderr


def test_wrong_calls_exit_with_2(tokenmill, smollm, tmp_path):
    empty = run(tokenmill, smollm, input="")
    assert (empty.returncode, empty.stdout) == (2, "")
    assert "the prompt is empty" in empty.stderr

    config = json.loads((smollm / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps({**config, "num_hidden_layers": 1}))
    bare = run(tokenmill, tmp_path / "config.json", "--load-format", "dummy", "-p", "Hi")
    assert bare.returncode == 2
    assert "loaded" in bare.stderr and "no tokenizer" in bare.stderr
