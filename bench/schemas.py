"""How many real JSON schemas are accepted, and whether what their masks allow is valid.

    python bench/schemas.py DATA [--count N] [--seed S] [--walks W] [--walker PROGRAM] [--verbose]

DATA is the `data` folder of https://github.com/guidance-ai/jsonschemabench. Each schema of a random
sample is compiled with `strict` and without, and `jsonschema` judges random walks through the masks
of those that `strict` accepts. It needs `jsonschema[format-nongpl]` to check every format. The exit
status is 1 if an output is invalid, or a walk cannot go on.
"""

import argparse
import json
import random
import re
import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any
from unittest import mock

import jsonschema  # type: ignore[import-untyped]
import referencing

WALKER = Path(__file__).parents[1] / "build/release/bin/walk_schemas"
FORMATS = jsonschema.Draft202012Validator.FORMAT_CHECKER
SPACES = r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"
PYTHON_SEARCH = re.search
JUDGING_SECONDS = 3
# How `jsonschema` fails on a schema, as on one with \p{L} or with an object for its `id`.
UNREADABLE = (
    re.error,
    AttributeError,
    RecursionError,
    TimeoutError,
    referencing.exceptions.Unresolvable,
)


def walk(walker: Path, schemas: list[Any], walks: int, seed: int) -> list[dict[str, Any]]:
    lines = "".join(json.dumps(schema, separators=(",", ":")) + "\n" for schema in schemas)
    command = [str(walker), str(walks), str(seed)]
    output = subprocess.run(command, input=lines.encode(), stdout=subprocess.PIPE, check=True)
    return [json.loads(line) for line in output.stdout.splitlines()]


def ecmascript_search(pattern: str, text: str) -> re.Match[str] | None:
    """JSON Schema's patterns are ECMAScript's, whose classes, `.` and `$` differ from Python's."""
    outside = {
        "$": r"\Z",
        ".": r"[^\n\r\u2028\u2029]",
        r"\s": f"[{SPACES}]",
        r"\S": f"[^{SPACES}]",
    }

    def translate(found: re.Match[str]) -> str:
        part = found[0]
        if part.startswith("["):
            return re.sub(r"\\.", lambda each: SPACES if each[0] == r"\s" else each[0], part)
        return outside.get(part, part)

    return PYTHON_SEARCH(re.sub(r"\\.|\[(\\.|[^]])*]|[$.]", translate, pattern), text, re.ASCII)


def decimal_multiple(validator: Any, divisor: float, value: Any, _: Any) -> Iterator[Exception]:
    """`jsonschema` divides doubles, by which 0.07 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(divisor)):
        yield jsonschema.ValidationError(f"{value} is not a multiple of {divisor}")


def complaint(schema: Any, text: str, *, by_the_letter: bool) -> str | None:
    """With `by_the_letter`, patterns and `multipleOf` are read as the specification has them."""
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    with (
        mock.patch.dict(kind.VALIDATORS, {"multipleOf": decimal_multiple} if by_the_letter else {}),
        mock.patch.object(re, "search", ecmascript_search if by_the_letter else PYTHON_SEARCH),
    ):
        # With a registry of its own, it fetches no reference.
        validator = kind(schema, format_checker=FORMATS, registry=referencing.Registry())
        error = next(validator.iter_errors(json.loads(text)), None)
    return None if error is None else f"{error.validator} at {error.json_path}: {error.message}"


def give_up(*_: object) -> None:
    raise TimeoutError("a pattern backtracks without end")


def judge(schema: Any, text: str) -> tuple[str, str]:
    """A verdict, and its reason."""
    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, JUDGING_SECONDS)
    try:
        reason = complaint(schema, text, by_the_letter=False)
        if reason is None:
            return "valid", ""
        if (exact := complaint(schema, text, by_the_letter=True)) is not None:
            return "invalid", exact
        return "valid with ECMAScript's patterns and decimal division", reason
    except UNREADABLE as error:
        return "beyond jsonschema", str(error)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--walks", type=int, default=5)
    parser.add_argument("--walker", type=Path, default=WALKER)
    parser.add_argument("--verbose", action="store_true", help="list refusals and complaints")
    options = parser.parse_args()

    files = sorted(options.data.glob("*/*.json"))
    if not files:
        parser.error(f"{options.data} has no folders of schemas")
    files = random.Random(options.seed).sample(files, min(options.count, len(files)))
    schemas = [json.loads(path.read_bytes()) for path in files]
    results = walk(options.walker, schemas, options.walks, options.seed)

    sets: dict[str, Counter[str]] = {"All": Counter()}
    verdicts: Counter[str] = Counter()
    unenforced: Counter[str] = Counter()
    for path, schema, result in zip(files, schemas, results, strict=True):
        accepted = [mode for mode in result if "refusal" not in result[mode]]
        for name in ("All", path.parent.name):
            sets.setdefault(name, Counter()).update(["schemas", *accepted])
        unenforced.update(result["lenient"].get("unenforced", []))
        notes = [(f"refused, {mode}", result[mode]["refusal"]) for mode in result.keys() - accepted]
        walked = [judge(schema, text) for text in result["strict"].get("outputs", [])]
        if "strict" in accepted:
            ended = len(walked) + len(result["strict"]["faults"])
            walked += [("did not end", "")] * (options.walks - ended)
        walked += [("stuck", fault) for mode in accepted for fault in result[mode]["faults"]]
        verdicts.update(verdict for verdict, _ in walked)
        for verdict, reason in dict(notes + walked).items():
            if verdict in ("invalid", "stuck") or (options.verbose and verdict != "valid"):
                print(f"{path.parent.name}/{path.name}: {verdict}: {reason[:300]!r}")

    print("| Set | Schemas | With `strict` | Without |\n|---|---|---|---|")
    for name, counts in sorted(sets.items()):
        total = counts["schemas"]
        shares = " | ".join(f"{counts[mode] / total:.1%}" for mode in ("strict", "lenient"))
        print(f"| {name} | {total} | {shares} |")
    print("Walks:", dict(verdicts.most_common()))
    print("Unenforced without strict:", dict(unenforced.most_common()))
    print("Formats checked:", ", ".join(sorted(FORMATS.checkers)))
    return 1 if verdicts["invalid"] or verdicts["stuck"] else 0


if __name__ == "__main__":
    sys.exit(main())
