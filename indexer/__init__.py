"""Make an index match a set of files.

A run (run.py) groups the files' rows into entries (corpus.py), and compares them with the live
index (sync.py). If they differ, it encodes them (documents.py), loads a new index (bulk.py) and
moves the alias (generations.py).
"""

from typing import TYPE_CHECKING

from esrerank.lazy import make_lazy_getattr

if TYPE_CHECKING:
    from .run import Summary, index_rows
else:
    __getattr__ = make_lazy_getattr(__name__, Summary=".run", index_rows=".run")

__all__ = ["Summary", "index_rows"]
