"""What the user is told."""

import sys


class DistillError(Exception):
    """A failure that the user can put right, so it is shown without a traceback."""


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
