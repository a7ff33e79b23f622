"""Every shard copy has the copied terms. Two of these tests start engines of their own."""

import tempfile
from pathlib import Path

import pytest

from esrerank.local.engine import SETTINGS, run_local_engine
from esrerank.local.processes import find_free_port

from ..support.files import SAMPLE, write_csv
from ..support.http import Http, build_match_body
from ..support.running import wait_until


@pytest.fixture
def duplicates(tmp_path):
    return write_csv(tmp_path / "d.csv", "question,id", [("a dog ate the box", "order-track")])


@pytest.fixture
def small_heap(monkeypatch):
    monkeypatch.setenv("OPENSEARCH_JAVA_OPTS", "-Xms256m -Xmx256m -XX:TieredStopAtLevel=1")


def test_a_replica_has_the_known_duplicates(index, name, run_status, duplicates, small_heap):
    ports = {"first": find_free_port(), "second": find_free_port()}

    def start_node(node_name):
        cluster = {
            "cluster.name": name,
            "cluster.initial_cluster_manager_nodes": "first",
            "discovery.seed_hosts": ",".join(f"127.0.0.1:{port}" for port in ports.values()),
            "discovery.type": "zen",
            "node.name": node_name,
            "transport.port": ports[node_name],
        }
        return run_local_engine(settings=SETTINGS | cluster)

    with start_node("first") as first, start_node("second"):
        http = Http(first.url)
        assert http("GET", "/_cluster/health?wait_for_nodes=2").status == 200
        for letter in "ABCD":  # whether a replica replays the documents is a race
            more = write_csv(duplicates.with_name("more.csv"), "question,answer", [(letter, "a")])
            assert index(SAMPLE, more, "--duplicates", duplicates, url=first.url).status == 0
            assert http("GET", f"/_cluster/health/{name}").json()["status"] == "green"
            one, other = (
                http.search(
                    name, build_match_body("dog box order"), f"?preference=_only_nodes:{node_name}"
                )["hits"]
                for node_name in ports
            )
            assert one == other
            for node_name in ports:
                assert http.ids(
                    name, build_match_body("dog"), f"?preference=_only_nodes:{node_name}"
                )
        assert run_status(url=first.url).status == 0


def test_known_duplicates_survive_an_engine_crash_after_the_build(
    index, name, duplicates, small_heap
):
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o755)  # under root, the engine runs as another user
        with run_local_engine(data=Path(directory, "data")) as killed:
            assert index(SAMPLE, "--duplicates", duplicates, url=killed.url).status == 0
            killed.process.kill()
            killed.process.wait()
        with run_local_engine(data=Path(directory, "data")) as restarted:
            http = Http(restarted.url)
            wait_until(lambda: http("GET", f"/{name}/_count").status == 200)
            assert http.ids(name, build_match_body("dog")) == ["order-track"]
            again = index(SAMPLE, "--duplicates", duplicates, "--json", url=restarted.url)
            assert again.json()["outcome"] == "unchanged"


def test_a_shard_copy_without_copied_terms_is_reported_and_rebuilt(
    recording_proxy, index, run_status, duplicates
):
    def remove_copy_to(call):
        call.body = call.body.replace(b',"copy_to":["question","esrerank_copied"]', b"")
        return call.forward()

    recording_proxy.handle = remove_copy_to
    index(SAMPLE, "--duplicates", duplicates, url=recording_proxy.url)
    result = run_status()
    assert (result.status, "known duplicates are missing from shard 0" in result.out) == (1, True)
    assert index(SAMPLE, "--duplicates", duplicates, "--json").json()["outcome"] == "built"
    assert run_status().status == 0
