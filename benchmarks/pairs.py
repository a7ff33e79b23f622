"""Train each recipe on labelled pairs, and score it on the test pairs. It needs the [train] extra.

    python benchmarks/pairs.py DIRECTORY [RECIPE:DATASET...]

RECIPE is `bundled`, `tune`, `classic` or `paper`. DATASET is `quora`, `quora-random` or `sick`.
The models go into DIRECTORY, and one that is already there is not trained again. No engine is used.
"""

import csv
import os
import random
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import DATA, run_command

from esrerank.model.encoder import Model
from esrerank.model.manifest import BUNDLED, MANIFEST
from esrerank.training.data.pairs import read_pairs
from esrerank.training.evaluation.agreement import (
    compute_accuracy,
    compute_pearson,
    find_best_threshold,
)


class Split(NamedTuple):
    train: Path
    dev: Path
    test: Path


QUORA = Split(*(DATA / f"quora/pairs-{name}.tsv" for name in Split._fields))
SICK = Split(*(DATA / f"sick/SICK_{name}.txt" for name in ("train", "trial", "test_annotated")))
WORDNET = os.environ.get("WORDNET", "/usr/share/wordnet")
RECIPE_OPTIONS = {
    "tune": [],
    "classic": ["--vectors", DATA / "vectors/glove.6B.50d.top40k.txt.gz"],
    "paper": ["--vectors", DATA / "vectors/word2vec-googlenews-sick.bin", "--wordnet", WORDNET],
}
DEFAULT_CASES = [
    *(f"{r}:{d}" for r in ("bundled", "tune") for d in ("quora", "quora-random", "sick")),
    *("classic:quora", "classic:quora-random", "paper:sick"),
]


def train_once(model_directory: Path, *arguments: object) -> Path:
    """Run esrerank with `arguments` to write `model_directory`, unless it has a model already."""
    if not (model_directory / MANIFEST).exists():
        seconds = run_command(*arguments, "--out", model_directory).seconds
        print(f"({model_directory.name} took {seconds:.0f} s)", flush=True)
    return model_directory


def write_random_split(directory: Path) -> Split:
    """Shuffle all Quora pairs into parts of the sizes of QUORA's, and write them to `directory`.

    As in the usual split, a question can then occur in both the training and the test pairs.
    """
    split = Split(*(directory / f"quora-random-{name}.csv" for name in Split._fields))
    if split.test.exists():
        return split
    parts = [list(read_pairs(path)) for path in QUORA]
    pairs = [pair for part in parts for pair in part]
    random.Random(0).shuffle(pairs)
    for path, part in zip(split, parts, strict=True):
        selected, pairs = pairs[: len(part)], pairs[len(part) :]
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["question1", "question2", "is_duplicate"])
            writer.writerows((pair.first, pair.second, int(pair.label)) for pair in selected)
    return split


def score_pairs(model: Model, path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return exp(-L1) by `model`, and the label, for each pair in `path`."""
    pairs = list(read_pairs(path))
    left = model.encode([pair.first for pair in pairs]).astype(np.int32)
    right = model.encode([pair.second for pair in pairs])
    distances = model.manifest.scale * np.abs(left - right).sum(axis=1)
    return np.exp(-distances), np.array([pair.label for pair in pairs])


def measure_case(directory: Path, recipe: str, dataset: str) -> str:
    """Train `recipe` on `dataset` under `directory`, and describe its test score."""
    splits = {"quora": QUORA, "sick": SICK}
    split = write_random_split(directory) if dataset == "quora-random" else splits[dataset]
    model_directory = BUNDLED
    if recipe != "bundled":
        options = ["--pairs", split.train, "--dev", split.dev, *RECIPE_OPTIONS[recipe]]
        model_directory = directory / f"{recipe}-{dataset}"
        train_once(model_directory, "train", "--recipe", recipe, *options)
    model = Model(model_directory)
    similarities, labels = score_pairs(model, split.test)
    if split is SICK:
        return f"Pearson {compute_pearson(similarities, labels):.4f}"
    threshold = find_best_threshold(*score_pairs(model, split.dev))
    accuracy = compute_accuracy(similarities, labels, threshold)
    return f"accuracy {accuracy:.4f}, with {labels.mean():.0%} duplicates"


if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    output_directory.mkdir(parents=True, exist_ok=True)
    for case in sys.argv[2:] or DEFAULT_CASES:
        print(f"{case}: {measure_case(output_directory, *case.split(':'))}", flush=True)
