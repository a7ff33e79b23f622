"""An application's own index under writes: freshness, work per write, restart time and memory.

    python benchmarks/writes.py --cache-directory DIR [--prepare] [--seconds N] [SIZE...]

Each index has SIZE documents with three-sentence bodies, and a long one for every sixty. It has no
stored encodings. `--prepare` only fills the indices and the cache. The cache is valid for one
ESRERANK_URL, and indices are kept, so that later runs skip the preparation.
"""

import argparse
import itertools
import json
import random
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
from corpora import Corpus, iter_unlabelled_questions
from harness import get_hit_ids, http, run_engine, run_proxy

from esrerank.dsl.text import QUOTES
from esrerank.engine.connection import Connection
from esrerank.model.encoder import Model, Vectors
from esrerank.ranking.distance import Scorer
from esrerank.ranking.ranker import Ranker
from esrerank.settings import Settings
from esrerank.vector_index import IndexView, VectorIndexRegistry, search

LONG_DOCUMENT_RATIO = 60
WRITES_PER_SECOND, WRITES_PER_REQUEST = 50, 5
BULK_SIZE = 1000
SEARCH_COUNT = 100
UNMATCHED_WORD = "kindly"  # with `operator: and`, it keeps the engine from finding a document

Write = tuple[str, dict[str, str] | None]  # an id, and its document or None to delete it


class MemoizingModel(Model):
    """Encodes each text once. The corpus repeats its sentences, and the store is the same."""

    def __init__(self) -> None:
        super().__init__()
        self._vectors: dict[str, Vectors] = {}

    def encode(self, texts: Sequence[str], *, query: bool = False) -> Vectors:
        new_texts = list(set(texts) - self._vectors.keys())
        self._vectors.update(zip(new_texts, super().encode(new_texts), strict=True))
        rows = [self._vectors[text] for text in texts]
        return np.array(rows, np.int8).reshape(-1, self.manifest.dimensions)


