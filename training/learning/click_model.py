"""Infer from noisy clicks which entry a query asks for.

A user either clicks the relevant entry, or clicks by position alone:

    P(click at position k) = (1 - noise_rate) * [the entry is relevant] + noise_rate * bias(k)

Each session therefore multiplies an entry's odds by 1 + (1 - noise_rate) / (noise_rate * bias(k)).
The prior comes from the ranker, with the other clicked queries as known duplicates, and includes
the outcome "no entry is relevant". The position bias is the share of all clicks at each position.
`noise_rate` is fitted to the logs: random clicks give 1, and then carry no evidence.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from esrerank.indexer.readers import compute_paraphrase_key
from esrerank.ranking.candidates import Floats
from esrerank.ranking.rank import SUGGESTION_THRESHOLD

from .faq import FaqRanking, InMemoryFaq
from .history import FOLD_COUNT, ClickedQuery, Votes
from .paraphrase_file import Paraphrase

# The posteriors are underconfident: in simulations, most pairs between this and 0.5 are correct.
MIN_POSTERIOR = 0.25
MAX_NOISE_PROBABILITY = 0.8  # that all the sessions of a pair clicked by position alone
MIN_SESSIONS_IF_UNLIKELY = 3  # required where the prior is below either of these:
UNLIKELY_PRIOR = 0.02  # with the other clicked queries as known duplicates
UNLIKELY_UNSUPPORTED_PRIOR = 0.001  # without them, so invented queries cannot support each other
# Users open a guess, which is the first hit of a search with no answer, out of curiosity. It needs
# this click rate, unless it was a suggestion and the clicks on other queries make it an answer.
MIN_GUESS_CLICK_RATE = 0.5
MIN_PRIOR = 1e-4  # the model may be entirely wrong, for example about a product's nickname
TEMPERATURE = 0.06  # of the softmax over distances
PARTITION_COUNT = 4  # of the queries; each partition's priors use the clicks of the others
PAGE_SIZE = 10

NOISE_RATES = np.arange(15, 101, 5) / 100  # the search grid
# Two priors, which matter only in short logs: the noise rate is low, and users favor the top.
NOISE_RATE_PENALTY = 5
POSITION_PSEUDOCOUNTS = 10 / np.arange(1, PAGE_SIZE + 1)

SessionCounts = NDArray[np.int64]


class Priors(NamedTuple):
    """Each array has one value for each pair."""

    conditional: Floats  # P(the entry is relevant | some entry is)
    answerable: Floats  # P(some entry is relevant to the query)
    is_answer: NDArray[np.bool]  # whether `answer` would give the entry at the threshold


class ClickModel:
    """Its lists and arrays have one row for each pair of a query and an entry clicked for it.

    `threshold` is the confidence that an answer needs.
    """

    def __init__(
        self, clicked_queries: Iterable[ClickedQuery], faq: InMemoryFaq, threshold: float
    ) -> None:
        self.texts: list[str] = []
        self.ids: list[str] = []
        self._faq, self._threshold = faq, threshold
        self._query_slices: list[slice] = []
        min_sessions, min_guess_sessions, positions, fold_counts = [], [], [], []
        for query in clicked_queries:
            ids = [votes.id for votes in query.votes]
            ranking = faq.rank_entries(query.text, ids)
            conditional, answerable = _compute_priors(ranking, ids)
            self._query_slices.append(slice(len(self.ids), len(self.ids) + len(ids)))
            self.texts += [query.text] * len(ids)
            self.ids += ids
            for votes, prior in zip(query.votes, conditional, strict=True):
                min_sessions.append(_compute_min_sessions(query, votes, prior * answerable))
                min_guess_sessions.append(_compute_min_guess_sessions(query, votes))
                # A table of clicks has no positions, so the entry's rank is used.
                positions.append(votes.position or ranking.get_rank(votes.id))
                fold_counts.append(votes.fold_counts)
        self.fold_counts: SessionCounts = np.array(fold_counts, np.int64).reshape(-1, FOLD_COUNT)
        self._min_sessions = np.array(min_sessions)
        self._min_guess_sessions = np.array(min_guess_sessions)
        self._positions = np.clip(positions, 1, PAGE_SIZE).astype(np.int64) - 1
        self._query_starts = np.array([rows.start for rows in self._query_slices], np.int64)
        pair_indices = np.arange(len(self.ids))
        self._query_indices = np.searchsorted(self._query_starts, pair_indices, "right") - 1

    def select_paraphrases(
        self, sessions: SessionCounts, previous: Iterable[Paraphrase]
    ) -> list[Paraphrase]:
        """Return the pairs that have enough evidence, the most probable first.

        `sessions` has each pair's session count, so that a caller can hold sessions out.
        `previous` rows inform the priors of other queries, but are no evidence for their own.
        """
        max_sessions = np.maximum.reduceat(sessions, self._query_starts)[self._query_indices]
        is_proposed = (sessions == max_sessions) & (sessions >= self._min_sessions)
        clicked_keys = {compute_paraphrase_key(text) for text in self.texts}
        known = [(row.text, row.id) for row in previous if row.key not in clicked_keys]
        priors = self._compute_supported_priors(is_proposed, max_sessions > 0, known)
        position_counts = np.bincount(self._positions, sessions, PAGE_SIZE) + POSITION_PSEUDOCOUNTS
        bias = (position_counts / position_counts.sum())[self._positions]

        def compute_log_odds(prior: Floats, noise_rate: float) -> tuple[Floats, Floats]:
            """Return each pair's log odds, and each query's normalizer over all outcomes."""
            evidence = sessions * np.log1p((1 - noise_rate) / (noise_rate * bias))
            log_odds = np.log(prior.clip(MIN_PRIOR)) + evidence
            unclicked_prior = 1 - np.add.reduceat(prior, self._query_starts)
            clicked_total = np.logaddexp.reduceat(log_odds, self._query_starts)
            return log_odds, np.logaddexp(clicked_total, np.log(unclicked_prior.clip(MIN_PRIOR)))

        def compute_log_likelihood(noise_rate: float) -> float:
            # Most clicked queries have an answer, so the fit assumes that all do.
            _, normalizers = compute_log_odds(priors.conditional, noise_rate)
            noise_term = sessions @ np.log(noise_rate * bias)
            return noise_term + normalizers.sum() - NOISE_RATE_PENALTY * noise_rate

        noise_rate = max(NOISE_RATES, key=compute_log_likelihood)
        prior = priors.conditional * priors.answerable
        log_odds, normalizers = compute_log_odds(prior, noise_rate)
        posteriors = np.exp(log_odds - normalizers[self._query_indices])
        selected = np.flatnonzero(
            is_proposed
            & (priors.is_answer | (sessions >= self._min_guess_sessions))
            & (posteriors > MIN_POSTERIOR)
            & (noise_rate**sessions <= MAX_NOISE_PROBABILITY)
            & ((prior >= UNLIKELY_PRIOR) | (sessions >= MIN_SESSIONS_IF_UNLIKELY))
        )
        selected = selected[np.argsort(-posteriors[selected])]
        return [Paraphrase(self.texts[row], self.ids[row], int(sessions[row])) for row in selected]

    def _compute_supported_priors(
        self,
        is_proposed: NDArray[np.bool],
        is_clicked: NDArray[np.bool],
        known: list[tuple[str, str]],
    ) -> Priors:
        """Similar queries with the same click raise each other's priors, but never their own."""
        conditional, answerable = np.zeros((2, len(self.ids)))
        is_answer = np.zeros(len(self.ids), bool)
        for partition in range(PARTITION_COUNT):
            is_outside = self._query_indices % PARTITION_COUNT != partition
            support_rows = np.flatnonzero(is_proposed & is_outside)
            support = [(self.texts[row], self.ids[row]) for row in support_rows]
            faq = self._faq.copy_with_paraphrases(known + support)
            for rows in self._query_slices[partition::PARTITION_COUNT]:
                if is_clicked[rows.start]:
                    ranking = faq.rank_entries(self.texts[rows.start], self.ids[rows])
                    conditional[rows], answerable[rows] = _compute_priors(ranking, self.ids[rows])
                    if ranking.get_verdict(self._threshold) == "answer":
                        is_answer[rows] = [ranking.get_rank(i) == 1 for i in self.ids[rows]]
        return Priors(conditional, answerable, is_answer)


