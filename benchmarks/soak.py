"""32 clients search while the indices change, the proxy reloads, and a worker and the engine die.

    python benchmarks/soak.py [SECONDS]

It starts its own engine on loopback, and fails on a wrong response or an unexpected error. Half of
the clients search an index that `esrerank index` keeps rebuilding, and expect an unchanged order.
The others search an app's index, which a writer keeps changing.
"""

import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil
import urllib3
from corpora import iter_unlabelled_questions, write_csv
from harness import (
    DATA,
    get_hit_ids,
    http,
    read_csv,
    run_command,
    run_proxy,
    send_match,
    wait_for_vectors,
)

from esrerank.local.engine import run_local_engine
from esrerank.local.processes import find_free_port

CLIENT_COUNT = 32
BUILT_INDEX, APP_INDEX = "bench-soak", "bench-soak-app"
REBUILD_INTERVAL_SECONDS = 10
WRITE_INTERVAL_SECONDS = 0.2
VISIBILITY_TIMEOUT_SECONDS = 20
# A few of the texts are quoted, and so get no dense retrieval.
EXPECTED_OUTCOMES = {("reranked", "hybrid"), ("reranked", "bm25:exact-query")}

# Returns what is wrong with the response to a text, or "".
Checker = Callable[[str, urllib3.BaseHTTPResponse], str]


class Attempt(NamedTuple):
    """A search or a write. Its `problem` is empty if it succeeded."""

    started_at: float
    ended_at: float
    problem: str


class Faults(NamedTuple):
    worker_killed_at: float
    engine_stopped_at: float
    engine_ready_at: float


def check_order(
    expected_ids: dict[str, list[str]], text: str, response: urllib3.BaseHTTPResponse
) -> str:
    """Check that `response` has the `expected_ids` for `text`."""
    return "" if get_hit_ids(response) == expected_ids[text] else "wrong order"


def check_consistency(_text: str, response: urllib3.BaseHTTPResponse) -> str:
    """Check what holds of `response` even though writes change BM25's statistics."""
    outcome = response.headers["X-Esrerank"], response.headers["X-Esrerank-Candidates"]
    if outcome not in EXPECTED_OUTCOMES:
        return " ".join(outcome)
    ids = get_hit_ids(response)
    scores = [hit["_score"] for hit in response.json()["hits"]["hits"]]
    is_valid = ids and len(set(ids)) == len(ids) and scores == sorted(scores, reverse=True)
    return "" if is_valid else "invalid page"


def run_client(
    url: str, index: str, texts: list[str], check: Checker, deadline: float
) -> tuple[int, list[Attempt]]:
    """Search `index` at `url` for `texts` until `deadline`. Return the count that pass `check`."""
    correct_count, failures = 0, []
    while (start := time.monotonic()) < deadline:
        text = random.choice(texts)
        try:
            response = send_match(url, index, text)
            is_success = response.status == 200
            problem = check(text, response) if is_success else f"status {response.status}"
        except urllib3.exceptions.HTTPError:
            problem = "connection lost"
        if problem:
            failures.append(Attempt(start, time.monotonic(), problem))
            time.sleep(0.1)
        else:
            correct_count += 1
    return correct_count, failures


def rebuild_index(entries: list[dict], path: Path, deadline: float) -> int:
    """Index `entries` through `path`, with a new unsearched column each time, until `deadline`."""
    build_count = 0
    while time.monotonic() + REBUILD_INTERVAL_SECONDS < deadline:
        time.sleep(REBUILD_INTERVAL_SECONDS)
        write_csv(path, (entry | {"revision": f"r{build_count}"} for entry in entries))
        with suppress(SystemExit):  # the engine is down
            run_command("index", path, "--index", BUILT_INDEX)
            build_count += 1
    return build_count


def is_dense_candidate(proxy_url: str, document_id: str, question: str) -> bool:
    """Return whether a search that BM25 cannot match finds `document_id` by its `question`."""
    clause = {"query": f"{question} please", "operator": "and"}
    body = {"query": {"match": {"question": clause}}}
    response = http.request("POST", f"{proxy_url}/{APP_INDEX}/_search", json=body)
    return response.status == 200 and document_id in get_hit_ids(response)


def write_documents(engine_url: str, proxy_url: str, deadline: float) -> list[Attempt]:
    """Overwrite 20 documents in turn until `deadline`. Each attempt ends when it is found."""
    writes = []
    for number, question in enumerate(iter_unlabelled_questions()):
        if (start := time.monotonic()) > deadline:
            break
        document_id = f"new-{number % 20}"
        with suppress(urllib3.exceptions.HTTPError):  # the engine is down, or a worker was killed
            url = f"{engine_url}/{APP_INDEX}/_doc/{document_id}?refresh"
            if http.request("PUT", url, json={"question": question}).status < 300:
                problem = ""
                while not problem and not is_dense_candidate(proxy_url, document_id, question):
                    time.sleep(WRITE_INTERVAL_SECONDS)
                    if time.monotonic() > start + VISIBILITY_TIMEOUT_SECONDS:
                        problem = "write not found"
                writes.append(Attempt(start, time.monotonic(), problem))
        time.sleep(WRITE_INTERVAL_SECONDS)
    return writes


