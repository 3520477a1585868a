"""WordPiece and Unigram against `tokenizers` and `transformers`."""

import json
import shutil
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from tokenizers import Tokenizer, models, normalizers
from tokenizers import pre_tokenizers as pre

from test_tokenizer import PROSE, assert_same_ids, byte_level, random_text, tokenize

BERT = "sentence-transformers/all-MiniLM-L6-v2"
XLM_R = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
ODD = f"[CLS] a[MASK]b  <mask> x<pad>##ing un##able {'é' * 100} {'é' * 101} \r\n\ufffd\0 \u200b"
TEXT = PROSE + ODD + random_text(3) + " "
LONG_RUNS = "x".join(unit * 100_000 for unit in ["a", " ", "我", ".", "\u0301", "🇯"])


def tokenizer_file(model):
    cached = try_to_load_from_cache(model, "tokenizer.json")
    return Path(cached if isinstance(cached, str) else hf_hub_download(model, "tokenizer.json"))


def whole_texts(path):
    reference = Tokenizer.from_file(str(path))
    reference.no_truncation()
    reference.no_padding()
    return reference


@pytest.fixture(scope="module")
def charsmap():
    return Tokenizer.from_file(str(tokenizer_file(XLM_R))).normalizer


@pytest.mark.parametrize("model", [BERT, XLM_R])
def test_real_vocabularies(tokenmill, tmp_path, model):
    reference = whole_texts(shutil.copy(tokenizer_file(model), tmp_path / "tokenizer.json"))
    text = TEXT + LONG_RUNS
    assert tokenize(tokenmill, tmp_path, text) == reference.encode(text).ids


@pytest.mark.parametrize("kind", ["uncased", "cased", "charsmap"])
def test_every_character_is_normalized_alike(tokenmill, tmp_path, charsmap, kind):
    """A token for each byte hides no difference behind an unknown token."""
    alphabet = {letter: i for i, letter in enumerate(pre.ByteLevel.alphabet())}
    reference = Tokenizer(models.BPE(alphabet, []))
    reference.normalizer = {
        "uncased": normalizers.BertNormalizer(),
        "cased": normalizers.BertNormalizer(lowercase=False, handle_chinese_chars=False),
        "charsmap": charsmap,
    }[kind]
    reference.pre_tokenizer = byte_level(pre.WhitespaceSplit())
    reference.save(str(tmp_path / "tokenizer.json"))
    codes = [*range(0x3500), *range(0x4D00, 0x4E10), *range(0x9F00, 0xAD00)]
    codes += [*range(0xF800, 0x14000), *range(0x16000, 0x17010), *range(0x1CF00, 0x20010)]
    codes += [*range(0x2A600, 0x30000, 16), *range(0xE0000, 0xE0200)]
    # Capitals newer than Unicode 15, whose small letters no vocabulary has either.
    new = {0x1C89, *range(0xA7CC, 0xA7DB), *range(0x10D50, 0x10D66), *range(0x16EA0, 0x16EB9)}
    text = TEXT + " ".join(chr(code) for code in codes if code not in new)
    assert tokenize(tokenmill, tmp_path, text) == reference.encode(text).ids


def small_unigram(byte_fallback=False):
    pieces = sorted({f"▁{PROSE}"[at : at + size] for at in range(300) for size in (1, 2, 3, 5)})
    pieces = [piece.replace(" ", "▁") for piece in pieces]
    # Few scores, so that many ways tie.
    vocab = [(token, 0.0) for token in ("<s>", "<pad>", "</s>", "<unk>")]
    vocab += [(piece, -2.0 - number % 3) for number, piece in enumerate(pieces)]
    vocab += [(f"<0x{byte:02X}>", -30.0) for byte in range(0xF0)]
    tokenizer = Tokenizer(models.Unigram(vocab, 3, byte_fallback))
    tokenizer.pre_tokenizer = pre.Metaspace()
    return tokenizer


@pytest.mark.parametrize("byte_fallback", [False, True])
def test_unigram_breaks_ties_and_spells_unknown_text_alike(tokenmill, tmp_path, byte_fallback):
    reference = small_unigram(byte_fallback)
    reference.save(str(tmp_path / "tokenizer.json"))
    assert_same_ids(tokenmill, tmp_path, reference, ["", " ", TEXT])


@pytest.mark.parametrize(
    "config",
    [
        {"tokenizer_class": "BertTokenizer", "do_lower_case": False, "strip_accents": True},
        {"tokenizer_class": "BertTokenizerFast", "tokenize_chinese_chars": False},
        {"tokenizer_class": "XLMRobertaTokenizer"},
    ],
)
def test_the_class_decides_the_steps_as_in_transformers(tokenmill, tmp_path, charsmap, config):
    from transformers import AutoTokenizer

    if config["tokenizer_class"].startswith("Bert"):
        shutil.copy(tokenizer_file(BERT), tmp_path)
    else:
        written = small_unigram()
        written.normalizer = normalizers.Sequence([charsmap, normalizers.Replace("  ", " ")])
        written.add_special_tokens(["<s>", "<pad>", "</s>", "<unk>", "<mask>"])
        written.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    text = PROSE + "  two  spaces "
    expected = AutoTokenizer.from_pretrained(tmp_path).encode(text, add_special_tokens=False)
    assert tokenize(tokenmill, tmp_path, text, "--plain") == expected
