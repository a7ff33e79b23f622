"""`python -m esrerank.gpu_check`: test everything that `serve --device gpu` does, with no engine.

It compares the GPU's results with the CPU's, runs `serve` itself, and measures the size from
which the GPU is faster. With PyTorch, it also times `torch.cdist`. It exits with 1 on a mismatch.
"""

import importlib
import importlib.util
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
import urllib3

from .errors import EsrerankError
from .local.processes import find_free_port, require_unix, run_child_process, wait_for_http
from .model import codec
from .ranking.distance import MIN_GPU_PAIRS, Distances, RowIndices, Scorer, VectorMatrix, Vectors
from .threads import run_in_thread
from .vector_index.search import find_nearest_documents, select_scopes
from .vector_index.segment import Record, RoutedId, hash_partitions
from .vector_index.writer import SegmentWriter

DIMENSIONS = 256
TOP_K = 50
WINDOW_SIZES = (70, 1000, 10_000)
INDEX_SIZES = (1000, 2000, 3000, 5000, 10_000, 20_000, 50_000)
UPDATED_INDEX_SIZE = 60_000
BASELINE_SIZE = 1_000_000
# Random vectors are about 85 apart in each dimension, and the planted neighbors about 8.
NEIGHBOR_MAX_L1 = 16 * DIMENSIONS
MAX_PLANTED_NEIGHBORS = 150
TIMING_REPEATS = 21
WORKER_COUNT = 2
SERVER_TIMEOUT_SECONDS = 60
RERANK_REQUEST = {
    "query": "I forgot my password",
    "documents": ["How do I reset my password?", "Where is my order?", "Can I pay by card?"],
}

Job = Callable[[Scorer], Any]


class IndexMatches(NamedTuple):
    """The part of a search's result that must be equal on both devices."""

    distances: Distances
    segment_indices: RowIndices
    rows: RowIndices


class Server(NamedTuple):
    process: subprocess.Popen[bytes]
    url: str
    log_path: Path


def generate_vectors(row_count: int, dimensions: int = DIMENSIONS) -> Vectors:
    """Return `row_count` random vectors of `dimensions` components, the same on every call."""
    return np.random.default_rng(row_count).integers(-128, 128, (row_count, dimensions), np.int8)


def build_search_job(matrix: VectorMatrix, query_count: int = 1, **row_filters: Any) -> Job:
    """Return a job that searches `matrix` for `query_count` queries, with `row_filters`."""
    queries = generate_vectors(query_count)
    return methodcaller("search_radius", queries, matrix, np.inf, TOP_K, **row_filters)


def generate_jobs() -> Iterator[tuple[str, Job]]:
    """Yield a title and a job for each code path that runs on the GPU."""
    for size in WINDOW_SIZES:
        job = methodcaller("compute_l1", generate_vectors(1), generate_vectors(size))
        yield f"window of {size:,}", job
    job = methodcaller("compute_l1", generate_vectors(100, 50), generate_vectors(1000, 50))
    yield "100 by 1,000, 50 dimensions", job
    for size in (10_000, 200_000):
        matrix, even_rows = VectorMatrix(generate_vectors(size)), np.arange(0, size, 2)
        yield f"nearest of {size:,}", build_search_job(matrix)
        yield "  for 4 queries", build_search_job(matrix, query_count=4)
        yield "  in a partition", build_search_job(matrix, selected_rows=even_rows)
        yield "  with deleted rows", build_search_job(matrix, excluded_rows=even_rows)
    job = methodcaller("find_nearest_predecessors", generate_vectors(10_000))
    yield "duplicates among 10,000", job