def _compute_min_sessions(query: ClickedQuery, votes: Votes, prior: float) -> int:
    """Return how many sessions `votes` needs, whatever was clicked for other queries."""
    if votes.guess_confidence is not None and votes.guess_confidence < SUGGESTION_THRESHOLD:
        return _compute_min_guess_sessions(query, votes)
    return MIN_SESSIONS_IF_UNLIKELY if prior < UNLIKELY_UNSUPPORTED_PRIOR else 1


def _compute_min_guess_sessions(query: ClickedQuery, votes: Votes) -> int:
    """Return how many sessions `votes` needs without support from other queries."""
    if votes.guess_confidence is None:
        return 1
    return max(MIN_SESSIONS_IF_UNLIKELY, math.ceil(MIN_GUESS_CLICK_RATE * query.search_count))


def _compute_priors(ranking: FaqRanking, ids: list[str]) -> tuple[list[float], float]:
    """Return P(entry is relevant | some entry is) for each of `ids`, and P(some entry is)."""
    min_distance = min(ranking.distances.values(), default=0)
    weights = {
        entry_id: math.exp((min_distance - distance) / TEMPERATURE)
        for entry_id, distance in ranking.distances.items()
    }
    total = sum(weights.values()) or 1
    conditional = [weights.get(entry_id, 0) / total for entry_id in ids]
    return conditional, min(1.0, ranking.confidence * total)