def inject_faults(
    master: psutil.Process, restart_engine: Callable[[], None], seconds: float
) -> Faults:
    """Over `seconds`, reload `master`, kill one of its workers, and call `restart_engine`."""
    start = time.monotonic()
    for step in range(1, 11):
        time.sleep(max(0, start + seconds * step / 10 - time.monotonic()))
        sizes = [f"{worker.memory_info().rss / 2**20:.1f}" for worker in master.children()]
        print(f"{time.monotonic() - start:4.0f} s  workers' MB:", *sizes, flush=True)
        if step == 1:
            master.send_signal(signal.SIGHUP)
        elif step == 3:
            master.children()[0].kill()
            worker_killed_at = time.monotonic()
        elif step == 5:
            engine_stopped_at = time.monotonic()
            restart_engine()
            engine_ready_at = time.monotonic()
    return Faults(worker_killed_at, engine_stopped_at, engine_ready_at)


def explain_failure(failure: Attempt, faults: Faults) -> str:
    """Return which of `faults` caused `failure`, or "UNEXPECTED"."""
    started_at, ended_at, problem = failure
    if (
        problem == "connection lost"
        and started_at - 0.1 <= faults.worker_killed_at <= ended_at + 0.1
    ):
        return "in the killed worker"
    overlaps_outage = ended_at >= faults.engine_stopped_at and started_at <= faults.engine_ready_at
    if overlaps_outage and problem.startswith(("status", "write")):
        return "while the engine was down"
    return "UNEXPECTED"


def run_soak(seconds: float, directory: Path, engine_stack: ExitStack) -> bool:
    """Run for `seconds` with files in `directory`, and return whether nothing was unexpected."""
    port = find_free_port()

    def restart_engine() -> None:
        engine_stack.close()
        engine_stack.enter_context(run_local_engine(port, directory / "data"))

    restart_engine()
    engine_url = os.environ["ESRERANK_URL"] = f"http://127.0.0.1:{port}"
    entries = read_csv(DATA / "stackfaq/faq.csv")
    texts = [row["question"] for row in read_csv(DATA / "stackfaq/test.csv")[::4]]
    run_command("index", DATA / "stackfaq/faq.csv", "--index", BUILT_INDEX)
    for entry in entries:
        http.request("PUT", f"{engine_url}/{APP_INDEX}/_doc/{entry['id']}?refresh", json=entry)

    with (
        run_proxy("--index", BUILT_INDEX, "--index", APP_INDEX, "--workers", "2") as proxy,
        ThreadPoolExecutor(CLIENT_COUNT + 2) as pool,
    ):
        for index in (BUILT_INDEX, APP_INDEX):
            wait_for_vectors(proxy.url, index)
        expected = {text: get_hit_ids(send_match(proxy.url, BUILT_INDEX, text)) for text in texts}
        checkers = {BUILT_INDEX: partial(check_order, expected), APP_INDEX: check_consistency}
        deadline = time.monotonic() + seconds
        clients = [
            pool.submit(run_client, proxy.url, index, texts, check, deadline)
            for index, check in checkers.items()
            for _ in range(CLIENT_COUNT // 2)
        ]
        rebuilder = pool.submit(rebuild_index, entries, directory / "faq.csv", deadline)
        writer = pool.submit(write_documents, engine_url, proxy.url, deadline)
        faults = inject_faults(psutil.Process(proxy.process.pid), restart_engine, seconds)
        results, writes = [client.result() for client in clients], writer.result()

    failures = [failure for _, client_failures in results for failure in client_failures]
    failures += [write for write in writes if write.problem]
    counts = Counter((failure.problem, explain_failure(failure, faults)) for failure in failures)
    delays = [
        write.ended_at - write.started_at
        for write in writes
        if write.ended_at < faults.engine_stopped_at or write.started_at > faults.engine_ready_at
    ]
    print(f"{sum(count for count, _ in results):,} correct responses")
    print(f"{rebuilder.result()} rebuilds, and {len(writes)} writes")
    print(f"a write was found after a median of {median(delays):.1f} s, at most {max(delays):.1f}")
    print(f"the engine was down for {faults.engine_ready_at - faults.engine_stopped_at:.0f} s")
    for (problem, cause), count in sorted(counts.items()):
        print(f"{count:,} times {problem}, {cause}")
    return all(cause != "UNEXPECTED" for _, cause in counts)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary, ExitStack() as stack:
        Path(temporary).chmod(0o755)  # under root, the engine runs as another user
        is_success = run_soak(float(sys.argv[1]) if sys.argv[1:] else 600, Path(temporary), stack)
    sys.exit(not is_success)
