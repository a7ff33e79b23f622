"""Approximate nearest neighbors with Faiss, by the Hamming distance between the vectors' signs.

The signs of two vectors differ as their angle does, and so does their L1 distance. A search
therefore takes a shortlist from here, and computes exact distances only for that.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..model.encoder import Vectors
from .columns import Rows

MIN_IVF_CODES = 20_000  # titles or passages; with fewer, a flat scan is about as fast
IVF_LISTS_PER_SQUARE_ROOT = 2
MAX_PROBE_COUNT = 96  # lists that a search scans
MAX_PROBED_SHARE = 0.15  # of the lists
TRAINING_CODES_PER_LIST = 40  # the least that Faiss accepts without a warning
TRAINING_ITERATIONS = 8
NO_MATCH = 2**31 - 1  # the distance with which Faiss fills a shortfall

Codes = NDArray[np.uint8]
HammingDistances = NDArray[np.int32]


def quantize_binary(vectors: Vectors) -> Codes:
    """Return the sign bits of each of `vectors`."""
    return np.packbits(vectors > 0, axis=1)


def write_ivf(codes: Codes, write: Callable[[bytes], int]) -> None:
    """Pass a serialized inverted file index of `codes` to `write`, or nothing if they are too few.

    The number of lists grows with the square root of the size, and so does a search's cost.
    """
    if len(codes) < MIN_IVF_CODES:
        return
    faiss = _import_faiss()
    list_count = IVF_LISTS_PER_SQUARE_ROOT * math.isqrt(len(codes))
    index = faiss.index_binary_factory(8 * codes.shape[1], f"BIVF{list_count}")
    index.cp.niter = TRAINING_ITERATIONS
    stride = max(1, len(codes) // (TRAINING_CODES_PER_LIST * list_count))
    index.train(np.ascontiguousarray(codes[::stride]))
    index.add(codes)
    faiss.write_index_binary(index, faiss.PyCallbackIOWriter(write))


class HammingIndex:
    """Searches `codes`, through `serialized_ivf` from `write_ivf` unless that is empty."""

    def __init__(self, codes: Codes, serialized_ivf: NDArray[np.uint8]) -> None:
        self._codes = codes
        self._serialized_ivf = serialized_ivf

    def search(
        self,
        query_codes: Codes,
        top_k: int,
        selected_rows: Rows | None = None,
        *,
        use_ivf: bool = False,
    ) -> tuple[Rows, HammingDistances]:
        """Return the `top_k` nearest rows for each of `query_codes`, with their distances.

        Both results have a row for each query, and NO_MATCH fills any shortfall.
        `selected_rows` restricts the search, which is then a flat scan whatever `use_ivf` says.
        """
        faiss = _import_faiss()
        if use_ivf and selected_rows is None and len(self._serialized_ivf):
            distances, rows = self._ivf.search(query_codes, top_k)
            return rows, distances
        codes = self._codes if selected_rows is None else self._codes.take(selected_rows, axis=0)
        distances, rows = faiss.knn_hamming(query_codes, codes, min(top_k, len(codes)), "mc")
        return (rows if selected_rows is None else selected_rows[rows]), distances

    @cached_property
    def _ivf(self) -> Any:
        """A view of the serialized index. Its lists are not copied, so workers share them."""
        faiss, data = _import_faiss(), self._serialized_ivf
        index = faiss.read_index_binary(faiss.ZeroCopyIOReader(faiss.swig_ptr(data), len(data)))
        index.nprobe = min(MAX_PROBE_COUNT, math.ceil(MAX_PROBED_SHARE * index.nlist))
        # A counting sort is faster than a heap, but finds nothing with the default `max_codes`.
        index.use_heap, index.max_codes = False, index.ntotal
        return index


def _import_faiss() -> Any:
    """Return Faiss, limited to the calling thread. A small index never imports it."""
    import faiss

    faiss.omp_set_num_threads(1)  # OpenMP keeps this setting for each thread
    return faiss
