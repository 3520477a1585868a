"""`tokenmill quantize`, judged by gguf, transformers and llama.cpp."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest

from serving import serve
from test_logits import (
    FAMILIES,
    TOKENS,
    YARN_ROPE,
    median_error,
    relative_error,
    save_tiny_model,
    their_logits,
)
from tiny_families import CASES, CONVERTED, TinyFamily

LICENCE = Path(__file__).parents[2] / "LICENSE"
VOCABULARY = 600
TYPES = [
    "Q2_K",
    "Q3_K",
    "IQ4_XS",
    "IQ4_NL",
    "Q4_0",
    "Q4_1",
    "Q4_K",
    "Q5_0",
    "Q5_1",
    "Q5_K",
    "Q6_K",
    "Q8_0",
]
CALIBRATED = ["granite4", "gpt2", "gemma2", "gemma3", "phi4-mini", "smollm3", "ministral3"]
CALIBRATED += ["mixtral", "qwen3-moe", "qwen3.5", "qwen3.5-moe", "gemma4-small", "gemma4-moe"]
CALIBRATED += ["gpt-oss", "deepseek-v3", "granite4-h-moe", "nemotron-h-latent", "lfm2-moe"]
UNDESCRIBABLE = {
    "ministral": "sliding windows on chosen layers",
    "qwen3-window": "sliding windows on chosen layers",
    "qwen3-moe-mixed": "experts whose shares do not sum to 1",
    "gemma2-27b": "this scale of attention scores",
}
SAMPLE = " It's 12345 o'clock:\n\n  the  Licensor’s naïve 語 </s> WORK"
LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SPLITS = {
    "llama-bpe": LLAMA3_PATTERN,
    "qwen2": LLAMA3_PATTERN.replace("{1,3}", ""),
    "unnamed": "[a-z]{1,4}",
}


def save_tokenizer(folder, kind="qwen2"):
    from tokenizers import Regex, Tokenizer, decoders, models, normalizers, processors, trainers
    from tokenizers import pre_tokenizers as splits

    special = ["<unk>", "<s>", "</s>"]
    lines = LICENCE.read_text().splitlines()
    if kind == "sentencepiece":
        tokenizer = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True))
        tokenizer.pre_tokenizer = splits.Metaspace()
        pieces = special + [f"<0x{byte:02X}>" for byte in range(256)]
        tokenizer.train_from_iterator(
            lines, trainers.BpeTrainer(vocab_size=550, special_tokens=pieces)
        )
        parts = json.loads(tokenizer.to_str())
        parts |= {"added_tokens": parts["added_tokens"][:3], "pre_tokenizer": None}
        tokenizer = Tokenizer.from_str(json.dumps(parts))
        tokenizer.normalizer = normalizers.Sequence(
            [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        )
        tokenizer.decoder = decoders.Sequence(
            [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Strip(" ", 1)]
        )
    else:
        tokenizer = Tokenizer(models.BPE(ignore_merges=kind == "llama-bpe"))
        tokenizer.pre_tokenizer = splits.Sequence(
            [
                splits.Split(Regex(SPLITS[kind]), "isolated"),
                splits.ByteLevel(False, use_regex=False),
            ]
        )
        tokenizer.decoder = decoders.ByteLevel()
        alphabet = splits.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(
            vocab_size=550, special_tokens=special, initial_alphabet=alphabet
        )
        tokenizer.train_from_iterator(lines, trainer)
    if kind != "qwen2":
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"bos_token": "<s>", "eos_token": "</s>"}')
    return tokenizer


def save_model(folder, family="llama3", **sizes):
    save_tiny_model(folder, family, vocab_size=VOCABULARY, **sizes)
    save_tokenizer(folder)
    return folder


def save_family(folder, case):
    """With delta-rule keys as wide as their values, as in the published models."""
    sizes = {"linear_key_head_dim": 32} if case.startswith("qwen3.5") else {}
    if case == "qwen3.5-moe":  # With more layers, any rounding leaves little of its logits.
        sizes |= {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}
    if case == "gpt-oss":  # llama.cpp truncates YaRN's ramp, whatever the file says.
        sizes["rope_parameters"] = YARN_ROPE
    TinyFamily(case, vocab_size=VOCABULARY, **sizes).save(folder)
    save_tokenizer(folder)
    return folder


def edit_weights(folder, edit):
    from safetensors.torch import load_file, save_file

    for file in folder.glob("*.safetensors"):
        weights = load_file(file)
        for name, values in weights.items():
            edit(name, values)
        save_file(weights, file, {"format": "pt"})


@pytest.fixture(scope="module")
def call(tokenmill):
    def run(*arguments, status=0, **options):
        command = [tokenmill, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    return run


@pytest.fixture
def quantize(call, tmp_path):
    def run(model, *flags, name="out.gguf", threads=1):
        call("quantize", model, *flags, "--threads", threads, "-o", tmp_path / name)
        return tmp_path / name

    return run


@pytest.fixture(scope="module")
def logits(our_logits):
    def run(model, tokens=TOKENS[:100]):
        return our_logits(model, tokens, "reference")

    return run


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Wide enough for every block size."""
    return save_model(tmp_path_factory.mktemp("wide"), hidden_size=256, intermediate_size=256)


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "calibration.txt"
    path.write_text(LICENCE.read_text()[:3000])
    return path


