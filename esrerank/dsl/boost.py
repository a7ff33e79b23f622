"""The score boost that brings dense candidates into the window, and its removal from the hits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from .keys import MATCH_ALL, DocumentKey, build_key_filter
from .values import Json

Scores = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class ScoreBoost:
    """Raises the scores of the documents in `keys`, so that the engine returns them first.

    An additive boost lets the engine skip non-competitive documents, but rounds the BM25 score to
    about three decimals. A multiplicative boost is slower and exact, since a power of two changes
    only the exponent of a float.
    """

    keys: tuple[DocumentKey, ...] = ()
    is_additive: bool = False

    ADDEND: ClassVar = 2.0**12  # above any usual BM25 score, and leaves float32 11 fraction bits
    FACTOR: ClassVar = 2.0**70  # raises DENSE_ONLY_SCORE above MIN_SITE_PINNED_SCORE
    DENSE_ONLY_SCORE: ClassVar = 2.0**-40  # of a dense candidate that the query does not match
    MIN_ADDITIVE_SCORE: ClassVar = 0.1  # below this best score, rounding would change the ranking
    MIN_SITE_PINNED_SCORE: ClassVar = 1e6  # no BM25 score is this high, so the site set it
    MIN_ENGINE_PINNED_SCORE: ClassVar = 2.0**126  # where Elasticsearch's `pinned` scores start

    def build_query(
        self, query: Json, constraints: Json, dense_candidates: Sequence[DocumentKey]
    ) -> Json:
        """Return "`query`, or any of `dense_candidates` that matches `constraints`", boosted.

        The keys of an additive boost must be the first of `dense_candidates`.
        """

        def build_constant_score(keys: Sequence[DocumentKey], score: float) -> list[Json]:
            if not keys:
                return []
            selection = build_key_filter(keys)
            if constraints != MATCH_ALL:
                selection = {"bool": {"filter": [constraints, selection]}}
            return [{"constant_score": {"filter": selection, "boost": score}}]

        # `dis_max` would be more direct than `should`, but takes up to twice as long.
        if self.is_additive:
            boosted = build_constant_score(self.keys, self.ADDEND)
            others = build_constant_score(dense_candidates[len(self.keys) :], self.DENSE_ONLY_SCORE)
            return {"bool": {"should": [query, *boosted, *others]}}
        dense = build_constant_score(dense_candidates, self.DENSE_ONLY_SCORE)
        hybrid = {"bool": {"should": [query, *dense]}}
        if not self.keys:
            return hybrid
        functions = [{"filter": build_key_filter(self.keys), "weight": self.FACTOR}]
        return {"function_score": {"query": hybrid, "functions": functions}}

    def remove_from_scores(
        self, hit_keys: Sequence[DocumentKey], scores: Sequence[float]
    ) -> tuple[list[float], int]:
        """Return the hits' `scores` without the boost, and how many of the hits had it."""
        boosted_ids = {(key.index, key.id) for key in self.keys}
        restored, boosted_count = list(scores), 0
        for position, key in enumerate(hit_keys):
            score = scores[position]
            is_boosted = ("", key.id) in boosted_ids or (key.index, key.id) in boosted_ids
            if is_boosted and score < self.MIN_ENGINE_PINNED_SCORE:
                # A document that matches only a filter beside the query has no addend.
                restored[position] = (
                    max(score - self.ADDEND, 0.0) if self.is_additive else score / self.FACTOR
                )
                boosted_count += 1
        return restored, boosted_count

    def remove_from_max_score(self, max_score: float) -> float:
        """Return the `max_score` of a page past the window without a multiplicative boost."""
        is_boosted = self.MIN_SITE_PINNED_SCORE < max_score < self.MIN_ENGINE_PINNED_SCORE
        return max_score / self.FACTOR if is_boosted else max_score

    def is_accurate(self, max_score: float, floor: float) -> bool:
        """Return whether a window with these unboosted extremes can be ranked.

        An additive boost fails if other hits outscore it, or if it rounds all scores away.
        """
        is_rounded_away = 2 * self.DENSE_ONLY_SCORE < max_score < self.MIN_ADDITIVE_SCORE
        return not (self.keys and self.is_additive) or (floor < self.ADDEND and not is_rounded_away)

    @classmethod
    def clear_dense_only_scores(cls, scores: Scores) -> Scores:
        """Return `scores` with 0 for the dense candidates that the query does not match."""
        return scores * (scores > cls.DENSE_ONLY_SCORE**0.5)  # the site may have boosted them
