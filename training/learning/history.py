"""Join clicks to searches, and count both by query.

The events go into a temporary SQLite file, so that memory does not grow with the logs.
"""

import sqlite3
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import msgspec

from esrerank.dsl.clauses import MAX_QUERY_CHARACTERS
from esrerank.indexer.database import open_temporary_database
from esrerank.indexer.readers import compute_paraphrase_key
from esrerank.model.terms import STOP_WORDS
from esrerank.ranking.rank import SUGGESTION_THRESHOLD

from .faq import IndexContent
from .logs import Click, Search

FOLD_COUNT = 5  # for cross-validation over sessions
CLICK_RATE_PSEUDOCOUNT = 10  # unclicked queries, which shrink the click rate of a short log
# A text was being typed or erased if a text that extends it was logged this close in time.
TYPING_SECONDS = 30
FRAGMENT_TYPING_SECONDS = 600  # if the text ends inside a word, or in a stop word

SCHEMA = """
    PRAGMA journal_mode = OFF;
    PRAGMA cache_size = -30000;
    CREATE TABLE searches (
        query_key, text, folded_text, ends_in_stop_word, ids, start, confidence, verdict,
        kind, time, bucket
    );
    CREATE TABLE clicks (query_key, text, id, session);
"""
CREATE_IMPRESSIONS = """
    -- A click on the only hit shows no preference, so only searches with a choice are counted.
    CREATE TABLE impressions AS
        SELECT query_key, hit.value AS id,
            sum(start IS NOT 0 OR json_array_length(ids) > 1) AS search_count,
            min(start + hit.key + 1) AS position,
            -- The confidence with which the entry was first, where that was not an answer.
            min(CASE WHEN start + hit.key = 0
                AND coalesce(verdict != 'answer', confidence < :threshold)
                THEN confidence END) AS guess_confidence
        FROM searches, json_each(ids) AS hit
        WHERE query_key IN (SELECT query_key FROM clicks)
            AND (query_key, hit.value) IN (SELECT query_key, id FROM clicks)
        GROUP BY query_key, hit.value
"""
JOIN_CLICKS = f"""
    CREATE INDEX searches_by_bucket ON searches (bucket, folded_text, time);
    CREATE INDEX impressions_by_pair ON impressions (query_key, id);
    -- A session has one vote on a query: its last click. Clicks with no session count as one.
    CREATE TABLE votes AS
        SELECT query_key, text, id, session, search_count, position, guess_confidence,
            max(clicks.rowid)
        FROM clicks JOIN impressions USING (query_key, id)
        WHERE search_count > 0
        GROUP BY query_key, session, CASE WHEN session IS NULL THEN id END;
    -- First pages of complete queries. A UI may send one query as a search and to `answer`.
    CREATE TABLE queries AS
        SELECT query_key, min(text) AS text, max(count) AS count, min(confidence) AS confidence,
            max(is_suggestion) AS is_suggestion,
            query_key IN (SELECT query_key FROM votes) AS is_clicked
        FROM (
            SELECT query_key, min(text) AS text, count(*) AS count, min(confidence) AS confidence,
                max(verdict IS 'suggestion') AS is_suggestion
            FROM searches AS prefix
            WHERE coalesce(start, 0) = 0 AND NOT EXISTS (
                SELECT 1 FROM searches
                WHERE bucket IN (prefix.bucket, prefix.bucket + 1, prefix.bucket - 1)
                    AND folded_text > prefix.folded_text
                    AND folded_text < prefix.folded_text || char(0x10FFFF)
                    AND abs(time - prefix.time) <= CASE
                        WHEN prefix.ends_in_stop_word
                            OR substr(folded_text, length(prefix.folded_text) + 1, 1)
                                NOT IN (' ', '?', '.', '!', ',')
                        THEN {FRAGMENT_TYPING_SECONDS} ELSE {TYPING_SECONDS} END
            )
            GROUP BY query_key, kind
        )
        GROUP BY query_key;
    CREATE INDEX queries_by_key ON queries (query_key);
"""
COUNT_SKIPPED_CLICKS = """
    SELECT total(search_count IS NULL), total(search_count = 0)
    FROM clicks LEFT JOIN impressions USING (query_key, id)
"""
COUNT_QUERIES = "SELECT total(count) FROM queries"
SELECT_VOTES = """
    SELECT query_key, coalesce(queries.count, 0) AS query_count, votes.text, id, session,
        search_count, position, guess_confidence
    FROM votes LEFT JOIN queries USING (query_key)
    WHERE query_key IN (
        SELECT query_key FROM votes GROUP BY query_key ORDER BY count(*) DESC, query_key LIMIT ?
    )
    ORDER BY query_key
"""
SELECT_CLICK_RATE = """
    SELECT total(is_clicked) / (count(*) + ?) FROM queries WHERE coalesce(confidence, 1) >= ?
"""
SELECT_UNANSWERED = """
    SELECT text, count, CASE WHEN is_clicked THEN ? ELSE ? END AS threshold, is_suggestion,
        count(*) OVER ()
    FROM queries
    WHERE coalesce(confidence, 0) < threshold OR (is_suggestion AND NOT is_clicked)
    ORDER BY count DESC, query_key LIMIT ?
"""


class Votes(NamedTuple):
    """The sessions that clicked one entry after searching for one query."""

    id: str
    position: int | None  # the highest at which the entry was shown, from 1
    guess_confidence: float | None  # set if it was the first hit of a search with no answer
    fold_counts: list[int]


