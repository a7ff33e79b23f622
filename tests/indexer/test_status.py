"""`esrerank status`."""

import json

from esrerank.local.processes import find_free_port

from ..support.files import SAMPLE
from ..support.http import make_error_response
from ..support.running import make_other_model


def get_problems(result):
    report = json.loads(result.out)
    assert result.status == (0 if report["ok"] else 1)
    return {
        finding["subject"]: finding["fact"] for finding in report["findings"] if finding["problem"]
    }


def test_a_healthy_index_passes_every_check(engine, index, run_status):
    index(SAMPLE)
    result = run_status()
    assert (result.status, [line[:2] for line in result.out.splitlines()]) == (0, ["ok"] * 7)
    for fact in (
        engine("GET", "/").json()["version"]["number"],
        "40 documents",
        "100%",
        "title question; body answer",
    ):
        assert fact in result.out


def test_an_external_index_passes_with_its_field(load, run_status):
    load([{"headline": "Lost card?"}])
    assert get_problems(run_status("--json", "--field", "headline")) == {}
    assert "--field" in get_problems(run_status("--json"))["index"]


def test_a_small_max_result_window_is_no_problem(load, run_status):
    load([{"question": "Lost card?"}], {"settings": {"max_result_window": 100}})
    assert get_problems(run_status("--json")) == {}


def test_each_problem_comes_with_its_remedy(engine, index, name, run_status, tmp_path):
    assert "esrerank index" in get_problems(run_status("--json"))["index"]
    index(SAMPLE, "--model", make_other_model(tmp_path / "other"))
    engine("DELETE", f"/{name}/_doc/refund?refresh")
    problems = get_problems(run_status("--json"))
    assert problems["index"].endswith("39 documents, but was built with 40: run esrerank index")
    assert problems["encodings"].startswith("0% are this model's")
    down = run_status("--json", "--model", tmp_path, url=f"http://127.0.0.1:{find_free_port()}")
    assert get_problems(down).keys() == {"model", "engine"}


def test_opensearch_that_reports_itself_as_elasticsearch_7_10_2(recording_proxy, index, run_status):
    def report_compatible_version(call):
        code, headers, body = call.forward()
        if call.target == "/":
            body = json.dumps({"version": {"number": "7.10.2"}, "tagline": tagline}).encode()
        return code, headers, body

    index(SAMPLE)
    recording_proxy.handle = report_compatible_version
    tagline = "The OpenSearch Project: https://opensearch.org/"
    assert get_problems(run_status("--json", url=recording_proxy.url)) == {}
    tagline = "You Know, for Search"
    assert (
        "upgrade it to 7.17"
        in get_problems(run_status("--json", url=recording_proxy.url))["engine"]
    )


def test_privileges_of_serve_are_enough(recording_proxy, index, run_status):
    index(SAMPLE)
    reads = ["_search", "_msearch", "_count", "_field_caps", "_mapping", "_settings"]
    recording_proxy.handle = lambda c: (
        c.forward() if any(r in c.target for r in reads) else make_error_response(403)
    )
    assert get_problems(run_status("--json", url=recording_proxy.url)) == {}
    reads.remove("_settings")
    problems = get_problems(run_status("--json", url=recording_proxy.url))
    assert "off (unauthorized)" in problems.pop("vectors")
    assert problems == {}
