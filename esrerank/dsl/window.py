"""Parse the engine's result into the window of hits that are ranked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import Raw

from ..model import codec
from ..ranking.query import DENSE_TOP_K
from .boost import ScoreBoost, Scores
from .keys import DocumentKey
from .outcome import Outcome
from .plan import SearchPlan
from .response import has_failed
from .strategy import (
    FetchStrategy,
    Retry,
    RetryReason,
    disable_additive_boost,
    oversample_dense_candidates,
    select_fallback,
)
from .values import Json, decode_json, decode_shallow


class _DocValues(msgspec.Struct, gc=False):
    id: tuple[str, ...] = msgspec.field(name=codec.ID_FIELD, default=("",))


class HitMetadata(
    msgspec.Struct, gc=False, rename=lambda key: key if key == "fields" else f"_{key}"
):
    """What is decoded of every hit. The rest of it stays bytes."""

    score: float
    index: str = ""
    id: str = ""
    routing: str = ""
    seq_no: int = -1
    primary_term: int = -1
    fields: _DocValues = msgspec.field(default_factory=_DocValues)


_METADATA_DECODER = msgspec.json.Decoder(list[HitMetadata])


class Hits(NamedTuple):
    """The hits of one result, in the engine's order."""

    raw: list[Raw]
    metadata: list[HitMetadata]
    keys: list[DocumentKey]

    def get_version(self, position: int) -> tuple[DocumentKey, int, int]:
        """Return what identifies the hit at `position`, and changes with every write to it."""
        hit = self.metadata[position]
        return self.keys[position], hit.seq_no, hit.primary_term


@dataclass(frozen=True, slots=True)
class CandidateWindow:
    """The first `size` hits are ranked. Any others follow them in the engine's order."""

    result: Json
    hits: Hits
    scores: list[float]  # of all hits, without the score boost
    size: int
    is_full: bool  # further hits may match
    floor: float  # no hit after the window has a higher score

    @property
    def keys(self) -> list[DocumentKey]:
        return self.hits.keys[: self.size]

    @property
    def mean_hit_bytes(self) -> int:
        return sum(map(len, self.hits.raw)) // max(1, len(self.hits.raw))

    def get_fields(self, position: int) -> Json:
        """Return the `fields` object of the hit at `position`."""
        return decode_json(decode_shallow(self.hits.raw[position]).get("fields"), {})

    def compute_bm25_scores(self, factors: Scores | None) -> Scores:
        """Return the window's scores without the site's `factors`, and 0 where none matched."""
        scores = np.array(self.scores[: self.size], np.float64)
        if factors is not None:
            scores /= np.where(factors, factors, 1)
        return ScoreBoost.clear_dense_only_scores(scores)


def require_result(result: Json | None, strategy: FetchStrategy) -> Json:
    """Return `result`, or raise Retry with a simpler `strategy` if it is missing or has failed."""
    if result is None or has_failed(result):
        raise Retry(RetryReason.ENGINE_ERROR, select_fallback(strategy))
    return result


def parse_hits(result: Json) -> Hits:
    """Return the hits of `result`."""
    raw_hits = decode_shallow(result.get("hits", {})).get("hits", b"[]")
    metadata = _METADATA_DECODER.decode(raw_hits)
    keys = [DocumentKey(hit.index, hit.id or hit.fields.id[0], hit.routing) for hit in metadata]
    return Hits(decode_shallow(raw_hits), metadata, keys)


def parse_window(result: Json, plan: SearchPlan, strategy: FetchStrategy) -> CandidateWindow:
    """Return the window in `result`, or raise Retry if `strategy` did not produce a usable one."""
    hits, boost = parse_hits(result), strategy.boost
    size = min(strategy.window_size, len(hits.keys))
    is_full = size == strategy.window_size
    if strategy.two_phase_fetch and not all(key.id for key in hits.keys):
        # The document was written without the indexer, and so has no id as a doc value.
        raise Retry(RetryReason.MISSING_TEXT, replace(strategy, two_phase_fetch=False))

    boosted_scores = [hit.score for hit in hits.metadata]
    scores, passed_count = boost.remove_from_scores(hits.keys[:size], boosted_scores)
    floor = boosted_scores[size - 1] if is_full else min(scores, default=0.0)
    if not boost.is_accurate(max(scores, default=0.0), floor):
        raise Retry(RetryReason.INEXACT_BOOST, disable_additive_boost(strategy))
    if strategy.can_oversample and is_full and passed_count < DENSE_TOP_K / 2:
        raise Retry(RetryReason.NARROW_FILTER, oversample_dense_candidates(strategy, passed_count))

    is_cursor_past_window = plan.cursor and np.float32(plan.cursor[0]) <= np.float32(floor)
    is_past_window = is_cursor_past_window or plan.page.start >= strategy.window_size
    if is_past_window and not strategy.needs_group_top_hits:
        raise Retry(RetryReason.PAST_WINDOW, replace(strategy, outcome=Outcome.PAST_WINDOW))
    return CandidateWindow(result, hits, scores, size, is_full, floor)


def parse_factors(result: Json, window: CandidateWindow, strategy: FetchStrategy) -> Scores:
    """Return the site's factor for each hit of `window`, from the `result` of a factor search."""
    hits = parse_hits(result)
    factors = {key: hit.score for key, hit in zip(hits.keys, hits.metadata, strict=True)}
    if not factors.keys() >= set(window.keys):
        raise Retry(RetryReason.PAGE_CHANGED, select_fallback(strategy))
    return np.array([factors[key] for key in window.keys], np.float64)


def parse_documents(
    result: Json, window: CandidateWindow, positions: Sequence[int], strategy: FetchStrategy
) -> list[Raw]:
    """Return the hit at each of `positions` in `window`, from the `result` of a page search.

    That search has no filters, so each hit must be the version that the window's search matched.
    """
    hits = parse_hits(result)
    documents = {hits.get_version(index): raw for index, raw in enumerate(hits.raw)}
    versions = list(map(window.hits.get_version, positions))
    if len(documents.keys() & versions) < len(versions):
        raise Retry(RetryReason.PAGE_CHANGED, replace(strategy, two_phase_fetch=False))
    return [documents[version] for version in versions]


def boost_group_top_hits(
    window: CandidateWindow, order: Sequence[int], plan: SearchPlan, strategy: FetchStrategy
) -> FetchStrategy:
    """Return a `strategy` that boosts the first hit in `order` of each `collapse` group.

    The engine represents a group by its highest score, and so will return that hit.
    """
    group_field = plan.search.body["collapse"]["field"]
    top_hits: dict[str, DocumentKey] = {}
    for position in order:
        group = str(window.get_fields(position).get(group_field))
        top_hits.setdefault(group, window.hits.keys[position])
    boost = ScoreBoost(tuple(top_hits.values())[:DENSE_TOP_K])
    return replace(strategy, boost=boost, can_oversample=False, needs_group_top_hits=False)
