"""`tokenmill distill`, on tiny random models."""

import importlib
import json
import os
import re
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest

from test_libraries import site, tm  # noqa: F401
from test_quantize import LICENCE, VOCABULARY, save_tokenizer
from tiny_families import TinyFamily

TEMPLATE = "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>{% endfor %}<s>assistant\n"
BRIEF = ["--answer-tokens", 16, "--max-length", 64, "--batch-tokens", 30, "--epochs", 1]
ON_TEXT = ["--text", LICENCE, "--max-length", 64, "--batch-tokens", 60, "--epochs", 1]


def user(text):
    return {"role": "user", "content": text}


@pytest.fixture(scope="module")
def parts(tm):  # noqa: F811
    names = "acceptance command console head_format models prompts pruning student training"
    return SimpleNamespace(
        **{name: importlib.import_module(f"tokenmill.distill.{name}") for name in names.split()}
    )


@pytest.fixture(scope="module")
def distill(parts):
    def run(model, output, *flags):
        words = [model, "-o", output, "--threads", 1, "--device", "cpu", *flags]
        return parts.command.main([str(word) for word in words])

    return run


def save(folder, case, **changes):
    TinyFamily(case, **{"vocab_size": VOCABULARY} | changes).save(folder)
    save_tokenizer(folder)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save(tmp_path_factory.mktemp("model"), "mistral", num_hidden_layers=4)


@pytest.fixture(scope="module")
def questions(tmp_path_factory):
    path = tmp_path_factory.mktemp("prompts") / "prompts.txt"
    path.write_text("".join(f"Question {number}?\n" for number in range(20)))
    return ["--prompts", path, *BRIEF]


@pytest.fixture(scope="module")
def head(distill, model, questions, tmp_path_factory):
    folder = tmp_path_factory.mktemp("head")
    assert distill(model, folder, *questions) == 0
    return folder


def report(folder):
    return json.loads((folder / "distill/report.json").read_text())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


# Prompts.

HI = [user("Hi é")]
EARLIER = [{"role": "system", "content": "S"}, user("Q"), {"role": "assistant", "content": "A"}]
SHARE_GPT = [("system", "S"), ("human", "Q"), ("gpt", "A"), ("human", "Hi é"), ("gpt", "Bye")]


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"prompt": "Hi é", "completion": "Bye"}, HI),
        ({"prompt": HI}, HI),
        ({"turns": ["Hi é", "And then?"]}, HI),
        ({"instruction": "Do", "input": "this"}, [user("Do\n\nthis")]),
        ({"body": {"messages": [user([{"type": "text", "text": "Hi é"}])]}}, HI),
        ({"messages": [*HI, {"role": "assistant", "tool_calls": [{}]}, user("More")]}, HI),
        ({"conversations": [{"from": f, "value": v} for f, v in SHARE_GPT]}, EARLIER + HI),
    ],
)
def test_prompts_as_people_have_them(parts, tmp_path, record, expected):
    line, path = json.dumps(record, ensure_ascii=False), tmp_path / "prompts"
    for text in (f"\r\n{line}\r\n\r\n{line}", json.dumps([record], indent=1)):
        for encoding in ("utf-8", "utf-8-sig", "utf-16"):
            path.write_bytes(text.encode(encoding))
            assert parts.prompts.read_prompts(path) == [expected]


def test_plain_lines_are_prompts(parts, tmp_path):
    path = tmp_path / "prompts.txt"
    path.write_bytes("\ufeff{x} is a set\r\n \r\nOne\u2028line\r\n".encode())
    assert parts.prompts.read_prompts(path) == [[user("{x} is a set")], [user("One\u2028line")]]


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        (b'\n{"prompt": "b"\n{"prompt": "c"}', "line 3: not JSON"),
        (b'{"query": "b"}', "line 2: expected text or a list under one of messages"),
        (b'{"messages": [{"role": "assistant", "content": "b"}]}', "line 2: there is no text"),
        (b'{"prompt": "\xe9"}', "line 2: not UTF-8"),
        (b'{"prompt": "\\ud83d"}', "line 2: .*surrogate"),
    ],
)
def test_a_bad_prompt_is_named_by_its_line(parts, tmp_path, rest, message):
    path = tmp_path / "prompts.jsonl"
    path.write_bytes(b'{"prompt": "a"}\n' + rest)
    with pytest.raises(parts.console.DistillError, match=message):
        parts.prompts.read_prompts(path)


