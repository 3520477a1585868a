"""Runs faster-whisper, in an interpreter that has it.

  transcription_worker.py FOLDER COMPUTE_TYPE THREADS LANGUAGE

For each path on standard input, it prints the recording's tokens as a JSON list.
"""

import json
import sys
from importlib import import_module


def main() -> None:
    folder, compute_type, threads, language = sys.argv[1:]
    # By name, because the project's own environment, where types are checked, lacks it.
    model = import_module("faster_whisper").WhisperModel(
        folder, device="cpu", compute_type=compute_type, cpu_threads=int(threads)
    )
    for line in sys.stdin:
        segments, _ = model.transcribe(
            line.rstrip("\n"),
            language=language,
            beam_size=1,
            temperature=0,
            condition_on_previous_text=False,
        )
        print(json.dumps([token for part in segments for token in part.tokens]), flush=True)


if __name__ == "__main__":
    main()
