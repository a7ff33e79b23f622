"""One run of `esrerank learn`: from logs to the paraphrase file and the gaps."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Literal

import msgspec
from tqdm import tqdm

from esrerank.errors import InputError, RefusedError
from esrerank.indexer.readers import compute_paraphrase_key

from .click_model import ClickModel
from .faq import IndexContent, InMemoryFaq
from .gaps import Gap, GapQuery, find_gaps
from .history import ClickedQuery, EventCounts, History, open_history
from .holdout import HoldoutResult, evaluate_on_holdout
from .logs import read_events
from .paraphrase_file import (
    UNRESOLVED_NOTE,
    Paraphrase,
    merge_paraphrases,
    read_paraphrase_file,
    write_paraphrase_file,
)

MAX_CLICKED_QUERIES = 100_000
MAX_UNANSWERED_QUERIES = 10_000
MAX_GAPS = 100
MIN_RESOLVED_SHARE = 0.5  # of the rows that the previous run applied


class LearningResult(msgspec.Struct, kw_only=True):
    log_files: list[str]
    index: str
    output_file: str
    counts: EventCounts
    has_previous_rows: bool
    holdout: HoldoutResult | None
    outcome: Literal["written", "kept", "empty"]  # the last two: the new rows would lower P@1
    new_rows: list[Paraphrase]
    retained_rows: list[Paraphrase]  # from earlier runs
    unresolved_rows: list[Paraphrase]  # in the file, but not applied
    superseded_row_count: int  # removed, because their text is now an entry's question
    gaps: list[Gap]

    @property
    def applied_row_count(self) -> int:
        return len(self.new_rows) + len(self.retained_rows)


def learn_from_logs(
    log_files: Sequence[Path],
    index: IndexContent,
    faq: InMemoryFaq,
    output_file: Path,
    *,
    threshold: float,
    force: bool,
) -> LearningResult:
    """Add the paraphrases that `log_files` show for `index` to `output_file`, and find the gaps.

    `faq` ranks the index's entries. A query with a confidence below `threshold` is unanswered.
    Raises RefusedError if most rows of `output_file` match no entry, unless `force` is set.
    """
    file_rows = read_paraphrase_file(output_file, index)
    resolved, unresolved = _resolve_rows(file_rows, index)
    if not force:
        _check_resolved_share(file_rows, len(resolved), index.name, output_file)
    question_keys = {compute_paraphrase_key(entry.question) for entry in faq.entries.values()}
    previous = [row for row in resolved if row.key not in question_keys]

    events = chain.from_iterable(read_events(path, index.name) for path in log_files)
    with open_history(tqdm(events, "logs", leave=False, disable=None), index, threshold) as history:
        if not history.counts.searches and not file_rows:
            raise InputError(
                f"found no search of {index.name}: give the logs of `esrerank serve "
                "--log-queries`, or a .csv file with the columns query, id and session"
            )
        stale_pairs = {(row.key, row.former_id) for row in previous + unresolved}
        stale_pairs |= {(row.key, row.id) for row in unresolved}
        queries = _iter_learnable_queries(history, faq, question_keys, stale_pairs)
        click_model = ClickModel(queries, faq, threshold)
        unanswered = history.select_unanswered(MAX_UNANSWERED_QUERIES)

    holdout = evaluate_on_holdout(click_model, previous, faq)
    is_regression = holdout is not None and holdout.change.gain < 0
    sessions = click_model.fold_counts.sum(axis=1)
    mined = [] if is_regression else click_model.select_paraphrases(sessions, previous)
    rows = merge_paraphrases(previous, mined)
    # Without a search of this index in the logs, its ids may match another index's by chance.
    if history.counts.searches:
        rows = [row._replace(entry_key=index.resolver.compute_entry_key(row.id)) for row in rows]
    write_paraphrase_file(output_file, rows + unresolved)

    # The logged confidence is outdated if the FAQ has grown, or by the rows just written.
    updated_faq = faq.copy_with_paraphrases((row.text, row.id) for row in rows)
    known_keys = question_keys | {row.key for row in rows}
    gap_queries = []
    for query in unanswered:
        if compute_paraphrase_key(query.text) not in known_keys:
            ranking = updated_faq.rank_entries(query.text)
            if (verdict := ranking.get_verdict(query.threshold)) != "answer":
                is_suggestion = query.is_suggestion or verdict == "suggestion"
                gap_queries.append(GapQuery(query.text, query.search_count, is_suggestion))
    previous_pairs = {(row.key, row.id) for row in previous}
    return LearningResult(
        log_files=[str(path) for path in log_files],
        index=index.name,
        output_file=str(output_file),
        counts=history.counts,
        has_previous_rows=bool(previous),
        holdout=holdout,
        outcome=("kept" if previous else "empty") if is_regression else "written",
        new_rows=[row for row in rows if (row.key, row.id) not in previous_pairs],
        retained_rows=[row for row in rows if (row.key, row.id) in previous_pairs],
        unresolved_rows=unresolved,
        superseded_row_count=len(resolved) - len(previous),
        gaps=find_gaps(gap_queries, updated_faq, MAX_GAPS),
    )


def _resolve_rows(
    rows: Sequence[Paraphrase], index: IndexContent
) -> tuple[list[Paraphrase], list[Paraphrase]]:
    """Return the `rows` whose entry is in `index`, with its current id, and the other rows."""
    resolved, unresolved = [], []
    for row in rows:
        if row.entry_key:
            entry_id = index.resolver.resolve_id(row.id, row.entry_key)
        else:  # an editor who clears the key confirms the id
            entry_id = row.id if row.id in index.entries else None
        if entry_id is None:
            unresolved.append(row._replace(note=UNRESOLVED_NOTE))
        else:
            has_moved = entry_id != row.id
            former_id = (row.former_id or row.id) if has_moved else row.former_id
            resolved.append(row._replace(id=entry_id, former_id=former_id, note=""))
    return resolved, unresolved


def _check_resolved_share(
    rows: Sequence[Paraphrase], resolved_count: int, index_name: str, output_file: Path
) -> None:
    applied_count = sum(not row.note for row in rows)
    if resolved_count < MIN_RESOLVED_SHARE * applied_count:
        raise RefusedError(
            f"only {resolved_count:,} of the {applied_count:,} rows of {output_file} match an "
            f"entry of {index_name}: check --index, or use --force if that is meant"
        )


def _iter_learnable_queries(
    history: History, faq: InMemoryFaq, question_keys: set[str], stale_pairs: set[tuple[str, str]]
) -> Iterator[ClickedQuery]:
    """Yield the clicked queries, without those that are an entry's own question.

    `stale_pairs` are query keys and ids whose clicks were on an entry that has since lost the id.
    """
    clicked_queries = history.iter_clicked_queries(MAX_CLICKED_QUERIES)
    for query in tqdm(clicked_queries, "clicks", leave=False, disable=None):
        query_key = compute_paraphrase_key(query.text)
        valid_votes = []
        for votes in query.votes:
            if votes.id not in faq.entries:
                history.counts.gone_clicks += sum(votes.fold_counts)
            elif (query_key, votes.id) in stale_pairs:
                history.counts.ambiguous_clicks += sum(votes.fold_counts)
            else:
                valid_votes.append(votes)
        if valid_votes and query_key not in question_keys:
            yield query._replace(votes=valid_votes)