def iter_documents(size: int) -> Iterator[Write]:
    long_corpus = Corpus(size // LONG_DOCUMENT_RATIO, long=True)
    for prefix, corpus in (("", Corpus(size)), ("long-", long_corpus)):
        for number, entry in enumerate(corpus.iter_entries()):
            yield f"{prefix}{number}", {"title": entry["question"], "body": entry["answer"]}


def send_writes(url: str, index: str, writes: Iterable[Write], refresh: str = "false") -> None:
    lines = []
    for document_id, document in writes:
        action = {"index" if document else "delete": {"_id": document_id}}
        lines += [action, document] if document else [action]
    body = "".join(f"{json.dumps(line)}\n" for line in lines)
    headers = {"Content-Type": "application/x-ndjson"}
    target = f"{url}/{index}/_bulk?refresh={refresh}"
    assert not http.request("POST", target, body=body, headers=headers).json()["errors"]


def create_index(url: str, index: str, size: int) -> None:
    if http.request("HEAD", f"{url}/{index}").status == 200:
        return
    mappings = {"properties": {"title": {"type": "text"}, "body": {"type": "text"}}}
    http.request("PUT", f"{url}/{index}", json={"mappings": mappings})
    documents = iter_documents(size)
    while writes := list(itertools.islice(documents, BULK_SIZE)):
        send_writes(url, index, writes)
    http.request("POST", f"{url}/{index}/_refresh")


def fill_cache(url: str, index: str, cache_directory: Path) -> dict[str, float]:
    """Load `index` into `cache_directory`, and return the recall of its neighbor search."""
    settings = Settings((index,), cache_directory=cache_directory)
    ranker = Ranker(MemoizingModel(), Scorer("cpu"))
    registry = VectorIndexRegistry(Connection.from_url(url), settings, ranker)
    with closing(registry):
        while registry.get_statuses()[index].problem or is_merging(registry.directory):
            time.sleep(1)
        return measure_recall(registry.get_view(index), ranker)


def is_merging(directory: Path) -> bool:
    """Return whether the store under `directory` has a segment that its manifest lacks."""
    (manifest,) = directory.rglob("manifest.json")
    published_names = manifest.read_text()
    return any(path.name not in published_names for path in directory.rglob("*.segment"))


def measure_recall(view: IndexView, ranker: Ranker) -> dict[str, float]:
    """Return the share of the exact nearest neighbors that the approximate search finds."""
    queries = [ranker.encode_query(text) for text in read_search_texts()]

    def find_ids() -> list[list[str]]:
        return [[each.id for each in view.find_neighbors(query)[:10]] for query in queries]

    found = find_ids()
    limit, search.MAX_EXACT_VECTORS = search.MAX_EXACT_VECTORS, 10**9
    exact = find_ids()
    search.MAX_EXACT_VECTORS = limit
    return {
        f"recall of the nearest {count}": np.mean(
            [each in ids for ids, top in zip(found, exact, strict=True) for each in top[:count]]
        )
        for count in (1, 10)
    }


def read_search_texts() -> list[str]:
    return [row["question"] for row in Corpus(100_000).read_questions()[:SEARCH_COUNT]]


def send_search(url: str, index: str, text: str, **options: str):
    body = {"query": {"multi_match": {"query": text, "fields": ["title^2", "body"], **options}}}
    return http.request("POST", f"{url}/{index}/_search", json=body)


def measure_search_latency(url: str, index: str) -> str:
    milliseconds = []
    for text in read_search_texts():
        start = time.perf_counter()
        send_search(url, index, text)
        milliseconds.append(1000 * (time.perf_counter() - start))
        time.sleep(0.02)
    return "{:.1f} and {:.1f}".format(*np.percentile(milliseconds, [50, 95]))


class Writer(threading.Thread):
    """Writes at WRITES_PER_SECOND: 60% new documents, 30% edits and 10% deletes."""

    def __init__(self, url: str, index: str, size: int, texts: Sequence[str]) -> None:
        super().__init__(daemon=True)
        self.write_count, self.stopping = 0, threading.Event()
        self._url, self._index, self._size, self._texts = url, index, size, texts
        self._random = random.Random()  # a later run must not repeat texts that are cached

    def run(self) -> None:
        start = time.monotonic()
        while not self.stopping.wait(
            start + self.write_count / WRITES_PER_SECOND - time.monotonic()
        ):
            writes = [self._make_write() for _ in range(WRITES_PER_REQUEST)]
            send_writes(self._url, self._index, writes)
            self.write_count += WRITES_PER_REQUEST

    def _make_write(self) -> Write:
        title, *sentences = self._random.sample(self._texts, 4)
        draw, existing_id = self._random.random(), str(self._random.randrange(self._size))
        document_id = f"new-{self._random.getrandbits(64)}" if draw < 0.6 else existing_id
        return document_id, {"title": title, "body": " ".join(sentences)} if draw < 0.9 else None


def measure_freshness(url: str, proxy_url: str, index: str, title: str) -> float:
    """Return the seconds from a new document's refresh until it is found by meaning alone."""
    document_id, text = f"probe-{time.time_ns()}", f"{UNMATCHED_WORD} {title}"
    send_writes(url, index, [(document_id, {"title": title, "body": "See above."})], "true")
    start = time.perf_counter()
    while document_id not in get_hit_ids(send_search(proxy_url, index, text, operator="and")):
        assert time.perf_counter() - start < 20, f"{title!r} was not found"
        time.sleep(0.05)
    seconds = time.perf_counter() - start
    assert document_id not in get_hit_ids(send_search(url, index, text, operator="and"))
    return seconds


def read_counters(url: str, index: str, workers: Sequence[psutil.Process]) -> np.ndarray:
    """Return the workers' CPU ms and kB written, and the engine's ms in searches of `index`."""
    stats = http.request("GET", f"{url}/{index}/_stats/search").json()["_all"]["total"]["search"]
    return np.array(
        [
            sum(1000 * sum(worker.cpu_times()[:2]) for worker in workers),
            sum(worker.io_counters().write_chars / 1000 for worker in workers),
            stats["query_time_in_millis"] + stats["fetch_time_in_millis"],
        ]
    )


def measure_index(
    url: str, index: str, size: int, cache_directory: Path, seconds: float
) -> dict[str, object]:
    # Quotes make a search exact, so that it gets no dense candidates.
    questions = itertools.islice(iter_unlabelled_questions(), 50_000)
    texts = [text for text in questions if set(text).isdisjoint(QUOTES)]
    figures: dict[str, object] = {}
    start = time.perf_counter()
    options = ["--index", index, "--cache-directory", str(cache_directory), "--workers", "2"]
    with run_proxy(*options) as proxy:
        while send_search(proxy.url, index, texts[0]).headers["X-Esrerank-Candidates"] != "hybrid":
            time.sleep(0.05)
        figures["seconds from a restart to dense retrieval"] = time.perf_counter() - start
        measure_search_latency(proxy.url, index)  # a warm-up
        figures["search ms, median and p95"] = measure_search_latency(proxy.url, index)
        workers = psutil.Process(proxy.process.pid).children()
        writer, before = Writer(url, index, size, texts), read_counters(url, index, workers)
        writer.start()
        time.sleep(seconds)
        per_write = (read_counters(url, index, workers) - before) / writer.write_count
        names = ("proxy CPU ms", "proxy kB written", "engine search ms")
        figures |= {f"{name} per write": each for name, each in zip(names, per_write, strict=True)}
        figures["search ms under writes"] = measure_search_latency(proxy.url, index)
        delays, deadline = [], time.monotonic() + seconds
        while time.monotonic() < deadline:
            delays.append(measure_freshness(url, proxy.url, index, random.choice(texts)))
            time.sleep(random.random() / 2)
        writer.stopping.set()
        figures["new documents searched for"] = len(delays)
        figures["seconds until found, median"] = np.median(delays)
        figures["seconds until found, maximum"] = max(delays)
        memory = [worker.memory_info() for worker in workers]
        figures["MB of a worker, less mapped files"] = max(m.rss - m.shared for m in memory) / 2**20
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[3000, 300_000])
    parser.add_argument("--cache-directory", type=Path, required=True)
    parser.add_argument("--prepare", action="store_true")
    parser.add_argument("--seconds", type=float, default=30, help="of each phase with writes")
    arguments = parser.parse_args()
    with run_engine(keep=True) as url:
        for size in arguments.sizes:
            index, directory = f"bench-writes-{size}", arguments.cache_directory / str(size)
            create_index(url, index, size)
            figures: dict[str, object] = {}
            if arguments.prepare or not directory.exists():
                figures |= fill_cache(url, index, directory)
            if not arguments.prepare:
                figures |= measure_index(url, index, size, directory, arguments.seconds)
            for name, value in figures.items():
                text = f"{value:.3g}" if isinstance(value, float) else value
                print(f"{size:,}: {name}: {text}", flush=True)


if __name__ == "__main__":
    main()
