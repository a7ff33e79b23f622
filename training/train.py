"""From the options of `esrerank train` to a model directory.

All inputs are read before the training libraries are imported, so bad input fails quickly.
"""

import logging
import math
import time
from collections.abc import Callable
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from esrerank.engine.connection import Connection
from esrerank.errors import InputError
from esrerank.indexer.corpus import build_corpus
from esrerank.indexer.files import iter_paraphrases, iter_rows
from esrerank.indexer.readers import Columns
from esrerank.model.encoder import Model
from esrerank.model.manifest import resolve_model_directory
from esrerank.settings import Settings

from .data.faq import MAX_ENTRIES, TrainingData, sample_training_data
from .data.live_index import iter_index_rows
from .data.pairs import read_pair_set
from .data.synonyms import read_synonyms
from .data.texts import read_texts
from .data.wordnet import read_glosses, read_thesaurus
from .libraries import TEACHER_LIBRARIES, get_keras_backend, prepare_training
from .model_directory import CURVES_FILE, write_model_directory
from .run import TrainingRun, create_checkpoint_directory, describe_source

log = logging.getLogger(__name__)

TUNING_MINUTES = 4.0  # leaves one of five minutes for the last validation and the export
TEACHER_RECIPES = ("tune", "distill")


class ValidationScore(NamedTuple):
    """The fields are keys of `train --json`."""

    task: str
    measure: str
    before: float
    after: float


class TrainingReport(NamedTuple):
    output_directory: Path
    fingerprint: str
    scores: list[ValidationScore]

    def to_json(self) -> dict[str, Any]:
        """Return the object that `train --json` prints."""
        return {
            "out": str(self.output_directory),
            "fingerprint": self.fingerprint,
            "held_out": [score._asdict() for score in self.scores],
        }

    def __str__(self) -> str:
        lines = [
            f"{task}: held-out {measure} was {before:.3f}, "
            + (f"and is now {after:.3f}" if after > before else "so the starting weights are kept")
            for task, measure, before, after in self.scores
        ]
        lines.append(f"Wrote {self.output_directory}: give it to index and serve as --model.")
        return "\n".join(lines)


def train_model(
    recipe: str, output_directory: Path, seed: int, epochs: int | None, options: dict[str, Any]
) -> TrainingReport:
    """Run `recipe` with `seed` for at most `epochs`, and write the model to `output_directory`.

    `options` holds the command's other options that the recipe takes, by name.
    """
    minutes = options.get("minutes") or (TUNING_MINUTES if recipe == "tune" else math.inf)
    deadline = time.monotonic() + 60 * minutes
    backend = get_keras_backend()
    arguments = _read_recipe_arguments(recipe, options, seed)
    arguments["epochs"] = epochs
    # The base model is identified by its fingerprint, since its directory may hold the checkpoints.
    base_directory = arguments.get("base_directory")
    base_fingerprint = base_directory and Model(base_directory).manifest.fingerprint
    teachers = [describe_source(name) for name in options.get("teacher", ())]
    inputs = [recipe, seed, teachers, arguments | {"base_directory": base_fingerprint}]

    recipe_libraries = TEACHER_LIBRARIES if recipe in TEACHER_RECIPES else ("nltk",)
    libraries = ["keras", backend, "onnx", "matplotlib", *recipe_libraries]
    with prepare_training(output_directory, libraries):
        import keras

        from .curves import plot_curves

        train = _import_recipe(recipe)
        keras.utils.set_random_seed(seed)
        run = TrainingRun(seed, create_checkpoint_directory(output_directory, inputs), deadline)
        model, curves = train(run, **arguments)
        scores = [
            ValidationScore(curve.task_name, curve.metric_name, curve.scores[0], curve.best_score)
            for curve in curves
        ]
        if model.manifest.fingerprint != base_fingerprint:  # a kept base model keeps its provenance
            summary = {
                f"{task}: {measure}": [round(before, 4), round(after, 4)]
                for task, measure, before, after in scores
            }
            model.manifest.provenance.update(
                recipe=recipe, seed=seed, backend=backend, before_and_after=summary
            )
        write_model_directory(output_directory, model.add_file(CURVES_FILE, plot_curves(curves)))
        run.remove_checkpoints()
    return TrainingReport(output_directory, model.manifest.fingerprint, scores)


def _import_recipe(recipe: str) -> Callable[..., Any]:
    """Import only `recipe`, since `classic` and `paper` must run without PyTorch."""
    if recipe == "tune":
        from .recipes.tune import train_tune

        return train_tune
    if recipe == "distill":
        from .recipes.distill import train_distill

        return train_distill
    from .recipes.manhattan import train_classic, train_paper

    return train_classic if recipe == "classic" else train_paper


def _read_recipe_arguments(recipe: str, options: dict[str, Any], seed: int) -> dict[str, Any]:
    if recipe == "distill":
        sources = read_texts(options["text"])
        if options["wordnet"]:
            sources.append(read_glosses(options["wordnet"]))
        return {
            "sources": sources,
            "teacher_names": options["teacher"],
            "base_directory": options["model"] and resolve_model_directory(options["model"]),
            "synthetic_ratio": options["made"],
            "batch_size": options["batch"],
        }
    paths = zip_longest(options["pairs"], options["dev"])
    pair_sets = [read_pair_set(path, validation_path, seed) for path, validation_path in paths]
    if recipe == "tune":
        return {
            "pair_sets": pair_sets,
            "base_directory": resolve_model_directory(options["model"]),
            "faq": _read_faq(options, seed) if options["faq"] or options["index"] else None,
            "synonyms": [group for path in options["synonyms"] for group in read_synonyms(path)],
            "teacher_name": next(iter(options["teacher"]), None),
        }
    arguments = {"pair_sets": pair_sets, "vectors_path": options["vectors"]}
    if recipe == "paper":
        arguments["synonyms"] = read_thesaurus(options["wordnet"])
    return arguments | {name: options[name] for name in ("units", "batch")}


def _read_faq(options: dict[str, Any], seed: int) -> TrainingData:
    columns = Columns(options["question"], options["answer"], options["id"])
    if options["index"]:
        settings = Settings(
            (options["index"],), options["field"], answer_field=options["answer_field"]
        )
        connection = Connection.from_url(options["url"], options["ca_cert"])
        # A duplicate may belong to any document, so with duplicates all are read.
        max_count = None if options["duplicates"] else MAX_ENTRIES
        rows = iter_index_rows(connection, settings, max_count, seed)
    else:
        rows = iter_rows(options["faq"], columns, may_be_empty=True)
    with build_corpus(rows, iter_paraphrases(options["duplicates"], columns)) as corpus:
        counts = corpus.counts
        if not counts.entries:
            raise InputError(f"{options['index'] or options['faq'][0]} has no entries")
        if options["duplicates"] and not counts.duplicates:
            raise InputError(f"no question in {options['duplicates'][0]} has the id of an entry")
        log.info(
            f"{counts.entries:,} entries, {counts.duplicates:,} duplicates, "
            f"{corpus.skipped_links:,} links to no entry"
        )
        queries = (line for lines in read_texts(options["text"]) for line in lines)
        return sample_training_data(corpus, queries, seed)
