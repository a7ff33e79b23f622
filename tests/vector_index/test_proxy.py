"""An index that an application writes, searched through the proxy."""

import csv
import json
import re
import threading

import pytest

import esrerank
from esrerank.vector_index import follower, sync

from ..support.files import ROOT, SAMPLE
from ..support.http import make_error_response
from ..support.running import run_app_server, run_command, wait_until
from .helpers import AppIndex, count_fetched_documents

pytestmark = pytest.mark.usefixtures("short_intervals")

NO_SHARED_TERM = "terminate membership"
ACCOUNT = {"title": "How can I delete my account?", "body": "Write to us."}
SOUP = {"title": "Is the soup hot?", "body": "Very."}
SHOP = {"title": "General information", "body": "Dogs and cats are welcome inside."}
KEYWORD = {"type": "keyword"}


def build_body(text, fields=("title^2", "body"), tenant=None, **options):
    query = {"multi_match": {"query": text, "fields": list(fields), **options}}
    if tenant:
        query = {"bool": {"must": query, "filter": {"term": {"tenant": tenant}}}}
    return {"query": query}


def read_articles():
    with SAMPLE.open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    return {row["id"]: {"title": row["question"], "body": row["answer"]} for row in rows}


def read_search_texts(count):
    with (ROOT / "tests/sample_searches.csv").open(encoding="utf-8") as file:
        return [row["question"] for row in csv.DictReader(file)][:count]


def get_similarities(http, name, body, headers=None):
    response = http("POST", f"/{name}/_search?esrerank=explain", body, headers)
    hits = response.json()["hits"]["hits"]
    return [(hit["_id"], hit["_esrerank"]["similarity"]) for hit in hits]


def get_candidates_header(http, name):
    response = http("POST", f"/{name}/_search", build_body(NO_SHARED_TERM))
    return response.headers["X-Esrerank-Candidates"]


def get_health(http):
    response = http("GET", "/_esrerank/health")
    assert response.status == 200
    return response.json()


def get_lag_seconds(http, name):
    metrics = http("GET", "/_esrerank/metrics").data.decode()
    return float(re.search(rf'vector_index_lag_seconds{{index="{name}"}} (\S+)', metrics)[1])


def run_status(engine, name, *options):
    result = run_command("status", "--index", name, "--url", engine.url, "--json", *options)
    return result.status, {
        each["subject"]: each["fact"] for each in json.loads(result.out)["findings"]
    }


def test_title_and_body_rank_as_on_an_index_that_we_built(engine, name, index):
    """With the same analyzer, the engine's scores are the same too."""
    assert index(SAMPLE).status == 0
    ((_, built),) = engine("GET", f"/{name}").json().items()
    mapping, analysis = built["mappings"]["properties"], built["settings"]["index"]["analysis"]
    properties = {"title": mapping["question"], "body": mapping["answer"]}
    AppIndex(engine, app := f"{name}-app", properties, analysis=analysis).write(read_articles())
    with run_app_server(engine.url, name, app) as http:
        for text in read_search_texts(15):
            expected = get_similarities(http, name, build_body(text, ["question^2", "answer"]))
            assert get_similarities(http, app, build_body(text)) == expected


@pytest.mark.parametrize(("answer_field", "expected"), [((), ["shop"]), ("", [])])
def test_create_app_reads_the_body_unless_told_not_to(engine, name, answer_field, expected):
    AppIndex(engine, name).write({"shop": SHOP, "soup": SOUP})
    client = esrerank.create_app(name, url=engine.url, answer_field=answer_field).test_client()
    wait_until(lambda: client.get("/_esrerank/health").json["status"] == "ok")
    body = build_body("are my dog and cat welcome", operator="and")
    hits = client.post(f"/{name}/_search", json=body).json["hits"]["hits"]
    assert [hit["_id"] for hit in hits] == expected


def test_one_write_reads_one_document(engine, name, recording_proxy):
    articles = {number: {"title": f"Printer {number}", "body": "No."} for number in range(1200)}
    app_index = AppIndex(engine, name).write(articles)
    with run_app_server(recording_proxy.url, name) as http:
        assert http.ids(name, build_body(NO_SHARED_TERM)) == []
        recording_proxy.calls.clear()
        app_index.write({"account": ACCOUNT})
        wait_until(lambda: get_health(http)["vector_index"][name]["documents"] == 1201)
        assert count_fetched_documents(recording_proxy.calls) == 1
        assert http.ids(name, build_body(NO_SHARED_TERM)) == ["account"]