class ClickedQuery(NamedTuple):
    text: str
    search_count: int
    votes: list[Votes]


class UnansweredQuery(NamedTuple):
    text: str
    search_count: int
    threshold: float  # the confidence from which it would count as answered
    is_suggestion: bool  # whether that is its logged verdict


class EventCounts(msgspec.Struct):
    """The encoded field names are keys of `learn --json`."""

    searches: int = 0
    questions: int = 0  # searches without keystrokes, later pages and a UI's parallel requests
    clicks: int = 0
    unmatched_clicks: int = 0  # no logged search for that text showed that entry
    single_hit_clicks: int = 0  # the entry was the only one shown
    ambiguous_clicks: int = 0  # their id may have belonged to another entry at the time
    gone_clicks: int = 0  # their entry is no longer in the index
    clicks_without_session: int = 0
    unclustered_queries: int = msgspec.field(name="ungrouped_wordings", default=0)


@contextmanager
def open_history(
    events: Iterable[Search | Click], index: IndexContent, threshold: float
) -> Iterator["History"]:
    """Yield the History of `events`, which are the searches and clicks on `index`."""
    with open_temporary_database("the logs") as database:
        yield History(database, events, index, threshold)


class History:
    """Searches and clicks, aggregated by query. An answer needs a confidence of `threshold`."""

    def __init__(
        self,
        database: sqlite3.Connection,
        events: Iterable[Search | Click],
        index: IndexContent,
        threshold: float,
    ) -> None:
        self.counts = EventCounts()
        self._index, self._threshold = index, threshold
        database.row_factory = sqlite3.Row
        self._execute = database.executescript(SCHEMA).execute
        for event in events:
            text = " ".join(event.text[:MAX_QUERY_CHARACTERS].replace("\0", " ").split())
            if text and isinstance(event, Click):
                self._insert_click(event, text)
            elif text and isinstance(event, Search):
                self._insert_search(event, text)
        self._execute(CREATE_IMPRESSIONS, {"threshold": threshold})
        database.executescript(JOIN_CLICKS)
        unmatched_count, single_hit_count = self._execute(COUNT_SKIPPED_CLICKS).fetchone()
        self.counts.unmatched_clicks = int(unmatched_count)
        self.counts.single_hit_clicks = int(single_hit_count)
        self.counts.questions = int(self._execute(COUNT_QUERIES).fetchone()[0])

    def iter_clicked_queries(self, max_count: int) -> Iterator[ClickedQuery]:
        """Yield the `max_count` queries with the most votes. Each vote needs its own search."""
        for query_key, group in groupby(self._execute(SELECT_VOTES, [max_count]), itemgetter(0)):
            rows = list(group)
            votes_by_id: dict[str, Votes] = {}
            for row in rows:
                no_votes = Votes(
                    row["id"], row["position"], row["guess_confidence"], [0] * FOLD_COUNT
                )
                fold_counts = votes_by_id.setdefault(row["id"], no_votes).fold_counts
                if sum(fold_counts) < row["search_count"]:
                    fold = zlib.crc32((row["session"] or query_key).encode()) % FOLD_COUNT
                    fold_counts[fold] += 1
            [(text, _)] = Counter(row["text"] for row in rows).most_common(1)
            yield ClickedQuery(text, rows[0]["query_count"], list(votes_by_id.values()))

    def select_unanswered(self, max_count: int) -> list[UnansweredQuery]:
        """Return the `max_count` most frequent queries that got no answer at the threshold.

        A suggestion counts as an answer if a user clicked a hit. Where users usually click a
        good answer, the absence of a click is evidence against one: by Bayes' rule, an unclicked
        query needs a higher confidence to reach the threshold.
        """
        threshold = self._threshold
        parameters = [CLICK_RATE_PSEUDOCOUNT, threshold]
        [click_rate] = self._execute(SELECT_CLICK_RATE, parameters).fetchone()
        unclicked_threshold = threshold / (1 - click_rate + threshold * click_rate)
        parameters = [min(threshold, SUGGESTION_THRESHOLD), unclicked_threshold, max_count]
        rows = self._execute(SELECT_UNANSWERED, parameters).fetchall()
        self.counts.unclustered_queries = rows[0][-1] - len(rows) if rows else 0
        return [UnansweredQuery(*row[:-1]) for row in rows]

    def _insert_click(self, click: Click, text: str) -> None:
        self.counts.clicks += 1
        self.counts.clicks_without_session += not click.session
        is_before_build = click.time is not None and click.time < self._index.built_at
        if is_before_build and click.id in self._index.resolver.positional_ids:
            self.counts.ambiguous_clicks += 1
            return
        row = (compute_paraphrase_key(text), text, click.id, click.session or None)
        self._execute("INSERT INTO clicks VALUES (?, ?, ?, ?)", row)

    def _insert_search(self, search: Search, text: str) -> None:
        self.counts.searches += 1
        folded_text = text.casefold()
        row = (
            compute_paraphrase_key(text),
            text,
            folded_text,
            folded_text.rpartition(" ")[2] in STOP_WORDS,
            msgspec.json.encode(search.ids).decode(),
            search.start,
            search.confidence,
            search.verdict,
            2 * search.answer + search.reranked,
            search.time,
            search.time and search.time // FRAGMENT_TYPING_SECONDS,
        )
        self._execute("INSERT INTO searches VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
