"""What a request may ask for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(kw_only=True)
class StructuredOutputsParams:
    """A form that the output must have. Give one field."""

    json: str | Mapping[str, Any] | None = None
    """A JSON schema, such as Pydantic's `model_json_schema()`."""
    regex: str | None = None
    choice: Sequence[str] | None = None
    grammar: str | None = None
    json_object: bool | None = None


@dataclass(kw_only=True)
class SamplingParams:
    """The fields and defaults are vLLM's. They are checked when a request uses them."""

    n: int = 1
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    logit_bias: Mapping[int, float] | None = None
    seed: int | None = None
    max_tokens: int | None = 16
    """An output also ends with the context, which is the only limit if this is None."""
    min_tokens: int = 0
    ignore_eos: bool = False
    stop: str | Sequence[str] | None = None
    stop_token_ids: Sequence[int] | None = None
    include_stop_str_in_output: bool = False
    skip_special_tokens: bool = True
    logprobs: int | None = None
    """Report each output token's log-probability, with this many of the likeliest tokens."""
    prompt_logprobs: int | None = None
    """The same for the prompt. Only `LLM.generate` takes it."""
    structured_outputs: StructuredOutputsParams | None = None
    adapter: str | None = None
    """A name from `LLM(..., lora_modules=["NAME=PATH"])`. vLLM takes a `lora_request` instead."""


@dataclass(kw_only=True)
class PoolingParams:
    """For `LLM.embed` and `LLM.score`. What is left as None follows the model's files."""

    dimensions: int | None = None
    """Keeps only an embedding's first so many values."""
    normalize: bool | None = None
    """Whether an embedding is scaled to length 1."""
    use_activation: bool | None = None
    """False gives a reranker's logit."""
    truncate_prompt_tokens: int | None = None
    """Cuts an input to so many tokens, or with -1 to what fits. Otherwise a long one is refused."""
    truncation_side: str | None = None
    """The end that is cut off: "right", or "left"."""


def request_fields(params: SamplingParams, chat: bool) -> dict[str, Any]:
    """The parameters as the HTTP API spells them."""
    fields = dict(vars(params))
    if params.structured_outputs is not None:
        given = vars(params.structured_outputs).items()
        fields["structured_outputs"] = {name: value for name, value in given if value is not None}
    del fields["prompt_logprobs"]
    fields["model"] = fields.pop("adapter")
    if chat:
        fields |= {"logprobs": params.logprobs is not None, "top_logprobs": params.logprobs}
    elif params.prompt_logprobs is not None:
        fields |= {"echo": True, "logprobs": max(params.prompt_logprobs, params.logprobs or 0)}
    return fields
