"""The bundled model's recipe: a BiLSTM learns the teachers' embeddings of unlabelled text."""

import io
import logging
import os
import random
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from keras import ops

from esrerank.errors import InputError

from ..backend import trim_padding
from ..batches import FloatArray, TokenIds, count_tokens
from ..curves import LearningCurve
from ..data.chunks import Chunk, ChunkSpec, iter_chunks, plan_chunks
from ..embedding_space import normalize_rows
from ..export import export_model
from ..loop import Batch, TrainingTask, Validation, run_training_task
from ..model_directory import TEACHER_PROJECTION_FILE, ModelFiles
from ..networks.bilstm import BiLSTMEncoder, EncoderConfig
from ..optimizers import LearningRates, build_bilstm_optimizer
from ..run import TrainingRun
from ..teacher import Teacher, is_multilingual
from .base_model import load_base_model
from .targets import Ensemble, Projections, fit_projections

DEFAULT_TEACHER = "sentence-transformers/all-MiniLM-L6-v2"
DEFAULT_EPOCHS = 4
MIN_TEXT_COUNT = 500
VALIDATION_FRACTION, MAX_VALIDATION_SIZE = 0.05, 1000
SAMPLE_SIZE = 30_000  # texts from which the projections and the whitening are fitted
CPU_CHUNK_SIZE, GPU_CHUNK_SIZE = 2000, 50_000  # texts per checkpoint of the targets
# Fractions of the remaining time, if the run has a deadline.
SAMPLE_TIME_FRACTION, TEACHER_TIME_FRACTION = 0.1, 1 / 3
STEPS_PER_EPOCH, MIN_BATCH_SIZE, MAX_BATCH_SIZE = 1000, 64, 4096
LEARNING_RATES = LearningRates(dense=2.5e-3, embedding=0.15, muon=5e-3)
CONTINUATION_LR_SCALE = 0.6  # with --model, at MAX_BATCH_SIZE
WHITENING_EXPONENT = 1 / 8  # 1 / 2 would equalize all variances
MIN_RELATIVE_VARIANCE = 0.05  # a small sample leaves some directions with no variance
TOKEN_EMBEDDING_STD = 0.35

log = logging.getLogger(__name__)


