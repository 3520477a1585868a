"""Token ids against `tokenizers`, `transformers`, `sentencepiece` and public cases."""

import base64
import io
import json
import random
import subprocess
from pathlib import Path

import gguf
import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

PROSE = """The quick brown fox doesn't jump; she'll say "I'VE 12345 reasons, 3.14 or ½ ² ٣".
Größere Straßen führen über İstanbul, où l'été déjà s'achève.  Tiếng Việt: Cửa Vie\u0302\u0301t.
Съешь же ещё этих мягких булок. Ελληνικά ΟΔΟΣ. עִבְרִית العَرَبِيَّة हिन्दी ภาษาไทย
我想在apple工作1314151天～ 日本語のテキスト、ｶﾀｶﾅ。 한국어 \u1112\u1161\u11ab 가\u11a7 ﬁ ㍿ ㋿
😀 👩‍👩‍👧‍👦 🇯🇵 ❤️ 🫨 🦙.cpp \u180e\u180e \u00a0\u2003x\u3000\u0085\x1c \U0002ebf0\U00011f04\U00011f50
def f(x):\r\n\treturn {"a": x[0] ** 2, 'b': None}  # note\n\n\n    if a<=b && c!=d: pass   \n"""
MARKERS = ["<s>", "</s>", "<think>", "<l>", "<r>", "word", "<n>", "<|im_end|>", "<|im_", "▁", " "]
LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN2 = LLAMA3.replace("{1,3}", "")
QWEN35 = QWEN2.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}")


def cased_words(ending, digits):
    lead, upper = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
    lower = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
    return (
        f"{lead}{upper}*{lower}+{ending}|{lead}{upper}+{lower}*{ending}|{digits}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )


TEKKEN = cased_words("", r"\p{N}")
GPT4O = cased_words("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", r"\p{N}{1,3}")
NUM3 = cased_words("", r"\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))|\p{N}{1,2}")
KIMI = r"[\p{Han}]+|" + GPT4O.replace(r"\p{M}]", r"\p{M}&&[^\p{Han}]]").replace(r"\n/]", r"\n]")


def random_text(seed, parts=3000):
    """Fragments of prose, markers and characters from all over Unicode."""
    rng = random.Random(seed)

    def part():
        kind = rng.randrange(6)
        if kind < 3:
            start = rng.randrange(len(PROSE))
            return PROSE[start : start + rng.randrange(1, 12)]
        if kind == 3:
            return rng.choice(MARKERS) + rng.choice(["", " ", "\n\n", "  "])
        return chr(rng.randrange(*rng.choice([(0, 0x400), (0x400, 0xD800), (0xE000, 0x20000)])))

    return "".join(part() for _ in range(parts))


TEXTS = ["", " ", "<s> Hello</s>Hello <think> x", PROSE, random_text(1)]


def run(tokenmill, model, data, *flags):
    command = [tokenmill, "tokenize", model, *flags]
    return subprocess.run(command, input=data, capture_output=True, timeout=300)


def tokenize(tokenmill, model, text, *flags):
    result = run(tokenmill, model, text.encode(), *flags)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def assert_same_ids(tokenmill, model, reference, texts=TEXTS):
    for text in texts:
        reference.encode_special_tokens = False
        assert tokenize(tokenmill, model, text) == reference.encode(text).ids
        reference.encode_special_tokens = True
        plain = reference.encode(text, add_special_tokens=False).ids
        assert tokenize(tokenmill, model, text, "--plain") == plain


def byte_level(*steps):
    return pre.Sequence([*steps, pre.ByteLevel(add_prefix_space=False, use_regex=False)])


def split(pattern, behavior="isolated", invert=False):
    return pre.Split(Regex(pattern), behavior, invert)


def train(pre_tokenizer=None, normalizer=None, **options):
    """A small tokenizer. Its merges cross word borders, so any wrong split changes the ids."""
    is_bytes = "ByteLevel" in str(pre_tokenizer)
    learner = Tokenizer(models.BPE())
    learner.normalizer = normalizer
    learner.pre_tokenizer = byte_level() if is_bytes else pre.Metaspace(split=False)
    trainer = trainers.BpeTrainer(
        vocab_size=2500,
        initial_alphabet=pre.ByteLevel.alphabet() if is_bytes else [],
        special_tokens=["<unk>", "<s>", "</s>"],
        max_token_length=8,
        show_progress=False,
    )
    learner.train_from_iterator([PROSE, *random_text(2, 1500).replace("<", "").split("e")], trainer)
    learned = json.loads(learner.to_str())["model"]
    vocab = learned["vocab"]
    for piece in [f"<0x{byte:02X}>" for byte in range(256)] + ["Ġreasons"]:
        vocab.setdefault(piece, len(vocab))

    merges = [tuple(pair) for pair in learned["merges"]]
    tokenizer = Tokenizer(models.BPE(vocab, merges, **options))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>", AddedToken("<n>", normalized=True)])
    tokenizer.add_tokens(
        [
            AddedToken("<think>", normalized=False),
            AddedToken("<l>", lstrip=True, normalized=False),
            AddedToken("<r>", rstrip=True),
            AddedToken("word", single_word=True, normalized=False),
        ]
    )
    tokenizer.post_processor = processors.Sequence(
        [processors.ByteLevel(), processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])]
    )
    return tokenizer


