"""A temporary SQLite database, for inputs that may not fit in memory."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from esrerank.errors import InputError


@contextmanager
def open_temporary_database(content_name: str) -> Iterator[sqlite3.Connection]:
    """Yield an empty database. `content_name` says in an error message what it was to hold."""
    try:
        # SQLite deletes an unnamed database when the process ends, even if it is killed.
        with closing(sqlite3.connect("")) as database:
            yield database
    except sqlite3.OperationalError as error:
        raise InputError(f"cannot keep {content_name} in a temporary file: {error}") from error
