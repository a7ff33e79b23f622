"""The commands through the command line."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from esrerank.local.processes import create_listener, find_free_port, run_child_process
from esrerank.model.encoder import Model
from esrerank.model.manifest import BUNDLED
from esrerank.ranking.cuda import find_gpu_problem

from .support.files import SAMPLE, write_csv
from .support.http import Http
from .support.running import ESRERANK, run_command, run_server

TEXT = "Do you deliver to other countries?"
INDEX_COMMANDS = [["search", "x"], ["serve", "--bind", "127.0.0.1:0"], ["duplicates"]]


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch):
    """`serve` and `demo` set variables, and here they run in the tests' process."""
    monkeypatch.setattr(os, "environ", os.environ.copy())


def test_search_shows_both_orders(engine, sample):
    table = run_command("search", TEXT, "--index", sample, "--url", engine.url).out.splitlines()
    assert table[0].split() == ["BM25", "esrerank", "similarity", "was"]
    assert table[1].index("Do you ship internationally") == table[0].index("esrerank")
    orders = run_command("search", TEXT, "--index", sample, "--url", engine.url, "--json").json()
    best = orders["reranked"][0]
    assert best["id"] == orders["bm25"][best["bm25_rank"] - 1]["id"] == "ship-abroad"
    assert (
        run_command("search", "zebra", "--index", sample, "--url", engine.url).out == "No hits.\n"
    )


def test_a_documents_control_characters_do_not_reach_the_terminal(engine, load):
    name = load([{"question": "card \x1b[2J\nlost"}])
    assert (
        "card [2J lost" in run_command("search", "card", "--index", name, "--url", engine.url).out
    )


def test_each_option_is_also_a_variable(engine, sample, monkeypatch):
    for name, value in {"URL": engine.url, "INDEX": sample, "JSON": "1", "SIZE": "2"}.items():
        monkeypatch.setenv(f"ESRERANK_{name}", value)
    assert len(run_command("search", TEXT).json()["bm25"]) == 2


