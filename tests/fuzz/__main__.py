"""Fuzz one target: `python -m tests.fuzz TARGET FOLDER [libFuzzer's flags]`. It needs atheris.

The folder keeps the corpus between runs, and one input for each line at which a check failed.
Given one of those files in place of the folder, it runs that input alone.
"""

import importlib
import sys
import traceback
from pathlib import Path

from tests.fuzz import TARGETS

DEFAULTS = ("-max_total_time=60", "-timeout=30", "-rss_limit_mb=2048", "-max_len=512")


def fuzz(name, folder, flags):
    import atheris

    with atheris.instrument_imports(include=["asyncsdk"]):
        importlib.import_module("asyncsdk.schemas.building")
        target = importlib.import_module(f"tests.fuzz.{name}")
    corpus = folder / name
    corpus.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(target.SEEDS):
        (corpus / f"seed-{index}").write_bytes(seed)
    smallest = {}

    def check(data):
        try:
            target.check(data)
        except Exception as error:  # Going on finds the faults that lie behind this one.
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{name}-{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"
            if place not in smallest:
                print(f"FAILED: {folder / place}", file=sys.stderr)
            if len(data) < smallest.get(place, sys.maxsize):
                smallest[place] = len(data)
                (folder / place).write_bytes(data)

    words = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in target.WORDS)
    (folder / f"{name}.dict").write_text("".join(f'"{word}"\n' for word in words))
    files = [
        f"-artifact_prefix={folder / name}-",
        *[f"-dict={folder / name}.dict"] * bool(target.WORDS),
    ]
    atheris.Setup([sys.argv[0], str(corpus), *files, *DEFAULTS, *flags], check)
    atheris.Fuzz()


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in TARGETS:
        sys.exit(f"{__doc__}\nThe targets are {', '.join(TARGETS)}.")
    name, path = sys.argv[1], Path(sys.argv[2])
    if path.is_file():
        importlib.import_module(f"tests.fuzz.{name}").check(path.read_bytes())
    else:
        fuzz(name, path, sys.argv[3:])
