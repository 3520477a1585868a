"""A loaded model."""

import base64
import itertools
import json
import os
import random
from array import array
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import Any, TypedDict

from . import _native
from ._client import Client, Json, parts
from ._media import Recording, is_recording, recording_url, with_image_urls
from ._outputs import (
    EmbeddingOutput,
    EmbeddingRequestOutput,
    RequestOutput,
    ScoringOutput,
    ScoringRequestOutput,
    TranscriptionOutput,
    TranscriptionSegment,
)
from ._params import PoolingParams, SamplingParams
from ._requests import Request


class TextPrompt(TypedDict):
    prompt: str


class TokensPrompt(TypedDict):
    prompt_token_ids: Sequence[int]


Prompt = str | TextPrompt | TokensPrompt
Message = Mapping[str, Any]
EachParams = SamplingParams | Sequence[SamplingParams] | None

COMPLETIONS = "/v1/completions"
CHAT = "/v1/chat/completions"


def _flags(settings: Mapping[str, object]) -> list[str]:
    flags = []
    for name, given in settings.items():
        for value in given if isinstance(given, list | tuple) else [given]:
            if value is not None:
                text = json.dumps(value) if isinstance(value, bool | dict) else str(value)
                flags.append(f"--{name}={text}")
    return flags


def _prompt_content(prompt: object) -> Json:
    if isinstance(prompt, str):
        return {"prompt": prompt}
    if isinstance(prompt, Mapping) and prompt.keys() == {"prompt_token_ids"}:
        return {"prompt": [int(token) for token in prompt["prompt_token_ids"]]}
    if isinstance(prompt, Mapping) and prompt.keys() == {"prompt"}:
        return {"prompt": str(prompt["prompt"])}
    raise TypeError('a prompt must be a string, {"prompt": ...} or {"prompt_token_ids": [...]}')


def _pooling_fields(params: PoolingParams | None, truncate_prompt_tokens: int | None) -> Json:
    if not isinstance(params, PoolingParams | None):
        raise TypeError("pooling_params must be tokenmill.PoolingParams")
    fields = dict(vars(params or PoolingParams()))
    if truncate_prompt_tokens is not None:
        fields["truncate_prompt_tokens"] = truncate_prompt_tokens
    return fields


