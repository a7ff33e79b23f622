"""The proxy as a process: under gunicorn, with several workers."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import urllib3

from esrerank.local.processes import (
    create_listener,
    find_free_port,
    run_child_process,
    wait_for_http,
)
from esrerank.model.manifest import BUNDLED, GRAPH

from ..support.http import Http, RecordedRequest, build_match_body
from ..support.running import get_worker_pids, run_server, wait_until

BM25 = ("--candidates", "bm25")  # so that the proxy makes no requests of its own


def is_reload_lossless(url, process, faq):
    """Search on four keep-alive connections from before SIGHUP until the old workers exit."""
    done = threading.Event()

    def run_client():
        outcomes = []
        with urllib3.PoolManager(retries=False, timeout=30) as http:
            while not done.is_set():
                response = http.request(
                    "POST", f"{url}/{faq}/_search", json=build_match_body("reset")
                )
                outcomes.append(response.headers["X-Esrerank"])
        return set(outcomes)

    wait_until(lambda: len(get_worker_pids(process)) == 2)
    old_pids = get_worker_pids(process)
    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(run_client) for _ in range(4)]
        try:
            process.send_signal(signal.SIGHUP)
            wait_until(lambda: not old_pids & get_worker_pids(process))
        finally:
            done.set()
    return [run_client.result() for run_client in clients] == [{"reranked"}] * 4


def test_twenty_searches_overlap_and_each_gets_its_own_reply(recording_proxy, faq):
    barrier = threading.Barrier(20, timeout=30)

    def wait_for_barrier(request):
        barrier.wait()
        return request.forward()

    def search_for_id(number):
        only = {"post_filter": {"ids": {"values": [f"q{number}"]}}}
        return http.ids(faq, build_match_body("password", **only))

    with (
        run_server("--index", faq, "--url", recording_proxy.url, *BM25) as http,
        ThreadPoolExecutor(20) as pool,
    ):
        recording_proxy.handle = wait_for_barrier
        assert list(pool.map(search_for_id, range(20))) == [[f"q{number}"] for number in range(20)]


def test_a_reload_loses_no_request_even_if_the_model_is_now_corrupt(engine, faq, tmp_path):
    model = shutil.copytree(BUNDLED, tmp_path / "model")
    with run_server("--index", faq, "--url", engine.url, "--workers", 2, "--model", model) as http:
        assert is_reload_lossless(http.url, http.process, faq)
        (model / GRAPH).write_bytes(b"")
        assert is_reload_lossless(http.url, http.process, faq)


def test_the_wsgi_module_works_under_preload(engine, faq):
    address = f"127.0.0.1:{find_free_port()}"
    command = [sys.executable, "-m", "gunicorn", "--preload", "--workers=2", f"--bind={address}"]
    command += ["--no-control-socket", "esrerank.wsgi"]
    env = os.environ | {"ESRERANK_INDEX": faq, "ESRERANK_URL": engine.url, "ESRERANK_WINDOW": "7"}
    with run_child_process(command, env=env) as process:
        assert wait_for_http(process, f"http://{address}/_esrerank/health", 60)
        assert Http(f"http://{address}")("GET", "/_esrerank/health").json()["window"] == 7
        assert is_reload_lossless(f"http://{address}", process, faq)


def test_metrics_are_summed_over_live_and_dead_workers(engine, faq):
    def get_request_count():
        match = re.search(rb'_count{stage="total"} (\d+)', http("GET", "/_esrerank/metrics").data)
        return match and int(match[1])

    with run_server("--index", faq, "--url", engine.url, "--workers", 2) as http:
        for round_index in range(2):
            for sort in ["_score"] * 5 + ["updated"]:
                http.search(faq, build_match_body("reset", sort=sort))
            wait_until(
                lambda round_index=round_index: get_request_count() == 6 * (round_index + 1)
            )  # just after the reply
            for pid in get_worker_pids(http.process):
                os.kill(pid, signal.SIGKILL)
        metrics = http("GET", "/_esrerank/metrics").data.decode()
    assert 'esrerank_searches_total{outcome="reranked",reason=""} 10.0' in metrics
    assert 'esrerank_searches_total{outcome="skipped",reason="sort"} 2.0' in metrics
    assert 'esrerank_stage_seconds_count{stage="engine"} 12.0' in metrics


def test_it_needs_no_home_listens_on_loopback_and_stops_cleanly(recording_proxy, faq, tmp_path):
    home, temporary, log = tmp_path / "home", tmp_path / "tmp", tmp_path / "log"
    home.mkdir(0o555)
    temporary.mkdir()
    env = {"HOME": str(home), "TMPDIR": str(temporary), "XDG_CACHE_HOME": "", "XDG_RUNTIME_DIR": ""}

    def terminate_during_search(request):
        http.process.terminate()
        return RecordedRequest.forward(request)

    with (
        log.open("w") as err,
        run_server(
            "--index", faq, "--url", recording_proxy.url, *BM25, env=env, stderr=err
        ) as http,
    ):
        sockets = psutil.Process(http.process.pid).net_connections()
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
        recording_proxy.handle = terminate_during_search
        assert http("GET", f"/{faq}/_search?q=router").json()["hits"]["hits"]
        assert http.process.wait(60) == 0
    assert [*home.iterdir(), *temporary.iterdir()] == []
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert [line["status"] for line in lines if line["message"] == "request"] == [200]
    assert "router" not in log.read_text()


def test_a_worker_loads_cupy_where_it_may_run_programs(engine, faq, tmp_path):
    """This CuPy runs a program as it is imported, as the real one does, and then only fails."""
    (tmp_path / "cupy.py").write_text(
        "import os, pathlib, subprocess\n"
        "from numpy import arange\n"
        "subprocess.run(['true'], check=True)\n"
        "pathlib.Path(f'{__file__}.{os.getpid()}').touch()\n"
    )
    options = ["--index", faq, "--url", engine.url, "--device", "gpu", "--workers", 1]
    with run_server(*options, env={"PYTHONPATH": str(tmp_path)}) as http:
        assert http.ids(faq, build_match_body("router"))
        (worker,) = get_worker_pids(http.process)
    assert (tmp_path / f"cupy.py.{worker}").exists()


def test_a_connection_that_is_opened_before_gunicorn_starts_has_tcp_nodelay():
    with (
        create_listener("127.0.0.1", 0) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as accepted,
    ):
        assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


@pytest.fixture
def logging_server(engine, faq, tmp_path):
    """A server with one worker and its own TMPDIR. It logs to a pipe."""
    (tmp_path / "tmp").mkdir()
    options = ["--index", faq, "--url", engine.url, "--workers", 1, "--log-queries"]
    env = {"TMPDIR": str(tmp_path / "tmp")}
    with run_server(*options, env=env, stderr=subprocess.PIPE) as http, http.process.stderr:
        yield http


def replace_worker(http):
    (pid,) = get_worker_pids(http.process)
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: get_worker_pids(http.process) - {pid})


def search_and_click(http, faq):
    assert http.ids(faq, build_match_body("router"))
    assert http("POST", "/_esrerank/click", {"query": "router", "id": "q0"}).status == 204


def count_log_lines(http):
    """Stop the server, and return how many searches and clicks it logged."""
    http.process.terminate()
    lines = [json.loads(line) for line in http.process.stderr]
    search_count = sum(line.get("endpoint") == "/{index}/_search" for line in lines)
    return search_count, sum(line["message"] == "click" for line in lines)


def test_searches_logging_and_metrics_survive_the_removal_of_tmpdir(logging_server, faq, tmp_path):
    def count_clicks():
        metrics = logging_server("GET", "/_esrerank/metrics").data.decode()
        return float(re.search(r"(?m)^esrerank_clicks_total (.*)|\Z", metrics)[1] or 0)

    def has_new_files():
        logging_server("GET", "/")
        return any((tmp_path / "tmp").rglob("counter_*"))

    search_and_click(logging_server, faq)
    shutil.rmtree(tmp_path / "tmp")
    wait_until(has_new_files)
    search_and_click(logging_server, faq)
    assert count_clicks() == 1

    shutil.rmtree(tmp_path / "tmp")
    replace_worker(logging_server)
    search_and_click(logging_server, faq)
    assert count_clicks() == 1
    assert count_log_lines(logging_server) == (3, 3)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit another process")
def test_searches_and_logging_survive_a_full_tmpdir_and_health_reports_it(logging_server, faq):
    search_and_click(logging_server, faq)
    # For the next worker, every write to a file fails, as it would on a full disk.
    master = psutil.Process(logging_server.process.pid)
    master.rlimit(psutil.RLIMIT_FSIZE, (0, psutil.RLIM_INFINITY))
    replace_worker(logging_server)
    search_and_click(logging_server, faq)
    health = logging_server("GET", "/_esrerank/health")
    assert (health.status, health.json()["status"]) == (200, "degraded")
    assert "cannot write metrics" in str(health.json()["problems"])
    assert logging_server("GET", "/_esrerank/metrics").status == 200
    assert count_log_lines(logging_server)[1] == 2
