"""Fine-tune a distilled model on one FAQ, or on labelled pairs."""

import io
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from keras import ops

from esrerank.errors import InputError
from esrerank.model.encoder import Model

from ..backend import trim_padding
from ..batches import FloatArray, RowIndices, count_tokens
from ..curves import LearningCurve
from ..data.faq import TrainingData, split_by_hash, split_by_position
from ..data.pairs import PairSet
from ..data.probes import UNRELATED_TEXTS
from ..data.synonyms import SynonymMatcher
from ..data.training_texts import record_training_texts
from ..embedding_space import normalize_rows
from ..export import export_model
from ..loop import Batch, TrainingTask, Validation, run_training_task
from ..model_directory import TEACHER_PROJECTION_FILE, ModelFiles, write_model_directory
from ..networks.bilstm import BiLSTMEncoder
from ..optimizers import LearningRates, build_bilstm_optimizer
from ..run import TrainingRun
from ..teacher import Teacher
from .base_model import BaseModel, load_base_model
from .examples import Example, build_examples
from .pairwise import build_pair_tuning_task
from .validation import MRR_TOLERANCE, ValidationSet, build_validation_set

BATCH_SIZE = 64
TOTAL_EXAMPLE_COUNT = 60_000  # over all epochs, which determines the default number of epochs
MAX_EPOCHS = 8
LEARNING_RATES = LearningRates(dense=1e-3, embedding=0.1)
TEMPERATURE = 0.07
TEACHER_TIME_FRACTION = 0.45  # of the remaining time
TEACHER_BLOCK_SIZE = 256  # texts between two checks of the deadline
PROBE_TEXTS = UNRELATED_TEXTS[:4]
MIN_TEACHER_COSINE = 0.4  # between a model and its own teacher; with another, it is about 0

log = logging.getLogger(__name__)


def train_tune(
    run: TrainingRun,
    base_directory: Path,
    faq: TrainingData | None,
    synonyms: Sequence[list[str]],
    pair_sets: Sequence[PairSet],
    teacher_name: str | None,
    epochs: int | None,
) -> tuple[ModelFiles, list[LearningCurve]]:
    """Fine-tune the model in `base_directory` on `pair_sets`, and then on `faq` with `synonyms`.

    `teacher_name` replaces the name of the model's first teacher, and `epochs` the default count.
    If validation shows no gain, the base model is returned, so that existing indices still match.
    """
    base = load_base_model(base_directory)
    student, base_manifest = base.encoder, base.stored.manifest
    provenance = {name: base_manifest.provenance[name] for name in ("teachers", "sizes")}
    provenance |= base.get_inherited_provenance()

    def export_student() -> ModelFiles:
        inherited = {"ranker": base_manifest.ranker, "multilingual": base_manifest.multilingual}
        model = export_model(student, **inherited, provenance=provenance)
        return model.add_file(TEACHER_PROJECTION_FILE, base.stored.files[TEACHER_PROJECTION_FILE])

    def load_for_serving(model: ModelFiles) -> Model:
        write_model_directory(run.checkpoint_directory, model)
        return Model(run.checkpoint_directory)

    curves = []
    for index, pairs in enumerate(pair_sets):
        task = build_pair_tuning_task(f"{index + 1}-{pairs.name}", student, pairs, epochs)
        remaining_task_count = len(pair_sets) - index + bool(faq)
        curves.append(run_training_task(task, run.limit_time(1 / remaining_task_count)))
    if not faq:
        provenance |= record_training_texts(base_manifest.provenance, [])  # marks it as recorded
        has_improved = any(curve.best_epoch for curve in curves)
        return (export_student() if has_improved else base.stored), curves

    faq, synonyms, validation_set = _split_faq(faq, synonyms, run.seed)
    user_texts = [*(paraphrase.text for paraphrase in faq.paraphrases), *faq.queries]
    provenance |= record_training_texts(base_manifest.provenance, user_texts)
    vocabulary = sorted(word for word in student.tokenizer.get_vocab() if word.isalpha())
    examples = build_examples(faq, synonyms, vocabulary, run.seed)
    [targets] = run.load_or_compute(
        "targets",
        lambda: [_compute_targets(examples, base, base_directory, teacher_name, run)],
    )
    validation = Validation(
        validation_set.metric_name,
        lambda: validation_set.compute_mrr(load_for_serving(export_student())),
        MRR_TOLERANCE,
    )
    task = _build_faq_task(student, len(faq.questions), examples, targets, validation, epochs)
    curves.append(faq_curve := run_training_task(task, run))
    if pair_sets:  # the pairs may have cost the FAQ more than its own training has recovered
        scores = [validation_set.compute_mrr(Model(base_directory)), faq_curve.best_score]
        curves.append(LearningCurve("in all", faq_curve.metric_name, faq_curve.losses[-1:], scores))
    if not curves[-1].best_epoch:
        return base.stored, curves
    model = export_student()
    return model._replace(
        manifest=validation_set.calibrate_confidence(load_for_serving(model))
    ), curves