class LLM:
    """A model that is ready for requests, and is freed with this object.

    Any thread may use it, and all running requests share its steps. Waiting releases the GIL, and
    Ctrl-C cancels the call that it interrupts. A wrong argument raises ValueError, and any other
    failure RuntimeError.
    """

    def __init__(
        self, model: str | os.PathLike[str], *, seed: int | None = None, **settings: object
    ) -> None:
        """Loads a Hugging Face id, a model folder or a GGUF file.

        `settings` are the command line's model and engine flags, as in `quantization="int8"`,
        `max_model_len=4096` or `threads=4`. `seed` seeds, in turn, the requests that have none.
        """
        self._client = Client(_native.load(os.fspath(model), _flags(settings)))
        self._context: int = self._client.post_all("/tokenize", [{"prompt": ""}])[0][
            "max_model_len"
        ]
        self._ids = itertools.count()
        self._seeds = random.Random(seed)

    def generate(
        self,
        prompts: Prompt | Iterable[Prompt],
        sampling_params: EachParams = None,
        *,
        use_tqdm: bool = True,
    ) -> list[RequestOutput]:
        """Continues each prompt, and returns the results in the same order.

        `sampling_params` is one for all or one for each; without it the model's defaults apply.
        Progress is shown on a terminal if tqdm is installed.
        """
        each = [prompts] if isinstance(prompts, str | Mapping) else prompts
        requests = self._prepare([_prompt_content(prompt) for prompt in each], sampling_params)
        return self._run(COMPLETIONS, requests, use_tqdm)

    def chat(
        self,
        messages: Sequence[Message] | Sequence[Sequence[Message]],
        sampling_params: EachParams = None,
        *,
        use_tqdm: bool = True,
        tools: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: str | Mapping[str, Any] | None = None,
        add_generation_prompt: bool | None = None,
        continue_final_message: bool | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
    ) -> list[RequestOutput]:
        """The assistant's next turn in one conversation, or in each of a list of them.

        Messages and tools have OpenAI's form, and an image is a data URL or a PIL image. The rest
        is as in `generate`.
        """
        shared = {
            "tools": tools,
            "tool_choice": tool_choice,
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": continue_final_message,
            "chat_template_kwargs": chat_template_kwargs,
        }
        one = len(messages) > 0 and isinstance(messages[0], str | Mapping)
        contents: list[Json] = [
            {"messages": with_image_urls(each), **shared}
            for each in ([messages] if one else messages)
        ]
        return self._run(CHAT, self._prepare(contents, sampling_params), use_tqdm)

    def stream(
        self, prompt: Prompt, sampling_params: SamplingParams | None = None
    ) -> Generator[RequestOutput, None, None]:
        """Like `generate` for one prompt, but yields what is new. Closing it cancels the work."""
        return self._stream(COMPLETIONS, _prompt_content(prompt), sampling_params)

    def stream_chat(
        self,
        messages: Sequence[Message],
        sampling_params: SamplingParams | None = None,
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: str | Mapping[str, Any] | None = None,
        add_generation_prompt: bool | None = None,
        continue_final_message: bool | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
    ) -> Generator[RequestOutput, None, None]:
        """Like `chat` for one conversation, but yields as `stream` does."""
        content = {
            "messages": with_image_urls(messages),
            "tools": tools,
            "tool_choice": tool_choice,
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": continue_final_message,
            "chat_template_kwargs": chat_template_kwargs,
        }
        return self._stream(CHAT, content, sampling_params)

    def embed(
        self,
        prompts: Prompt | Iterable[Prompt],
        *,
        prompt_name: str | None = None,
        pooling_params: PoolingParams | None = None,
        truncate_prompt_tokens: int | None = None,
        use_tqdm: bool = True,
    ) -> list[EmbeddingRequestOutput]:
        """An embedding of each prompt, in the same order.

        `prompt_name` is "query", "document" or another of the model's prompts. Token ids are read
        as they are.
        """
        shared = _pooling_fields(pooling_params, truncate_prompt_tokens)
        shared |= {"prompt_name": prompt_name, "encoding_format": "base64"}
        each = [prompts] if isinstance(prompts, str | Mapping) else prompts
        inputs = [_prompt_content(prompt)["prompt"] for prompt in each]
        bodies = (
            shared | {"input": given, "add_special_tokens": isinstance(given, str)}
            for given in inputs
        )
        return [
            EmbeddingRequestOutput(
                request_id=str(next(self._ids)),
                outputs=EmbeddingOutput(
                    embedding=array("f", base64.b64decode(reply["data"][0]["embedding"])).tolist()
                ),
                num_prompt_tokens=reply["usage"]["prompt_tokens"],
            )
            for reply in self._client.post_all("/v1/embeddings", bodies, use_tqdm)
        ]

    def score(
        self,
        queries: str | Iterable[str],
        documents: str | Iterable[str],
        /,
        *,
        instruction: str | None = None,
        pooling_params: PoolingParams | None = None,
        truncate_prompt_tokens: int | None = None,
        use_tqdm: bool = True,
    ) -> list[ScoringRequestOutput]:
        """Each document's relevance to one query, or to the query at its own index.

        An embedding model scores by the cosine.
        """
        texts = [documents] if isinstance(documents, str) else list(documents)
        asked = [queries] if isinstance(queries, str) else list(queries)
        if len(asked) == 1:
            asked *= len(texts)
        if len(asked) != len(texts):
            raise ValueError(f"there are {len(asked)} queries but {len(texts)} documents")
        shared = _pooling_fields(pooling_params, truncate_prompt_tokens)
        shared |= {"instruction": instruction, "return_documents": False}
        bodies = (
            shared | {"query": query, "documents": [text]}
            for query, text in zip(asked, texts, strict=True)
        )
        return [
            ScoringRequestOutput(
                request_id=str(next(self._ids)),
                outputs=ScoringOutput(score=reply["results"][0]["relevance_score"]),
                num_prompt_tokens=reply["usage"]["prompt_tokens"],
            )
            for reply in self._client.post_all("/v1/rerank", bodies, use_tqdm)
        ]

    def transcribe(
        self,
        recordings: Recording | Iterable[Recording],
        *,
        language: str | None = None,
        prompt: str | None = None,
        temperature: float | None = None,
        translate: bool = False,
        use_tqdm: bool = True,
    ) -> list[TranscriptionOutput]:
        """What is said in each recording, or with `translate` its meaning in English.

        A recording is a file's path or bytes, or `(samples, rate)` with mono samples from -1 to 1.
        `language` is a code such as "de"; without one it is detected.
        """
        given: Any = recordings
        shared = {"language": language, "prompt": prompt, "temperature": temperature}
        shared |= {"response_format": "verbose_json"}
        bodies = (
            shared | {"file": recording_url(each), "seed": self._seeds.getrandbits(63)}
            for each in ([given] if is_recording(given) else given)
        )
        route = "/v1/audio/translations" if translate else "/v1/audio/transcriptions"
        return [
            TranscriptionOutput(
                request_id=str(next(self._ids)),
                text=reply["text"],
                language=reply["language"],
                duration=reply["duration"],
                segments=[
                    TranscriptionSegment(start=each["start"], end=each["end"], text=each["text"])
                    for each in reply["segments"]
                ],
            )
            for reply in self._client.post_all(route, bodies, use_tqdm)
        ]

    def tokenize(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        """The tokens that `generate` would read for this text."""
        body = {"prompt": text, "add_special_tokens": add_special_tokens}
        tokens: list[int] = self._client.post_all("/tokenize", [body])[0]["tokens"]
        return tokens

    def detokenize(self, tokens: Sequence[int]) -> str:
        """The text of these tokens, special ones included."""
        return self._client.detokenize([tokens])[0]

    def _prepare(self, contents: list[Json], given: EachParams) -> list[Request]:
        """Tokenizes all prompts first, so that a bad one costs no generation."""
        each = given if isinstance(given, Sequence) else [given] * len(contents)
        if len(each) != len(contents):
            raise ValueError(f"there are {len(contents)} prompts but {len(each)} sampling_params")
        if not all(isinstance(params, SamplingParams | None) for params in each):
            raise TypeError("sampling_params must be tokenmill.SamplingParams")
        requests = []
        for content, params in zip(contents, each, strict=True):
            prompt = content.get("prompt")
            text, tokens = (None, prompt) if isinstance(prompt, list) else (prompt, [])
            requests.append(Request(str(next(self._ids)), content, text, tokens, params))

        texts = [each for each in requests if not isinstance(each.content.get("prompt"), list)]
        replies = self._client.post_all("/tokenize", (request.content for request in texts))
        for request, reply in zip(texts, replies, strict=True):
            request.tokens = reply["tokens"]
        chats = [request for request in texts if request.text is None]
        rendered = self._client.detokenize(request.tokens for request in chats)
        for request, text in zip(chats, rendered, strict=True):
            request.text = text
        return requests

    def _body(self, request: Request) -> Json:
        body = request.body(self._context)
        if body.get("seed") is None:
            body["seed"] = self._seeds.getrandbits(63)
        return body

    def _run(self, route: str, requests: list[Request], progress: bool) -> list[RequestOutput]:
        replies = self._client.post_all(route, [self._body(each) for each in requests], progress)
        return [
            request.read(self._client, reply)
            for request, reply in zip(requests, replies, strict=True)
        ]

    def _stream(
        self, route: str, content: Json, params: SamplingParams | None
    ) -> Generator[RequestOutput, None, None]:
        [request] = self._prepare([content], params)
        if params is not None and params.prompt_logprobs is not None:
            raise ValueError("only generate() takes prompt_logprobs")
        body = self._body(request)
        body |= {"stream": True, "stream_options": {"continuous_usage_stats": True}}
        unfinished = body.get("n", 1)
        with self._client.running(route, [body]) as [reply]:
            for chunk in parts(reply):
                unfinished -= sum(each["finish_reason"] is not None for each in chunk["choices"])
                yield request.read(self._client, chunk, finished=unfinished == 0)
