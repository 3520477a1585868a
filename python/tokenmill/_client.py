"""The HTTP API of a loaded model, without a socket."""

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

    def post_all(self, route: str, bodies: Iterable[Json]) -> list[Json]:
        with self.running(route, bodies) as replies:
            return [next(parts(reply)) for reply in replies]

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
