"""The features that compare the query's terms with those of titles and passages."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..model.codec import SEPARATOR, TITLE_TERM_LISTS, EncodingBatch, Indices, TermHashes
from ..model.terms import HASH_COUNT, MIN_CONTENT_HASH
from .bm25_features import (
    COMPLETE_COVERAGE,
    compute_bm25_features,
    estimate_scores,
    find_synonym_match,
    saturate_counts,
)
from .candidates import Candidates, FeatureValues, Flags, Floats
from .query import Query
from .statistics import compute_idf

STOP_WORD_BIGRAM_WEIGHT = 0.15  # of the mean IDF, so that "how do" also counts in a phrase


class TermCounts(NamedTuple):
    """Occurrences of the query's terms. A row is one term list: see `codec.EncodingBatch`."""

    counts: Indices  # [rows, query terms]
    row_starts: Indices  # in `EncodingBatch.terms`
    row_lengths: Indices
    title_rows: Indices  # for each candidate; its other rows follow
    row_owners: Indices
    bigram_rows: Indices  # for each pair of adjacent query terms in the candidates
    bigram_columns: tuple[Indices, Indices]
    column_table: NDArray[np.uint8]  # by hash, 1 + the term's column, or 0 if the query lacks it


class LexicalMatch(NamedTuple):
    features: FeatureValues
    in_title: Flags  # [candidates, query terms]
    in_paraphrases: Flags
    in_entry: Flags
    passage_coverages: Floats  # for each passage of each candidate, with its title's terms
    title_terms: TermHashes  # of all candidates
    title_term_owners: Indices


def match_terms(query: Query, candidates: Candidates) -> LexicalMatch:
    """Return the lexical features. A coverage is an IDF-weighted share of the content terms."""
    terms, statistics, size = query.terms, query.statistics, candidates.size
    matches = _count_terms(terms.hashes, candidates.encodings)
    title_rows = matches.title_rows
    title_counts = matches.counts[title_rows]
    entry_counts = np.add.reduceat(matches.counts, title_rows)
    in_title, in_entry = title_counts > 0, entry_counts > 0
    title_lengths = matches.row_lengths[title_rows]
    body_lengths = np.add.reduceat(matches.row_lengths, title_rows) - title_lengths

    idf = title_idf = window_idf = np.log((size + 2) / (in_entry.sum(axis=0) + 1))
    if statistics:
        idf = compute_idf(statistics.document_frequencies[terms.hashes], statistics.document_count)
        title_idf = compute_idf(
            statistics.title_frequencies[terms.hashes], statistics.document_count
        )
    window_weights = _normalize_weights(window_idf * terms.is_content)
    weights = _normalize_weights(idf * terms.is_content)
    title_coverage, entry_coverage = in_title @ window_weights, in_entry @ window_weights

    row_coverages = ((matches.counts > 0) | in_title[matches.row_owners]) @ weights
    passage_coverage = np.maximum.reduceat(row_coverages, title_rows)
    phrase_coverages = _compute_phrase_coverages(query, matches, idf)

    title_terms, title_term_owners = _select_title_terms(candidates.encodings, matches)

    mean_title_length = statistics.mean_title_length if statistics else title_lengths.mean()
    mean_body_length = statistics.mean_body_length if statistics else body_lengths.mean()
    title_tf = saturate_counts(title_counts, title_lengths, mean_title_length)
    body_tf = saturate_counts(entry_counts - title_counts, body_lengths, mean_body_length)
    body_score = body_tf @ weights
    expected = estimate_scores(query, title_tf * title_idf, body_tf * idf)

    code_columns, content_count = terms.code_columns, int(np.count_nonzero(terms.is_content))
    features: FeatureValues = {
        "in_question": title_coverage,
        "in_entry": entry_coverage,
        "all_in_question": title_coverage > COMPLETE_COVERAGE,
        "all_in_entry": entry_coverage > COMPLETE_COVERAGE,
        "title_coverage": row_coverages[title_rows],
        "entry_coverage": in_entry @ weights,
        **_compute_title_shares(query, matches, in_title, title_terms, title_term_owners),
        "log_title_length": np.log1p(title_lengths) / 2,
        "title_phrase_coverage": phrase_coverages[title_rows],
        "phrase_coverage": np.maximum.reduceat(phrase_coverages, title_rows),
        "passage_coverage": passage_coverage,
        "passage_coverage_gap": passage_coverage.max() - passage_coverage,
        "body_score": body_score,
        "body_score_share": body_score / (body_score.max() or 1),
        "codes": in_entry[:, code_columns].mean(axis=1) if code_columns else 0.0,
        "coded": len(code_columns) / max(1, content_count),
        "brevity": 1 / max(1, terms.token_count),
        "pieces": query.subword_ratio,
        **compute_bm25_features(query, candidates, entry_coverage, expected),
    }
    has_absent_term = (terms.is_content & ~in_entry.any(axis=0)).any()
    features["synonym_match"] = (
        find_synonym_match(query, candidates, expected) if has_absent_term else 0.0
    )
    is_passage_row = (
        np.arange(len(row_coverages)) >= title_rows[matches.row_owners] + TITLE_TERM_LISTS
    )
    return LexicalMatch(
        features,
        in_title,
        matches.counts[title_rows + 1] > 0,
        in_entry,
        row_coverages[is_passage_row],
        title_terms,
        title_term_owners,
    )