def test_hit_that_is_newer_than_the_vector_index_is_ranked_by_its_text(engine, name, monkeypatch):
    app_index = AppIndex(engine, name).write({0: SOUP, 1: {"title": "Who wrote this soup recipe?"}})
    body = build_body("hot soup")
    with run_app_server(engine.url, name) as http:
        before = get_similarities(http, name, body)
        with monkeypatch.context() as patch:
            patch.setattr(sync.Synchronizer, "run_cycle", lambda _: True)
            app_index.write({0: {"title": "Do you sell soup spoons?", "body": "Steel ones."}})
            stale = get_similarities(http, name, body)
    with run_app_server(engine.url, name) as fresh:
        assert before != stale == get_similarities(fresh, name, body)


def test_past_the_limit_health_and_status_say_so(engine, name, monkeypatch):
    monkeypatch.setattr(sync, "MAX_DOCUMENTS", 2)
    app_index = AppIndex(engine, name).write({"account": ACCOUNT, "soup": SOUP})
    with run_app_server(engine.url, name) as http:
        assert get_candidates_header(http, name) == "hybrid"
        assert get_health(http)["status"] == "ok"
        assert run_status(engine, name)[0] == 0
        app_index.write({"shop": SHOP})
        wait_until(lambda: get_candidates_header(http, name) == "bm25:too-large")
        health = get_health(http)
        assert (health["status"], health["vector_index"][name]["state"]) == ("degraded", "off")
        assert "the limit is 2" in health["problems"][0]
        assert http.ids(name, build_body("soup")) == ["soup"]
    exit_code, checks = run_status(engine, name)
    assert (exit_code, "off (too-large)" in checks["vectors"]) == (1, True)


def test_lag_is_reported_while_the_engine_rejects_the_synchronization(
    engine, name, recording_proxy
):
    def reject_synchronization(request):
        is_background = request.headers.get("x-opaque-id") == "esrerank-vector-index"
        return make_error_response(429) if is_background else request.forward()

    AppIndex(engine, name).write({"account": ACCOUNT})
    with run_app_server(recording_proxy.url, name) as http:
        assert http.ids(name, build_body(NO_SHARED_TERM)) == ["account"]
        exit_code, checks = run_status(engine, name, "--proxy", http.url)
        assert (exit_code, checks["vectors"].split()[0]) == (0, "current")
        recording_proxy.handle = reject_synchronization
        wait_until(lambda: get_lag_seconds(http, name) > 1)
        status = get_health(http)["vector_index"][name]
        assert (status["state"], status["reason"]) == ("behind", "engine-error")
        exit_code, checks = run_status(engine, name, "--proxy", http.url)
        assert (exit_code, "behind (engine-error)" in checks["vectors"]) == (1, True)
        assert http.ids(name, build_body(NO_SHARED_TERM)) == ["account"]
        recording_proxy.handle = lambda request: request.forward()
        wait_until(lambda: get_lag_seconds(http, name) < 1 and get_health(http)["status"] == "ok")


def test_status_names_the_fields_and_those_that_cannot_be_used(engine, name):
    AppIndex(engine, name).write({"shop": SHOP | {"tenant": "acme"}})
    exit_code, checks = run_status(engine, name, "--partition-field", "tenant.keyword")
    assert (exit_code, checks["fields"]) == (0, "title title; body body; partition tenant.keyword")
    exit_code, checks = run_status(
        engine, name, "--partition-field", "tenant", "--answer-field", "x"
    )
    assert exit_code == 1
    assert "--answer-field x is not in the mapping" in checks["fields"]
    assert "--partition-field tenant must be a keyword field" in checks["fields"]


def test_recreated_index_with_the_same_ids_in_another_order(engine, name):
    first = AppIndex(engine, name).write({0: ACCOUNT, 1: SOUP})
    with run_app_server(engine.url, name) as http:
        assert http.ids(name, build_body(NO_SHARED_TERM)) == ["0"]
        first.delete()
        AppIndex(engine, name).write({0: SOUP, 1: ACCOUNT})
        wait_until(lambda: http.ids(name, build_body(NO_SHARED_TERM)) == ["1"], timeout=20)


def test_alias_swaps_leave_no_search_empty(engine, name):
    articles = read_articles()
    builds = [AppIndex(engine, f"{name}-{number}").write(articles) for number in range(2)]
    builds[0].point_alias(name)
    body, results, stopping = build_body(NO_SHARED_TERM, operator="and"), set(), threading.Event()

    def search_repeatedly():
        while not stopping.is_set():
            response = http("POST", f"/{name}/_search", body | {"size": 1})
            ids = [hit["_id"] for hit in response.json()["hits"]["hits"]]
            results.add((response.headers["X-Esrerank-Candidates"], *ids))

    with run_app_server(engine.url, name) as http:
        (thread := threading.Thread(target=search_repeatedly)).start()
        for build in [builds[1], builds[0]] * 2:
            build.point_alias(name)
            wait_until(lambda build=build: get_serving_names(http, name) == [build.name])
        stopping.set()
        thread.join()
    assert results == {("hybrid", "account-delete")}


def get_serving_names(http, name):
    return [index.identity.name for index in http.proxy.vector_indices.get_view(name).indices]


