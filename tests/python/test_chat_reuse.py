"""A chat's next turn reuses the last one on models with sliding windows or recurrent layers."""

import random

import pytest

from serving import CHAT, serve, tiny_model, user

# As reasoning models' templates do, it opens the answer with tokens that the history leaves out.
TEMPLATE = """\
{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content }}<|im_end|>
{% endfor %}<|im_start|>assistant
Let me think.
"""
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


@pytest.fixture(scope="module", params=FAMILIES)
def family_server(request, tokenmill, smollm, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    tiny_model(folder, smollm, model_type=request.param, **FAMILIES[request.param])
    template = folder / "template.jinja"
    template.write_text(TEMPLATE)
    flags = ("--load-format", "dummy", "--threads", "1", "--chat-template", template)
    with serve(tokenmill, folder, *flags) as running:
        yield running


def prose(seed, words):
    return " ".join(random.Random(seed).choices(["the", "mill", "turns", "and", "grain"], k=words))


def ask(server, messages, **body):
    """The choices, and the share of the prompt that was computed."""
    settings = {"max_tokens": 40, "ignore_eos": True, "seed": 1, "logprobs": True}
    reply = server.post(CHAT, messages=messages, **settings | body)
    usage = reply["usage"]
    assert 2000 <= usage["prompt_tokens"] < 2300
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


def test_a_system_prompt_is_shared(family_server):
    system = {"role": "system", "content": prose(1, 2000)}
    shares = [ask(family_server, [system, *user(prose(seed, 60))])[1] for seed in (2, 3, 4)]
    assert shares[0] > 0.95
    assert shares[1] < 0.15
    assert shares[2] < 0.05