def test_help_loads_nothing_heavy():
    script = (
        "import sys, esrerank.cli\ntry: esrerank.cli.main(['-h'])\nfinally: print(*sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "rollback" in printed
    assert not {"numpy", "flask", "elasticsearch", "onnxruntime"} & set(printed)


@pytest.mark.parametrize("command", [*INDEX_COMMANDS, ["index", SAMPLE], ["rollback"]])
def test_an_engine_that_is_down(command):
    url = f"http://me:hunter2@127.0.0.1:{find_free_port()}"
    result = run_command(*command, "--index", "faq", "--url", url)
    assert result.assert_failure(4, "cannot reach http://127.0.0.1", "refused")


@pytest.mark.parametrize("command", INDEX_COMMANDS)
def test_no_such_index_or_field(engine, command, name, load):
    assert run_command(*command, "--index", name, "--url", engine.url).assert_failure(
        4, f"no index {name}"
    )
    load([{"headline": "x"}])
    assert run_command(*command, "--index", name, "--url", engine.url).assert_failure(4, "--field")


@pytest.mark.parametrize("command", [*INDEX_COMMANDS, ["index", SAMPLE], ["rollback"]])
def test_a_server_that_is_no_engine(recording_proxy, command):
    recording_proxy.handle = lambda call: (200, {"Content-Type": "text/html"}, b"<h1>It works</h1>")
    assert run_command(*command, "--index", "faq", "--url", recording_proxy.url).assert_failure(4)


@pytest.mark.parametrize("command", [*INDEX_COMMANDS, ["index", SAMPLE]])
def test_a_damaged_model_or_a_bad_name(engine, sample, command, tmp_path):
    arguments = [*command, "--url", engine.url, "--index"]
    assert run_command(*arguments, sample, "--model", tmp_path).assert_failure(3, "manifest.json")
    assert run_command(*arguments, "My FAQ").assert_failure(3, "cannot name an index")


@pytest.mark.parametrize("command", [["search", TEXT], ["duplicates", "--top", 3], ["status"]])
def test_bundled_names_the_default_model(engine, sample, command):
    arguments = [*command, "--url", engine.url, "--index", sample, "--json"]
    assert run_command(*arguments, "--model", "bundled").json() == run_command(*arguments).json()


def test_the_proxy_takes_the_name_bundled():
    with run_server("--model", "bundled", "--workers", 1) as proxy:
        assert proxy("GET", "/_esrerank/health").json()["model"] == Model().manifest.fingerprint


def test_fit_does_not_rewrite_the_bundled_model(tmp_path):
    assert run_command("fit", tmp_path, "--model", "bundled").assert_failure(3, f"copy {BUNDLED}")


@pytest.mark.skipif(not find_gpu_problem(), reason="there is a GPU")
@pytest.mark.parametrize("command", INDEX_COMMANDS)
def test_a_gpu_that_is_not_there(engine, sample, command):
    result = run_command(*command, "--url", engine.url, "--index", sample, "--device", "gpu")
    assert result.assert_failure(3, "--device gpu")


@pytest.mark.parametrize("command", [["index", "--index", "faq"], ["demo"]])
def test_a_file_that_is_missing_or_has_no_questions(command, tmp_path):
    assert run_command(*command, tmp_path / "none.csv").assert_failure(3, "none.csv")
    unrecognized = write_csv(tmp_path / "odd.csv", "foo,bar", [("a", "b")])
    assert run_command(*command, unrecognized).assert_failure(3, "foo", "bar")


def test_a_port_in_use():
    with create_listener("127.0.0.1", 0) as listener:
        port = listener.getsockname()[1]
        for command in (["engine", "--port", port], ["demo", "--port", port]):
            assert run_command(*command).assert_failure(3, f"{port}: Address already in use")
        assert run_command("serve", "--index", "faq", "--bind", f":{port}").assert_failure(
            3, "already in use"
        )


def is_clean_shutdown(process, number):
    descendants = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, number) if number == signal.SIGINT else process.send_signal(number)
    return (
        process.wait(90) == 0 and descendants and not psutil.wait_procs(descendants, timeout=5)[1]
    )


def test_the_engine_says_when_it_is_ready_and_stops_on_sigterm():
    port = find_free_port()
    # Under root the engine runs as nobody, who cannot access pytest's directories.
    data = f"/tmp/esrerank-test-{os.getpid()}"
    command = [*ESRERANK, "engine", "--port", str(port), "--data", data]
    try:
        with (
            run_child_process(command, stdout=subprocess.PIPE, text=True) as process,
            process.stdout,
        ):
            assert f"ready at http://127.0.0.1:{port}" in process.stdout.readline()
            assert Http(f"http://127.0.0.1:{port}")("PUT", "/first").status == 200
            (java,) = psutil.Process(process.pid).children()
            listening = {
                each.laddr.ip for each in java.net_connections() if each.status == "LISTEN"
            }
            assert listening <= {"127.0.0.1", "::ffff:127.0.0.1"}
            assert java.uids().real != 0
            assert is_clean_shutdown(process, signal.SIGTERM)
    finally:
        shutil.rmtree(data, ignore_errors=True)


def test_the_demo_prints_a_search_that_works_and_stops_on_ctrl_c():
    options = {"stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    with run_child_process([*ESRERANK, "demo"], **options) as process, process.stdout:
        output = ""
        while (line := process.stdout.readline()) and not line.startswith("curl"):
            output += line
        assert len(re.findall(r"BM25 +esrerank", output)) == 3
        _, _, url, _, _, _, body = shlex.split(line)
        reply = Http(url)("POST", url[url.index("/", 8) :], body.encode())
        assert reply.headers["X-Esrerank"] == "reranked"
        assert "/_esrerank/?q=" in process.stdout.readline() + process.stdout.readline()
        assert is_clean_shutdown(process, signal.SIGINT)
