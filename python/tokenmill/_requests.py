"""Turns a prompt into a request of the HTTP API, and its reply into outputs."""

from dataclasses import dataclass

from ._client import Client, Json
from ._outputs import CompletionOutput, Logprob, RequestOutput
from ._params import SamplingParams, request_fields

# A position's log-probabilities by token id, likeliest first. The token that stands there is last
# unless it is among the likeliest.
Scores = dict[int, float]


def _token_id(name: str) -> int:
    return int(name.removeprefix("token_id:"))


def _scores(logprobs: Json) -> list[Scores]:
    if "content" in logprobs:
        return [
            {_token_id(each["token"]): each["logprob"] for each in [*entry["top_logprobs"], entry]}
            for entry in logprobs["content"]
        ]
    return [
        {_token_id(name): logprob for name, logprob in (entry or {}).items()}
        for entry in logprobs["top_logprobs"]
    ]


def _logprobs(
    client: Client, tokens: list[int], positions: list[Scores], count: int
) -> list[dict[int, Logprob]]:
    spellings = client.spellings(token for scores in positions for token in scores)
    return [
        {
            token: Logprob(
                logprob=logprob,
                rank=rank if rank <= count else None,
                decoded_token=spellings[token],
            )
            for rank, (token, logprob) in enumerate(scores.items(), 1)
            if rank <= count or token == chosen
        }
        for chosen, scores in zip(tokens, positions, strict=True)
    ]


@dataclass
class Request:
    id: str
    content: Json
    """The fields that hold the prompt or the conversation."""
    text: str | None
    tokens: list[int]
    params: SamplingParams | None

    def body(self, context: int) -> Json:
        body = self.content | {"return_token_ids": True, "return_tokens_as_token_ids": True}
        room = context - len(self.tokens)
        if room < 1:
            raise ValueError(
                f"This model's maximum context length is {context} tokens, and a prompt of "
                f"{len(self.tokens)} leaves no room for an output."
            )
        chat = "messages" in self.content
        if chat:  # So that its template is not rendered again.
            body["prompt_token_ids"] = self.tokens
        if self.params is None:
            return body
        if chat and self.params.prompt_logprobs is not None:
            raise ValueError("only generate() takes prompt_logprobs")
        limit = room if self.params.max_tokens is None else min(self.params.max_tokens, room)
        return body | request_fields(self.params, chat) | {"max_tokens": limit}

    def read(self, client: Client, reply: Json, finished: bool = True) -> RequestOutput:
        """From a whole reply or one chunk of a stream."""
        result = RequestOutput(
            request_id=self.id,
            prompt=self.text,
            prompt_token_ids=self.tokens,
            outputs=[self._read_choice(client, choice) for choice in reply["choices"]],
            finished=finished,
            num_cached_tokens=reply["usage"]["prompt_tokens_details"]["cached_tokens"],
        )
        if self.params is not None and self.params.prompt_logprobs is not None:
            scores = _scores(reply["choices"][0]["logprobs"])[1 : len(self.tokens)]
            scored = _logprobs(client, self.tokens[1:], scores, self.params.prompt_logprobs)
            result.prompt_logprobs = [None, *scored]
            [echo] = client.detokenize([self.tokens])
            for output in result.outputs:
                output.text = output.text.removeprefix(echo)
        return result

    def _read_choice(self, client: Client, choice: Json) -> CompletionOutput:
        message = choice.get("message") or choice.get("delta") or {}
        output = CompletionOutput(
            index=choice["index"],
            text=choice.get("text") or message.get("content") or "",
            token_ids=choice.get("token_ids") or [],
            finish_reason=choice["finish_reason"],
            stop_reason=choice.get("stop_reason"),
            reasoning=message.get("reasoning_content"),
            tool_calls=message.get("tool_calls") or [],
        )
        if self.params is not None and self.params.logprobs is not None:
            scores = _scores(choice["logprobs"]) if choice.get("logprobs") else []
            if self.params.prompt_logprobs is not None:
                del scores[: len(self.tokens)]
            output.logprobs = _logprobs(client, output.token_ids, scores, self.params.logprobs)
            output.cumulative_logprob = sum(
                position[token] for token, position in zip(output.token_ids, scores, strict=True)
            )
        return output
