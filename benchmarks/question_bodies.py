"""How often a line from a forum question's body finds that question in the top 5.

    python benchmarks/question_bodies.py [STACK_EXCHANGE_DUMP]

The baseline is BM25 on an index of each question's title and body, with the `english` analyzer.
"""

import random
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec
from harness import DATA, http, run_command, run_engine, run_proxy, wait_for_vectors

from esrerank import read_rows
from esrerank.indexer.readers import Row

INDEX, BASELINE_INDEX = "bench-bodies", "bench-bodies-esrerank-baseline"
TOP_K, MAX_QUERY_COUNT = 5, 300
MIN_LINE_LENGTH, MAX_QUERY_LENGTH = 30, 200
ERROR_LINE = re.compile(r"error|exception|fail", re.IGNORECASE)


def sample_lines(rows: Sequence[Row], *, errors_only: bool) -> list[tuple[str, str]]:
    """Return (question id, line) for a random line of each of a sample of `rows`."""
    rng, queries = random.Random(0), []
    for row in rows:
        lines = [line.strip()[:MAX_QUERY_LENGTH] for line in row.question_body.splitlines()]
        lines = [line for line in lines if len(line) >= MIN_LINE_LENGTH]
        if errors_only:
            lines = list(filter(ERROR_LINE.search, lines))
        if lines:
            queries.append((row.id, rng.choice(lines)))
    return rng.sample(queries, min(MAX_QUERY_COUNT, len(queries)))


def create_baseline_index(url: str, rows: Sequence[Row]) -> None:
    """Index the titles and bodies of `rows` in the engine at `url`."""
    field = {"type": "text", "analyzer": "english"}
    mappings = {"properties": {"title": field, "body": field}}
    http.request("PUT", f"{url}/{BASELINE_INDEX}", json={"mappings": mappings})
    lines = []
    for row in rows:
        lines += [{"index": {"_id": row.id}}, {"title": row.question, "body": row.question_body}]
    http.request(
        "POST",
        f"{url}/{BASELINE_INDEX}/_bulk?refresh",
        body=msgspec.json.Encoder().encode_lines(lines),
        headers={"Content-Type": "application/x-ndjson"},
    )


def count_found(index_url: str, fields: list[str], queries: Sequence[tuple[str, str]]) -> int:
    """Return how many of `queries` have their source in the top `TOP_K` of a search of `fields`."""
    found_count = 0
    for source_id, line in queries:
        body = {"query": {"multi_match": {"query": line, "fields": fields}}, "size": TOP_K}
        hits = http.request("POST", f"{index_url}/_search", json=body).json()["hits"]["hits"]
        found_count += any(hit["_id"] == source_id for hit in hits)
    return found_count


def main(dump: Path) -> None:
    rows = [row for row in read_rows(dump) if not row.duplicate_of]
    with run_engine() as url:
        run_command("index", dump, "--index", INDEX)
        create_baseline_index(url, rows)
        with run_proxy("--index", INDEX, "--workers", "1") as proxy:
            wait_for_vectors(proxy.url, INDEX)
            targets = {
                "baseline on title^2, body": (f"{url}/{BASELINE_INDEX}", ["title^2", "body"]),
                "baseline on title, body": (f"{url}/{BASELINE_INDEX}", ["title", "body"]),
                "engine on our index": (f"{url}/{INDEX}", ["question^2", "answer"]),
                "proxy": (f"{proxy.url}/{INDEX}", ["question^2", "answer"]),
            }
            for kind, errors_only in (("error lines", True), ("any lines", False)):
                queries = sample_lines(rows, errors_only=errors_only)
                for name, (index_url, fields) in targets.items():
                    found_count = count_found(index_url, fields, queries)
                    print(f"{kind}, {name}: {found_count} of {len(queries)}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else DATA.parent / "exports/stackexchange-cardano")
