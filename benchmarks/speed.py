"""esrerank against hybrid search with MiniLM, on the same engine, index and queries.

    python benchmarks/speed.py [--keep] [--seconds N] [PART...]

A PART is a corpus, such as `125` or `100000-long`, or `rerank` or `indexing`. The baseline's
vectors are cached in ~/.cache/esrerank/benchmarks; delete them if the corpus changes.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from statistics import mean

import numpy as np
import psutil
from baselines import (
    CACHE_DIRECTORY,
    CrossEncoder,
    HybridIndex,
    HybridSearch,
    MiniLM,
    index_with_minilm,
)
from corpora import Corpus, iter_unlabelled_questions, write_csv
from harness import DATA, http, read_csv, run_command, run_engine, run_proxy, wait_for_vectors
from searches import REQUESTS, BodyBuilder, build_match_body, build_searchkit_body
from timing import SearchClient, SearchFunction, format_ratio, measure_latency, measure_throughput

from esrerank import read_rows
from esrerank.indexer import index_rows
from esrerank.local.processes import find_free_port, run_child_process, wait_for_http
from esrerank.threads import get_cpu_count

MAX_IDLE_CPU_PERCENT = 20
RERANK_TEXT_COUNT = 50
INDEXING_FAQ = DATA / "startups/faq.csv"


def build_sides(
    urls: dict[str, str], index: str, build_body: BodyBuilder, hybrid_search: HybridSearch
) -> dict[str, SearchFunction]:
    """Return each way to send `build_body`'s search to `index`, given the servers' `urls`."""
    is_msearch = build_body is build_searchkit_body
    engine, proxy, hybrid_proxy = (
        SearchClient(urls[name], index, is_msearch=is_msearch)
        for name in ("engine", "esrerank", "hybrid proxy")
    )
    return {
        "engine": lambda text: engine.send(build_body(text)),
        "esrerank": lambda text: proxy.send(build_body(text)),
        "esrerank=off": lambda text: proxy.send(build_body(text), esrerank="off"),
        "hybrid": lambda text: hybrid_search.search(build_body(text), text, engine.send),
        "hybrid proxy": lambda text: hybrid_proxy.send(build_body(text), text=text),
    }


def index_corpus(url: str, corpus: Corpus) -> None:
    """Index `corpus`, and wait until the engine at `url` has finished merging its segments."""
    with tempfile.TemporaryDirectory() as directory:
        faq = write_csv(Path(directory, "faq.csv"), corpus.iter_entries())
        run_command("index", faq, "--index", corpus.index)
    http.request("POST", f"{url}/{corpus.index}/_flush", timeout=600)
    statistics_url = f"{url}/{corpus.index}/_stats/merge"
    while http.request("GET", statistics_url).json()["_all"]["total"]["merges"]["current"]:
        time.sleep(1)


def prepare_hybrid_index(corpus: Corpus) -> Path:
    """Return the path of the baseline's vectors for `corpus`, which the first call computes."""
    path = CACHE_DIRECTORY / f"{corpus.index}.hybrid"
    if not path.exists():
        HybridIndex.build(list(corpus.iter_entries()), MiniLM(get_cpu_count())).save(path)
    return path


@contextmanager
def run_hybrid_proxy(index_path: Path) -> Iterator[str]:
    """Serve the HybridIndex at `index_path` with as many workers as esrerank, and yield the URL."""
    address = f"127.0.0.1:{find_free_port()}"
    command = [sys.executable, "-m", "gunicorn", "hybrid_proxy:app", f"--bind={address}"]
    command += [f"--workers={get_cpu_count()}", "--worker-class=gevent", "--keep-alive=75"]
    command += ["--preload", "--graceful-timeout=1", "--no-control-socket"]
    command += [f"--pythonpath={Path(__file__).parent}"]
    environment = os.environ | {"HYBRID_INDEX_PATH": str(index_path)}
    with run_child_process(command, env=environment, stderr=subprocess.DEVNULL) as process:
        if not wait_for_http(process, f"http://{address}/health"):
            sys.exit("the hybrid proxy did not start")
        yield f"http://{address}"


def wait_until_idle(workers: list[psutil.Process]) -> None:
    """Wait until `workers` have finished merging the segments of their vector index."""
    while sum(worker.cpu_percent(interval=0.5) for worker in workers) > MAX_IDLE_CPU_PERCENT:
        pass


def report_latency(
    title: str, sides: dict[str, SearchFunction], questions: list[dict], seconds: float
) -> None:
    """Print the time that each of `sides` adds to the engine's on `questions`, and its P@1."""
    results = measure_latency(sides, [row["question"] for row in questions], seconds)
    engine_times = results["engine"].milliseconds
    added_times = {name: result.milliseconds - engine_times for name, result in results.items()}
    ratio = format_ratio(added_times["esrerank"], added_times["hybrid"])
    print(
        f"  {title}, {len(engine_times)} searches: engine {np.median(engine_times):.2f} ms;",
        f"esrerank / hybrid {ratio}",
    )
    for name, result in results.items():
        pairs = zip(result.top_ids, questions, strict=False)
        precision = mean(top_id == row["id"] for top_id, row in pairs)
        print(f"    {name:13} adds {np.median(added_times[name]):6.2f} ms  P@1 {precision:.3f}")


