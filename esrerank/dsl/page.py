"""Order a ranked window, and build the result that the caller's own search would have given."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Raw

from .boost import ScoreBoost, Scores
from .explanation import Explanation
from .plan import SearchPlan
from .values import Json, KeyPath, decode_shallow, remove_paths
from .window import CandidateWindow


class Page(NamedTuple):
    positions: list[int]  # of its hits, in the engine's order of all hits
    scores: list[float]
    max_score: float | None


def select_page(
    window: CandidateWindow, order: list[int], scores: list[float], plan: SearchPlan
) -> Page:
    """Return the page that `plan` asks for, given the `order` and `scores` of `window`."""
    if plan.has_tie_breakers:
        scores = _make_scores_distinct(scores, window.floor)
    order = [*order, *range(window.size, len(window.scores))]
    scores = [*scores, *window.scores[window.size :]]
    start, size = plan.page.start, plan.page.stop - plan.page.start
    if plan.cursor:
        start = int(np.count_nonzero(np.array(scores, np.float32) >= np.float32(plan.cursor[0])))
    page = slice(start, start + size)
    return Page(order[page], scores[page], scores[0] if scores else None)


def move_pinned_hits_first(
    window: CandidateWindow, bm25_scores: Scores, order: list[int], scores: list[float]
) -> tuple[list[int], list[float]]:
    """Return `order` and `scores` with the hits of `window` that the site pinned at the start.

    They keep their scores, unless a later hit's is higher.
    """
    engine_scores = np.array(window.scores[: window.size])
    is_pinned = np.minimum(engine_scores, bm25_scores) >= ScoreBoost.MIN_SITE_PINNED_SCORE
    if not is_pinned.any():
        return order, scores
    pinned = np.flatnonzero(is_pinned)
    pinned = pinned[np.argsort(-engine_scores[pinned], kind="stable")]
    is_organic = ~is_pinned[order]
    positions = np.concatenate([pinned, np.array(order)[is_organic]])
    descending = np.concatenate([engine_scores[pinned], np.array(scores)[is_organic]])
    ascending = np.maximum.accumulate(descending[::-1].clip(window.floor))
    return positions.tolist(), ascending[::-1].tolist()


def _make_scores_distinct(scores: list[float], floor: float) -> list[float]:
    """Give each hit a float32 score of its own, above `floor`.

    A cursor's score then identifies a hit of the window, or a position in the engine's order.
    """
    ascending = np.array([floor, *reversed(scores)], np.float32)
    steps = np.arange(len(ascending), dtype=np.int32)  # positive floats sort as their bits do
    distinct = np.maximum.accumulate(ascending.view(np.int32) - steps) + steps
    return distinct.view(np.float32)[:0:-1].tolist()


def build_page_result(
    window: CandidateWindow,
    page: Page,
    documents: Sequence[Raw],
    explanations: Mapping[int, Explanation],
    injected_paths: Sequence[KeyPath],
    *,
    keep_empty_hits: bool,
) -> Json:
    """Return the result of `window` with the hits of `page`, whose JSON is in `documents`.

    `explanations` are keyed by position in the window. `injected_paths` are removed from each hit.
    `keep_empty_hits` is whether the engine would return an empty list of hits.
    """
    hits = []
    for position, score, document in zip(page.positions, page.scores, documents, strict=True):
        hit = _remove_injected_paths(decode_shallow(document), injected_paths)
        hit["_score"] = score
        if "sort" in hit:
            hit["sort"] = [score, *decode_shallow(hit["sort"])[1:]]
        if position in explanations:
            hit["_esrerank"] = explanations[position]
        hits.append(hit)

    envelope = decode_shallow(window.result.get("hits", {})) | {"hits": hits}
    if decode_shallow(envelope.get("max_score")) is not None:
        envelope["max_score"] = page.max_score
    removed_paths: list[KeyPath] = []
    if "suggest" in window.result:  # a completion's options are fetched as hits are
        removed_paths += [("suggest", "*", "options", *path) for path in injected_paths]
    if not (hits or keep_empty_hits):
        removed_paths.append(("hits", "hits"))
    return remove_paths(window.result | {"hits": envelope}, removed_paths)


def restore_max_score(result: Json, boost: ScoreBoost) -> Json:
    """Return the `result` of a page past the window, without `boost` in its `max_score`."""
    envelope = decode_shallow(result.get("hits", {}))
    max_score = decode_shallow(envelope.get("max_score"))
    if not (max_score and boost.keys):
        return result
    return result | {"hits": envelope | {"max_score": boost.remove_from_max_score(max_score)}}


def _remove_injected_paths(hit: Json, paths: Sequence[KeyPath]) -> Json:
    nested_paths = []
    for path in paths:
        if len(path) == 1:  # the usual case, and many times faster
            hit.pop(path[0], None)
        else:
            nested_paths.append(path)
    return remove_paths(hit, nested_paths)
