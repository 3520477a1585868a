"""The HTTP API of a loaded model, without a socket."""

import importlib
import importlib.util
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from . import _native

Json = dict[str, Any]


def _plain(value: object) -> object:
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's arrays and numbers.
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence) and not isinstance(value, bytes):
        return list(value)
    raise TypeError(f"a request cannot hold a value of type {type(value).__name__}")


def parts(reply: _native.Reply) -> Iterator[Json]:
    while (text := reply.next()) is not None:
        yield json.loads(text)


def _with_progress(replies: list[_native.Reply]) -> Iterable[_native.Reply]:
    if len(replies) < 2 or importlib.util.find_spec("tqdm") is None:
        return replies
    tqdm = importlib.import_module("tqdm.auto").tqdm
    shown: Iterable[_native.Reply] = tqdm(replies, unit="prompt", disable=None, leave=False)
    return shown


class Client:
    def __init__(self, model: _native.Model) -> None:
        self._model = model
        self._spellings: dict[int, str] = {}

    @contextmanager
    def running(self, route: str, bodies: Iterable[Json]) -> Iterator[list[_native.Reply]]:
        """Starts the requests, and cancels what is left of them at the end.

        Dropping them would not do: an exception's traceback keeps them alive.
        """
        replies = []
        try:
            for body in bodies:
                text = json.dumps(body, allow_nan=False, default=_plain)
                replies.append(self._model.post(route, text))
            yield replies
        finally:
            for reply in replies:
                reply.cancel()

    def post_all(self, route: str, bodies: Iterable[Json], progress: bool = False) -> list[Json]:
        answers: list[Json] = []
        with self.running(route, bodies) as replies:
            try:
                for reply in _with_progress(replies) if progress else replies:
                    answers.append(next(parts(reply)))
            except ValueError as error:
                if len(replies) > 1:
                    error.add_note(f"The input at index {len(answers)} was refused.")
                raise
        return answers

    def detokenize(self, lists: Iterable[Sequence[int]]) -> list[str]:
        replies = self.post_all("/detokenize", ({"tokens": tokens} for tokens in lists))
        return [reply["prompt"] for reply in replies]

    def spellings(self, tokens: Iterable[int]) -> Mapping[int, str]:
        """The text of at least these tokens."""
        missing = {token for token in tokens if token not in self._spellings}
        self._spellings.update(
            zip(missing, self.detokenize([token] for token in missing), strict=True)
        )
        return self._spellings
