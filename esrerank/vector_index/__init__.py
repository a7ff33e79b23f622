"""The vectors and terms of every document of an index, kept current as the index changes.

registry, follower        one background thread for each name, in each process
sync, reader, encoding    reconcile a store with the engine
store, writer, snapshot   immutable segments, published by renaming a manifest
segment, columns          the file format
view, search, hamming     what a search reads: neighbors, encodings and statistics
"""

from .fields import IndexFields
from .registry import VectorIndexRegistry
from .status import Reason, VectorIndexStatus
from .view import DocumentVersion, IndexView, Neighbor

__all__ = [
    "DocumentVersion",
    "IndexFields",
    "IndexView",
    "Neighbor",
    "Reason",
    "VectorIndexRegistry",
    "VectorIndexStatus",
]