def tensors_of(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def squared_error(original, path):
    exact, stored = tensors_of(original), tensors_of(path)
    return sum(
        float(((gguf.dequantize(tensor.data, tensor.tensor_type) - exact[name].data) ** 2).sum())
        for name, tensor in stored.items()
        if name.startswith("blk.")
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_conversion_keeps_the_logits_of_transformers(family, quantize, logits, tmp_path):
    folder = save_model(tmp_path / "model", family)
    converted = quantize(folder, "--type", "F32")
    assert relative_error(their_logits(folder, TOKENS), logits(converted, TOKENS)) < 2e-5
    again = quantize(converted, "--type", "F32", name="again.gguf")
    assert again.read_bytes() == converted.read_bytes()


@pytest.mark.parametrize("kind", ["F16", "BF16"])
def test_sixteen_bit_types_round_as_gguf_does(kind, quantize, tmp_path):
    folder = save_model(tmp_path / "model", "llama3.1")
    exact = tensors_of(quantize(folder, "--type", "F32", name="exact.gguf"))
    for name, tensor in tensors_of(quantize(folder, "--type", kind)).items():
        assert tensor.tensor_type.name == (kind if len(tensor.shape) == 2 else "F32")
        assert (
            tensor.data.tobytes() == gguf.quantize(exact[name].data, tensor.tensor_type).tobytes()
        )


@pytest.mark.parametrize("kind", TYPES)
def test_gguf_reads_each_type_with_the_error_that_its_bits_allow(kind, wide, quantize):
    exact = tensors_of(quantize(wide, "--type", "F32", name="exact.gguf"))["blk.1.ffn_up.weight"]
    stored = tensors_of(quantize(wide, "--type", kind))["blk.1.ffn_up.weight"]
    assert stored.tensor_type.name == kind
    error = relative_error(exact.data, gguf.dequantize(stored.data, stored.tensor_type))
    assert error < 1.4 / 2 ** int(kind.lstrip("IQ")[0])
    if kind[-1].isdigit():
        theirs = gguf.dequantize(gguf.quantize(exact.data, stored.tensor_type), stored.tensor_type)
        assert error < relative_error(exact.data, theirs)


@pytest.mark.skipif(not shutil.which("llama-quantize"), reason="llama-quantize is not on the PATH")
@pytest.mark.parametrize("kind", [*TYPES, "Q4_K_M", "Q5_K_M"])
def test_no_type_rounds_worse_than_llama_cpp(kind, wide, quantize, tmp_path):
    exact, theirs = quantize(wide, "--type", "F32", name="exact.gguf"), tmp_path / "theirs.gguf"
    pure = [] if kind.endswith("_M") else ["--pure"]
    subprocess.run(
        ["llama-quantize", *pure, exact, theirs, kind, "1"], check=True, capture_output=True
    )
    ours = quantize(wide, "--type", kind)
    ratio = squared_error(exact, ours) / squared_error(exact, theirs)
    print(f"{kind}: {ratio:.3f} of llama.cpp's squared error")
    assert ratio <= 1
    if not pure:
        types = [{n: t.tensor_type for n, t in tensors_of(f).items()} for f in (ours, theirs)]
        assert types[0] == types[1]


def llama_cpp_logprobs(path, tokens):
    """On the second half of the licence's first 256 tokens, which must be `tokens` for it too."""
    # Its log is no use: on a busy machine it exits before the last lines are written.
    saved = path.with_name("logits")
    command = ["llama-perplexity", "-m", path, "-f", LICENCE, "--kl-divergence-base", saved]
    command += ["-c", "256", "-b", "256", "--chunks", "1", "-t", "1"]
    subprocess.run(command, check=True, capture_output=True)
    assert np.fromfile(saved, np.int32, 256, offset=20).tolist() == tokens
    row = [("step", "f4", (1,)), ("least", "f4", (1,)), ("codes", "u2", (VOCABULARY,))]
    rows = np.fromfile(saved, row, offset=20 + 4 * 256)
    return rows["least"] + rows["step"] * rows["codes"]


@pytest.mark.skipif(not shutil.which("llama-perplexity"), reason="llama.cpp is not on the PATH")
@pytest.mark.parametrize(
    ("family", "tokenizer", "flags"),
    [
        ("llama2", "sentencepiece", ["--type", "F32"]),
        ("llama3.2", "llama-bpe", ["--type", "F32"]),
        ("qwen2.5-yarn", "qwen2", ["--type", "F32"]),
        ("qwen3", "qwen2", ["--type", "F32"]),
        ("llama3", "llama-bpe", ["--bits", 3.5, "--calibration", LICENCE]),
    ],
)
def test_llama_cpp_gives_the_same_tokens_and_perplexity(
    family, tokenizer, flags, quantize, logits, tmp_path
):
    folder = save_model(tmp_path / "model", family, hidden_size=256, intermediate_size=256)
    tokens = save_tokenizer(folder, tokenizer).encode(LICENCE.read_text()).ids[:256]
    path = quantize(folder, *flags)
    theirs = np.exp(-llama_cpp_logprobs(path, tokens)[np.arange(127), tokens[129:]].mean())
    rows = logits(path, tokens)[128:-1].astype(np.float64)
    losses = np.log(np.exp(rows).sum(axis=1)) - rows[np.arange(127), tokens[129:]]
    assert np.exp(losses.mean()) == pytest.approx(theirs, rel=1e-3 if "F32" in flags else 1e-2)


@pytest.mark.skipif(not shutil.which("llama-perplexity"), reason="llama.cpp is not on the PATH")
@pytest.mark.parametrize("calibrated", [False, True])
@pytest.mark.parametrize("case", CALIBRATED)
def test_llama_cpp_runs_every_family(case, calibrated, quantize, logits, text, tmp_path):
    folder = save_family(tmp_path / "model", case)
    tokens = save_tokenizer(folder).encode(LICENCE.read_text()).ids[:256]
    path = quantize(folder, *(["--calibration", text] if calibrated else ["--type", "F32"]))
    ours, theirs = (
        rows - rows.mean(axis=1, keepdims=True)
        for rows in (logits(path, tokens)[128:-1], llama_cpp_logprobs(path, tokens))
    )
    # llama.cpp keeps keys in 16 bits, and rounds the inputs of a quantized matrix to 8.
    error = median_error if case in CONVERTED else relative_error
    assert error(ours, theirs) < (0.1 if calibrated else 0.01)


@pytest.mark.parametrize("case", CASES)
def test_every_family_converts_unless_gguf_would_change_it(case, call, quantize, logits, tmp_path):
    folder = save_family(tmp_path / "model", case)
    if case in UNDESCRIBABLE:
        message = call("quantize", folder, "-o", tmp_path / "out.gguf", status=1)
        assert f"quantize does not support {UNDESCRIBABLE[case]}" in message
        return
    converted = quantize(folder, "--type", "F32")
    assert relative_error(logits(folder, TOKENS), logits(converted, TOKENS)) < 2e-5
    again = quantize(converted, "--type", "F32", name="again.gguf")
    assert again.read_bytes() == converted.read_bytes()


@pytest.mark.parametrize("case", CALIBRATED)
def test_calibration_lowers_the_error_in_every_family(case, quantize, logits, text, tmp_path):
    folder = save_family(tmp_path / "model", case)
    unseen = save_tokenizer(folder).encode(LICENCE.read_text()[5000:6000]).ids
    exact = logits(folder, unseen)
    plain, calibrated = (
        relative_error(exact, logits(quantize(folder, "--type", "Q4_0", *flags), unseen))
        for flags in ([], ["--calibration", text])
    )
    assert calibrated < plain


# The second has no other attention layer.
@pytest.mark.parametrize(("case", "layer"), [("smollm3", 0), ("qwen3.5", 3)])
def test_pruning_refuses_to_break_a_pattern_of_layers(case, layer, call, text, tmp_path):
    folder = save_family(tmp_path / "model", case)

    def silence(name, values):
        if f"layers.{layer}." in name and ("o_proj" in name or "down_proj" in name):
            values.zero_()

    edit_weights(folder, silence)
    flags = ["--calibration", text, "--drop-layers", 1, "-o", tmp_path / "out.gguf"]
    assert "this order of unlike layers" in call("quantize", folder, *flags, status=1)
    assert not (tmp_path / "out.gguf").exists()


def test_widths_without_long_blocks_get_types_that_fit(quantize, text, tmp_path):
    folder = save_model(tmp_path / "model", hidden_size=96, intermediate_size=104)
    names = ["blk.0.ffn_up.weight", "blk.0.ffn_down.weight", "output.weight"]
    plain = quantize(folder, name="plain.gguf")
    assert [tensors_of(plain)[name].tensor_type.name for name in names] == ["Q5_0", "F16", "Q8_0"]
    assert quantize(folder, "--calibration", text).stat().st_size <= plain.stat().st_size


@pytest.mark.parametrize("kind", ["llama-bpe", "qwen2", "sentencepiece"])
def test_the_file_tokenizes_as_its_folder_does(kind, call, quantize, tmp_path):
    folder = save_model(tmp_path / "model")
    tokenizer = save_tokenizer(folder, kind)
    path = quantize(folder, "--type", "Q8_0")
    for sample in (SAMPLE, LICENCE.read_text()):
        assert json.loads(call("tokenize", path, input=sample)) == tokenizer.encode(sample).ids
    named = gguf.GGUFReader(path).fields["tokenizer.ggml.pre"].contents()
    assert named == ("default" if kind == "sentencepiece" else kind)


@pytest.mark.parametrize("kind", ["llama-bpe", "qwen2"])
@pytest.mark.parametrize("normalizer", [None, {"type": "NFC"}])
def test_the_file_normalizes_as_its_folder_does(kind, normalizer, call, quantize, tmp_path):
    from tokenizers import Tokenizer

    folder = save_model(tmp_path / "model")
    save_tokenizer(folder, kind)
    file = folder / "tokenizer.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"normalizer": normalizer}))
    expected = Tokenizer.from_file(str(file)).encode("cafe\u0301").ids
    path = quantize(folder, "--type", "Q8_0")
    assert json.loads(call("tokenize", path, input="cafe\u0301")) == expected


def test_the_file_keeps_every_end_token(quantize, tmp_path):
    folder = save_model(tmp_path / "model")
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [*range(200)]}))
    fields = gguf.GGUFReader(quantize(folder, "--type", "Q8_0")).fields
    assert set(fields["tokenizer.ggml.eos_token_ids"].contents()) >= set(range(200))


