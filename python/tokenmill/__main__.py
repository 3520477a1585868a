"""The `tokenmill` command: becomes the program that the package carries, except to train."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from . import _native


def main() -> NoReturn:
    if sys.argv[1:2] == ["distill"]:
        from .distill.command import main as distill

        sys.exit(distill(sys.argv[2:]))
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = Path(_native.__file__).parent / "bin" / "tokenmill"
    os.execv(program, [str(program), *sys.argv[1:]])


if __name__ == "__main__":
    main()
