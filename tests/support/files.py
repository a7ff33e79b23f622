"""Where test inputs come from."""

import csv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"
SAMPLE = ROOT / "esrerank/sample/faq.csv"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared is not here")


def write_csv(path, header, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header.split(","), *rows])
    return path
