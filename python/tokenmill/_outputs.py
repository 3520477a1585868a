"""What a request gives back."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(kw_only=True)
class Logprob:
    """A token's log-probability under the model, before penalties and temperature."""

    logprob: float
    rank: int | None
    """1 for the likeliest token; None if it is not among as many as were asked for."""
    decoded_token: str


@dataclass(kw_only=True)
class CompletionOutput:
    """One of a request's `n` outputs. In a stream, what it gained since the last time."""

    index: int
    text: str
    token_ids: list[int]
    finish_reason: str | None
    """`stop`, `length` or `tool_calls`; None until a stream's output ends."""
    stop_reason: str | int | None = None
    """The one of `stop` or `stop_token_ids` that ended the output."""
    logprobs: list[dict[int, Logprob]] | None = None
    """For each token, itself and the likeliest ones, by id."""
    cumulative_logprob: float | None = None
    """The sum over `token_ids`."""
    reasoning: str | None = None
    """What a reasoning model thought before a chat's `text`."""
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    """In OpenAI's form, which `LLM.chat` takes back in an assistant's message."""

    def finished(self) -> bool:
        return self.finish_reason is not None


@dataclass(kw_only=True)
class RequestOutput:
    """The outputs for one prompt or conversation."""

    request_id: str
    prompt: str | None
    """A conversation as its template wrote it; None if the prompt was given as tokens."""
    prompt_token_ids: list[int]
    outputs: list[CompletionOutput]
    finished: bool
    prompt_logprobs: list[dict[int, Logprob] | None] | None = None
    """The first token has none."""
    num_cached_tokens: int = 0
    """Prompt tokens that the prefix cache supplied."""


@dataclass(kw_only=True)
class EmbeddingOutput:
    embedding: list[float]


@dataclass(kw_only=True)
class EmbeddingRequestOutput:
    """The embedding of one prompt."""

    request_id: str
    outputs: EmbeddingOutput
    num_prompt_tokens: int


@dataclass(kw_only=True)
class ScoringOutput:
    score: float


@dataclass(kw_only=True)
class ScoringRequestOutput:
    """The relevance of one document to its query."""

    request_id: str
    outputs: ScoringOutput
    num_prompt_tokens: int


@dataclass(kw_only=True)
class TranscriptionSegment:
    """A stretch of speech. Times are in seconds."""

    start: float
    end: float
    text: str


@dataclass(kw_only=True)
class TranscriptionOutput:
    """What is said in one recording."""

    request_id: str
    text: str
    language: str
    """Its name in English, in lower case."""
    duration: float
    segments: list[TranscriptionSegment]
