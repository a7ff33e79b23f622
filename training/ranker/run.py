"""One run of `esrerank fit`."""

from collections.abc import Collection, Sequence
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from tqdm import tqdm

from esrerank.engine.connection import Connection
from esrerank.errors import InputError
from esrerank.model.encoder import Model
from esrerank.model.manifest import (
    BUNDLED,
    FORMAT,
    MANIFEST,
    Manifest,
    Weights,
    resolve_model_directory,
)
from esrerank.ranking.distance import Scorer
from esrerank.ranking.ranker import Ranker

from .observations import SMALL, Observation, observe_run
from .retrieval import NO_ENGINE, iter_runs
from .tasks import Task, read_task
from .weights import fit_weights


class TaskResult(NamedTuple):
    """P@1 of one task's real searches. The field names are the keys of `fit --json`."""

    task: str
    left_out: bool
    searches: int
    engine: float
    before: float
    after: float


def fit_ranker(
    connection: Connection, directory: Path, fitted: Sequence[Path], left_out: Sequence[Path]
) -> list[TaskResult]:
    """Fit the model in `directory` to the tasks `fitted`. Those in `left_out` are only measured."""
    if resolve_model_directory(directory) != directory:
        raise InputError(
            f"the bundled model is part of the package: copy {BUNDLED}, and fit that copy"
        )
    model = Model(directory)
    tasks = [read_task(path) for path in (*fitted, *left_out)]
    names = [task.name for task in tasks]
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise InputError(f"each task's directory must have a unique name, got {repeated} twice")
    left_out_names = names[len(fitted) :]
    observations = observe_tasks(connection, model, tasks, left_out_names)
    if not (training_set := [each for each in observations if each.task not in left_out_names]):
        raise InputError("the model can read none of the searches")
    weights = fit_weights(training_set)
    save_weights(directory, model.manifest, weights)
    results = (_score_task(observations, name, name in left_out_names, weights) for name in names)
    return [result for result in results if result]


def observe_tasks(
    connection: Connection, model: Model, tasks: Sequence[Task], left_out: Collection[str] = ()
) -> list[Observation]:
    """Return the observations of `tasks`. Those named in `left_out` lend no off-topic searches."""
    ranker = Ranker(model, Scorer("cpu"))
    observations: list[Observation] = []
    for task in tqdm(tasks, "searching", unit="task", disable=None):
        other_tasks = [other for other in tasks if other is not task and other.name not in left_out]
        for run in iter_runs(connection, model, task, other_tasks):
            observations += observe_run(run, ranker)
    return observations


def save_weights(directory: Path, manifest: Manifest, weights: Weights) -> None:
    """Write `manifest` with `weights` into `directory`, atomically."""
    content = msgspec.json.encode(replace(manifest, format=FORMAT, ranker=weights))
    temporary_path = directory / f"{MANIFEST}.partial"
    try:
        temporary_path.write_bytes(msgspec.json.format(content) + b"\n")
        temporary_path.replace(directory / MANIFEST)
    except OSError as error:
        raise InputError(f"cannot write {directory / MANIFEST}: {error.strerror}") from error


def _score_task(
    observations: Sequence[Observation], task: str, is_left_out: bool, weights: Weights
) -> TaskResult | None:
    real = [
        each
        for each in observations
        if (each.task, each.search.kind, each.has_duplicates) == (task, "real", False)
        and each.search.relevant_ids
        and each.shape != NO_ENGINE
        and each.view != SMALL
    ]
    if not real:
        return None

    def compute_precision(own_weights: Weights) -> float:
        return mean(
            int(each.is_relevant[each.snapshot.rank(each.query, own_weights).best]) for each in real
        )

    return TaskResult(
        task=task,
        left_out=is_left_out,
        searches=len({each.search for each in real}),
        engine=mean(each.is_engine_correct for each in real),
        before=compute_precision(real[0].query.weights),
        after=compute_precision(weights),
    )
