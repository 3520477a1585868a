"""Writes src/formats/code_books.h from the data of the `gguf` package."""

from importlib.metadata import distribution
from pathlib import Path
from textwrap import indent, wrap

import numpy as np
from gguf import quants

BOOKS = {
    "kIq1Book": quants.IQ1_S,
    "kIq2XxsBook": quants.IQ2_XXS,
    "kIq2XsBook": quants.IQ2_XS,
    "kIq2SBook": quants.IQ2_S,
    "kIq3XxsBook": quants.IQ3_XXS,
    "kIq3SBook": quants.IQ3_S,
}
HEAD = """\
#pragma once

// Written by scripts/make_code_books.py. code_book() in quant_block.h describes an entry.
//
// The code books are part of the GGUF format. They come from the `gguf` package of llama.cpp:
//
{licence}

#include <array>
#include <cstdint>

namespace tokenmill {{

// clang-format off
"""


def entries(name: str) -> list[str]:
    kind = BOOKS[name]
    kind.init_grid()  # type: ignore[no-untyped-call]
    assert kind.grid is not None
    codes = np.searchsorted(kind.grid_map, kind.grid.reshape(kind.grid_shape))
    shifts = np.array([0, 8, 16, 24, 4, 12, 20, 28])[: codes.shape[1]]
    return [f"{word:#010x}," for word in (codes << shifts).sum(axis=1)]


def header() -> str:
    licence = distribution("gguf").read_text("licenses/LICENSE")
    assert licence is not None
    text = HEAD.format(licence="\n".join(f"// {line}".strip() for line in licence.splitlines()))
    for name in BOOKS:
        words = entries(name)
        lines = indent("\n".join(wrap(" ".join(words), 96)), "    ")
        text += f"inline constexpr std::array<uint32_t, {len(words)}> {name} = {{\n{lines}\n}};\n\n"
    return text + "// clang-format on\n\n}  // namespace tokenmill\n"


if __name__ == "__main__":
    (Path(__file__).resolve().parents[1] / "src/formats/code_books.h").write_text(header())