def test_without_torch_the_extra_is_named(site, tmp_path):  # noqa: F811
    for entry in (["tokenmill", "distill"], ["tokenmill.distill"]):
        # -S leaves out every installed package.
        command = [sys.executable, "-S", "-m", *entry, "model", "-o", tmp_path / "out"]
        environment = os.environ | {"PYTHONPATH": str(site)}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 1
        assert "tokenmill[train]" in done.stderr and "Traceback" not in done.stderr


# Heads.


def test_speculators_loads_a_head_and_gives_its_logits(parts, model, head):
    import torch
    from speculators import SpeculatorModel, SpeculatorModelConfig

    config = SpeculatorModelConfig.from_pretrained(head)
    config.transformer_layer_config._attn_implementation = "eager"
    reference = SpeculatorModel.from_pretrained(head, config=config, dtype=torch.float32)
    cpu, tokens, start = torch.device("cpu"), torch.arange(40, 52)[None], 4
    target, ours = parts.models.load(str(model), cpu), parts.head_format.load_head(head, cpu)
    ids = reference.d2t + torch.arange(config.draft_vocab_size)
    assert len(ids) < VOCABULARY
    assert ids.tolist() == reference.t2d.nonzero()[:, 0].tolist() == ours.tokens.tolist()

    inputs = target.module(tokens, output_hidden_states=True).hidden_states
    joined = torch.cat([inputs[layer] for layer in reference.target_layer_ids], -1)
    expected = []
    reference.lm_head.register_forward_hook(lambda _, __, logits: expected.append(logits[0]))
    with torch.no_grad(), torch.compiler.set_stance("force_eager"):
        reference(joined[:, :-1], tokens[:, 1:], torch.zeros_like(tokens[:, 1:]), ttt_steps=3)
    states = target.states(tokens[0].tolist(), ours.shape.layers)[:, :-1]
    for step, (got, wanted) in enumerate(
        zip(ours(states, tokens[0], start, 3), expected, strict=True)
    ):
        torch.testing.assert_close(got, wanted[start - 1 : -1 - step], atol=1e-4, rtol=1e-4)


def test_a_head_learns_to_be_accepted(distill, questions, tmp_path):
    """Without layers' outputs a model is a table from token to token, which is soon learnt."""
    import torch
    from safetensors.torch import load_file, save_file

    folder = save(tmp_path / "model", "mistral", num_hidden_layers=3)
    weights = load_file(folder / "model.safetensors")
    for name, values in weights.items():
        if name.endswith(("o_proj.weight", "down_proj.weight")):
            values.zero_()
    embeddings = weights["model.embed_tokens.weight"]
    weights["model.norm.weight"].fill_(1)
    weights["lm_head.weight"].zero_()
    cycle = torch.arange(100, 107)
    weights["lm_head.weight"][cycle.roll(1)] = embeddings[cycle] / embeddings.std()
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    assert distill(folder, tmp_path / "head", *questions, "--epochs", 5) == 0
    assert min(report(tmp_path / "head")["accepted_by_position"]) > 0.7


def test_accepted_tokens_start_no_drafts(parts):
    acceptance = parts.acceptance.Acceptance([0, 0])
    # Drafts start at rows 0 (both right), 3 (the first wrong), 4 (one right) and 6 (the last).
    acceptance.walk([[1, 1, 1, 0, 1, 1, 1], [1, 1, 1, 1, 0, 1]])
    assert (acceptance.drafts, acceptance.accepted) == (4, [3, 1])
    assert acceptance.tokens_a_step() == 2