def _count_terms(hashes: Indices, batch: EncodingBatch) -> TermCounts:
    """One table lookup finds the query's terms and the separators among all of `batch.terms`."""
    separator_column = len(hashes)
    table = np.zeros(HASH_COUNT, np.uint8)
    table[hashes] = np.arange(1, separator_column + 1)
    table[SEPARATOR] = separator_column + 1
    codes = table.take(batch.terms)
    positions = (codes > 0).nonzero()[0]
    columns = codes[positions].astype(np.int64) - 1
    is_separator = columns == separator_column
    rows = is_separator.cumsum() - is_separator
    row_ends = positions[is_separator]
    width = separator_column + 1
    counts = np.bincount(rows * width + columns).reshape(-1, width)[:, :-1]

    row_starts = np.zeros_like(row_ends)
    row_starts[1:] = row_ends[:-1] + 1
    row_counts = batch.headers["passage_count"].astype(np.int64) + TITLE_TERM_LISTS
    bigram_starts = (positions[1:] - positions[:-1] == 1).nonzero()[0]
    return TermCounts(
        counts=counts,
        row_starts=row_starts,
        row_lengths=row_ends - row_starts,
        title_rows=row_counts.cumsum() - row_counts,
        row_owners=np.arange(len(row_counts)).repeat(row_counts),
        bigram_rows=rows[bigram_starts],
        bigram_columns=(columns[bigram_starts], columns[bigram_starts + 1]),
        column_table=table,
    )


def _compute_phrase_coverages(query: Query, matches: TermCounts, idf: Floats) -> Floats:
    """Return, for each row, its weighted share of the query's bigrams."""
    first, second = query.terms.bigrams
    if not first:
        return np.zeros(len(matches.counts))
    term_weights = idf * query.terms.is_content + STOP_WORD_BIGRAM_WEIGHT * idf.sum() / len(idf)
    bigram_weights = np.zeros((len(idf) + 1, len(idf) + 1))  # the last column is the separator's
    bigram_weights[first, second] = term_weights[first] + term_weights[second]
    total_weight = bigram_weights.sum()
    if query.subject:
        subject_columns = query.terms.is_subject.nonzero()[0]
        bigram_weights[subject_columns] = bigram_weights[:, subject_columns] = 0
    matched_weights = bigram_weights[matches.bigram_columns]
    sums = np.bincount(matches.bigram_rows, matched_weights, len(matches.counts))
    return np.minimum(sums / total_weight, 1)


def _select_title_terms(batch: EncodingBatch, matches: TermCounts) -> tuple[TermHashes, Indices]:
    lengths = matches.row_lengths[matches.title_rows]
    owners = np.arange(len(lengths)).repeat(lengths)
    offsets = matches.row_starts[matches.title_rows] - (lengths.cumsum() - lengths)
    return batch.terms[np.arange(len(owners)) + offsets[owners]], owners


def _compute_title_shares(
    query: Query, matches: TermCounts, in_title: Flags, title_terms: TermHashes, owners: Indices
) -> FeatureValues:
    """Return the share of each title's content terms that `query` has, without and with IDF."""
    size, is_content = len(in_title), query.terms.is_content
    weights = (title_terms >= MIN_CONTENT_HASH).astype(np.float64)
    content_lengths = np.bincount(owners, weights, size).clip(1)
    if statistics := query.statistics:
        frequencies = statistics.document_frequencies[title_terms]
        weights *= compute_idf(frequencies, statistics.document_count)
    is_matched = np.array([False, *is_content.tolist()])[matches.column_table[title_terms]]
    totals = np.maximum(np.bincount(owners, weights, size), 1e-9)
    return {
        "of_question": np.minimum((in_title & is_content).sum(axis=1) / content_lengths, 1),
        "matched_title_share": np.bincount(owners, weights * is_matched, size) / totals,
    }


def _normalize_weights(weights: Floats) -> Floats:
    return weights / (weights.sum() or 1)
