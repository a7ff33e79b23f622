"""Stack Exchange dumps: Posts.xml, and the PostLinks.xml beside it."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing

from esrerank.errors import InputError

from ..html_tree import parse_visible_html, render_text
from ..row import Columns, Row
from ..source import DRAFT, Source, find_file, open_source
from .xml_stream import iter_records

QUESTION_POST_TYPE, ANSWER_POST_TYPE = "1", "2"
DUPLICATE_LINK_TYPE = "3"

SCHEMA = """
    CREATE TABLE questions (line_number, id INTEGER, title, body, tags, accepted_id INTEGER);
    CREATE TABLE answers (id INTEGER, question_id INTEGER, score INTEGER, body);
    CREATE TABLE links (question_id INTEGER, original_id INTEGER);
    CREATE INDEX questions_by_id ON questions (id);
    CREATE INDEX answers_by_question ON answers (question_id);
    CREATE INDEX links_by_question ON links (question_id);
"""
SELECT_ENTRIES = """
    SELECT line_number, id, title, body, tags,
        coalesce(
            (SELECT body FROM answers WHERE question_id = q.id AND id = q.accepted_id),
            (SELECT body FROM answers WHERE question_id = q.id ORDER BY score DESC, id LIMIT 1),
            ''
        ),
        coalesce(
            (SELECT original_id FROM links WHERE question_id = q.id
             ORDER BY original_id IN (SELECT id FROM questions) DESC, original_id LIMIT 1),
            ''
        )
    FROM questions AS q ORDER BY rowid
"""


def read(source: Source, columns: Columns) -> Iterator[Row]:
    """Yield a row for each question in `source`, with its best answer. `columns` is not used."""
    # An answer may be gigabytes after its question, so the two are joined on disk:
    # SQLite treats an empty name as a temporary file.
    try:
        with closing(sqlite3.connect("", check_same_thread=False)) as database:
            database.executescript(SCHEMA)
            _load_posts(database, source)
            if source.path and (links_path := find_file(source.path.parent, "PostLinks.xml")):
                with open_source(links_path, source.context) as links_source:
                    _load_links(database, links_source)
            for record in database.execute(SELECT_ENTRIES):
                line_number, id_, title, body, tags, answer, original_id = record
                location = f"{source.name}, line {line_number}"
                yield Row(
                    location,
                    title,
                    render_text(parse_visible_html(location, answer)),
                    str(id_),
                    str(original_id),
                    # Tags are "<a><b>" in older dumps, and "|a|b|" in newer ones.
                    extra={"tags": re.findall(r"[^<>|]+", tags)} if tags else {},
                    public=True,
                    question_body=render_text(parse_visible_html(location, body)),
                )
    except sqlite3.OperationalError as error:
        raise InputError(f"{source.name}: the temporary file failed: {error}") from error


def _load_posts(database: sqlite3.Connection, source: Source) -> None:
    for line_number, post in _iter_attributes(source, required=("Id", "PostTypeId")):
        body = post.get("Body", "")
        if post.get("DeletionDate"):
            source.count_skipped(DRAFT)
        elif post["PostTypeId"] == QUESTION_POST_TYPE:
            if not (title := post.get("Title", "").strip()):
                raise InputError(f"{source.name}, line {line_number}: a question with no Title")
            accepted_id = post.get("AcceptedAnswerId")
            database.execute(
                "INSERT INTO questions VALUES (?, ?, ?, ?, ?, ?)",
                (line_number, post["Id"], title, body, post.get("Tags"), accepted_id),
            )
        elif post["PostTypeId"] == ANSWER_POST_TYPE:
            database.execute(
                "INSERT INTO answers VALUES (?, ?, ?, ?)",
                (post["Id"], post.get("ParentId"), post.get("Score", 0), body),
            )


def _load_links(database: sqlite3.Connection, source: Source) -> None:
    links = _iter_attributes(source, required=("PostId", "RelatedPostId", "LinkTypeId"))
    database.executemany(
        "INSERT INTO links VALUES (:PostId, :RelatedPostId)",
        (link for _, link in links if link["LinkTypeId"] == DUPLICATE_LINK_TYPE),
    )


def _iter_attributes(
    source: Source, required: tuple[str, ...]
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the line number and the attributes of each <row>."""
    for line_number, row in iter_records(source, "row"):
        if missing := [name for name in required if name not in row.attrib]:
            raise InputError(f"{source.name}, line {line_number}: a row with no {missing[0]}")
        yield line_number, row.attrib