FALLBACK = {"byte_fallback": True, "fuse_unk": True, "unk_token": "<unk>"}
STYLES = {
    "llama2-legacy": lambda: train(
        None,
        normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]),
        **FALLBACK,
    ),
    "llama2-metaspace": lambda: train(pre.Metaspace("▁", "first", split=False), **FALLBACK),
    "gemma": lambda: train(
        pre.Split(" ", "merged_with_previous"), normalizers.Replace(" ", "▁"), **FALLBACK
    ),
    "phi4-mini": lambda: train(byte_level(split(GPT4O, "removed", invert=True))),
    "llama3": lambda: train(byte_level(split(LLAMA3)), ignore_merges=True),
    "qwen2": lambda: train(byte_level(split(QWEN2)), normalizers.NFC()),
    "prefix-space": lambda: train(pre.ByteLevel(add_prefix_space=True), normalizers.NFKC()),
    "falcon": lambda: train(
        pre.Sequence([pre.Punctuation("contiguous"), pre.ByteLevel(False), pre.Digits()])
    ),
    "fused-unknown": lambda: train(pre.Metaspace(), unk_token="<unk>", fuse_unk=True),
    "unknown": lambda: train(
        pre.WhitespaceSplit(),
        normalizers.Sequence([normalizers.Strip(), normalizers.NFKD(), normalizers.Lowercase()]),
        unk_token="<unk>",
    ),
    "patterns": lambda: train(
        byte_level(split(r"\s+$"), split(r" ?[^(\s|[.,!?…。])]+"), split(r"\p{Han}+|(?=\d)")),
        normalizers.Replace(Regex(r" {2,}|\u00e9"), " "),
    ),
}


@pytest.mark.parametrize("style", STYLES)
def test_tokenizer_json_styles(tokenmill, tmp_path, style):
    STYLES[style]().save(str(tmp_path / "tokenizer.json"))
    assert_same_ids(tokenmill, tmp_path, Tokenizer.from_file(str(tmp_path / "tokenizer.json")))


@pytest.fixture(scope="module")
def small():
    return STYLES["llama3"]().to_str()


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize(
    "behavior", ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
)
def test_split_behaviors(tokenmill, tmp_path, small, behavior, invert):
    reference = Tokenizer.from_str(small)
    reference.pre_tokenizer = byte_level(split(r"[\s\p{Ll}]", behavior, invert))
    reference.save(str(tmp_path / "tokenizer.json"))
    assert_same_ids(tokenmill, tmp_path, reference, [PROSE])


def test_punctuation_is_that_of_tokenizers(tokenmill, tmp_path, small):
    reference = Tokenizer.from_str(small)
    reference.pre_tokenizer = byte_level(pre.Punctuation("removed"))
    reference.save(str(tmp_path / "tokenizer.json"))
    text = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x20000)]))
    assert tokenize(tokenmill, tmp_path, text) == reference.encode(text).ids


def test_real_model(tokenmill, smollm):
    reference = Tokenizer.from_file(str(smollm / "tokenizer.json"))
    runs = "x".join(unit * 100_000 for unit in ["A", " ", "7", "\n"])
    assert_same_ids(tokenmill, smollm, reference, [*TEXTS, runs])


def test_invalid_utf8_reads_as_replacement_characters(tokenmill, smollm):
    data = b"caf\xe9 \xf0\x9f\x98 \x00\xff\xed\xa0\x80 end\xe2"
    expected = Tokenizer.from_file(str(smollm / "tokenizer.json")).encode(
        data.decode(errors="replace")
    )
    assert json.loads(run(tokenmill, smollm, data).stdout) == expected.ids


