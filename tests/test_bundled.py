"""A floor under the bundled model's quality, so that new weights cannot be worse unnoticed.

The searches in sample_searches.csv are model-written and model-labelled. They use other words than
the entries do, or are misspelt or half-typed. Each floor is a little under today's figure.
"""

import csv
from pathlib import Path

import numpy as np
import pytest

from esrerank.model.manifest import BUNDLED
from esrerank.ranking.distance import Scorer

from .support.files import SAMPLE

DATA = Path(__file__).parents[2] / "shared" / "data"


def compute_precision_at_1(model, faq, searches):
    """Of the encoder alone: how often the nearest question is the right one."""
    entries, queries = (
        list(csv.DictReader(path.read_text(encoding="utf-8").splitlines(keepends=True)))
        for path in (faq, searches)
    )
    vectors = (model.encode([row["question"] for row in rows]) for rows in (queries, entries))
    nearest = Scorer("cpu").compute_l1(*vectors).argmin(axis=1)
    return np.mean(
        [entries[index]["id"] == row["id"] for index, row in zip(nearest, queries, strict=True)]
    )


def test_paraphrased_searches_find_the_sample_faqs_entries(model):
    assert (
        compute_precision_at_1(model, SAMPLE, Path(__file__).with_name("sample_searches.csv"))
        >= 0.75
    )


@pytest.mark.skipif(not DATA.exists(), reason="../shared/data is not there")
@pytest.mark.parametrize(
    ("task", "floor"), [("stackfaq", 0.895), ("covid", 0.635), ("banking77", 0.665)]
)
def test_real_searches_find_their_entries(model, task, floor):
    assert compute_precision_at_1(model, DATA / task / "faq.csv", DATA / task / "test.csv") >= floor


def test_model_directory_is_under_30_mb():
    assert sum(file.stat().st_size for file in BUNDLED.iterdir()) < 30_000_000
