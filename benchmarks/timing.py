"""Time several ways to search in turns, so that whatever slows the machine slows them all."""

import random
import time
from collections.abc import Callable, Iterator, Sequence
from statistics import median
from typing import NamedTuple
from urllib.parse import urlencode

import gevent
import msgspec
import numpy as np
from geventhttpclient import HTTPClient

SearchFunction = Callable[[str], list[dict]]  # from a user's text to the hits of a page

ROUND_COUNT = 5
CLIENT_COUNT = 32


class SearchClient:
    """The client that every side uses to search `index` at `url`. Greenlets can share it."""

    def __init__(self, url: str, index: str, *, is_msearch: bool = False) -> None:
        self._client = HTTPClient.from_url(
            url, concurrency=CLIENT_COUNT, network_timeout=120, block_size=2**16
        )
        self._is_msearch = is_msearch
        self._path = f"/{index}/_msearch" if is_msearch else f"/{index}/_search"
        content_type = "application/x-ndjson" if is_msearch else "application/json"
        self._headers = {"Content-Type": content_type}

    def send(self, body: dict, **parameters: str) -> list[dict]:
        """Send the search `body` with the URL `parameters`, and return its hits."""
        data = b"{}\n" * self._is_msearch + msgspec.json.encode(body) + b"\n"
        target = f"{self._path}?{urlencode(parameters)}" if parameters else self._path
        with self._client.request("POST", target, data, self._headers) as response:
            result = msgspec.json.decode(response.read())
        if self._is_msearch and response.status_code == 200:
            (result,) = result["responses"]
        # A search that fell back to BM25 would be timed as a fast one.
        outcome = f"{response.get('X-Esrerank')} {response.get('X-Esrerank-Candidates')}"
        if "error" in result or "error" in outcome or "unavailable" in outcome:
            raise RuntimeError(f"{outcome}: {result}")
        return result["hits"]["hits"]


class Latencies(NamedTuple):
    milliseconds: np.ndarray
    top_ids: list[str]  # of each search's first hit


def measure_latency(
    sides: dict[str, SearchFunction], texts: Sequence[str], seconds: float
) -> dict[str, Latencies]:
    """Give each of `texts` to all `sides`, in a shuffled order, for at most about `seconds`."""
    times: dict[str, list[float]] = {name: [] for name in sides}
    top_ids: dict[str, list[str]] = {name: [] for name in sides}
    generator, deadline = random.Random(0), time.monotonic() + seconds
    for number, text in enumerate(texts):
        if time.monotonic() > deadline and number >= 4 * ROUND_COUNT:
            break
        for name in generator.sample(list(sides), len(sides)):
            start = time.perf_counter()
            hits = sides[name](text)
            times[name].append(1000 * (time.perf_counter() - start))
            top_ids[name].append(hits[0]["_id"] if hits else "")
            time.sleep(0.0005)  # so that work after a response is not charged to the next side
    return {name: Latencies(np.array(times[name]), top_ids[name]) for name in sides}


def measure_throughput(
    search: SearchFunction, texts: Iterator[str], seconds: float
) -> tuple[float, list[float]]:
    """Run 32 clients of `search` on `texts` for `seconds`. Return the rate, and each time in ms."""
    milliseconds: list[float] = []
    started_at = time.perf_counter()

    def run_client() -> None:
        while (start := time.perf_counter()) < started_at + seconds:
            search(next(texts))
            milliseconds.append(1000 * (time.perf_counter() - start))

    gevent.joinall([gevent.spawn(run_client) for _ in range(CLIENT_COUNT)], raise_error=True)
    return len(milliseconds) / (time.perf_counter() - started_at), milliseconds


def format_ratio(numerators: Sequence[float], denominators: Sequence[float]) -> str:
    """Return the ratio of the medians, and in brackets its range over the rounds."""
    rounds = [
        np.array_split(np.array(values), min(ROUND_COUNT, len(values)))
        for values in (numerators, denominators)
    ]
    ratios = [np.median(top) / np.median(bottom) for top, bottom in zip(*rounds, strict=True)]
    overall = median(numerators) / median(denominators)
    return f"{overall:.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