def test_held_out_answers_are_greedy_and_not_trained_on(parts, model, head):
    import torch

    held_out, training = (
        json.loads((head / f"distill/answers/{i}.json").read_text()) for i in "01"
    )
    assert (len(held_out), len(training)) == (2, 18)
    assert len({tuple(each["tokens"][: each["start"]]) for each in held_out + training}) == 20
    target = parts.models.load(str(model), torch.device("cpu"))
    tokens, start = held_out[0]["tokens"], held_out[0]["start"]
    best = target.logits(target.final_states(tokens)).argmax(-1)[start - 1 : -1]
    assert (best == torch.tensor(tokens[start:])).float().mean() > 0.8  # The engine ran in int8.


def test_without_a_file_the_model_writes_prompts(distill, model, tmp_path, capsys):
    import transformers

    assert distill(model, tmp_path, *BRIEF, "--samples", 3, "--max-length", 24) == 1
    assert "must fit in 24 tokens" in capsys.readouterr().err
    assert distill(model, tmp_path, *BRIEF, "--samples", 3, "--max-length", 512) == 0
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    answers = json.loads((tmp_path / "distill/answers/1.json").read_text())
    asked = {tokenizer.decode(each["tokens"][: each["start"]]) for each in answers}
    assert len(asked) == 2
    assert all(re.fullmatch("<s>user\n.+</s><s>assistant\n?", text, re.DOTALL) for text in asked)


# Stopping and resuming.


def test_a_stopped_run_resumes_to_the_same_bits(
    parts, distill, model, questions, head, tmp_path, monkeypatch
):
    step = parts.training.Trainer._step

    def interrupted(trainer, *arguments):
        if trainer.at.steps == 3:
            signal.raise_signal(signal.SIGINT)
        return step(trainer, *arguments)

    monkeypatch.setattr(parts.training.Trainer, "_step", interrupted)
    assert distill(model, tmp_path, *questions) == 130
    assert not (tmp_path / "model.safetensors").exists()
    monkeypatch.setattr("tokenmill.distill.generators.LLM", None)  # Nothing is answered twice.
    assert distill(model, tmp_path, *questions) == 0
    for name in ("model.safetensors", "config.json"):
        assert (tmp_path / name).read_bytes() == (head / name).read_bytes()


def test_other_work_is_not_overwritten(distill, model, questions, head, tmp_path, capsys):
    def refusal(folder, *flags):
        before = contents(folder)
        assert distill(model, folder, *questions, *flags) == 1
        assert contents(folder) == before
        return capsys.readouterr().err

    assert "--seed was 0" in refusal(head, "--seed", 1)
    (tmp_path / "other.txt").write_text("One\nTwo\n")
    assert "--prompts was sha256" in refusal(head, "--prompts", tmp_path / "other.txt")
    assert "holds other files" in refusal(model)
    (tmp_path / "distill").mkdir()
    for state, message in (('{"version": 99}', "version 99"), ("{", "damaged")):
        (tmp_path / "distill/state.json").write_text(state)
        assert message in refusal(tmp_path)


def test_pickled_weights_are_not_loaded(distill, tmp_path, capsys):
    import torch
    from safetensors.torch import load_file

    stored = save(tmp_path / "model", "mistral") / "model.safetensors"
    torch.save(load_file(stored), stored.with_name("pytorch_model.bin"))
    stored.unlink()
    assert distill(stored.parent, tmp_path / "out", *BRIEF) == 1
    assert "model.safetensors" in capsys.readouterr().err
    assert not contents(tmp_path / "out")


# Students.


