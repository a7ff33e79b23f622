"""Time and memory of each command, on small and large FAQs.

python benchmarks/scale.py [--index-only] [CORPUS...]

A CORPUS is a number of rows, such as `1000`, or `1000-long` for articles of 20,000 characters.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from statistics import median
from urllib.parse import urlencode

import msgspec
from corpora import MAX_DISTINCT_QUESTIONS, Corpus, iter_unlabelled_questions, write_csv
from harness import http, run_command, run_engine, run_proxy, send_match, wait_for_vectors
from searches import build_match_body

QUERY_COUNT = 300


def measure_median_ms(send_query: Callable[[str], object], texts: list[str]) -> float:
    times = []
    for text in texts:
        start = time.perf_counter()
        send_query(text)
        times.append(1000 * (time.perf_counter() - start))
    return median(times)


def post_lines(url: str, lines: Iterable[dict]) -> object:
    body = msgspec.json.Encoder().encode_lines(lines)
    return http.request("POST", url, body=body, headers={"Content-Type": "application/x-ndjson"})


def create_plain_index(url: str, index: str, corpus: Corpus) -> None:
    """Load `corpus` into `index` at `url` with no encodings, as an app would."""
    mapping = {"properties": {"question": {"type": "text", "analyzer": "english"}}}
    http.request("PUT", f"{url}/{index}", json={"mappings": mapping})
    lines = (line for entry in corpus.iter_entries() for line in ({"index": {}}, entry))
    post_lines(f"{url}/{index}/_bulk?refresh", lines)


def measure_requests(url: str, corpus: Corpus, index: str) -> None:
    texts, plain_index = (
        [row["question"] for row in corpus.read_questions()],
        f"{index}-esrerank-free",
    )
    create_plain_index(url, plain_index, corpus)
    other_texts = iter_unlabelled_questions()
    with run_proxy("--index", index, "--index", plain_index, "--workers", "1") as proxy:

        def request_answer(text: str) -> object:
            parameters = urlencode({"q": text, "index": index})
            return http.request("GET", f"{proxy.url}/_esrerank/answer?{parameters}")

        def send_msearch(text: str) -> object:
            lines = (
                line
                for each in (text, *islice(other_texts, 9))
                for line in ({}, build_match_body(each))
            )
            return post_lines(f"{proxy.url}/{index}/_msearch", lines)

        for name in (index, plain_index):
            wait_for_vectors(proxy.url, name)
        senders = {
            "a search": lambda text: send_match(proxy.url, index, text),
            "a search, no encodings": lambda text: send_match(proxy.url, plain_index, text),
            "_msearch of ten texts": send_msearch,
            "answer": request_answer,
        }
        for title, send_query in senders.items():
            measure_median_ms(send_query, texts[:QUERY_COUNT])
            median_ms = measure_median_ms(send_query, texts[-QUERY_COUNT:])
            print(f"{corpus.title:>9} rows  {title:23}{median_ms:7.1f} ms")


def measure_command(corpus: Corpus, index: str, title: str, *arguments: object) -> None:
    """Run the command in `arguments` on `index`, and print its time and peak memory."""
    _, seconds, peak_mb = run_command(*arguments, "--index", index)
    print(f"{corpus.title:>9} rows  {title:23}{seconds:7.1f} s {peak_mb:6.0f} MB", flush=True)


def measure_indexing(corpus: Corpus, index: str, path: Path) -> None:
    """Time a first run, an unchanged run, and a run with every hundredth answer changed."""
    write_csv(path, corpus.iter_entries())
    measure_command(corpus, index, "index", "index", path)
    measure_command(corpus, index, "index, unchanged", "index", path)
    changed_entries = (
        entry if number % 100 else entry | {"answer": f"Updated today. {entry['answer']}"}
        for number, entry in enumerate(corpus.iter_entries())
    )
    write_csv(path, changed_entries)
    measure_command(corpus, index, "index, 1% changed", "index", path)


def main(corpora: list[Corpus], *, index_only: bool) -> None:
    with run_engine() as url, tempfile.TemporaryDirectory() as directory:
        for corpus in corpora:
            index = f"{corpus.index}-scale"
            measure_indexing(corpus, index, Path(directory, "faq.csv"))
            if index_only:
                continue
            measure_command(corpus, index, "search", "search", "How do I change my password?")
            if corpus.size <= MAX_DISTINCT_QUESTIONS:
                measure_command(
                    corpus, index, "evaluate", "evaluate", corpus.directory / "test.csv"
                )
                measure_command(corpus, index, "duplicates", "duplicates")
                measure_requests(url, corpus, index)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    default = [Corpus(1000), Corpus(200, long=True), Corpus(100_000)]
    parser.add_argument("corpora", nargs="*", type=Corpus.from_argument, default=default)
    parser.add_argument("--index-only", action="store_true", help="time only the index command")
    options = parser.parse_args()
    main(options.corpora, index_only=options.index_only)
