"""L1 distances between int8 vectors, on the CPU or the GPU. Both compute the same integers.

A parameter named `xp` is the array module that does the work: NumPy or CuPy.
"""

import logging
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..settings import DEVICES, Device
from . import cuda

L1_BLOCK_BYTES = 1 << 18  # of differences in memory at once; this fits in a CPU's cache
MAX_DOT_PRODUCTS = 1 << 24  # float32 values in memory at once
MIN_GPU_PAIRS = 2000  # for device="auto": an estimate, which `esrerank.gpu_check` tests
MIN_GPU_SELECTION_ROWS = 50_000  # an estimate; fewer distances are filtered on the CPU
GPU_COOLDOWN_SECONDS = 60.0
EXCLUDED_DISTANCE = 2**31 - 1

Vectors = NDArray[np.int8]
Distances = NDArray[np.int32]
RowIndices = NDArray[np.int64]
T = TypeVar("T")


class VectorMatrix:
    """Immutable vectors that are searched repeatedly.

    The first search on a GPU uploads `vectors`, and the copy lives as long as this object.
    """

    def __init__(self, vectors: Vectors) -> None:
        self.vectors = vectors

    @cached_property
    def device_vectors(self) -> Any:
        """The copy of `vectors` in device memory."""
        cuda.release_cached_memory()  # of the matrices that this one replaces
        return cuda.upload_vectors(self.vectors)


class Scorer:
    """Computes L1 distances on `device`, and falls back to the CPU when the GPU fails.

    The constructor does not initialize CUDA, so it may run before a fork. `on_fault` is called
    with each exception from the GPU.
    """

    def __init__(self, device: Device = "auto") -> None:
        if device not in DEVICES:
            raise InputError(f"device must be one of {', '.join(DEVICES)}, got {device!r}")
        if device == "gpu" and (problem := cuda.find_gpu_problem()):
            raise InputError(f"--device gpu: {problem}")
        self.on_fault: Callable[[Exception], object] = lambda _: None
        self._device = device
        self._cooldown_end = 0.0

    def start(self) -> None:
        """Initialize CUDA and compile the search's kernels on this thread, if a GPU will be used.

        CuPy runs subprocesses to locate its libraries, which gevent allows only on the main thread.
        """
        row_count = max(MIN_GPU_PAIRS, MIN_GPU_SELECTION_ROWS)
        if not self.should_use_gpu(row_count):
            return
        vectors = np.zeros((row_count, cuda.LOAD_BYTES), np.int8)
        matrix, rows = VectorMatrix(vectors), np.arange(row_count)
        self.search_radius(vectors[:2], matrix, 0, 1, excluded_rows=rows[:2])
        self.search_radius(vectors[:1], matrix, 0, 1, selected_rows=rows)

    def should_use_gpu(self, pair_count: int) -> bool:
        """Return whether a job of `pair_count` distances would run on the GPU now."""
        if self._device == "cpu" or not pair_count or time.monotonic() < self._cooldown_end:
            return False
        if self._device == "gpu":
            return True
        return pair_count >= MIN_GPU_PAIRS and not cuda.find_gpu_problem()

    def compute_l1(self, queries: Vectors, vectors: Vectors) -> Distances:
        """Return the distance from each of `queries` (rows) to each of `vectors` (columns)."""
        return self._run_on_device(
            len(queries) * len(vectors),
            lambda: cuda.compute_l1(*map(cuda.upload_vectors, (queries, vectors))).get(),
            lambda: _compute_l1_on_cpu(queries, vectors),
        )

    def search_radius(
        self,
        queries: Vectors,
        matrix: VectorMatrix,
        max_distance: float,
        top_k: int,
        *,
        selected_rows: RowIndices | None = None,
        excluded_rows: RowIndices | None = None,
    ) -> tuple[RowIndices, Distances]:
        """Return the `top_k` rows of `matrix` nearest to any of `queries`, and their distances.

        The rows are in ascending order, and include all that tie with the last. Rows are eligible
        if they are within `max_distance`, in `selected_rows` (ascending; by default all rows), and
        not in `excluded_rows`.
        """
        if excluded_rows is not None and not len(excluded_rows):
            excluded_rows = None  # saves an upload and a kernel launch
        if selected_rows is not None and excluded_rows is not None:
            selected_rows = selected_rows[~np.isin(selected_rows, excluded_rows)]
            excluded_rows = None
        row_count = len(matrix.vectors if selected_rows is None else selected_rows)
        if max_distance < 0 or not len(queries) or not row_count:
            return np.empty(0, np.int64), np.empty(0, np.int32)
        arguments = (queries, matrix, max_distance, top_k, selected_rows, excluded_rows)
        return self._run_on_device(
            len(queries) * row_count,
            lambda: _search_on_gpu(*arguments),
            lambda: _search_on_cpu(*arguments),
        )

    def find_nearest_predecessors(self, vectors: Vectors) -> tuple[RowIndices, Distances]:
        """Return, for each of `vectors`, the nearest earlier row and the L1 distance to it.

        The first vector has no predecessor: its row is -1, and its distance is meaningless.
        """
        nearest_rows = self._run_on_device(
            len(vectors) ** 2 // 2,
            lambda: _find_nearest_predecessors(cuda.import_cupy(), vectors).get(),
            lambda: _find_nearest_predecessors(np, vectors),
        )
        return nearest_rows, _sum_absolute_differences(vectors, vectors[nearest_rows])

    def _run_on_device(
        self, pair_count: int, run_on_gpu: Callable[[], T], run_on_cpu: Callable[[], T]
    ) -> T:
        if self.should_use_gpu(pair_count):
            try:
                return run_on_gpu()
            except Exception as error:  # CuPy's exceptions have no common base class
                self._cooldown_end = time.monotonic() + GPU_COOLDOWN_SECONDS
                self.on_fault(error)
                logging.getLogger(__name__).warning("the GPU failed, so the CPU is used: %r", error)
        return run_on_cpu()