def test_suppressed_tokens_stay_out_of_answers_as_in_transformers(tokenmill, quantize, tmp_path):
    import torch
    from transformers import AutoModelForCausalLM

    folder = save_model(tmp_path / "model")
    prompt = [5, 17, 300, 42]

    def theirs(**settings):
        (folder / "generation_config.json").write_text(json.dumps(settings))
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        return model.generate(torch.tensor([prompt]), max_new_tokens=12)[0, len(prompt) :].tolist()

    suppressed = theirs()[:3]
    expected = theirs(suppress_tokens=suppressed)
    path = quantize(folder, "--type", "F32")
    assert gguf.GGUFReader(path).fields["tokenizer.ggml.suppress_tokens"].contents() == suppressed
    for model in (folder, path):
        with serve(tokenmill, model, "--device", "reference") as server:
            for bias in ({}, {suppressed[0]: 100}):
                body = {"max_tokens": 12, "ignore_eos": True, "return_token_ids": True}
                assert server.complete(prompt, logit_bias=bias, **body)["token_ids"] == expected


def test_a_real_model_keeps_its_tokens_template_and_answer(smollm, call, quantize):
    path = quantize(smollm, "--type", "BF16")
    chat = json.dumps({"messages": [{"role": "user", "content": SAMPLE}]})
    for command, given in [
        (["tokenize"], SAMPLE),
        (["render"], chat),
        (["run", "--temperature", 0, "--max-tokens", 12, "--threads", 1], "Say hello."),
    ]:
        assert call(*command, path, input=given) == call(*command, smollm, input=given)


