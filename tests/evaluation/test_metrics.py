import numpy as np
import pytest

from esrerank.training.evaluation.answering import Prediction, VerdictCounts, compute_answer_metrics
from esrerank.training.evaluation.metrics import compute_auc, compute_paired_difference
from esrerank.training.evaluation.report import format_verdict
from esrerank.training.evaluation.template import render_template


def make_ranks(gained, lost, same):
    pairs = np.array([(2, 1)] * gained + [(1, 2)] * lost + [(1, 1)] * same, float)
    return pairs[:, 0], pairs[:, 1]


@pytest.mark.parametrize("size", [30, 1000])
def test_interval_covers_the_true_gain_95_percent_of_the_time(size):
    draws = np.random.default_rng(0).multinomial(size, [0.15, 0.05, 0.8], 1000)
    intervals = [compute_paired_difference(*make_ranks(*draw)) for draw in draws]
    assert 0.93 < np.mean([interval.low <= 0.1 <= interval.high for interval in intervals]) < 0.99


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ((40, 5, 55), "A is better than B"),
        ((5, 40, 55), "A is WORSE than B"),
        ((1, 2, 9), "A did WORSE than B here, but that may be chance"),
        ((2, 0, 0), "may be chance"),
        ((0, 0, 9), "no better"),
    ],
)
def test_verdict_reflects_significance(counts, expected):
    assert expected in format_verdict(compute_paired_difference(*make_ranks(*counts)), "A", "B")


def test_auc_is_the_share_of_ordered_pairs():
    positives, negatives = np.random.default_rng(0).integers(0, 9, (2, 50)) + np.array([[2], [0]])
    pairs = positives[:, None] - negatives
    assert compute_auc(positives, negatives) == pytest.approx(
        np.mean((pairs > 0) + (pairs == 0) / 2)
    )


def test_query_text_is_escaped_in_a_template():
    template = {"a": [{"match": {"q": "{{query}}"}}, {"query_string": {"query": "({{query}})"}}]}
    plain, lucene = render_template(template, 'x:"y" NOT z?')["a"]
    assert plain["match"]["q"] == 'x:"y" NOT z?'
    assert lucene["query_string"]["query"] == r"(x\:\"y\" not z\?)"


def make_predictions(count, confidence, is_correct, verdict="answer", is_eligible=True):
    return [Prediction(confidence, is_correct, is_correct, is_eligible, verdict)] * count


def test_recommended_threshold_gives_the_most_answers_at_the_target_precision():
    predictions = make_predictions(9, 0.9, True) + make_predictions(1, 0.85, False)
    predictions += make_predictions(3, 0.7, True, "suggestion")
    predictions += make_predictions(3, 0.5, True, "suggestion")
    predictions += make_predictions(2, 0.5, False, "suggestion")
    predictions += make_predictions(2, 0.95, False, "suggestion", is_eligible=False)
    metrics = compute_answer_metrics(predictions)
    assert 0.5 < metrics.recommended.threshold <= 0.7
    assert (metrics.recommended.coverage, metrics.recommended.precision) == (13 / 20, 12 / 13)
    assert metrics.verdicts["suggestion"] == VerdictCounts(questions=10, correct=6, unanswerable=4)


def test_no_answers_are_recommended_if_the_target_precision_is_out_of_reach():
    predictions = make_predictions(2, 0.9, True) + make_predictions(1, 0.9, False)
    assert compute_answer_metrics(predictions).recommended.coverage == 0