def test_tokenizer_config_as_transformers_reads_it(tokenmill, tmp_path, small):
    from transformers import PreTrainedTokenizerFast

    spec = json.loads(small)
    next_id = spec["added_tokens"][-1]["id"] + 1
    spec["added_tokens"] = [token for token in spec["added_tokens"] if token["content"] != "</s>"]
    (tmp_path / "tokenizer.json").write_text(json.dumps(spec))
    added = {"content": "<|im_end|>", "special": True, "rstrip": True, "normalized": False}
    config = {"eos_token": "</s>", "add_bos_token": False, "added_tokens_decoder": {next_id: added}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    reference = PreTrainedTokenizerFast.from_pretrained(tmp_path)
    for text in TEXTS:
        assert tokenize(tokenmill, tmp_path, text) == reference.encode(text)


def write_vocabulary(path, model, tokens, types, architecture="llama", **fields):
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_tokenizer_model(model)
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    for name, value in fields.items():
        getattr(writer, f"add_{name}")(value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


@pytest.mark.parametrize(
    ("rule", "steps"),
    [
        ("llama-bpe", [split(LLAMA3)]),
        ("qwen2", [split(QWEN2)]),
        ("qwen35", [split(QWEN35)]),
        ("olmo", [pre.ByteLevel(False)]),
        ("command-r", [pre.Digits(individual_digits=True), pre.ByteLevel(False)]),
        (None, [split(QWEN2)]),
        ("dbrx", [split(LLAMA3)]),
        ("tekken", [split(TEKKEN)]),
        ("tekken-num3", [split(NUM3)]),
        ("glm4", [split(LLAMA3)]),
        ("lfm2", [split(LLAMA3)]),
        ("kimi-k2", [split(KIMI)]),
        ("gpt-4o", [split(GPT4O)]),
        ("smollm", [pre.Digits(individual_digits=True), pre.ByteLevel(False)]),
    ],
)
def test_byte_level_gguf(tokenmill, tmp_path, small, rule, steps):
    spec = json.loads(small)
    spec["added_tokens"] = [t for t in spec["added_tokens"] if t["content"] in MARKERS[:3]]
    spec["model"]["ignore_merges"] = rule in (
        "llama-bpe",
        "tekken",
        "tekken-num3",
        "glm4",
        "lfm2",
        "kimi-k2",
    )
    reference = Tokenizer.from_str(json.dumps(spec))
    is_spelled = isinstance(steps[-1], pre.ByteLevel)
    reference.pre_tokenizer = pre.Sequence(steps) if is_spelled else byte_level(*steps)
    # A file that names no rule is known by its architecture.
    if family := {
        "qwen2": "Qwen2",
        None: "Qwen2",
        "qwen35": "Qwen3_5",
        "olmo": "GPTNeoX",
        "command-r": "Cohere",
    }.get(rule):
        import transformers

        original = getattr(transformers, f"{family}Tokenizer")()
        reference.normalizer = original.backend_tokenizer.normalizer
    tokens = [reference.id_to_token(i) for i in range(reference.get_vocab_size())]
    kinds = {t["content"]: 3 if t["special"] else 4 for t in spec["added_tokens"]}
    path = write_vocabulary(
        tmp_path / "vocab.gguf",
        "gpt2",
        tokens,
        [kinds.get(token, 1) for token in tokens],
        **({"tokenizer_pre": rule} if rule else {"architecture": "qwen2"}),
        token_merges=[" ".join(pair) for pair in spec["model"]["merges"]],
        bos_token_id=1,
        add_bos_token=True,
    )
    assert_same_ids(tokenmill, path, reference)


def test_a_long_number_is_cut_from_its_end(tokenmill, tmp_path):
    fields = {"tokenizer_pre": "tekken-num3", "token_merges": ["7 7", "77 7"]}
    path = write_vocabulary(tmp_path / "vocab.gguf", "gpt2", ["7", "77", "777"], [1] * 3, **fields)
    assert tokenize(tokenmill, path, "7" * 300_002, "--plain") == [1] + [2] * 100_000


def test_gemma4_gguf(tokenmill, tmp_path):
    spec = json.loads(STYLES["gemma"]().to_str())
    spec["added_tokens"] = [t for t in spec["added_tokens"] if t["content"] in MARKERS[:2]]
    reference = Tokenizer.from_str(json.dumps(spec))
    tokens = [reference.id_to_token(i) for i in range(reference.get_vocab_size())]
    types = [3 if token in MARKERS[:2] else 1 for token in tokens]
    merges = [" ".join(pair) for pair in spec["model"]["merges"]]
    fields = {"token_merges": merges, "bos_token_id": 1, "add_bos_token": False}
    path = write_vocabulary(
        tmp_path / "vocab.gguf", "gemma4", [*tokens, "<|channel>"], [*types, 4], **fields
    )
    assert_same_ids(tokenmill, path, reference)
    assert len(tokens) not in tokenize(tokenmill, path, "<|channel>", "--plain")


def test_kimis_tiktoken_file(tokenmill, tmp_path, small):
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
    learned = json.loads(small)["model"]["merges"]
    pieces = dict.fromkeys([*byte_of, *("".join(pair) for pair in learned)])
    ranks = {piece: rank for rank, piece in enumerate(pieces)}
    # In tiktoken any two tokens merge that together are one, the lowest rank first.
    cuts = [(piece[:at], piece[at:]) for piece in ranks for at in range(1, len(piece))]
    merges = [pair for pair in cuts if pair[0] in ranks and pair[1] in ranks]
    reference = Tokenizer(models.BPE(ranks, merges, ignore_merges=True))
    reference.pre_tokenizer = byte_level(split(KIMI))
    reference.add_special_tokens(["<|im_end|>", "<|im_middle|>"])

    lines = [
        b"%s %d\n" % (base64.b64encode(bytes(map(byte_of.get, p))), r) for p, r in ranks.items()
    ]
    (tmp_path / "tiktoken.model").write_bytes(b"".join(lines))
    assert b"not Kimi's" in run(tokenmill, tmp_path, b"a").stderr
    added = {
        i: {"content": t.content, "special": True}
        for i, t in reference.get_added_tokens_decoder().items()
    }
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"added_tokens_decoder": added}))
    assert_same_ids(tokenmill, tmp_path, reference)


