"""The OCR example of the docs, as a module."""

import csv
import runpy
from pathlib import Path
from types import SimpleNamespace

DOCS = Path(__file__).parents[2] / "docs"
example = SimpleNamespace(**runpy.run_path(str(DOCS / "examples" / "ocr_correction.py")))


def sample_lines():
    with open(DOCS / "examples" / "ocr_lines.csv", encoding="utf-8", newline="") as file:
        return list(example.lines_of(csv.DictReader(file)))