def generate_index_jobs(directory: Path, size: int) -> Iterator[tuple[str, Job]]:
    """Yield searches of a vector index of `size` documents in `directory`, and change it between.

    Some documents are planted neighbors of the query, few enough to fit in the CPU's shortlist.
    """
    query, vectors = generate_vectors(1) // 2, generate_vectors(size)
    planted = slice(0, min(size, 99 * MAX_PLANTED_NEIGHBORS), 99)
    vectors[planted] = query + vectors[planted] // 8
    writer = SegmentWriter(directory, DIMENSIONS)
    job = partial(search_index, writer, query)
    writer.add_records(build_records(vectors))
    yield f"vector index of {size:,}", job
    yield "  in a partition", partial(job, partition="odd")
    writer.add_records(build_records(vectors[1 : size // 10], first_seq_no=size))
    yield "  after updates", job
    writer.delete_versions(writer.segments[0].segment.table.headers[::2])
    yield "  after deletions", job
    segments = writer.segments
    while writer.segments == segments:
        writer.maintain_segments()
        time.sleep(0.1)
    yield "  after a merge", job


def build_records(vectors: Vectors, first_seq_no: int = 0) -> list[Record]:
    """Return a document for each of `vectors`, with its row as the id, from `first_seq_no` on."""
    body = codec.BodySection(vectors[:0], [])
    records = []
    for row, vector in enumerate(vectors):
        encoding = codec.pack_encoding(bytes(8), codec.TitleSection(vector[None], [], []), body)
        partitions = ["odd" if row % 2 else "even"]
        key = RoutedId(str(row))
        records.append(Record(key, encoding, first_seq_no + row, partitions=partitions))
    return records


def search_index(
    writer: SegmentWriter, query: Vectors, scorer: Scorer, partition: str | None = None
) -> IndexMatches:
    """Return the neighbors of `query` in `partition` of the segments of `writer`, by `scorer`."""
    rows = [
        live.find_partitions(hash_partitions([partition])) if partition else None
        for live in writer.segments
    ]
    scopes = select_scopes(writer.segments, rows, include_passages=True)
    nearest = find_nearest_documents(query, scopes, NEIGHBOR_MAX_L1, scorer)
    return IndexMatches(nearest.distances, nearest.segment_indices, nearest.rows)


def compare_devices(cpu: Scorer, gpu: Scorer, jobs: Iterable[tuple[str, Job]]) -> bool:
    """Print a row for each of `jobs`, and return whether `cpu` and `gpu` agree on all of them."""
    verdicts = []
    for title, job in jobs:
        actual = run_in_thread(partial(job, gpu))
        verdicts.append(print_verdict(title, np.array_equal(actual, job(cpu))))
    return all(verdicts)


def check_server(device: str) -> bool:
    """Return whether `serve` on `device` answers as on the CPU, before and after a reload."""
    with start_server("cpu") as server:
        expected = request_ranking(server)
    with start_server(device) as server:
        verdicts = [print_verdict("serve: /rerank", request_ranking(server) == expected)]
        reload_server(server)
        verdicts.append(print_verdict("serve: after a reload", request_ranking(server) == expected))
        metrics = send_request(server, "GET", "/_esrerank/metrics").data.decode().splitlines()
        has_no_faults = "esrerank_gpu_faults_total 0.0" in metrics
        verdicts.append(print_verdict("serve: no GPU faults", has_no_faults))
        if not all(verdicts):
            print(server.log_path.read_text(), file=sys.stderr)
    return all(verdicts)


@contextmanager
def start_server(device: str) -> Iterator[Server]:
    """Run `serve` on `device`, with no index, until the context exits."""
    address = f"127.0.0.1:{find_free_port()}"
    options = ["--device", device, "--workers", str(WORKER_COUNT), "--bind", address]
    command = [sys.executable, "-m", "esrerank", "serve", *options]
    # ESRERANK_INDEX would make the server connect to an engine.
    environment = {name: value for name, value in os.environ.items() if name != "ESRERANK_INDEX"}
    with (
        tempfile.NamedTemporaryFile(prefix="esrerank-") as log,
        run_child_process(command, env=environment, stderr=log) as process,
    ):
        server = Server(process, f"http://{address}", Path(log.name))
        if not wait_for_http(process, f"{server.url}/_esrerank/health"):
            raise build_server_error(server, f"serve --device {device} did not start")
        yield server


def reload_server(server: Server) -> None:
    """Send SIGHUP to `server`, and wait until its old workers have exited."""
    server.process.send_signal(signal.SIGHUP)
    deadline = time.monotonic() + SERVER_TIMEOUT_SECONDS
    while server.log_path.read_text().count("Worker exiting") < WORKER_COUNT:
        if time.monotonic() > deadline:
            raise build_server_error(server, f"no reload after {SERVER_TIMEOUT_SECONDS} seconds")
        time.sleep(0.1)


def request_ranking(server: Server) -> Any:
    """Return the results that `server` gives for `RERANK_REQUEST`."""
    return send_request(server, "POST", "/v2/rerank", json=RERANK_REQUEST).json()["results"]


def send_request(server: Server, method: str, path: str, **options: Any) -> Any:
    """Send `method` to `path` on `server` with urllib3's `options`, and return a 200 response."""
    headers = {"Connection": "close"}  # an idle connection would delay a worker's exit
    response = urllib3.request(
        method, server.url + path, headers=headers, timeout=SERVER_TIMEOUT_SECONDS, **options
    )
    if response.status != 200:
        raise build_server_error(server, f"{method} {path} returned status {response.status}")
    return response


def build_server_error(server: Server, message: str) -> EsrerankError:
    """Return an error with `message` and the log of `server`."""
    return EsrerankError(f"{message}. The server's log:\n{server.log_path.read_text()}")


def measure_crossover(cpu: Scorer, gpu: Scorer, directory: Path) -> int | None:
    """Print search times, and return the index size from which `gpu` is faster than `cpu`.

    The indices are built in `directory`. As in `serve`, the GPU is called on another thread.
    """
    print(f"\n{'vectors':>10}{'CPU ms':>10}{'GPU ms':>10}")
    crossover = None
    for size in INDEX_SIZES:
        _, job = next(generate_index_jobs(directory, size))
        cpu_ms = measure_milliseconds(partial(job, cpu))
        gpu_ms = measure_milliseconds(partial(run_in_thread, partial(job, gpu)))
        print(f"{size:10,}{cpu_ms:10.3f}{gpu_ms:10.3f}")
        crossover = (crossover or size) if gpu_ms < cpu_ms else None
    return crossover


def compare_with_torch(gpu: Scorer) -> bool:
    """Time `gpu` and `torch.cdist` with `topk`, and return whether their distances are equal.

    Both keep the vectors on the device, upload the query and download the results.
    """
    torch = importlib.import_module("torch")
    query, matrix = generate_vectors(1), VectorMatrix(generate_vectors(BASELINE_SIZE))
    torch_vectors = torch.from_numpy(matrix.vectors).cuda().float()

    def search_with_torch() -> Any:
        distances = torch.cdist(torch.from_numpy(query).cuda().float(), torch_vectors, p=1)
        return [result.cpu() for result in distances[0].topk(TOP_K, largest=False)]

    search = partial(gpu.search_radius, query, matrix, np.inf, TOP_K)
    is_equal = sorted(search()[1])[:TOP_K] == search_with_torch()[0].tolist()
    print(f"\nThe nearest {TOP_K} of {BASELINE_SIZE:,}, on {torch.cuda.get_device_name()}:")
    print(f"esrerank {measure_milliseconds(search):.3f} ms")
    print(f"torch.cdist and topk {measure_milliseconds(search_with_torch):.3f} ms")
    return print_verdict("same distances as PyTorch", is_equal)


def measure_milliseconds(function: Callable[[], object]) -> float:
    """Return the median time of a call to `function`."""
    return 1000 * statistics.median(timeit.repeat(function, number=1, repeat=TIMING_REPEATS))


def print_verdict(title: str, has_passed: bool) -> bool:
    """Print `title` with its verdict, and return `has_passed`."""
    print(f"{title:32}{'ok' if has_passed else 'FAILED'}", flush=True)
    return has_passed


def _raise_fault(error: Exception) -> NoReturn:
    raise error


def run_checks() -> bool:
    """Run every check, and return whether all passed."""
    require_unix("gpu_check")
    from gevent import monkey

    cpu, gpu = Scorer("cpu"), Scorer("gpu")
    gpu.on_fault = _raise_fault  # the fallback would compare the CPU with itself
    verdicts = [check_server("gpu")]
    # From here on, this process is set up as a worker of `serve` is.
    monkey.patch_all(ssl=False)
    gpu.start()
    verdicts.append(compare_devices(cpu, gpu, generate_jobs()))
    with tempfile.TemporaryDirectory(prefix="esrerank-") as name:
        index_jobs = generate_index_jobs(Path(name), UPDATED_INDEX_SIZE)
        verdicts.append(compare_devices(cpu, gpu, index_jobs))
        crossover = measure_crossover(cpu, gpu, Path(name))
    print(f"The GPU is faster from {crossover:,} vectors." if crossover else "The CPU is faster.")
    print(f"--device auto uses the GPU from {MIN_GPU_PAIRS:,}.")
    if importlib.util.find_spec("torch") and importlib.import_module("torch").cuda.is_available():
        verdicts.append(compare_with_torch(gpu))
    return all(verdicts)


if __name__ == "__main__":
    try:
        sys.exit(0 if run_checks() else 1)
    except EsrerankError as error:
        sys.exit(str(error))