def _search_on_gpu(
    queries: Vectors,
    matrix: VectorMatrix,
    max_distance: float,
    top_k: int,
    selected_rows: RowIndices | None,
    excluded_rows: RowIndices | None,
) -> tuple[RowIndices, Distances]:
    """Scan all of `matrix`. Only the queries and the row indices are uploaded."""
    device_queries = cuda.upload_vectors(queries)
    distances = _reduce_queries(cuda.compute_l1(device_queries, matrix.device_vectors))
    if selected_rows is not None:
        distances = distances.take(cuda.upload_array(selected_rows))
    if len(distances) < MIN_GPU_SELECTION_ROWS:
        rows, distances = _prefilter_top_k(np, distances.get(), max_distance, top_k, excluded_rows)
    else:
        excluded = None if excluded_rows is None else cuda.upload_array(excluded_rows)
        results = _prefilter_top_k(cuda.import_cupy(), distances, max_distance, top_k, excluded)
        rows, distances = (result.get() for result in results)
    return _select_top_k(rows if selected_rows is None else selected_rows[rows], distances, top_k)


def _search_on_cpu(
    queries: Vectors,
    matrix: VectorMatrix,
    max_distance: float,
    top_k: int,
    selected_rows: RowIndices | None,
    excluded_rows: RowIndices | None,
) -> tuple[RowIndices, Distances]:
    """Scan `selected_rows` of `matrix`, or all of it."""
    vectors = matrix.vectors if selected_rows is None else matrix.vectors.take(selected_rows, 0)
    distances = _reduce_queries(_compute_l1_on_cpu(queries, vectors))
    rows, distances = _prefilter_top_k(np, distances, max_distance, top_k, excluded_rows)
    return _select_top_k(rows if selected_rows is None else selected_rows[rows], distances, top_k)


def _compute_l1_on_cpu(queries: Vectors, vectors: Vectors) -> Distances:
    block_rows = max(1, L1_BLOCK_BYTES // max(1, queries.size))
    if len(vectors) <= block_rows:
        return _sum_absolute_differences(queries[:, None], vectors)
    blocks = [
        _sum_absolute_differences(queries[:, None], vectors[start : start + block_rows])
        for start in range(0, len(vectors), block_rows)
    ]
    return np.concatenate(blocks, axis=1)


def _sum_absolute_differences(left: Vectors, right: Vectors) -> Distances:
    # The maximum minus the minimum may overflow int8, but is correct when viewed as uint8.
    differences = np.maximum(left, right)
    differences -= np.minimum(left, right)
    sum_dtype = np.uint16 if differences.shape[-1] * 255 < 2**16 else np.int32
    return np.add.reduce(differences.view(np.uint8), -1, sum_dtype).astype(np.int32)


def _reduce_queries(distances: Any) -> Any:
    """Return each column's minimum, which is that vector's distance to its nearest query."""
    return distances[0] if len(distances) == 1 else distances.min(axis=0)


def _prefilter_top_k(
    xp: Any, distances: Any, max_distance: float, top_k: int, excluded_rows: Any
) -> tuple[Any, Any]:
    """Return a small superset of the `top_k` nearest rows, and their distances.

    The `top_k`-th smallest of the minima of groups of rows is an upper bound on the `top_k`-th
    smallest distance, and is much cheaper to find. `distances` is overwritten at `excluded_rows`.
    """
    if excluded_rows is not None:
        distances[excluded_rows] = EXCLUDED_DISTANCE
    bound = np.int32(min(max_distance, EXCLUDED_DISTANCE - 1))
    if group_size := len(distances) // (4 * top_k):
        grouped_count = len(distances) // group_size * group_size
        group_minima = distances[:grouped_count].reshape(group_size, -1).min(axis=0)
        bound = xp.minimum(xp.sort(group_minima)[top_k - 1], bound)
    rows = xp.flatnonzero(distances <= bound)
    return rows, distances[rows]


def _select_top_k(
    rows: RowIndices, distances: Distances, top_k: int
) -> tuple[RowIndices, Distances]:
    """Return the `top_k` nearest of `rows`, with all that tie with the last."""
    if len(rows) <= top_k:
        return rows, distances
    kth_distance = np.partition(distances, top_k - 1)[top_k - 1]
    is_selected = distances <= kth_distance
    return rows[is_selected], distances[is_selected]


def _find_nearest_predecessors(xp: Any, vectors: Vectors) -> Any:
    """Return each vector's nearest earlier row by L2 distance.

    L2 approximates L1 closely and, as a matrix product, is tens of times as fast. float32
    represents these sums exactly, so every device selects the same row.
    """
    points = xp.asarray(vectors).astype(xp.float32)
    half_squared_norms = xp.einsum("ij,ij->i", points, points) / 2
    nearest_rows = xp.full(len(vectors), -1)
    block_rows = min(1024, max(1, MAX_DOT_PRODUCTS // max(1, len(vectors))))
    for start in range(1, len(vectors), block_rows):
        end = min(start + block_rows, len(vectors))
        block = slice(start, end)
        similarities = points[block] @ points[:end].T
        similarities -= half_squared_norms[:end]
        is_not_earlier = xp.triu(xp.ones((end - start, end - start), bool))
        similarities[:, block] = xp.where(is_not_earlier, -xp.inf, similarities[:, block])
        nearest_rows[block] = similarities.argmax(axis=1)
    return nearest_rows