def engine_perplexity(tokenmill, model, student):
    flags = ["--text", student / "distill/held-out.txt", "--max-model-len", "64", "--threads", "1"]
    done = subprocess.run([tokenmill, "eval", model, *flags, "--json"], capture_output=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["perplexity"]


def test_a_pruned_student_nears_its_teacher(parts, tokenmill, distill, model, tmp_path):
    import torch

    student = tmp_path / "student"
    assert distill(model, student, *ON_TEXT, "--drop-layers", 1, "--samples", 20) == 0
    figures, [dropped] = report(student)["perplexity"], report(student)["dropped_layers"]
    for name, folder in (("teacher", model), ("distilled", student)):
        assert engine_perplexity(tokenmill, folder, student) == pytest.approx(figures[name], 2e-3)

    teacher, distilled = (parts.models.load(str(f), torch.device("cpu")) for f in (model, student))
    pruned = parts.pruning.without_layers(teacher, [dropped], trust=False)
    tokens = teacher.tokenizer.encode((student / "distill/held-out.txt").read_text())[:64]
    wanted, before, after = (
        each.logits(each.final_states(tokens)).log_softmax(-1)
        for each in (teacher, pruned, distilled)
    )
    assert parts.training.divergence(after, wanted) < parts.training.divergence(before, wanted)
    changed = [
        not torch.equal(old.mlp.up_proj.weight, new.mlp.up_proj.weight)
        for old, new in zip(pruned.layers, distilled.layers, strict=True)
    ]
    assert changed == [layer in (dropped - 1, dropped) for layer in range(3)]


def test_the_layers_that_do_least_are_dropped(parts, model):
    import torch

    teacher = parts.models.load(str(model), torch.device("cpu"))
    for layer in teacher.layers[::2]:
        layer.self_attn.o_proj.weight.zero_()
        layer.mlp.down_proj.weight.zero_()
    samples = [SimpleNamespace(tokens=range(40, 52))]
    assert parts.pruning.least_useful(teacher, samples, 2) == [0, 2]


def test_layers_beside_gaps(parts):
    assert parts.student.beside_gaps([0, 4, 5, 9], left=6) == [0, 2, 3, 5]


def test_another_model_can_be_the_student(distill, model, questions, tmp_path, capsys):
    small = save(tmp_path / "small", "mistral", vocab_size=VOCABULARY + 8)
    assert distill(model, tmp_path / "out", *questions, "--samples", 3, "--student", small) == 0
    figures = report(tmp_path / "out")["perplexity"]
    assert figures["distilled"] != figures["before"]
    save_tokenizer(small, "sentencepiece")
    assert distill(model, tmp_path / "refused", *BRIEF, "--student", small) == 1
    assert "another vocabulary" in capsys.readouterr().err


@pytest.mark.parametrize("case", ["gemma3-vision", "granite4-h", "deepseek-v3"])
def test_families(tokenmill, distill, questions, tmp_path, case):
    """Nested and tied; recurrent, with scaled logits; dense layers before experts."""
    model, few = save(tmp_path / "model", case), ["--samples", 2, "--batch-tokens", 1]
    flags = [*questions, *few, "--answer-tokens", 4, "--generator", "transformers"]
    assert distill(model, tmp_path / "head", *flags) == 0
    assert report(tmp_path / "head")["drafts"] > 0
    student, text = tmp_path / "student", tmp_path / "text.txt"
    text.write_text(LICENCE.read_text()[-1500:])
    assert distill(model, student, *ON_TEXT, *few, "--text", text, "--drop-layers", 1) == 0
    for folder in (tmp_path / "head", student):
        assert (folder / "model.safetensors").stat().st_mode == text.stat().st_mode
    expected = report(student)["perplexity"]["distilled"]
    assert engine_perplexity(tokenmill, student, student) == pytest.approx(expected, 2e-3)


def test_a_head_learns_from_answers_to_a_plain_text(distill, parts, model, tmp_path):
    assert parts.prompts.passages(" One\n\nOne\n" + "word " * 100) == [
        [user(text)] for text in ("One", " ".join(["word"] * 80), " ".join(["word"] * 20))
    ]
    assert distill(model, tmp_path, *BRIEF, "--text", LICENCE, "--samples", 20) == 0
    assert report(tmp_path)["drafts"] > 0


def test_the_program_hands_the_command_to_the_package(tokenmill, site, tmp_path):  # noqa: F811
    def call(**variables):
        command = [tokenmill, "distill", "--help"]
        return subprocess.run(command, env=variables, cwd=tmp_path, capture_output=True, text=True)

    path = os.path.dirname(sys.executable)
    assert "--drop-layers" in call(PATH=path, PYTHONPATH=str(site)).stdout
    for without in (call(PATH=path), call(PATH=str(tmp_path))):
        assert without.returncode == 1
        assert "tokenmill[train]" in without.stderr
