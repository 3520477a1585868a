"""Image processors and vision towers against transformers, from folders and from mmproj files."""

import functools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest

from image_dumps import dump_images, picture, saved
from test_families import CONVERT
from test_logits import relative_error
from tiny_families import TinyFamily
from tiny_vision import VISION_CASES, TinyVision

PICTURES = [picture(150, 100), picture(21, 60, seed=1)]
FILES = [saved(image) for image in PICTURES]
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
MMPROJ_BOUNDS = {"f32": 2e-5, "q8_0": 0.1}
tiny = functools.cache(TinyVision)


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    return functools.cache(lambda case: tiny(case).save(tmp_path_factory.mktemp(case)))


@functools.cache
def processor_of(folder):
    from transformers import AutoProcessor

    return AutoProcessor.from_pretrained(folder)


def their_inputs(folder, image, **settings):
    processor = processor_of(folder)
    return processor(text=processor.image_token, images=[image], return_tensors="pt", **settings)


def their_rows(model, folder, image, **settings):
    import torch

    inputs = their_inputs(folder, image, **settings)
    names = {"pixel_values", "image_grid_thw", "image_position_ids"} & inputs.keys()
    with torch.no_grad():
        rows = model.get_image_features(**{name: inputs[name] for name in names}).pooler_output
    rows = torch.cat([*rows]).numpy()
    return rows.reshape(-1, rows.shape[-1])


def our_rows(tokenmill, model, *options, files=FILES):
    return [dump["values"] for dump in dump_images(tokenmill, files, "encode", model, *options)]


def assert_rows_match(tokenmill, case, folder, model, *options, bound=2e-5, **settings):
    for image, rows in zip(PICTURES, our_rows(tokenmill, model, *options), strict=True):
        assert relative_error(their_rows(tiny(case).model, folder, image, **settings), rows) < bound


@pytest.mark.parametrize("case", VISION_CASES)
@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_rows_are_those_of_transformers(case, device, folder_of, tokenmill):
    assert_rows_match(tokenmill, case, folder_of(case), folder_of(case), 1, device)


@pytest.mark.parametrize("case", VISION_CASES)
def test_quantized_rows_are_close(case, folder_of, tokenmill):
    folder = folder_of(case)
    kinds = ["cpu", "int8", "int4"]
    exact, rounded, narrow = (our_rows(tokenmill, folder, 1, k, files=FILES[:1])[0] for k in kinds)
    assert np.array_equal(narrow, rounded)  # A tower keeps eight bits.
    assert 0 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 0.1


