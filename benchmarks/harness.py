"""What the benchmarks share: an engine, the real commands as processes, and a plain client."""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import urllib3

from esrerank.local.engine import run_local_engine
from esrerank.local.processes import find_free_port, run_child_process, wait_for_http

DATA = Path(os.environ.get("ESRERANK_DATA", Path(__file__).parents[2] / "shared/data"))
ESRERANK = [sys.executable, "-m", "esrerank"]

http = urllib3.PoolManager(maxsize=64, retries=False, timeout=60)


class CommandResult(NamedTuple):
    result: Any
    seconds: float
    peak_mb: float


class RunningProxy(NamedTuple):
    url: str
    process: subprocess.Popen[bytes]


@contextmanager
def run_engine(*, keep: bool = False) -> Iterator[str]:
    """Yield ESRERANK_URL, or a local engine's URL. Delete the bench-* indices unless `keep`."""
    with ExitStack() as stack:
        url = os.environ.get("ESRERANK_URL") or stack.enter_context(run_local_engine()).url
        os.environ["ESRERANK_URL"] = url
        try:
            yield url
        finally:
            if not keep:
                for index in http.request("GET", f"{url}/bench-*-esrerank-*/_alias").json():
                    http.request("DELETE", f"{url}/{index}")


def run_command(*arguments: object) -> CommandResult:
    """Run `esrerank` with `arguments` and --json, and measure its time and peak memory."""
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process, peak = psutil.Popen([*ESRERANK, *map(str, arguments), "--json"], stdout=output), 0
        while process.poll() is None:  # the kernel's own peak would start from this process's size
            with suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.01)
        seconds = time.perf_counter() - start
        if process.returncode:
            sys.exit(f"esrerank {arguments[0]} failed")
        output.seek(0)
        return CommandResult(json.load(output), seconds, peak / 2**20)


@contextmanager
def run_proxy(*arguments: str, log: Any = subprocess.DEVNULL) -> Iterator[RunningProxy]:
    """Run `esrerank serve` with `arguments`, and write its stderr to `log`."""
    address = f"127.0.0.1:{find_free_port()}"
    command = [*ESRERANK, "serve", "--bind", address, *arguments]
    with run_child_process(command, stderr=log) as process:
        if not wait_for_http(process, f"http://{address}/_esrerank/health"):
            sys.exit("the proxy did not start")
        yield RunningProxy(f"http://{address}", process)


def wait_for_vectors(url: str, index: str) -> None:
    """Wait until the proxy at `url` has loaded the vector index of `index`."""
    parameters = {"q": "How do I begin?", "index": index}
    answers = (
        http.request("GET", f"{url}/_esrerank/answer", fields=parameters) for _ in range(1200)
    )
    for answer in answers:
        if answer.json()["scanned"]:
            time.sleep(1.5)  # the other workers map the same files
            return
        time.sleep(0.5)
    sys.exit(f"the proxy did not load the vectors of {index}")


def read_csv(path: Path) -> list[dict[str, str]]:
    """Return the rows of the CSV file at `path`."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def send_match(url: str, index: str, text: str) -> urllib3.BaseHTTPResponse:
    """Search the questions of `index` at `url` for `text`."""
    body = {"query": {"match": {"question": text}}}
    return http.request("POST", f"{url}/{index}/_search", json=body)


def get_hit_ids(response: urllib3.BaseHTTPResponse) -> list[str]:
    """Return the ids of the hits in `response`."""
    return [hit["_id"] for hit in response.json()["hits"]["hits"]]
