"""Send the test queries through a proxy, as a UI would."""

import random
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
from tqdm import tqdm

from esrerank.dsl.clauses import MAX_QUERY_CHARACTERS
from esrerank.dsl.values import Json
from esrerank.engine.errors import UpstreamStatusError
from esrerank.engine.searcher import Hit, Searcher
from esrerank.errors import EngineError
from esrerank.proxy.answer import ANSWER_PATH
from esrerank.ranking.candidates import Floats

from .answering import Prediction
from .metrics import CUTOFF
from .queries import LabeledQuery
from .template import render_template

THREAD_COUNT = 3  # enough to keep both the engine and this process busy
LATENCY_SAMPLE_SIZE = 200
# Keys of a search body that do not affect the order of its hits.
NON_RANKING_KEYS = {"aggs", "aggregations", "highlight", "suggest", "stored_fields", "fields"}

Result = TypeVar("Result")


class RankedList(NamedTuple):
    rank: float  # of the relevant entry
    top_hits: list[tuple[str, str]]  # ids and texts

    @classmethod
    def from_hits(cls, hits: list[Hit], relevant_id: str, fields: Sequence[str]) -> "RankedList":
        """Locate `relevant_id` in `hits`. A hit's text is the first of `fields` that it has."""
        rank = next((rank for rank, hit in enumerate(hits, 1) if hit.id == relevant_id), np.inf)
        return cls(rank, [(hit.id, hit.get_text(fields)) for hit in hits[:CUTOFF]])


class QueryResult(NamedTuple):
    query: LabeledQuery
    outcome: str
    bm25: RankedList
    reranked: RankedList


def extract_ranks(results: Sequence[QueryResult]) -> tuple[Floats, Floats]:
    """Return the relevant entries' ranks in `results`: by BM25, and after re-ranking."""
    pairs = np.array([(result.bm25.rank, result.reranked.rank) for result in results], np.float64)
    return pairs[:, 0], pairs[:, 1]


def sample_queries(queries: Sequence[LabeledQuery], size: int) -> list[LabeledQuery]:
    """Return a reproducible sample of at most `size` of `queries`."""
    return random.Random(0).sample(queries, min(size, len(queries)))


@dataclass(frozen=True)
class QueryRunner:
    """Sends queries, as the search body `template`, to the proxy behind `searcher`."""

    searcher: Searcher
    template: Json
    text_fields: Sequence[str]
    window: int

    def compare_rankings(self, queries: Sequence[LabeledQuery]) -> list[QueryResult]:
        """Search for each of `queries` with re-ranking off and on."""
        baselines, reranked = self.fetch_rankings(queries, "off"), self.fetch_rankings(queries)
        return [
            QueryResult(query, outcome, baseline, ranking)
            for query, (baseline, _), (ranking, outcome) in zip(
                queries, baselines, reranked, strict=True
            )
        ]

    def fetch_rankings(
        self, queries: Sequence[LabeledQuery], mode: str | None = None
    ) -> list[tuple[RankedList, str]]:
        """Return the ranking and the outcome of each of `queries`, with `?esrerank=mode`."""
        template = {k: v for k, v in self.template.items() if k not in NON_RANKING_KEYS}
        size = max(self.window, CUTOFF)
        page = {"from": 0, "size": size, "_source": False, "fields": self.text_fields}

        def fetch_ranking(query: LabeledQuery) -> tuple[RankedList, str]:
            body = render_template(template, query.text) | page
            result = self.searcher.search(body, esrerank=mode)
            return RankedList.from_hits(result.hits, query.id, self.text_fields), result.outcome

        return _map_queries(fetch_ranking, queries, "BM25" if mode else f"window {self.window}")

    def fetch_predictions(self, queries: Sequence[LabeledQuery]) -> tuple[list[Prediction], float]:
        """Send each of `queries` to `answer`. Return the predictions and the proxy's threshold."""

        def fetch_prediction(query: LabeledQuery) -> tuple[Prediction, float]:
            params = {"q": query.text[:MAX_QUERY_CHARACTERS], "index": self.searcher.index}
            response = self.searcher.get(ANSWER_PATH, size="1", **params)
            best = response["answer"] or next(iter(response["runners_up"]), None)
            # Some entries are at most a suggestion, whatever the threshold.
            is_eligible = bool(
                response["answer"]
                or self.searcher.get(ANSWER_PATH, size="0", threshold="0", **params)["answer"]
            )
            prediction = Prediction(
                confidence=response["confidence"],
                is_correct=best is not None and best["id"] == query.id,
                is_answerable=bool(query.id),
                is_eligible=is_eligible,
                verdict=response["verdict"],
            )
            return prediction, response["threshold"]

        predictions, thresholds = zip(
            *_map_queries(fetch_prediction, queries, "answers"), strict=True
        )
        return list(predictions), thresholds[0]

    def measure_latency(self, queries: Sequence[LabeledQuery]) -> dict[str, dict[str, float]]:
        """Time a sample of `queries` one at a time, with re-ranking off and on."""
        modes = [("bm25", "off"), ("reranked", None)]
        latencies: dict[str, list[float]] = {name: [] for name, _ in modes}
        for query in sample_queries(queries, LATENCY_SAMPLE_SIZE):
            body = render_template(self.template, query.text)
            modes.reverse()  # alternate the order, since the second search finds warm caches
            for name, mode in modes:
                start = time.perf_counter()
                self.searcher.search(body, esrerank=mode)
                latencies[name].append(1000 * (time.perf_counter() - start))
        return {
            name: {"median_ms": float(np.median(ms)), "p95_ms": float(np.percentile(ms, 95))}
            for name, ms in latencies.items()
        }


def _map_queries(
    function: Callable[[LabeledQuery], Result], queries: Sequence[LabeledQuery], label: str
) -> list[Result]:
    def call_with_location(query: LabeledQuery) -> Result:
        try:
            return function(query)
        except UpstreamStatusError as error:
            raise EngineError(f"{query.source_location}: {error}") from error

    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        results = pool.map(call_with_location, queries)
        return list(tqdm(results, label, len(queries), leave=False, disable=None))