@pytest.mark.parametrize("case", ["smolvlm", "qwen3.5", "gemma4-small"])
def test_any_shape_gets_the_processors_tokens(case, folder_of, tokenmill):
    folder = folder_of(case)
    sizes = [(1, 1), (3, 500), (499, 3), (36, 44), (48, 48), (144, 49), (300, 101), (97, 145)]
    sizes += [tuple(size) for size in np.random.default_rng(0).integers(4, 200, (12, 2))]
    images = [picture(*size) for size in sizes]
    dumps = dump_images(tokenmill, [*map(saved, images)], "tiles", folder)
    for image, dump in zip(images, dumps, strict=True):
        inputs = their_inputs(folder, image, input_data_format="channels_last")
        assert dump["text"] == processor_of(folder).decode(inputs["input_ids"][0]), image.size
        if case == "qwen3.5":
            assert dump["grid"] == (inputs["image_grid_thw"][0, [2, 1]] // 2).tolist()
        if case == "smolvlm":
            levels = inputs["pixel_values"][0].permute(0, 2, 3, 1) * 127.5 + 127.5
            assert np.array_equal(dump["pixels"], levels.round()), image.size


def test_qwen_refuses_a_sliver_as_its_processor_does(folder_of, tokenmill):
    (dump,) = dump_images(tokenmill, [saved(picture(201, 1))], "tiles", folder_of("qwen3.5"))
    assert "200 times as long" in dump["error"]


@pytest.mark.parametrize(
    ("case", "settings"),
    [
        ("smolvlm", {"do_image_splitting": False}),
        ("qwen3.5", {"size": {"shortest_edge": 64, "longest_edge": 900}}),
        ("gemma4-large", {"max_soft_tokens": 140}),
    ],
)
def test_the_processors_settings_can_be_changed(case, settings, folder_of, tokenmill):
    folder = folder_of(case)
    assert_rows_match(tokenmill, case, folder, folder, 1, "cpu", json.dumps(settings), **settings)


@pytest.mark.parametrize("kind", ["cpu", "int8"])
@pytest.mark.parametrize(
    ("case", "settings"),
    [("qwen3.5", '{"min_pixels": 24000, "max_pixels": 30000}'), ("gemma4-small", "{}")],
)
def test_rows_have_the_same_bits_in_any_company(case, settings, kind, folder_of, tokenmill):
    """Qwen's tiles here take several pieces, between which the other image has the cache."""
    folder = folder_of(case)
    together = our_rows(tokenmill, folder, 3, kind, settings)
    for file, rows in zip(FILES, together, strict=True):
        assert np.array_equal(our_rows(tokenmill, folder, 1, kind, settings, files=[file])[0], rows)


def test_a_folder_says_why_it_takes_no_images(folder_of, tokenmill, tmp_path):
    def assert_refused(folder, words, settings="{}"):
        with pytest.raises(RuntimeError, match=words):
            our_rows(tokenmill, folder, 1, "cpu", settings)

    assert_refused(TinyFamily("mistral").save(tmp_path / "text"), "no vision part")
    assert_refused(TinyFamily("qwen3-vl").save(tmp_path / "vl"), "qwen3_vl.* is not supported")
    folder = shutil.copytree(folder_of("smolvlm"), tmp_path / "smolvlm")
    assert_refused(folder, "cannot set .*crop", '{"crop": 1}')
    shutil.copy(tmp_path / "text/model.safetensors", folder)
    assert_refused(folder, "has no tensor .*vision_model")
    (folder / "preprocessor_config.json").unlink()
    assert_refused(folder, "has no preprocessor_config.json")


def write_smolvlm_mmproj(path, width=64, projector="idefics3", swapped=False, factor=1):
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_bool("clip.has_vision_encoder", True)
    writer.add_string("clip.projector_type", projector)
    sizes = {"embedding_length": 64, "feed_forward_length": 96, "block_count": 2, "patch_size": 4}
    sizes |= {"attention.head_count": 4, "image_size": 48, "preproc_image_size": 144}
    for key, size in (sizes | {"projector.scale_factor": 3, "projection_dim": width}).items():
        writer.add_uint32(f"clip.vision.{key}", size)
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_std([0.5] * 3)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, 2)
    for name, values in tiny("smolvlm").model.state_dict().items():
        if "vision_model" not in name and "connector" not in name:
            continue
        if swapped:
            name = name.replace("fc1", "fc2") if "fc1" in name else name.replace("fc2", "fc1")
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), values.numpy() * factor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.mark.parametrize("swapped", [False, True])
def test_a_model_finds_its_own_mmproj_among_others(swapped, folder_of, tokenmill, tmp_path):
    (tmp_path / "Q8_0").mkdir()
    model = TinyFamily("mistral").save_gguf(tmp_path / "Q8_0/Tiny-Chat-Q8_0.gguf")
    write_smolvlm_mmproj(tmp_path / "mmproj-Tiny-Chat-f16.gguf", swapped=swapped)
    write_smolvlm_mmproj(tmp_path / "mmproj-Tiny-Chat-BF16.gguf", width=32)
    for other in ["mmproj-Tiny-Chat-Q8_0", "mmproj-Tiny-Base-f16", "mmproj-F16"]:
        write_smolvlm_mmproj(tmp_path / f"{other}.gguf", factor=2)
    assert_rows_match(tokenmill, "smolvlm", folder_of("smolvlm"), model)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (None, "no mmproj file"),
        ({"width": 32}, "mmproj.gguf does not fit tiny.gguf: .* width 32"),
        ({"projector": "gemma4v"}, "mmproj.gguf does not fit tiny.gguf: .* gemma4"),
        ({"projector": "pixtral"}, "mmproj.gguf: .* the projector .*pixtral"),
    ],
)
def test_an_mmproj_for_another_model_is_refused(changes, words, tokenmill, tmp_path):
    model = TinyFamily("mistral").save_gguf(tmp_path / "tiny.gguf")
    if changes:
        write_smolvlm_mmproj(tmp_path / "mmproj.gguf", **changes)
    with pytest.raises(RuntimeError, match=words):
        our_rows(tokenmill, model)


