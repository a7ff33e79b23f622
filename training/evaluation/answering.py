"""Measure how well `answer` decides which queries to answer."""

from typing import NamedTuple, get_args

import numpy as np
from msgspec import Struct

from esrerank.ranking.rank import Verdict

from .metrics import compute_auc

THRESHOLDS = np.arange(101) / 100
TARGET_PRECISION = 0.9


class Prediction(NamedTuple):
    """The best entry for one query."""

    confidence: float
    is_correct: bool
    is_answerable: bool
    is_eligible: bool  # whether a low enough threshold makes it an answer
    verdict: Verdict  # at the proxy's threshold


class OperatingPoint(Struct):
    threshold: float
    coverage: float  # the share of all queries that get an answer
    precision: float | None  # the share of answers that are correct
    accuracy: float  # the share of queries that get the correct answer, or correctly none


class VerdictCounts(Struct):
    questions: int
    correct: int  # whose best entry is the relevant one
    unanswerable: int


class AnswerMetrics(Struct):
    """The field names are keys of `evaluate --json`."""

    unanswerable: int
    auc: float
    verdicts: dict[str, VerdictCounts]
    recommended: OperatingPoint
    curve: list[OperatingPoint]


def compute_answer_metrics(predictions: list[Prediction]) -> AnswerMetrics:
    """Return the verdict counts and the precision-coverage curve of `predictions`.

    The recommended threshold gives the most correct answers at TARGET_PRECISION or more, and among
    those the fewest wrong ones. If no threshold reaches that precision, it gives no answers.
    """
    columns = map(np.array, zip(*predictions, strict=True))
    confidence, is_correct, is_answerable, is_eligible, verdicts = columns
    curve, utilities = [], []
    for threshold in THRESHOLDS.tolist():
        is_answered = (confidence >= threshold) & is_eligible
        precision = float(is_correct[is_answered].mean()) if is_answered.any() else None
        accuracy = float(np.where(is_answered, is_correct, ~is_answerable).mean())
        curve.append(OperatingPoint(threshold, float(is_answered.mean()), precision, accuracy))
        is_precise = precision is None or precision >= TARGET_PRECISION
        correct_count = int(np.sum(is_answered & is_correct))
        utilities.append((is_precise, is_precise * correct_count, -int(is_answered.sum())))
    best_utility = max(utilities)
    best_indices = [index for index, utility in enumerate(utilities) if utility == best_utility]
    return AnswerMetrics(
        unanswerable=int(np.sum(~is_answerable)),
        auc=compute_auc(confidence[is_answerable], confidence[~is_answerable]),
        verdicts={
            verdict: VerdictCounts(
                questions=int(np.sum(verdicts == verdict)),
                correct=int(np.sum(is_correct[verdicts == verdict])),
                unanswerable=int(np.sum(~is_answerable[verdicts == verdict])),
            )
            for verdict in get_args(Verdict)
        },
        recommended=curve[best_indices[len(best_indices) // 2]],  # the median has the most margin
        curve=curve,
    )
