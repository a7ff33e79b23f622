"""The vector index under `esrerank serve`: several workers, restarts, kills and lost files."""

import os
import random
import shutil
import signal
import threading
from contextlib import ExitStack, suppress

import psutil
import pytest

from esrerank.vector_index.store import Store

from ..support.http import build_match_body
from ..support.running import get_worker_pids, run_server, wait_until
from .helpers import AppIndex, count_fetched_documents, read_encodings

SEARCH = build_match_body("terminate membership", "title")
ACCOUNT = {"title": "How can I delete my account?"}
WORDS = "reset change order parcel invoice refund password phone address card late lost".split()


def kill_server(http):
    """Send SIGKILL to the master and its workers, and wait until they have ended."""
    master = psutil.Process(http.process.pid)
    processes = [master, *master.children()]
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    http.process.wait()
    for process in processes[1:]:
        wait_until(lambda process=process: has_ended(process))


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.fixture
def temporary_directory(tmp_path):
    (path := tmp_path / "tmp").mkdir()
    return path


def test_workers_read_the_index_once_and_keep_it_over_a_reload(engine, name, recording_proxy):
    AppIndex(engine, name).write({"account": ACCOUNT})
    with run_server("--index", name, "--url", recording_proxy.url, "--workers", 3) as http:
        wait_until(lambda: all(http.ids(name, SEARCH) for _ in range(20)))
        old_pids = get_worker_pids(http.process)
        http.process.send_signal(signal.SIGHUP)
        wait_until(lambda: not old_pids & get_worker_pids(http.process))
        assert wait_until(lambda: http.ids(name, SEARCH)) == ["account"]
    assert count_fetched_documents(recording_proxy.calls) == 1


def test_lost_files_are_rebuilt_and_a_killed_servers_are_removed(engine, name, temporary_directory):
    def list_segments():
        return list(temporary_directory.rglob("*.segment"))

    app_index = AppIndex(engine, name).write({"account": ACCOUNT})
    options = ("--index", name, "--url", engine.url, "--workers", 1)
    environment = {"TMPDIR": str(temporary_directory)}
    with run_server(*options, env=environment) as http:
        wait_until(lambda: http.ids(name, SEARCH))
        (worker_pid,) = get_worker_pids(http.process)
        os.kill(worker_pid, signal.SIGSTOP)
        for path in list_segments():
            path.unlink()
        os.kill(worker_pid, signal.SIGKILL)
        assert wait_until(lambda: http.ids(name, SEARCH)) == ["account"]

        (directory,) = temporary_directory.glob("esrerank-*")
        shutil.rmtree(directory.rename(temporary_directory.parent / "cleaned"))
        app_index.write({"profile": {"title": "How do I close my profile?"}})
        wait_until(lambda: len(http.ids(name, SEARCH)) == 2 and list_segments())
        kill_server(http)
    assert directory.exists()
    with run_server(*options, env=environment):
        assert not directory.exists()
    assert list(temporary_directory.glob("esrerank-*")) == []


def test_searches_are_answered_while_another_index_is_encoded(engine, name, recording_proxy):
    def watch_first_fetch(request):
        if request.target.startswith(f"/{name}-large/") and b"docvalue_fields" in request.body:
            if is_encoding.is_set():
                has_encoded.set()
            may_start.wait(60)
            is_encoding.set()
        return request.forward()

    may_start, is_encoding, has_encoded = (threading.Event() for _ in range(3))
    AppIndex(engine, name).write({"account": ACCOUNT})
    long_titles = {number: {"title": f"{number} {' '.join(WORDS * 20)}"} for number in range(150)}
    AppIndex(engine, f"{name}-large").write(long_titles)
    recording_proxy.handle = watch_first_fetch
    options = ("--index", name, "--index", f"{name}-large", "--url", recording_proxy.url)
    with run_server(*options, "--workers", 1) as http:
        # A search would otherwise wait for the first load of its own index.
        wait_until(lambda: http.ids(name, build_match_body("terminate membership", "title")))
        may_start.set()
        assert is_encoding.wait(60)
        search_count = 0
        while not has_encoded.is_set():
            http.ids(name, build_match_body("account", "title"))
            search_count += 1
    assert search_count >= 3  # a blocked worker would answer one, at most


def test_random_writes_restarts_and_kills_end_as_a_fresh_load(
    engine, name, tmp_path, open_registry
):
    generator = random.Random(26)

    def make_text(word_count):
        return " ".join(generator.choices(WORDS, k=word_count)) + "."

    def make_document():
        if generator.random() < 0.25:
            return None
        sentences = [make_text(6) for _ in range(generator.choice([0, 1, 3, 9]))]
        return {"title": make_text(5), "body": " ".join(sentences)}

    def write_randomly():
        for _ in range(6):
            ids = generator.sample(range(400), generator.choice([1, 5, 120]))
            routing = generator.choice([None, None, "blue"])
            app_index.write({each: make_document() for each in ids}, routing)

    def read_cache():
        (manifest,) = cache_directory.rglob("manifest.json")
        (store := Store(manifest.parent)).refresh_snapshot()
        return read_encodings(store.snapshot)

    def restart_server():
        stack.close()
        return stack.enter_context(run_server(*options, env={"TMPDIR": str(tmp_path)}))

    app_index, cache_directory = AppIndex(engine, name, number_of_shards=3), tmp_path / "cache"
    app_index.write({0: {"title": "First", "body": "Text."}})
    options = ["--index", name, "--url", engine.url, "--cache-directory", cache_directory]
    options += ["--workers", 2]
    events = ["kill a worker", "kill the server", "stop", "delete a segment", "recreate"] * 2
    generator.shuffle(events)
    with ExitStack() as stack:
        http = restart_server()
        for event in events:
            write_randomly()
            if event == "kill a worker":
                pids = sorted(wait_until(lambda http=http: get_worker_pids(http.process)))
                os.kill(pids[generator.randrange(2) % len(pids)], signal.SIGKILL)
            elif event == "delete a segment":
                for path in sorted(cache_directory.rglob("*.segment"))[:1]:
                    path.unlink(missing_ok=True)
            elif event == "recreate":
                app_index.delete()
                app_index = AppIndex(engine, name, number_of_shards=generator.randint(1, 3))
                app_index.write({0: {"title": "First", "body": "Text."}})
            else:
                if event == "kill the server":
                    kill_server(http)
                stack.close()
                write_randomly()
                http = restart_server()
        write_randomly()
        expected = read_encodings(open_registry(name).get_view(name).indices)
        assert len(expected) == engine("GET", f"/{name}/_count").json()["count"] > 100
        wait_until(lambda: read_cache() == expected)
