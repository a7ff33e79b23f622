"""The target embeddings of `distill`: the teachers' embeddings, projected to the student's size."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..batches import FloatArray, TokenIds
from ..embedding_space import create_random_rotation, normalize_rows
from ..networks.encoder import INFERENCE_BATCH_SIZE, Encoder
from ..run import TrainingRun
from ..teacher import GPU_BATCH_SIZE, Teacher

SECONDARY_TEACHER_WEIGHT = 0.5  # the first teacher has 1
BASE_MODEL_WEIGHT = 0.4  # a teacher and an earlier student together rank better than either
CPU_BLOCK_SIZE = 512  # sample texts between two checks of the deadline
RIDGE_PENALTY = 1e-2
ALIGNMENT_PENALTY = 1.0


class Ensemble(NamedTuple):
    """The models whose weighted embeddings are concatenated into a target."""

    teachers: Sequence[Teacher]
    base_encoder: Encoder | None  # the student itself, which must not be trained yet

    @property
    def is_on_gpu(self) -> bool:
        """Whether the teachers run on a GPU."""
        return self.teachers[0].is_on_gpu

    @property
    def weights(self) -> list[float]:
        """The weight of each teacher, and then of the base model if there is one."""
        weights = [1.0] + [SECONDARY_TEACHER_WEIGHT] * (len(self.teachers) - 1)
        return weights if self.base_encoder is None else [*weights, BASE_MODEL_WEIGHT]

    def encode_texts(self, texts: Sequence[str]) -> list[FloatArray]:
        """Return each model's unweighted embeddings of `texts`."""
        embeddings = [teacher.encode(teacher.tokenize(texts)) for teacher in self.teachers]
        if self.base_encoder is not None:
            embeddings.append(self._encode_base(self.base_encoder.tokenize(texts)))
        return embeddings

    def compute_targets(
        self,
        teacher_ids: Sequence[TokenIds],
        student_ids: TokenIds,
        projections: Sequence[FloatArray],
    ) -> FloatArray:
        """Return the targets of the texts with `teacher_ids` and `student_ids`.

        `projections` has one matrix for each model, from `fit_projections`.
        """
        inputs = zip(self.teachers, teacher_ids, projections, strict=False)
        parts = [teacher.encode(ids, projection) for teacher, ids, projection in inputs]
        if self.base_encoder is not None:
            parts.append(self._encode_base(student_ids) @ projections[-1])
        return normalize_rows(sum(parts[1:], parts[0]))

    def _encode_base(self, token_ids: TokenIds) -> FloatArray:
        assert self.base_encoder is not None
        batch_size = GPU_BATCH_SIZE if self.is_on_gpu else INFERENCE_BATCH_SIZE
        return self.base_encoder.encode(token_ids, batch_size)


class Projections(NamedTuple):
    teacher: FloatArray  # from the first teacher alone to the targets, as `tune` needs it
    alignment: FloatArray  # from the base model's embeddings to the targets
    ensemble: Sequence[FloatArray]  # one for each model; a target is the sum of the products


def fit_projections(
    ensemble: Ensemble, sample: Sequence[str], dimensions: int, run: TrainingRun
) -> Projections:
    """Fit the projection of `ensemble` to its `dimensions` principal directions.

    The fit uses as many texts of `sample` as can be encoded before the deadline of `run`.
    """

    def compute_matrices() -> list[np.ndarray]:
        embeddings = _encode_sample(ensemble, sample, run)
        return _solve_projections(ensemble, embeddings, dimensions, run.seed)

    teacher, alignment, *per_model = run.load_or_compute("projections", compute_matrices)
    return Projections(teacher, alignment, per_model)


def _encode_sample(ensemble: Ensemble, sample: Sequence[str], run: TrainingRun) -> list[np.ndarray]:
    block_size = len(sample) if ensemble.is_on_gpu else CPU_BLOCK_SIZE
    blocks = []
    for start in range(0, len(sample), block_size):
        blocks.append(ensemble.encode_texts(sample[start : start + block_size]))
        if run.is_expired():
            break
    return [np.concatenate(parts, dtype=np.float64) for parts in zip(*blocks, strict=True)]


def _solve_projections(
    ensemble: Ensemble, embeddings: Sequence[np.ndarray], dimensions: int, seed: int
) -> list[np.ndarray]:
    """Return the fields of `Projections` as a flat list."""
    widths = [part.shape[1] for part in embeddings]
    column_weights = np.repeat(ensemble.weights, widths)
    joined = np.concatenate(embeddings, axis=1) * column_weights
    directions = np.linalg.eigh(joined.T @ joined).eigenvectors[:, -dimensions:]
    components = joined @ directions
    if ensemble.base_encoder is None:
        rotation = create_random_rotation(dimensions, seed)[: directions.shape[1]]
    else:  # orthogonal Procrustes: the rotation that is closest to the base model's space
        left, _, right = np.linalg.svd(components.T @ embeddings[-1], full_matrices=False)
        rotation = left @ right
    targets = normalize_rows(components @ rotation)

    alignment = np.eye(dimensions)
    if ensemble.base_encoder is not None:
        alignment += _solve_ridge(embeddings[-1], targets - embeddings[-1], ALIGNMENT_PENALTY)
    projection = column_weights[:, None] * (directions @ rotation)
    per_model = np.split(projection, np.cumsum(widths)[:-1])
    matrices = [_solve_ridge(embeddings[0], targets, RIDGE_PENALTY), alignment, *per_model]
    return [matrix.astype(np.float32) for matrix in matrices]


def _solve_ridge(inputs: np.ndarray, outputs: np.ndarray, penalty: float) -> np.ndarray:
    gram = inputs.T @ inputs + penalty * np.eye(inputs.shape[1])
    return np.linalg.solve(gram, inputs.T @ outputs)
