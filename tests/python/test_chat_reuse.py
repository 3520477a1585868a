"""A chat's next turn reuses the last one on models with sliding windows or recurrent layers."""

import json
import random

import pytest

from serving import CHAT, serve, tiny_model, user

# As reasoning models' templates do, it opens the answer with tokens that the history leaves out.
OPENING = "Let me think.\n"
TEMPLATE = """\
{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content }}<|im_end|>
{% endfor %}<|im_start|>assistant
"""
WORDS = ["the", "mill", "turns", "and", "grain"]
FAMILIES = {
    "mistral": {"architectures": ["MistralForCausalLM"], "sliding_window": 256},
    "gemma3_text": {
        "architectures": ["Gemma3ForCausalLM"],
        "num_hidden_layers": 3,
        "layer_types": ["sliding_attention", "sliding_attention", "full_attention"],
        "sliding_window": 256,
        "head_dim": 64,
        "hidden_act": "gelu_pytorch_tanh",
    },
    "qwen3_5_text": {
        "architectures": ["Qwen3_5ForCausalLM"],
        "num_hidden_layers": 3,
        "layer_types": ["linear_attention", "linear_attention", "full_attention"],
        "head_dim": 64,
        "linear_conv_kernel_dim": 4,
        "linear_num_key_heads": 1,
        "linear_num_value_heads": 2,
        "linear_key_head_dim": 64,
        "linear_value_head_dim": 64,
    },
}


def serve_family(tokenmill, smollm, folder, family, *flags):
    tiny_model(folder, smollm, model_type=family, **FAMILIES[family])
    template = folder / "template.jinja"
    template.write_text(TEMPLATE + "{{ " + json.dumps(OPENING) + " }}")
    flags += ("--load-format", "dummy", "--threads", "1", "--chat-template", template)
    return serve(tokenmill, folder, *flags)


@pytest.fixture(scope="module", params=FAMILIES)
def family_server(request, tokenmill, smollm, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    with serve_family(tokenmill, smollm, folder, request.param) as running:
        yield running


def prose(seed, words):
    return " ".join(random.Random(seed).choices(WORDS, k=words))


def ask(server, messages, least_tokens=2000, **body):
    """The choices, and the share of the prompt that was computed."""
    settings = {"max_tokens": 40, "ignore_eos": True, "seed": 1, "logprobs": True}
    reply = server.post(CHAT, messages=messages, **settings | body)
    usage = reply["usage"]
    assert least_tokens <= usage["prompt_tokens"] < 2300
    cached = usage["prompt_tokens_details"]["cached_tokens"]
    return reply["choices"], 1 - cached / usage["prompt_tokens"]


# A long answer that the client drops has pushed the prompt's end out of every window.
@pytest.mark.parametrize("generated", [40, 400])
def test_the_second_turn_computes_under_15_percent(family_server, generated):
    chat = user(prose(generated, 2000))
    choices, share = ask(family_server, chat, max_tokens=generated, logprobs=False)
    assert share > 0.95

    answer = choices[0]["message"]["content"][-200:]
    chat += [{"role": "assistant", "content": answer}, *user(prose(0, 50))]
    choices, share = ask(family_server, chat)
    print(f"the second turn computed {share:.1%} of its prompt")
    assert share < 0.15
    assert ask(family_server, chat, cache_salt="nothing is cached") == (choices, 1)


# Here the answer is most of the chat. Stop strings, templates and users cut off answers' ends.
def test_the_second_turn_reuses_a_long_answer(family_server):
    # Whole words, so that the answer's text gives its tokens again.
    words = family_server.tokenize(prompt=" " + " ".join(WORDS))
    chat = user(prose(5, 400))
    settings = {"max_tokens": 1600, "seed": 1, "logit_bias": dict.fromkeys(words, 100)}
    reply = family_server.post(CHAT, messages=chat, **settings)
    answer = reply["choices"][0]["message"]["content"].split()
    assert len(answer) == 1600

    for dropped in (400, 100, 20, 0):
        content = " ".join([OPENING, *answer[: len(answer) - dropped]])
        turn = [*chat, {"role": "assistant", "content": content}, *user(prose(dropped, 50))]
        choices, share = ask(family_server, turn, least_tokens=2000 - dropped)
        print(f"without {dropped} tokens, the second turn computed {share:.1%} of its prompt")
        assert share < 0.15
    assert ask(family_server, turn, cache_salt="nothing is cached either") == (choices, 1)


def test_a_system_prompt_is_shared(family_server):
    system = {"role": "system", "content": prose(1, 2000)}
    shares = [ask(family_server, [system, *user(prose(seed, 60))])[1] for seed in (2, 3, 4)]
    assert shares[0] > 0.95
    assert shares[1] < 0.15
    assert shares[2] < 0.05


def test_a_window_model_runs_far_past_what_its_pool_holds(tokenmill, smollm, tmp_path):
    bytes_per_token = 2 * 64 * 2  # One head's key and value, in fp16.
    flags = ("--kv-cache-memory-bytes", 512 * bytes_per_token, "--max-num-batched-tokens", 128)
    with serve_family(tokenmill, smollm, tmp_path, "mistral", *flags) as server:
        chat = user(prose(6, 2000))
        ask(server, chat)
        assert ask(server, chat)[1] < 0.15
        assert server.metric("vllm:num_preemptions_total") == 0