@pytest.mark.parametrize("family", ["llama3.2", "llama-biases", "qwen2", "qwen3"])
def test_calibration_keeps_the_model_and_lowers_the_error(family, quantize, logits, text, tmp_path):
    folder = save_model(tmp_path / "model", family, intermediate_size=128, head_dim=32)

    def add_outliers(name, values):
        if "layernorm" in name or "v_proj" in name or "up_proj" in name:
            values[::7] *= 3

    edit_weights(folder, add_outliers)
    unseen = save_tokenizer(folder).encode(LICENCE.read_text()[5000:6000]).ids
    exact = logits(folder, unseen)
    errors = [
        relative_error(exact, logits(quantize(folder, "--type", "Q5_0", *flags), unseen))
        for flags in ([], ["--calibration", text])
    ]
    assert errors[1] < 0.85 * errors[0]


def test_a_mix_fills_its_budget_and_is_the_same_at_any_thread_count(wide, quantize, text):
    flags = ["--calibration", text, "--bits", 5.2]
    path = quantize(wide, *flags)
    assert quantize(wide, *flags, name="3.gguf", threads=3).read_bytes() == path.read_bytes()
    matrices = [tensor for tensor in tensors_of(path).values() if len(tensor.shape) == 2]
    assert 5.1 < 8 * sum(t.n_bytes for t in matrices) / sum(t.n_elements for t in matrices) <= 5.2
    assert len({tensor.tensor_type for tensor in matrices}) > 1


