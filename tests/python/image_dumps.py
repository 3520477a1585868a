"""Pictures for tests, and what the dump_image tool makes of them."""

import io
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image


def picture(width, height, channels=3, seed=0):
    """Waves under noise, with some values at each end of the range."""
    random = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width]
    waves = [np.sin(x * across + y * down) for across, down in random.random((channels, 2)) / 4]
    values = 128 + 110 * np.stack(waves, -1) + random.normal(0, 25, (height, width, channels))
    return Image.fromarray(
        values.clip(0, 255).astype(np.uint8).squeeze(-1 if channels == 1 else ())
    )


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def dump_images(tokenmill, files, *arguments):
    """A description of each file, with its "pixels" or "values". See tests/tools/dump_image.cpp."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, str(index)) for index in range(len(files))]
        for path, file in zip(paths, files, strict=True):
            path.write_bytes(file)
        command = [tokenmill.with_name("dump_image"), *map(str, arguments)]
        names = "".join(f"{path}\n" for path in paths).encode()
        run = subprocess.run(command, input=names, capture_output=True, check=False)
    if run.returncode != 0:
        raise RuntimeError(run.stderr.decode().splitlines()[-1:] or run.returncode)
    output, dumps = io.BytesIO(run.stdout), []
    for _ in files:
        dump = json.loads(output.readline())
        dump["pixels"] = [
            np.frombuffer(output.read(width * height * 3), np.uint8).reshape(height, width, 3)
            for width, height in dump.get("sizes", [])
        ]
        if dump["bytes"] and not dump["pixels"]:
            values = np.frombuffer(output.read(dump["bytes"]), np.float32)
            dump["values"] = values.reshape(dump["rows"], -1)
        dumps.append(dump)
    return dumps