def test_previous_index_does_not_serve_once_its_ids_name_other_documents(engine, name, monkeypatch):
    AppIndex(engine, f"{name}-old").write({0: ACCOUNT, 1: SOUP}).point_alias(name)
    with run_app_server(engine.url, name) as http:
        assert http.ids(name, build_body(NO_SHARED_TERM)) == ["0"]
        http.proxy.vector_indices._load_timeout = 0
        monkeypatch.setattr(sync.Synchronizer, "_audit_indices", lambda _: iter(()))  # a slow load
        AppIndex(engine, f"{name}-new").write({0: SOUP, 1: ACCOUNT}).point_alias(name)
        wait_until(lambda: get_candidates_header(http, name) == "bm25:loading")
        assert http.ids(name, build_body(NO_SHARED_TERM)) == []


def test_partition_gives_a_tenant_the_same_hits_as_alone(engine, name):
    titles = {key: {"title": each["title"]} for key, each in read_articles().items()}
    own = {key: title | {"tenant": "t7"} for key, title in titles.items()}
    others = {
        f"{key}-{number}": title | {"tenant": f"t{number}"}
        for key, title in titles.items()
        for number in range(8, 100)
    }
    AppIndex(engine, name, {"tenant": KEYWORD}).write(others | own)
    AppIndex(engine, alone := f"{name}-alone", {"tenant": KEYWORD}).write(own)
    bodies = [build_body(text, ["title"], "t7", operator="and") for text in read_search_texts(15)]
    with run_app_server(engine.url, name, alone, partition_field="tenant") as http:
        expected = [http.ids(alone, body) for body in bodies]
        assert [http.ids(name, body) for body in bodies] == expected
    assert sum(map(bool, expected)) > sum(bool(engine.ids(alone, body)) for body in bodies)


def test_small_tenant_is_not_crowded_out_by_nearer_documents(engine, name):
    titles = ["How do I reset my password?", "I forgot my password", "Lost password help"]
    others = {
        f"{tenant}-{number}": {"title": title, "tenant": f"t{tenant}"}
        for tenant in range(200)
        for number, title in enumerate(titles)
    }
    own = {"login": {"title": "I can't sign in to my account", "tenant": "small"}}
    AppIndex(engine, name, {"tenant": KEYWORD}).write(others | own)
    with run_app_server(engine.url, name, partition_field="tenant") as http:
        assert http.ids(name, build_body("reset password", tenant="small")) == ["login"]


def test_caller_who_may_not_see_the_body_is_not_ranked_by_it(engine, name, recording_proxy):
    """As field-level security does, the mock shows the guest an index without the field."""

    def hide_body_from_guest(request):
        if request.headers.get("authorization") != "ApiKey guest":
            return request.forward()
        request.target = request.target.replace(name, name + "-guest")
        request.body = request.body.replace(name.encode(), name.encode() + b"-guest")
        status, headers, body = request.forward()
        return status, headers, body.replace(name.encode() + b"-guest", name.encode())

    articles = read_articles() | {"shop": SHOP}
    AppIndex(engine, name).write(articles)
    titles = {key: {"title": each["title"]} for key, each in articles.items()}
    AppIndex(engine, titles_only := f"{name}-guest").write(titles)
    recording_proxy.handle = hide_body_from_guest
    guess = build_body("are dogs and cats welcome inside")
    bodies = [guess, *map(build_body, read_search_texts(5))]
    with (
        run_app_server(recording_proxy.url, name) as http,
        run_app_server(engine.url, titles_only) as reference,
    ):
        assert (
            get_similarities(http, name, guess, {"Authorization": "ApiKey staff"})[0][0] == "shop"
        )
        for body in bodies:
            hits = http("POST", f"/{name}/_search", body, {"Authorization": "ApiKey guest"}).json()
            expected = reference.search(titles_only, body)["hits"]["hits"]
            assert [(hit["_id"], hit["_score"]) for hit in hits["hits"]["hits"]] == [
                (hit["_id"], hit["_score"]) for hit in expected
            ]


def test_name_that_is_no_longer_searched_is_no_longer_polled(
    engine, name, recording_proxy, monkeypatch
):
    def count_threads():
        return sum(thread.name == "vector-index" for thread in threading.enumerate())

    monkeypatch.setattr(follower, "IDLE_TIMEOUT_SECONDS", 0.2)
    AppIndex(engine, f"{name}-en").write({"account": ACCOUNT})
    with run_app_server(recording_proxy.url, f"{name}-*") as http:
        http.proxy.start()  # the configured pattern is followed for good, as under `serve`
        thread_count = count_threads()
        for _ in range(2):
            assert http.ids(f"{name}-en", build_body(NO_SHARED_TERM)) == ["account"]
            assert http("POST", f"/{name}-none/_search", build_body("x")).status == 404
            wait_until(lambda: count_threads() <= thread_count)
