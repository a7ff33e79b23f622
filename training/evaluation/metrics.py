"""Retrieval metrics, for queries that have one relevant entry each.

`ranks` has the rank of that entry for each query: 1 for first, and infinity if it was not found.
"""

import math

import msgspec
import numpy as np

from esrerank.ranking.candidates import Floats

CUTOFF = 10
Z_95 = 1.96  # the normal quantile for a two-sided 95% interval


class PairedDifference(msgspec.Struct):
    """The field names are keys of `evaluate --json` and `learn --json`."""

    gain: float  # in P@1
    low: float  # the bounds of its 95% confidence interval
    high: float
    wins: int  # queries whose relevant entry moved up
    losses: int

    def format_interval(self) -> str:
        """Return the gain with its confidence interval."""
        return f"P@1 {self.gain:+.3f} (95% interval {self.low:+.3f} to {self.high:+.3f})"


def compute_ranking_metrics(ranks: Floats) -> dict[str, float]:
    """Return P@1, MRR@10 and nDCG@10 of `ranks`."""
    truncated_ranks = np.where(ranks <= CUTOFF, ranks, np.inf)
    return {
        "p@1": compute_recall(ranks, 1),
        "mrr@10": float(np.mean(1 / truncated_ranks)),
        "ndcg@10": float(np.mean(1 / np.log2(1 + truncated_ranks))),
    }


def compute_recall(ranks: Floats, cutoff: int) -> float:
    """Return the share of `ranks` that are at most `cutoff`."""
    return float(np.mean(ranks <= cutoff))


def compute_paired_difference(before: Floats, after: Floats) -> PairedDifference:
    """Compare the ranks `before` and `after` of the same queries.

    The interval is Agresti and Min's for paired proportions, which is valid for small samples.
    """
    gained = int(np.sum((after == 1) & (before != 1)))
    lost = int(np.sum((before == 1) & (after != 1)))
    count = len(before) + 2
    center = (gained - lost) / count
    radius = Z_95 * math.sqrt(gained + lost + 1 - (gained - lost) ** 2 / count) / count
    return PairedDifference(
        gain=(gained - lost) / len(before),
        low=max(-1.0, center - radius),
        high=min(1.0, center + radius),
        wins=int(np.sum(after < before)),
        losses=int(np.sum(after > before)),
    )


def compute_auc(positives: Floats, negatives: Floats) -> float:
    """Return the probability that one of `positives` exceeds one of `negatives`. A tie is half."""
    sorted_negatives = np.sort(negatives)
    below = np.searchsorted(sorted_negatives, positives, "left")
    below_or_equal = np.searchsorted(sorted_negatives, positives, "right")
    return float((below + below_or_equal).mean() / 2 / len(negatives))