def _split_faq(
    faq: TrainingData, synonyms: Sequence[list[str]], seed: int
) -> tuple[TrainingData, Sequence[list[str]], ValidationSet]:
    """Return the training data, the synonym groups that occur in it, and the validation set."""
    if group_count := len(synonyms):
        texts = [*faq.questions, *(each.text for each in (*faq.paraphrases, *faq.sentences))]
        synonyms = SynonymMatcher(synonyms).find_groups(texts)
        log.info("%d of %d synonym groups have a term in the FAQ", len(synonyms), group_count)
    paraphrases, validation_paraphrases = split_by_hash(faq.paraphrases)
    sentences, validation_sentences = split_by_position(faq.sentences)
    faq = faq._replace(paraphrases=paraphrases, sentences=sentences)
    validation_set = build_validation_set(
        faq, validation_paraphrases, validation_sentences, synonyms, seed
    )
    return faq, synonyms, validation_set


def _compute_targets(
    examples: Sequence[Example],
    base: BaseModel,
    base_directory: Path,
    teacher_name: str | None,
    run: TrainingRun,
) -> FloatArray:
    """Return a target embedding for each of `examples`.

    The teacher encodes them in order until its time is spent. The rest get the base model's.
    """
    expected_name = base.stored.manifest.provenance["teachers"][0]
    teacher, base_model = Teacher(teacher_name or expected_name), Model(base_directory)
    projection = np.load(io.BytesIO(base.stored.files[TEACHER_PROJECTION_FILE])).astype(np.float32)

    def encode_with_teacher(texts: Sequence[str]) -> FloatArray:
        return normalize_rows(teacher.encode(teacher.tokenize(texts), projection))

    def encode_with_base(texts: Sequence[str]) -> FloatArray:
        return normalize_rows(base_model.encode(texts).astype(np.float32))

    is_same_teacher = teacher.encode(teacher.tokenize(PROBE_TEXTS)).shape[1] == len(projection)
    if is_same_teacher:
        cosines = (encode_with_teacher(PROBE_TEXTS) * encode_with_base(PROBE_TEXTS)).sum(axis=1)
        is_same_teacher = cosines.mean() >= MIN_TEACHER_COSINE
    if not is_same_teacher:
        raise InputError(
            f"--teacher must be the first teacher of --model, {expected_name}, got {teacher_name}"
        )

    texts = list(dict.fromkeys(example.target_text for example in examples))
    run = run.limit_time(TEACHER_TIME_FRACTION)
    blocks, encoded_count = [], 0
    while encoded_count < len(texts) and not run.is_expired():
        blocks.append(encode_with_teacher(texts[encoded_count:][:TEACHER_BLOCK_SIZE]))
        encoded_count += len(blocks[-1])
    log.info(f"the teacher has encoded {encoded_count:,} of {len(texts):,} texts")
    blocks.append(encode_with_base(texts[encoded_count:]))
    row_by_text = {text: row for row, text in enumerate(texts)}
    return np.concatenate(blocks)[[row_by_text[example.target_text] for example in examples]]


def _build_faq_task(
    student: BiLSTMEncoder,
    entry_count: int,
    examples: Sequence[Example],
    targets: FloatArray,
    validation: Validation,
    epochs: int | None,
) -> TrainingTask:
    """The loss is the cosine distance to the target, plus a weighted softmax over the entries."""
    token_ids = student.tokenize([example.text for example in examples])
    entry_indices = np.array([example.entry_index for example in examples], np.int32)
    loss_weights = np.array([example.entry_loss_weight for example in examples], np.float32)
    lengths = count_tokens(token_ids)
    if not lengths[:entry_count].any():
        raise InputError("the model's vocabulary has no word of the FAQ's questions")
    # An entry's centroid is the mean target of its question and its known duplicates.
    is_labeled = loss_weights == loss_weights.max()
    sums = np.zeros_like(targets[:entry_count])
    np.add.at(sums, entry_indices[is_labeled], targets[is_labeled])
    classifier = normalize_rows(sums).T / TEMPERATURE

    def build_batch(rows: RowIndices) -> Batch:
        return {
            "token_ids": trim_padding(token_ids[rows]),
            "targets": targets[rows],
            "entry_indices": entry_indices[rows],
            "loss_weights": loss_weights[rows],
        }

    def compute_loss(batch: Batch, embeddings: Any) -> Any:
        cosine_losses = 1 - ops.sum(ops.multiply(embeddings, batch["targets"]), axis=1)
        entry_losses = ops.sparse_categorical_crossentropy(
            batch["entry_indices"], ops.matmul(embeddings, classifier), from_logits=True
        )
        return ops.mean(cosine_losses + ops.multiply(batch["loss_weights"], entry_losses))

    default_epochs = np.clip(round(TOTAL_EXAMPLE_COUNT / np.count_nonzero(lengths)), 1, MAX_EPOCHS)
    return TrainingTask(
        name="faq",
        encoder=student,
        lengths=lengths,
        build_batch=build_batch,
        compute_loss=compute_loss,
        optimizer=build_bilstm_optimizer(student, LEARNING_RATES),
        validation=validation,
        batch_size=BATCH_SIZE,
        epochs=epochs or int(default_epochs),
    )
