"""One query's hits before and after re-ranking, for the terminal."""

import shutil
from collections.abc import Sequence
from typing import NamedTuple

from ..dsl.outcome import Outcome
from ..engine.searcher import Hit, Searcher
from ..proxy.default_query import build_default_query
from ..vector_index.fields import IndexFields
from .terminal import format_cell

FIXED_COLUMNS_WIDTH = 23  # the ranks, the similarity and the gaps


class HitSummary(NamedTuple):
    id: str
    text: str
    score: float | None
    bm25_rank: int | None  # None for a hit that BM25 alone would have missed
    similarity: float | None


class Comparison(NamedTuple):
    outcome: str
    bm25: list[HitSummary]
    reranked: list[HitSummary]


def compare_orders(searcher: Searcher, text: str, fields: IndexFields, size: int) -> Comparison:
    """Search `fields` for `text` with re-ranking off and on, and return `size` hits of each."""
    query = build_default_query(text, fields.title, fields.body)
    body = {"query": query, "size": size, "_source": False, "fields": fields.title}
    baseline = searcher.search(body, esrerank="off")
    reranked = searcher.search(body, esrerank="explain")
    return Comparison(
        reranked.outcome,
        _summarize_hits(baseline.hits, fields.title),
        _summarize_hits(reranked.hits, fields.title),
    )


def format_table(comparison: Comparison) -> str:
    """Return the two orders of `comparison` as columns that fit the terminal."""
    if not comparison.reranked:
        return "No hits."
    terminal_width = min(shutil.get_terminal_size((110, 24)).columns, 160)
    width = max(20, (terminal_width - FIXED_COLUMNS_WIDTH) // 2)
    lines = [f"{'':4}{'BM25':{width}}  {'esrerank':{width}}  similarity  was"]
    for rank, right in enumerate(comparison.reranked, 1):
        left = comparison.bm25[rank - 1].text if rank <= len(comparison.bm25) else ""
        cells = "  ".join(format_cell(text, width) for text in (left, right.text))
        similarity = "" if right.similarity is None else f"{right.similarity:.2f}"
        lines.append(f"{rank:>2}  {cells}  {similarity:>10}  {right.bm25_rank or 'new':>3}")
    if comparison.outcome != Outcome.RERANKED:
        lines.append(f"Not re-ranked ({comparison.outcome}).")
    return "\n".join(lines)


def _summarize_hits(hits: list[Hit], fields: Sequence[str]) -> list[HitSummary]:
    lines = []
    for rank, hit in enumerate(hits, 1):
        explanation = hit.esrerank
        bm25_rank, similarity = (
            (explanation.bm25_rank, explanation.similarity) if explanation else (rank, None)
        )
        lines.append(HitSummary(hit.id, hit.get_text(fields), hit.score, bm25_rank, similarity))
    return lines