def test_pruning_drops_the_layers_that_do_least(call, logits, text, tmp_path):
    folder, path = save_model(tmp_path / "model", num_hidden_layers=4), tmp_path / "out.gguf"

    def silence(name, values):
        if name.split(".")[2:3] in (["0"], ["2"]) and ("o_proj" in name or "down_proj" in name):
            values.zero_()

    edit_weights(folder, silence)
    flags = ["quantize", folder, "--type", "F32", "--calibration", text, "-o", path, "--threads", 1]
    report = call(*flags, "--drop-layers", 2)
    assert "Dropped layers 0, 2 " in report
    assert "KL divergence 0.0000, top-1 agreement 1.000" in report
    assert relative_error(logits(folder), logits(path)) < 1e-6
    assert "KL divergence 0.0000" not in call(*flags, "--drop-layers", 3)


@pytest.mark.parametrize(
    ("flags", "contents", "status", "message"),
    [
        (["--bits", 5], None, 2, "add --calibration"),
        (["--drop-layers", 1], None, 2, "add --calibration"),
        (["--type", "Q9"], None, 2, "Q4_K_M"),
        (["--type", "F16"], b"text " * 200, 2, "not quantized"),
        (["--bits", 2], b"text " * 200, 2, "the narrowest types"),
        (["--drop-layers", 2], b"text " * 200, 2, "one must stay"),
        ([], b"short", 1, "needs at least 128"),
        ([], ("text " * 200).encode("utf-16-le"), 1, "not UTF-8 text (line 1)"),
        ([], b"one\ncaf\xe9 " * 200, 1, "not UTF-8 text (line 2)"),
    ],
)
def test_a_bad_call_is_explained(flags, contents, status, message, call, wide, tmp_path):
    if contents:
        (tmp_path / "text").write_bytes(contents)
        flags = [*flags, "--calibration", tmp_path / "text"]
    assert message in call("quantize", wide, *flags, "-o", tmp_path / "out.gguf", status=status)
    assert not list(tmp_path.glob("out*"))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"hidden_act": "gelu_new"}, "another activation"),
        (
            {"model_type": "qwen2", "use_sliding_window": True, "sliding_window": 8},
            "sliding windows on chosen layers",
        ),
    ],
)
def test_a_model_that_computes_otherwise_is_refused(changes, cause, call, wide, tmp_path):
    folder = shutil.copytree(wide, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes | {"max_window_layers": 1}))
    message = call("quantize", folder, "-o", tmp_path / "out.gguf", status=1)
    assert f"quantize does not support {cause}" in message
    assert not (tmp_path / "out.gguf").exists()