@pytest.fixture(scope="module")
def converted(folder_of, tmp_path_factory):
    source = os.environ.get("LLAMA_CPP_SOURCE")
    if not source:
        pytest.skip("LLAMA_CPP_SOURCE is not set")
    root, lines = tmp_path_factory.mktemp("converted"), []
    for case in VISION_CASES:
        folder = shutil.copytree(folder_of(case), root / case)
        config = json.loads((folder / "config.json").read_text())
        if case == "gemma4-unified":  # The converter expects the published model's audio part.
            config["audio_config"] = {"audio_embed_dim": 8}
        if case == "smolvlm":
            config["text_config"]["architectures"] = ["VLlama3ForCausalLM"]
        (folder / "config.json").write_text(json.dumps(config))
        text = "--no-mtp" if case == "qwen3.5" else ""
        lines.append(f"{folder} --outtype f32 --outfile {folder}/tiny.gguf {text}\n")
        for kind in MMPROJ_BOUNDS:
            lines.append(f"{folder} --outtype {kind} --outfile {root}/{case}.{kind} --mmproj\n")
    command = [sys.executable, "-c", CONVERT]
    subprocess.run(command, cwd=source, input="".join(lines), text=True, check=True)
    return root


@pytest.mark.parametrize("kind", MMPROJ_BOUNDS)
@pytest.mark.parametrize("case", VISION_CASES)
def test_so_are_those_of_an_mmproj_from_llama_cpp(case, kind, converted, folder_of, tokenmill):
    shutil.copy(converted / f"{case}.{kind}", converted / case / "mmproj.gguf")
    # The files leave these out, so they would be the published models'.
    kept = VISION_CASES[case]["image_processor"]
    settings = json.dumps({key: kept[key] for key in kept.keys() & {"size", "max_soft_tokens"}})
    folder, model = folder_of(case), converted / case / "tiny.gguf"
    assert_rows_match(tokenmill, case, folder, model, 1, "cpu", settings, bound=MMPROJ_BOUNDS[kind])
    layouts = [dump_images(tokenmill, FILES[:1], "tiles", path)[0] for path in (folder, model)]
    assert layouts[0]["bidirectional"] == layouts[1]["bidirectional"]


@pytest.mark.slow
def test_smolvlm_with_its_real_weights(tokenmill):
    import io

    import torch
    from huggingface_hub import hf_hub_download
    from PIL import Image
    from sklearn.datasets import load_sample_images
    from transformers import AutoModelForImageTextToText

    names = ["config", "preprocessor_config", "processor_config", "tokenizer", "tokenizer_config"]
    for name in names:
        hf_hub_download(SMOLVLM, f"{name}.json")
    folder = Path(hf_hub_download(SMOLVLM, "model.safetensors")).parent
    file = saved(Image.fromarray(load_sample_images().images[0]), "JPEG")
    photo = Image.open(io.BytesIO(file))
    levels = their_inputs(folder, photo)["pixel_values"][0].permute(0, 2, 3, 1) * 127.5 + 127.5
    assert np.array_equal(
        dump_images(tokenmill, [file], "tiles", folder)[0]["pixels"], levels.round()
    )
    model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    settings = {"do_image_splitting": False}
    expected = their_rows(model, folder, photo, **settings)
    for kind, bound in [("cpu", 1e-4), ("int8", 0.1)]:
        (rows,) = our_rows(tokenmill, folder, 2, kind, json.dumps(settings), files=[file])
        error = np.linalg.norm(rows - expected) / np.linalg.norm(expected)
        print(f"{kind}: relative error {error:.2e}")
        assert error < bound
