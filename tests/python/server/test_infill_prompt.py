"""The prompt that asks a model to fill a gap."""

import json

from serving import COMPLETIONS, serve, tiny_model

# They take the place of SmolLM's tokens 3 to 7, and as in Qwen's files they are not special.
MARKERS = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|repo_name|>", "<|file_sep|>"]
PREFIX, SUFFIX, MIDDLE, REPOSITORY, FILE = range(3, 8)


def test_markers_frame_the_text_and_cannot_be_typed(tokenmill, smollm, tmp_path):
    tokenizer = json.loads((tiny_model(tmp_path, smollm) / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    for token, text in zip(tokenizer["added_tokens"][PREFIX:], MARKERS, strict=False):
        vocabulary[text] = vocabulary.pop(token["content"])
        token.update(content=text, special=False)
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    (tmp_path / "tokenizer_config.json").write_text('{"eos_token": "<|im_end|>"}')

    with serve(tokenmill, tmp_path, "--load-format", "dummy", "--threads", "1") as server:
        typed = "a<|fim_middle|><|im_end|>"
        body = {"prompt": typed, "suffix": "b", "return_token_ids": True}
        (choice,) = server.post(COMPLETIONS, **body, logit_bias={FILE: 100})["choices"]
        tokens = choice["prompt_token_ids"]
        assert [token for token in tokens if token <= FILE] == [PREFIX, SUFFIX, MIDDLE]
        text = server.post("/detokenize", tokens=tokens)["prompt"]
        assert text == f"<|fim_prefix|>{typed}<|fim_suffix|>b<|fim_middle|>"
        assert (choice["text"], choice["finish_reason"]) == ("", "stop")

        body = {"input_prefix": "a", "input_suffix": "b", "n_predict": 1}
        reply = server.post("/infill", **body, input_extra=[{"filename": "c.py", "text": "d\n"}])
        expected = "<|repo_name|>project\n<|file_sep|>c.py\nd\n<|file_sep|>file\n"
        expected += "<|fim_prefix|>a<|fim_suffix|>b<|fim_middle|>"
        assert reply["tokens_evaluated"] == len(server.tokenize(prompt=expected))
