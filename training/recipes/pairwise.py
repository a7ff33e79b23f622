"""Training on labelled pairs, for every recipe that does."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from keras import ops

from esrerank.errors import InputError

from ..backend import trim_padding
from ..batches import FloatArray, RowIndices, TokenIds, count_tokens
from ..data.pairs import Pair, PairSet
from ..evaluation.agreement import compute_accuracy, compute_pearson, find_best_threshold
from ..loop import Batch, TrainingTask, Validation
from ..networks.bilstm import BiLSTMEncoder
from ..networks.encoder import Encoder
from ..optimizers import LearningRates, build_bilstm_optimizer

TUNING_EPOCHS = 3
TUNING_LEARNING_RATES = LearningRates(dense=1e-3, embedding=0.08)
STEPS_PER_EPOCH, MIN_BATCH_SIZE, MAX_BATCH_SIZE = 200, 32, 256
DECISION_DISTANCE = 0.7  # separates duplicates from other pairs
LOGIT_SCALE = 5.0
ORTHOGONAL_DISTANCE = 2**0.5


def compute_manhattan_loss(distances: Any, labels: Any) -> Any:
    """Return the mean squared error between exp(-`distances`) and `labels`."""
    return ops.mean(ops.square(ops.exp(-distances) - labels))


def _compute_duplicate_loss(distances: Any, labels: Any) -> Any:
    logits = LOGIT_SCALE * (DECISION_DISTANCE - distances)
    return ops.mean(ops.binary_crossentropy(labels, logits, from_logits=True))


def _compute_graded_loss(distances: Any, labels: Any) -> Any:
    """The similarity is rescaled, since that of orthogonal unit vectors is greater than 0."""
    floor = float(np.exp(-ORTHOGONAL_DISTANCE))
    similarities = (ops.exp(-distances) - floor) / (1 - floor)
    return ops.mean(ops.square(similarities - labels))


def build_pair_tuning_task(
    name: str, student: BiLSTMEncoder, pairs: PairSet, epochs: int | None
) -> TrainingTask:
    """Return the task `name`, which fine-tunes `student` on `pairs` for at most `epochs`."""
    batch_size = np.clip(len(pairs.training) // STEPS_PER_EPOCH, MIN_BATCH_SIZE, MAX_BATCH_SIZE)
    return build_pair_task(
        student,
        pairs,
        _compute_graded_loss if pairs.is_graded else _compute_duplicate_loss,
        name=name,
        epochs=epochs or TUNING_EPOCHS,
        batch_size=int(batch_size),
        optimizer=build_bilstm_optimizer(student, TUNING_LEARNING_RATES),
        early_stopping_epochs=1,  # a distilled model soon overfits
    )


def build_pair_task(
    encoder: Encoder, pairs: PairSet, loss_function: Callable[[Any, Any], Any], **task_fields: Any
) -> TrainingTask:
    """Return a task that trains `encoder` on `pairs`, with the other fields from `task_fields`.

    `loss_function` takes the distances and the labels of a batch.
    """
    token_ids, labels = _tokenize_pairs(encoder, pairs.training)
    token_counts = count_tokens(token_ids)
    lengths = np.where(token_counts.all(axis=1), token_counts.max(axis=1), 0).astype(np.int16)
    if not lengths.any():
        raise InputError(f"the model's vocabulary has no word of the pairs in {pairs.name}")
    validation_ids, validation_labels = _tokenize_pairs(encoder, pairs.validation)

    def build_batch(rows: RowIndices) -> Batch:
        both_sides = np.concatenate([token_ids[rows, 0], token_ids[rows, 1]])
        return {"token_ids": trim_padding(both_sides), "labels": labels[rows]}

    def compute_loss(batch: Batch, embeddings: Any) -> Any:
        distances = encoder.compute_distances(*ops.split(embeddings, 2))
        return loss_function(distances, batch["labels"])

    def compute_score() -> float:
        left, right = (encoder.encode(validation_ids[:, side]) for side in (0, 1))
        similarities = np.exp(-ops.convert_to_numpy(encoder.compute_distances(left, right)))
        if pairs.is_graded:
            return compute_pearson(similarities, validation_labels)
        threshold = find_best_threshold(similarities, validation_labels)
        return compute_accuracy(similarities, validation_labels, threshold)

    return TrainingTask(
        encoder=encoder,
        lengths=lengths,
        build_batch=build_batch,
        compute_loss=compute_loss,
        validation=Validation("Pearson" if pairs.is_graded else "accuracy", compute_score),
        **task_fields,
    )


def _tokenize_pairs(encoder: Encoder, pairs: Sequence[Pair]) -> tuple[TokenIds, FloatArray]:
    """Return the token ids, shaped [pair, side, time], and the labels."""
    token_ids = encoder.tokenize([text for pair in pairs for text in (pair.first, pair.second)])
    labels = np.array([pair.label for pair in pairs], np.float32)
    return token_ids.reshape(len(pairs), 2, -1), labels