def test_a_failure_leaves_the_old_file(call, quantize, tmp_path):
    folder = save_model(tmp_path / "model")
    path = quantize(folder)
    before = path.read_bytes()
    assert "would replace an input" in call("quantize", path, "-o", path, status=2)
    assert "not a regular file" in call("quantize", path, "-o", tmp_path, status=2)
    edit_weights(folder, lambda name, values: "1.mlp.up" in name and values.fill_(np.nan))
    assert "up_proj.weight' holds NaN" in call("quantize", folder, "-o", path, status=1)
    save_tokenizer(folder, "unnamed")
    assert "no name for the way" in call("quantize", folder, "-o", path, status=1)
    assert path.read_bytes() == before
    assert sorted(os.listdir(tmp_path)) == ["model", "out.gguf"]


def test_only_another_form_of_the_same_model_is_replaced(call, quantize, wide, text, tmp_path):
    folder = save_model(tmp_path / "model")
    original = quantize(folder, "--type", "F16", name="original.gguf")
    small = quantize(folder, "--type", "Q8_0")
    (tmp_path / "link").symlink_to(text)
    for model, output, flags, reason in [
        (folder, folder / "tokenizer.json", [], "is not a GGUF file"),
        (folder, tmp_path / "link", ["--calibration", text], "would replace an input"),
        (wide, small, [], "is another model"),
        (small, original, [], "is more precise"),
    ]:
        before = output.read_bytes()
        assert reason in call("quantize", model, *flags, "-o", output, status=2)
        assert output.read_bytes() == before
    small.chmod(0o600)
    size = small.stat().st_size
    after = quantize(original, "--type", "Q4_0").stat()
    assert after.st_size < size and after.st_mode & 0o777 == 0o600


def test_a_killed_run_leaves_no_file(tokenmill, smollm, tmp_path):
    command = [tokenmill, "quantize", smollm, "--threads", "1", "-o", tmp_path / "out.gguf"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert "quantizing" in process.stderr.readline()
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert not os.listdir(tmp_path)