def train_distill(
    run: TrainingRun,
    sources: Sequence[list[str]],
    teacher_names: Sequence[str],
    base_directory: Path | None,
    synthetic_ratio: float,
    batch_size: int | None,
    epochs: int | None,
) -> tuple[ModelFiles, list[LearningCurve]]:
    """Distill the teachers `teacher_names` on `sources`, the lines of each input file.

    Training continues from the model in `base_directory`, or starts a new one if that is None.
    `synthetic_ratio` texts are generated per line. `batch_size` and `epochs` may be None.
    """
    line_count = sum(map(len, sources))
    if line_count < MIN_TEXT_COUNT:
        raise InputError(f"--text must have at least {MIN_TEXT_COUNT} lines, got {line_count}")
    base = load_base_model(base_directory) if base_directory else None
    base_teachers = base.stored.manifest.provenance["teachers"] if base else None
    teacher_names = teacher_names or base_teachers or [DEFAULT_TEACHER]
    teachers = [Teacher(name) for name in teacher_names]
    student = base.encoder if base else BiLSTMEncoder(teachers[0].tokenizer, EncoderConfig())
    ensemble = Ensemble(teachers, student if base else None)

    sources, validation_texts = _split_sources(sources, run.seed)
    validation_ids = student.tokenize(validation_texts)
    if not count_tokens(validation_ids).any():
        raise InputError(f"the vocabulary of {teacher_names[0]} has no word of --text")
    sample = _interleave_sources(sources, SAMPLE_SIZE)
    sample_run = run.limit_time(SAMPLE_TIME_FRACTION)
    projections = fit_projections(ensemble, sample, student.dimensions, sample_run)
    validation_targets = ensemble.compute_targets(
        [teacher.tokenize(validation_texts) for teacher in teachers],
        validation_ids,
        projections.ensemble,
    )
    # Single words are the shortest searches, and teach the embeddings of rare tokens.
    words = sorted(word for word in student.tokenizer.get_vocab() if word.isalpha())
    words = random.Random(run.seed).sample(words, min(len(words), line_count // 10))
    token_ids, targets = _build_examples(
        [*sources, words], synthetic_ratio, student, ensemble, projections, run
    )
    if base:
        student.transform_output(projections.alignment)
    else:
        _initialize_token_table(student, teachers[0], projections.teacher)

    def compute_mean_cosine() -> float:
        return float((student.encode(validation_ids) * validation_targets).sum(axis=1).mean())

    batch_size = batch_size or int(
        np.clip(len(token_ids) // STEPS_PER_EPOCH, MIN_BATCH_SIZE, MAX_BATCH_SIZE)
    )
    # Small batches give noisy steps, which would undo what a trained model knows.
    lr_scale = CONTINUATION_LR_SCALE * min(1, batch_size / MAX_BATCH_SIZE) ** 0.5 if base else 1
    task = TrainingTask(
        name="distill",
        encoder=student,
        lengths=count_tokens(token_ids),
        build_batch=lambda rows: {
            "token_ids": trim_padding(token_ids[rows]),
            "targets": targets[rows],
        },
        compute_loss=compute_cosine_loss,
        optimizer=build_bilstm_optimizer(
            student, LearningRates(*(lr_scale * rate for rate in LEARNING_RATES))
        ),
        validation=Validation("cosine to the teachers", compute_mean_cosine),
        batch_size=batch_size,
        epochs=epochs or DEFAULT_EPOCHS,
    )
    curve = run_training_task(task, run)
    if base and not curve.best_epoch:
        return base.stored, [curve]

    whitening = _fit_whitening(student.encode(student.tokenize(sample)))
    student.transform_output(whitening)
    provenance = {
        "teachers": list(teacher_names),
        "texts": line_count,
        "examples": len(token_ids),
        "epochs": curve.best_epoch,
        "sizes": msgspec.to_builtins(student.config),
    }
    if base:
        provenance |= base.get_inherited_provenance()
    # A continued model keeps its vocabulary, whatever the teacher can read.
    multilingual = base.stored.manifest.multilingual if base else is_multilingual(teachers[0].model)
    model = export_model(student, multilingual=multilingual, provenance=provenance)
    projection_file = io.BytesIO()
    np.save(projection_file, (projections.teacher @ whitening).astype(np.float16))
    return model.add_file(TEACHER_PROJECTION_FILE, projection_file.getvalue()), [curve]


def compute_cosine_loss(batch: Batch, embeddings: Any) -> Any:
    """Return the mean cosine distance between `embeddings` and the targets of `batch`."""
    targets = ops.cast(batch["targets"], embeddings.dtype)
    return 1 - ops.mean(ops.sum(embeddings * targets, axis=1))


def _split_sources(sources: Sequence[list[str]], seed: int) -> tuple[list[list[str]], list[str]]:
    """Return the shuffled training lines of each file, and the validation lines of all files."""
    rng = random.Random(seed)
    shuffled = [rng.sample(lines, len(lines)) for lines in sources]
    candidates = [lines[: int(VALIDATION_FRACTION * len(lines))] for lines in shuffled]
    validation_texts = _interleave_sources(candidates, MAX_VALIDATION_SIZE) or shuffled[0][:1]
    excluded = set(validation_texts)
    training = [[line for line in lines if line not in excluded] for lines in shuffled]
    if not any(training):
        raise InputError(f"--text must have at least {MIN_TEXT_COUNT} lines that are not repeats")
    return training, validation_texts


def _interleave_sources(sources: Sequence[list[str]], max_count: int) -> list[str]:
    """Return up to `max_count` lines, taken from each of `sources` in turn."""
    lines = (line for group in zip_longest(*sources) for line in group if line is not None)
    return list(islice(lines, max_count))


def _build_examples(
    sources: Sequence[list[str]],
    synthetic_ratio: float,
    student: BiLSTMEncoder,
    ensemble: Ensemble,
    projections: Projections,
    run: TrainingRun,
) -> tuple[TokenIds, np.ndarray]:
    """Return the token ids and float16 targets of as many texts as the teachers' time allows."""
    run = run.limit_time(TEACHER_TIME_FRACTION)
    chunk_size = GPU_CHUNK_SIZE if ensemble.is_on_gpu else CPU_CHUNK_SIZE
    plan = list(plan_chunks(sources, synthetic_ratio, chunk_size))
    teacher_tokenizers = [teacher.tokenizer for teacher in ensemble.teachers]
    specs = (
        ChunkSpec(
            shard, count, 3 * (run.seed * len(plan) + index), student.tokenizer, teacher_tokenizers
        )
        for index, (shard, count) in enumerate(plan)
    )
    # On a CPU the teachers use every core. On a GPU, one core could not generate texts fast enough.
    worker_count = min(len(plan) - 1, (os.cpu_count() or 1) - 1) if ensemble.is_on_gpu else 0

    def compute_chunk_targets(chunk: Chunk) -> list[np.ndarray]:
        student_ids = chunk.student_ids[: len(chunk.teacher_ids[0])]
        targets = ensemble.compute_targets(chunk.teacher_ids, student_ids, projections.ensemble)
        return [targets.astype(np.float16)]

    token_ids, targets = [], []
    with closing(iter_chunks(specs, worker_count)) as chunks:
        for number, chunk in enumerate(chunks, 1):
            [chunk_targets] = run.load_or_compute(
                f"targets-{chunk_size}-{number}", partial(compute_chunk_targets, chunk)
            )
            token_ids.append(chunk.student_ids)
            targets.append(chunk_targets[chunk.target_rows])
            log.info("the teachers have encoded chunk %d of %d", number, len(plan))
            if run.is_expired():
                break
    return np.concatenate(token_ids), np.concatenate(targets)


def _initialize_token_table(
    student: BiLSTMEncoder, teacher: Teacher, teacher_projection: FloatArray
) -> None:
    """Give each token the teacher's embedding of it, less the mean of all tokens."""
    table = normalize_rows(teacher.encode(teacher.tokenize_vocabulary(), teacher_projection))
    table -= table.mean(axis=0)
    table *= TOKEN_EMBEDDING_STD / table.std()
    extra_columns = student.config.token_embedding_dim - table.shape[1]
    student.token_table.assign(np.pad(table, [(0, 0), (0, extra_columns)]))


def _fit_whitening(embeddings: FloatArray) -> FloatArray:
    """Return a matrix that partially whitens `embeddings`.

    A student learns the high-variance directions best, and shrinks those that separate near texts.
    """
    variances, directions = np.linalg.eigh(embeddings.T @ embeddings)
    relative_variances = (variances / variances.mean()).clip(MIN_RELATIVE_VARIANCE)
    return (directions * relative_variances**-WHITENING_EXPONENT) @ directions.T
