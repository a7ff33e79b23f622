"""What `?esrerank=explain` adds to a hit: why it is where it is."""

from collections.abc import Sequence
from itertools import chain, takewhile

import msgspec
import numpy as np
from msgspec import Raw

from ..model.passages import MAX_PASSAGES, get_passage_text, split_passages
from ..ranking.rank import EXPLANATION_DECIMALS, Ranking
from .boost import Scores
from .response import get_field_values
from .values import decode_json, decode_shallow
from .window import CandidateWindow

# JSON has no -inf, so a factor of 0 is reported as this much below the lowest other log factor.
ZERO_FACTOR_PENALTY = 10.0


class Explanation(msgspec.Struct):
    """The values after `bm25_score` are empty for a hit that has no text."""

    bm25_rank: int | None  # None for a dense candidate that is not among BM25's top hits
    bm25_score: float | None  # None for a dense candidate that the query does not match
    similarity: float | None = None
    distance: float | None = None
    passage_index: int | None = None  # of the passage that matches best
    passage: str | None = None  # its text, if the hit has enough of the body to locate it
    # By feature group, and `boost` under a `function_score`. A positive one moves the hit up.
    contributions: dict[str, float] = {}


def explain_hit(
    position: int,
    document: Raw,
    window: CandidateWindow,
    bm25_scores: Scores,
    factors: Scores | None,
    ranking: Ranking,
    body_fields: Sequence[str],
) -> Explanation:
    """Return why `ranking` put the hit at `position` of `window` where it is.

    The passage is cut from the `body_fields` of `document`, which is the hit as the engine returned
    it to this caller. `factors` are those of the site's `function_score`, if it has one.
    """
    bm25_rank, bm25_score = None, None
    if bm25_scores[position] > 0:
        score, scores = window.scores[position], window.scores[: window.size]
        bm25_score = float(str(np.float32(score)))  # with the digits that the engine prints
        if score >= window.floor or not window.is_full:
            bm25_rank = 1 + sum(other > score for other in scores) + scores[:position].count(score)
    details = ranking.explain(position)
    if details is None:
        return Explanation(bm25_rank, bm25_score)
    passage = None
    if details.passage_index is not None:
        passage_count = int(ranking.candidates.encodings.headers["passage_count"][position])
        texts_by_field = _read_body(document, body_fields)
        passage = _find_passage(texts_by_field, details.passage_index, passage_count)
    contributions = details.contributions
    if factors is not None:
        contributions = contributions | {"boost": _compute_boost(position, factors, ranking)}
    return Explanation(
        bm25_rank,
        bm25_score,
        details.similarity,
        details.distance,
        details.passage_index,
        passage,
        contributions,
    )


def _compute_boost(position: int, factors: Scores, ranking: Ranking) -> float:
    """Return the log of the factor at `position`, less the mean of the ranked candidates' logs."""
    log_factors = np.log(factors[(factors > 0) & ~np.isnan(ranking.distances)])
    if not len(log_factors):
        return 0.0
    factor = factors[position]
    log_factor = np.log(factor) if factor > 0 else log_factors.min() - ZERO_FACTOR_PENALTY
    return round(float(log_factor - log_factors.mean()), EXPLANATION_DECIMALS) + 0.0  # never -0.0


def _find_passage(
    texts_by_field: Sequence[list[str]], passage_index: int, passage_count: int
) -> str | None:
    """Return the passage at `passage_index`, or None if an omitted field may have shifted it.

    The index counts through all body fields, which had `passage_count` passages when encoded.
    """
    leading_texts = list(chain.from_iterable(takewhile(bool, texts_by_field)))
    if passage := get_passage_text(leading_texts, passage_index):
        return passage
    # A field with no text is either empty or omitted, and only the count distinguishes the two.
    passages = split_passages(list(chain.from_iterable(texts_by_field)))
    return passages[passage_index] if len(passages) == passage_count < MAX_PASSAGES else None


def _read_body(document: Raw, body_fields: Sequence[str]) -> list[list[str]]:
    """Return the texts that `document` has for each of `body_fields`."""
    hit = decode_shallow(document)
    fields, source = (decode_shallow(hit.get(key, {})) for key in ("fields", "_source"))
    texts_by_field = []
    for name in body_fields:
        roots = {name, name.partition(".")[0]}  # no other value is decoded
        values = {
            key: decode_json(value) for key, value in (source | fields).items() if key in roots
        }
        texts = [value for value in get_field_values(values, name) if isinstance(value, str)]
        texts_by_field.append(texts)
    return texts_by_field