def test_sentencepiece_gguf(tokenmill, tmp_path):
    import sentencepiece

    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(PROSE.splitlines() * 3),
        model_writer=proto,
        model_type="bpe",
        vocab_size=700,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    reference = sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue())
    ids = range(reference.vocab_size())
    path = write_vocabulary(
        tmp_path / "vocab.gguf",
        "llama",
        [reference.id_to_piece(i) for i in ids],
        [2, 3, 3] + [6 if reference.is_byte(i) else 1 for i in ids[3:]],
        token_scores=[reference.get_score(i) for i in ids],
    )
    for text in TEXTS:
        assert tokenize(tokenmill, path, text, "--plain") == reference.encode(text)
    assert tokenize(tokenmill, path, "fox</s>") == [1, *reference.encode("fox"), 2]


def test_the_markers_of_gemma_and_phi3_in_gguf(tokenmill, tmp_path):
    tokens = ["<unk>", "<s>", "</s>", "<|user|>", "<end_of_turn>", "▁", "a", "\n", *"<end_oftur>"]
    types = [2, 3, 3, 3, 4] + [1] * (len(tokens) - 5)
    fields = {"token_scores": [0.0] * len(tokens)}
    phi = write_vocabulary(tmp_path / "phi.gguf", "llama", tokens, types, "phi3", **fields)
    assert tokenize(tokenmill, phi, "<|user|>\na") == [1, 3, 5, 6]
    fields["add_space_prefix"] = False
    gemma = write_vocabulary(tmp_path / "gemma.gguf", "llama", tokens, types, "gemma2", **fields)
    assert tokenize(tokenmill, gemma, "a<end_of_turn>\na") == [1, 6, 4, 7, 6]
    assert 4 not in tokenize(tokenmill, gemma, "<end_of_turn>", "--plain")


@pytest.mark.parametrize("name", ["gpt-2", "llama-spm"])
def test_public_cases(tokenmill, conformance, name):
    path = conformance / f"vocab/ggml-vocab-{name}.gguf"
    texts = Path(f"{path}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    lines = Path(f"{path}.out").read_text().splitlines()
    assert texts
    for text, line in zip(texts, lines, strict=True):
        assert tokenize(tokenmill, path, text, "--plain") == [int(i) for i in line.split()], text


@pytest.mark.parametrize(
    ("model", "fields", "cause"),
    [
        ("bert", {}, "'bert' is not supported"),
        ("gpt2", {}, "names no splitting rule"),
        ("gpt2", {"tokenizer_pre": "novel"}, "'novel' (tokenizer.ggml.pre)"),
        ("gpt2", {"tokenizer_pre": "qwen2", "token_merges": ["a c"]}, "merge of 'a' and 'c'"),
        ("llama", {"token_scores": [0.0]}, "each of the 2 tokens"),
    ],
)
def test_gguf_is_refused_by_name(tokenmill, tmp_path, model, fields, cause):
    path = write_vocabulary(tmp_path / "vocab.gguf", model, ["a", "b"], [1, 1], **fields)
    result = run(tokenmill, path, b"a")
    assert result.returncode == 1
    assert cause in result.stderr.decode()
    assert str(path) in result.stderr.decode()
