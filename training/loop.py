"""The training loop of every recipe: seeded, resumable, time-limited and validated."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
from tqdm import tqdm

from esrerank.errors import EsrerankError

from .backend import USES_XLA
from .batches import RowIndices, shuffle_batches
from .curves import LearningCurve
from .networks.encoder import Encoder
from .run import TrainingRun, load_arrays, save_arrays

# The fraction of the time limit by which the steps may lag before the clock drives the schedule.
CLOCK_SLACK = 0.1
WARMUP_FRACTION, MAX_WARMUP_STEPS = 0.02, 200

Batch = Mapping[str, Any]  # arrays by name; the encoder reads "token_ids"
LossFunction = Callable[[Batch, Any], Any]  # of a batch and its embeddings

log = logging.getLogger(__name__)


class Validation(NamedTuple):
    metric_name: str
    compute_score: Callable[[], float]  # higher is better
    tolerance: float = 0.0


@dataclass(frozen=True)
class TrainingTask:
    name: str
    encoder: Encoder
    lengths: np.ndarray  # of each example in tokens; examples of length 0 are skipped
    build_batch: Callable[[RowIndices], Batch]
    compute_loss: LossFunction
    optimizer: Any  # a MultiOptimizer, at its peak learning rates
    validation: Validation
    batch_size: int
    epochs: int
    linear_schedule: bool = True  # warm up, then decay to zero; otherwise the rates are constant
    early_stopping_epochs: float = math.inf  # stop after this many epochs without improvement


class TrainingModel(keras.Model):
    """The encoder and the loss of a task, compiled so that Keras takes the step."""

    def __init__(self, task: TrainingTask) -> None:
        super().__init__()
        self.encoder, self._loss_function = task.encoder, task.compute_loss
        self.built = True
        self.compile(task.optimizer, jit_compile=USES_XLA, auto_scale_loss=False)
        self.optimizer.build(self.trainable_variables)
        self._peak_rates = tuple(float(each.learning_rate) for each in self.optimizer.optimizers)

    def call(self, batch: Batch) -> Any:
        """Return the embeddings of `batch`."""
        return self.encoder(batch["token_ids"])

    def compute_loss(
        self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None, training: bool = True
    ) -> Any:
        """Return the task's loss for the batch `x` and its embeddings `y_pred`."""
        return self._loss_function(x, y_pred)

    def run_step(self, batch: Batch, lr_scale: float) -> float:
        """Train on `batch` at `lr_scale` times each peak learning rate, and return the loss."""
        for optimizer, peak_rate in zip(self.optimizer.optimizers, self._peak_rates, strict=True):
            optimizer.learning_rate = lr_scale * peak_rate
        return float(self.train_on_batch(batch))


@dataclass(frozen=True)
class Schedule:
    """Progress by steps, or by the clock if the steps would outlast the deadline."""

    total_steps: int
    start_time: float
    deadline: float

    def compute_progress(self, step: int) -> float:
        """Return the completed fraction of the training at `step`, which is 1 at the deadline."""
        elapsed = (time.monotonic() - self.start_time) / max(self.deadline - self.start_time, 1e-9)
        clock_progress = (elapsed - CLOCK_SLACK) / (1 - CLOCK_SLACK)
        return min(1.0, max(step / (self.total_steps + 1), clock_progress))

    def compute_lr_scale(self, step: int) -> float:
        """Return the fraction of the peak learning rates for `step`, which counts from 1."""
        warmup_steps = min(WARMUP_FRACTION * self.total_steps, MAX_WARMUP_STEPS)
        return min(step / warmup_steps, 1 - self.compute_progress(step))


def run_training_task(task: TrainingTask, run: TrainingRun) -> LearningCurve:
    """Train `task` until its last epoch or the deadline of `run`, and return its curve.

    The encoder is left with the best epoch's weights, which may be its initial ones.
    """
    model = TrainingModel(task)
    checkpoint_path = run.checkpoint_directory / f"{task.name}.npz"
    validation = task.validation
    curve = LearningCurve(task.name, validation.metric_name, [], [], validation.tolerance)
    if checkpoint_path.exists():
        best_weights = _load_checkpoint(checkpoint_path, model, curve)
        log.info("%s: resuming after epoch %d", task.name, len(curve.losses))
    else:
        curve.scores.append(validation.compute_score())
        best_weights = task.encoder.get_weights()

    rows = np.flatnonzero(task.lengths)
    steps_per_epoch = math.ceil(len(rows) / task.batch_size)
    schedule = Schedule(task.epochs * steps_per_epoch, time.monotonic(), run.deadline)
    for epoch in range(len(curve.losses), task.epochs):
        if epoch >= curve.best_epoch + task.early_stopping_epochs:
            break
        title = f"{task.name}: epoch {epoch + 1} of {task.epochs}"
        rng = np.random.default_rng([run.seed, epoch])
        batches = shuffle_batches(rows, task.lengths, task.batch_size, rng)
        losses = []
        progress_bar = tqdm(batches, title, leave=False, disable=None)
        for step, batch_rows in enumerate(progress_bar, epoch * steps_per_epoch + 1):
            lr_scale = schedule.compute_lr_scale(step) if task.linear_schedule else 1.0
            losses.append(model.run_step(task.build_batch(batch_rows), lr_scale))
            if not math.isfinite(losses[-1]):
                raise EsrerankError(f"{title}: the loss must be finite, got {losses[-1]}")
            if run.is_expired():
                break
        curve.losses.append(float(np.mean(losses)))
        curve.scores.append(validation.compute_score())
        log.info(
            f"{title}: {len(losses):,} steps, loss {curve.losses[-1]:.4f}, "
            f"held-out {curve.metric_name} {curve.scores[-1]:.4f}"
        )
        if curve.best_epoch == epoch + 1:
            best_weights = task.encoder.get_weights()
        if run.is_expired():
            break
        _save_checkpoint(checkpoint_path, model, curve, best_weights)
    task.encoder.set_weights(best_weights)
    return curve


def _get_state_variables(model: TrainingModel) -> list[Any]:
    return [*model.encoder.weights, *model.optimizer.variables]


def _save_checkpoint(
    path: Path, model: TrainingModel, curve: LearningCurve, best_weights: list[np.ndarray]
) -> None:
    state = [variable.numpy() for variable in _get_state_variables(model)]
    save_arrays(path, [np.array(curve.losses), np.array(curve.scores), *state, *best_weights])


def _load_checkpoint(path: Path, model: TrainingModel, curve: LearningCurve) -> list[np.ndarray]:
    """Restore `model` and `curve` from `path`, and return the best weights so far."""
    losses, scores, *arrays = load_arrays(path)
    curve.losses[:], curve.scores[:] = losses.tolist(), scores.tolist()
    variables = _get_state_variables(model)
    for variable, value in zip(variables, arrays[: len(variables)], strict=True):
        variable.assign(value)
    return arrays[len(variables) :]