def report_throughput(
    sides: dict[str, SearchFunction], texts: Iterator[str], seconds: float
) -> None:
    """Print the searches a second of both proxies in `sides`, on `texts`, after one warm-up."""
    rates: dict[str, list[float]] = {"esrerank": [], "hybrid proxy": []}
    times: dict[str, list[float]] = {name: [] for name in rates}
    for round_number in range(4):
        for name in rates:
            rate, milliseconds = measure_throughput(sides[name], texts, seconds / 8)
            if round_number:
                rates[name].append(rate)
                times[name] += milliseconds
    print(f"  match, 32 clients: esrerank / hybrid proxy {format_ratio(*rates.values())}")
    for name in rates:
        p99 = np.percentile(times[name], 99)
        print(f"    {name:13} {np.median(rates[name]):.0f} a second, p99 {p99:.0f} ms")


def compare_searches(url: str, corpus: Corpus, seconds: float) -> None:
    """Compare all sides on `corpus`, at the engine `url`, for `seconds` on each request."""
    index_path = prepare_hybrid_index(corpus)
    hybrid_search = HybridSearch(HybridIndex.load(index_path))
    questions, unlabelled_texts = corpus.read_questions(), cycle(iter_unlabelled_questions())
    start = time.perf_counter()
    with run_proxy("--index", corpus.index) as proxy:
        wait_for_vectors(proxy.url, corpus.index)
        print(f"{corpus.title}: dense retrieval {time.perf_counter() - start:.0f} s after start")
        workers = psutil.Process(proxy.process.pid).children()
        wait_until_idle(workers)
        with run_hybrid_proxy(index_path) as hybrid_url:
            urls = {"engine": url, "esrerank": proxy.url, "hybrid proxy": hybrid_url}
            # First, since it also warms up the engine's JIT compiler.
            sides = build_sides(urls, corpus.index, build_match_body, hybrid_search)
            report_throughput(sides, unlabelled_texts, seconds)
            for number, (title, build_body) in enumerate(REQUESTS.items()):
                sides = build_sides(urls, corpus.index, build_body, hybrid_search)
                measure_latency(sides, list(islice(unlabelled_texts, 300)), seconds / 4)
                report_latency(title, sides, questions[number :: len(REQUESTS)], seconds)
        private_bytes = max(worker.memory_full_info().uss for worker in workers)
        print(f"  the largest worker's private memory: {private_bytes / 1e6:.0f} MB")


def compare_rerank(seconds: float) -> None:
    """Time `/rerank` over HTTP against the cross-encoder in the client, for about `seconds`."""
    cross_encoder, texts = CrossEncoder(), iter_unlabelled_questions()
    documents = {next(texts): list(islice(texts, RERANK_TEXT_COUNT)) for _ in range(100)}

    def rerank_with_proxy(query: str) -> list[dict]:
        body = {"query": query, "documents": documents[query]}
        results = http.request("POST", f"{proxy.url}/rerank", json=body).json()["results"]
        return [{"_id": result["index"]} for result in results]

    def rerank_with_cross_encoder(query: str) -> list[dict]:
        return [{"_id": position} for position in cross_encoder.rerank(query, documents[query])]

    with run_proxy() as proxy:
        sides = {"esrerank": rerank_with_proxy, "cross-encoder": rerank_with_cross_encoder}
        results = measure_latency(sides, list(documents), seconds)
    proxy_times, cross_encoder_times = (result.milliseconds for result in results.values())
    print(
        f"/rerank of {RERANK_TEXT_COUNT} new texts: {np.median(proxy_times):.1f} ms;",
        f"the cross-encoder {np.median(cross_encoder_times):.1f} ms;",
        f"cross-encoder / esrerank {format_ratio(cross_encoder_times, proxy_times)}",
    )


def compare_indexing(url: str) -> None:
    """Time both sides from the same file to a searchable index at `url`."""
    start = time.perf_counter()
    index_rows(read_rows(INDEXING_FAQ), "bench-indexing", url=url)
    seconds = time.perf_counter() - start

    start = time.perf_counter()
    entries = read_csv(INDEXING_FAQ)
    index_with_minilm(url, "bench-indexing-esrerank-baseline", entries, MiniLM(get_cpu_count()))
    baseline_seconds = time.perf_counter() - start
    for index in http.request("GET", f"{url}/bench-indexing-*/_alias").json():
        http.request("DELETE", f"{url}/{index}")
    print(
        f"indexing {len(entries):,} entries: {seconds:.1f} s; MiniLM {baseline_seconds:.1f} s;",
        f"MiniLM / esrerank {baseline_seconds / seconds:.2f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["125", "100000", "rerank", "indexing"])
    parser.add_argument("--keep", action="store_true", help="reuse the indices, and keep them")
    parser.add_argument("--seconds", type=float, default=20, help="for each comparison")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    with run_engine(keep=options.keep) as url:
        for part in options.parts:
            if part == "rerank":
                compare_rerank(options.seconds)
            elif part == "indexing":
                compare_indexing(url)
            else:
                corpus = Corpus.from_argument(part)
                if not options.keep or http.request("HEAD", f"{url}/{corpus.index}").status != 200:
                    index_corpus(url, corpus)
                compare_searches(url, corpus, options.seconds)


if __name__ == "__main__":
    main()
