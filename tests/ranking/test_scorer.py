import itertools

import numpy as np
import pytest

from esrerank import gpu_check
from esrerank.errors import InputError
from esrerank.gpu_check import generate_vectors
from esrerank.ranking import cuda, distance
from esrerank.ranking.cuda import find_gpu_problem
from esrerank.ranking.distance import Scorer, VectorMatrix

requires_gpu = pytest.mark.skipif(bool(find_gpu_problem()), reason="there is no GPU")


def compute_reference_l1(queries, vectors):
    return np.abs(queries.astype(int)[:, None] - vectors).sum(axis=-1)


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=requires_gpu)])
def scorer(request):
    scorer = Scorer(request.param)
    scorer.on_fault = lambda error: pytest.fail(repr(error))
    return scorer


@pytest.mark.parametrize(
    ("query_count", "vector_count", "dimensions"),
    [(1, 0, 256), (1, 50, 50), (7, 3000, 256), (2, 9, 1024), (70_000, 3, 16)],
)
def test_l1_is_exact_across_blocks_and_at_int8_limits(
    scorer, query_count, vector_count, dimensions
):
    queries = generate_vectors(query_count, dimensions)
    vectors = generate_vectors(vector_count, dimensions)
    queries[0], vectors[:1] = -128, 127
    expected = compute_reference_l1(queries, vectors)
    assert np.array_equal(scorer.compute_l1(queries, vectors), expected)


@pytest.mark.parametrize("has_exclusions", [False, True])
@pytest.mark.parametrize("has_selection", [False, True])
@pytest.mark.parametrize("max_distance", [-1, 3, np.inf])
@pytest.mark.parametrize("row_count", [0, 3, 10, 5000, 2 * distance.MIN_GPU_SELECTION_ROWS])
def test_search_returns_the_top_k_eligible_rows_with_ties(
    scorer, row_count, max_distance, has_selection, has_exclusions
):
    queries, vectors = generate_vectors(2, 2) // 8, generate_vectors(row_count, 2) // 8
    selected_rows = np.arange(0, row_count, 2) if has_selection else None
    excluded_rows = np.arange(0, row_count, 3) if has_exclusions else None
    distances = compute_reference_l1(queries, vectors).min(axis=0)
    is_eligible = distances <= max_distance
    is_eligible[1::2] &= not has_selection
    is_eligible[::3] &= not has_exclusions
    kth_distance = np.sort(distances[is_eligible])[:10].max(initial=0)
    expected = np.flatnonzero(is_eligible & (distances <= kth_distance))

    filters = {"selected_rows": selected_rows, "excluded_rows": excluded_rows}
    rows, actual = scorer.search_radius(queries, VectorMatrix(vectors), max_distance, 10, **filters)

    assert (rows.tolist(), actual.tolist()) == (expected.tolist(), distances[expected].tolist())


@requires_gpu
def test_matrix_is_uploaded_once_and_freed_with_its_owner():
    scorer, query = Scorer("gpu"), generate_vectors(1)
    matrix = VectorMatrix(generate_vectors(100_000))
    memory_pool = cuda.import_cupy().get_default_memory_pool()
    initial_bytes = memory_pool.used_bytes()
    scorer.search_radius(query, matrix, np.inf, 10)
    first_copy = matrix.device_vectors
    scorer.search_radius(query, matrix, np.inf, 10, excluded_rows=np.arange(10))
    assert matrix.device_vectors is first_copy
    assert memory_pool.used_bytes() == initial_bytes + matrix.vectors.nbytes
    del matrix, first_copy
    assert memory_pool.used_bytes() == initial_bytes


def test_gpu_fault_falls_back_to_the_cpu_and_starts_a_cooldown(monkeypatch):
    monkeypatch.setattr(cuda, "find_gpu_problem", lambda: None)
    monkeypatch.setattr(cuda, "upload_vectors", lambda _: 1 / 0)
    scorer, faults, vectors = Scorer("gpu"), [], generate_vectors(5)
    scorer.on_fault = faults.append
    expected = compute_reference_l1(vectors, vectors)
    for _ in range(2):
        assert np.array_equal(scorer.compute_l1(vectors, vectors), expected)
    assert [type(fault) for fault in faults] == [ZeroDivisionError]


def test_auto_uses_the_gpu_from_min_gpu_pairs(monkeypatch):
    monkeypatch.setattr(cuda, "find_gpu_problem", lambda: None)
    assert not Scorer("auto").should_use_gpu(distance.MIN_GPU_PAIRS - 1)
    assert Scorer("auto").should_use_gpu(distance.MIN_GPU_PAIRS)
    assert not Scorer("cpu").should_use_gpu(distance.MIN_GPU_PAIRS)


@pytest.mark.parametrize("row_count", [0, 1, 2, 200])
def test_each_vector_gets_its_nearest_predecessor(scorer, row_count, monkeypatch):
    monkeypatch.setattr(distance, "MAX_DOT_PRODUCTS", 7 * row_count)
    vectors = generate_vectors(row_count)
    points = vectors.astype(int)
    expected = [
        np.square(points[:row] - points[row]).sum(axis=1).argmin() for row in range(1, row_count)
    ]
    rows, distances = scorer.find_nearest_predecessors(vectors)
    assert rows.tolist() == [-1, *expected][:row_count]
    assert np.array_equal(distances[1:], np.abs(points[1:] - points[expected]).sum(axis=1))


@pytest.mark.skipif(not find_gpu_problem(), reason="there is a GPU")
def test_without_a_gpu_auto_uses_the_cpu_and_gpu_is_an_error():
    assert not Scorer("auto").should_use_gpu(distance.MIN_GPU_PAIRS)
    with pytest.raises(InputError, match="--device gpu: CuPy"):
        Scorer("gpu")


def test_gpu_check_reports_a_different_distance(capsys):
    class OffByOneScorer(Scorer):
        def compute_l1(self, queries, vectors):
            return super().compute_l1(queries, vectors) + 1

    jobs = list(itertools.islice(gpu_check.generate_jobs(), 2))
    assert gpu_check.compare_devices(Scorer("cpu"), Scorer("cpu"), jobs)
    assert not gpu_check.compare_devices(Scorer("cpu"), OffByOneScorer("cpu"), jobs)
    assert "FAILED" in capsys.readouterr().out


def test_gpu_check_reports_a_server_that_falls_back_to_the_cpu(tmp_path, monkeypatch, capsys):
    """This CuPy passes the probe, and fails at the first upload."""
    (tmp_path / "cupy.py").write_text("from numpy import arange\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert not gpu_check.check_server("gpu")
    verdicts = [line.split()[-1] for line in capsys.readouterr().out.splitlines()]
    assert verdicts == ["ok", "ok", "FAILED"]


def test_gpu_check_index_jobs_agree_between_the_exact_scan_and_the_prefilter(tmp_path):
    class ExactScorer(Scorer):
        """Takes the vector index's GPU branch, and computes on the CPU."""

        def should_use_gpu(self, pair_count):
            return True

        def _run_on_device(self, pair_count, run_on_gpu, run_on_cpu):
            return run_on_cpu()

    neighbor_counts = []
    for _, job in gpu_check.generate_index_jobs(tmp_path, gpu_check.UPDATED_INDEX_SIZE):
        expected = job(Scorer("cpu"))
        assert np.array_equal(job(ExactScorer("cpu")), expected)
        neighbor_counts.append(len(expected.rows))
    # The updates replace 61 neighbors with 60, and the deletions leave 45 of the other 89.
    assert neighbor_counts == [150, 75, 149, 105, 105]
