"""Images and recordings in the form that requests carry: data URLs."""

import base64
import importlib
import io
import numbers
import os
import struct
import sys
from array import array
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

Recording = str | os.PathLike[str] | bytes | tuple[Iterable[float], int]

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA")
_WAV_FLOAT_FORMAT = 3


def _data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _is_pil_image(value: object) -> bool:
    # Whoever has one has imported Pillow, which the package does not need.
    module = sys.modules.get("PIL.Image")
    return module is not None and isinstance(value, module.Image)


def _image_url(image: Any) -> str:
    upright = importlib.import_module("PIL.ImageOps").exif_transpose(image)
    file = io.BytesIO()
    (upright if upright.mode in _PNG_MODES else upright.convert("RGB")).save(
        file, "PNG", compress_level=1
    )
    return _data_url("image/png", file.getvalue())


def _part_with_url(part: object) -> object:
    """vLLM's `image_pil` and transformers' `image` become OpenAI's `image_url`."""
    if not isinstance(part, Mapping):
        return part
    image = part.get("image_pil", part.get("image"))
    if _is_pil_image(image):
        image = _image_url(image)
    return {"type": "image_url", "image_url": {"url": image}} if isinstance(image, str) else part


def with_image_urls(messages: Any) -> Any:
    """The conversation with a data URL for each PIL image. What is malformed is left to refuse."""
    if isinstance(messages, str) or not isinstance(messages, Sequence):
        return messages
    return [
        {**message, "content": [_part_with_url(part) for part in message["content"]]}
        if isinstance(message, Mapping) and isinstance(message.get("content"), list | tuple)
        else message
        for message in messages
    ]


def is_recording(value: object) -> bool:
    if isinstance(value, tuple):
        return len(value) == 2 and isinstance(value[1], numbers.Real)
    return isinstance(value, str | os.PathLike | bytes)


def _wav(samples: Iterable[float], rate: int) -> bytes:
    if getattr(samples, "ndim", 1) != 1:
        raise ValueError("samples must be mono, in one dimension")
    if not 0 < rate < 1 << 24:
        raise ValueError(f"{rate} is not a sampling rate")
    data = array("f", samples).tobytes()
    form = struct.pack("<4sIHHIIHH", b"fmt ", 16, _WAV_FLOAT_FORMAT, 1, rate, 4 * rate, 4, 32)
    chunks = b"WAVE" + form + struct.pack("<4sI", b"data", len(data)) + data
    return struct.pack("<4sI", b"RIFF", len(chunks)) + chunks


def recording_url(recording: Recording) -> str:
    if not is_recording(recording):
        raise TypeError("a recording must be a path, a file's bytes or (samples, rate)")
    if isinstance(recording, tuple):
        return _data_url("audio/wav", _wav(recording[0], int(recording[1])))
    content = recording if isinstance(recording, bytes) else Path(recording).read_bytes()
    return _data_url("application/octet-stream", content)
