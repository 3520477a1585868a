"""Checks what it can before PyTorch's slow import, then runs the job."""

import importlib.util
import signal
from collections.abc import Sequence

from .console import DistillError, say
from .options import Options, parse
from .prompts import passages, read_prompts, read_text
from .run import open_run

EXTRA = ("torch", "transformers", "safetensors", "jinja2")


def distill(options: Options) -> None:
    if missing := [name for name in EXTRA if importlib.util.find_spec(name) is None]:
        raise DistillError(
            f"distill needs {', '.join(missing)}: install the package with its training extra, "
            "tokenmill[train]"
        )
    prompts = read_prompts(options.prompts) if options.prompts else None
    text = read_text(options.text) if options.text else None
    if text and not options.student:
        prompts, text = passages(text), None
    with open_run(options, prompts or text) as run:
        from .job import run_job

        run_job(run, prompts, text)


def main(arguments: Sequence[str]) -> int:
    options = parse(arguments)
    # A scheduler that takes the machine back sends SIGTERM.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        distill(options)
    except (DistillError, OSError) as error:
        say(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        say("Stopped. The same command resumes.")
        return 130
    finally:
        signal.signal(signal.SIGTERM, before)
    return 0
