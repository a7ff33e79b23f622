"""Every option, variable, metric, header, JSON key, stored name and Python name of a release.

The lists are written out here, so that a rename in the source fails a test. A release may add
names. It removes one only with an upgrade step in the changelog.
"""

import inspect
import json
from pathlib import Path

import click
import pytest

import esrerank
import esrerank.indexer
from esrerank.cli import CommandGroup
from esrerank.dsl.outcome import Outcome
from esrerank.engine.connection import Connection

from .support.files import ROOT, SAMPLE, write_csv
from .support.http import build_match_body
from .support.running import run_app_server, run_command

ENGINE_OPTIONS = "url ca-cert"
MODEL_OPTIONS = "model field device"
COLUMN_OPTIONS = "question answer id"
OPTIONS = {
    "convert": "out query-prefix document-prefix json",
    "demo": f"port model {COLUMN_OPTIONS} {ENGINE_OPTIONS}",
    "duplicates": f"index min-similarity top csv json {ENGINE_OPTIONS} {MODEL_OPTIONS}",
    "engine": "port data",
    "evaluate": "index query proxy holdout seed faq duplicates mapping language window candidates "
    f"json html trec fail-under {COLUMN_OPTIONS} {ENGINE_OPTIONS} {MODEL_OPTIONS}",
    "fit": f"model leave-out json {ENGINE_OPTIONS}",
    "index": "index duplicates mapping split no-duplicates no-mapping language model force "
    f"dry-run wait json {COLUMN_OPTIONS} {ENGINE_OPTIONS}",
    "learn": f"index out duplicates threshold model field json html {ENGINE_OPTIONS}",
    "rollback": f"index json {ENGINE_OPTIONS}",
    "search": f"index size window candidates json {ENGINE_OPTIONS} {MODEL_OPTIONS}",
    "serve": "index bind workers window candidates timeout threshold passthrough rerank-boosted "
    f"rerank-api log-queries no-check {ENGINE_OPTIONS} {MODEL_OPTIONS}",
    "status": f"index json {ENGINE_OPTIONS} {MODEL_OPTIONS}",
    "train": "recipe out faq duplicates synonyms model pairs dev text teacher made minutes "
    f"wordnet vectors units batch epochs seed json {COLUMN_OPTIONS}",
}
CHOICES = [
    ("serve", "candidates", "hybrid bm25"),
    ("serve", "device", "auto cpu gpu"),
    ("index", "split", "auto never"),
    ("train", "recipe", "tune distill classic paper"),
]
OUTCOMES = (
    "reranked off sort size-0 past-window no-text several-texts autocomplete query-syntax "
    "long-text unknown-words own-ranking vector-search cursor filter-path unsupported "
    "no-document-text engine-error error other-index unreadable"
)
METRIC_SERIES = [
    'esrerank_searches_total{outcome="reranked",reason=""}',
    'esrerank_searches_total{outcome="skipped",reason="off"}',
    'esrerank_unanswered_total{reason="no-hits"}',
    'esrerank_unanswered_total{reason="no-good-answer"}',
    'esrerank_scans_total{vectors="available"}',
    'esrerank_hits_total{vectors="stored"}',
    'esrerank_hits_total{vectors="encoded"}',
    'esrerank_hits_total{vectors="missing"}',
    'esrerank_stage_seconds_count{stage="encode"}',
    'esrerank_stage_seconds_count{stage="nominate"}',
    'esrerank_stage_seconds_count{stage="engine"}',
    'esrerank_stage_seconds_count{stage="rank"}',
    'esrerank_stage_seconds_count{stage="total"}',
    'esrerank_replies_total{status="200"}',
    "esrerank_clicks_total",
    "esrerank_gpu_faults_total",
]
QUERY = "close my account"


def assert_contains(names, expected):
    """Assert that `names` has each of the space-separated names in `expected`."""
    assert set(expected.split()) - set(names) == set()


def get_options(command_name):
    command = CommandGroup().get_command(None, command_name)
    options = [each for each in command.params if isinstance(each, click.Option)]
    return command, {flag.removeprefix("--"): each for each in options for flag in each.opts}


def get_parameter_names(function):
    return list(inspect.signature(function).parameters)


@pytest.fixture
def run_json(engine):
    return lambda *arguments: run_command(*arguments, "--url", engine.url, "--json").json()


@pytest.fixture(scope="module")
def logging_proxy(engine, sample):
    with run_app_server(engine.url, sample, log_queries=True, rerank_api=True) as http:
        yield http


@pytest.mark.parametrize("command_name", OPTIONS)
def test_options_and_their_variables(command_name, monkeypatch):
    command, options = get_options(command_name)
    assert_contains(options, OPTIONS[command_name])
    context = click.Context(command, **command.context_settings)
    for flag in OPTIONS[command_name].split():
        monkeypatch.setenv(f"ESRERANK_{flag.upper().replace('-', '_')}", flag)
        assert options[flag].resolve_envvar_value(context) == flag


@pytest.mark.parametrize(("command_name", "flag", "expected"), CHOICES)
def test_option_choices(command_name, flag, expected):
    assert_contains(get_options(command_name)[1][flag].type.choices, expected)


@pytest.mark.parametrize("suffix", ["", "_FILE"])
def test_credential_variables(suffix, monkeypatch, tmp_path):
    def set_secret(variable, value):
        (tmp_path / variable).write_text(value)
        monkeypatch.setenv(variable + suffix, str(tmp_path / variable) if suffix else value)

    set_secret("ESRERANK_USER", "a")
    set_secret("ESRERANK_PASSWORD", "b")
    assert Connection.from_url().credentials == {"authorization": "Basic YTpi"}
    set_secret("ESRERANK_API_KEY", "key")
    assert Connection.from_url().credentials == {"authorization": "ApiKey key"}


def test_docker_and_make_variables():
    compose = (ROOT / "docker/compose.yaml").read_text()
    for variable in ("FAQ_FOLDER", "FAQ_FILE", "EVERY", "UI_ORIGIN"):
        assert f"${{{variable}" in compose
    assert "ARG EXTRAS" in (ROOT / "docker/Dockerfile").read_text()
    for variable in ("$(FILE)", "$(ARGS)"):
        assert variable in (ROOT / "Makefile").read_text()


def test_search_header_and_explanation(logging_proxy, sample):
    assert_contains([outcome.value for outcome in Outcome], OUTCOMES)
    target, body = f"/{sample}/_search?esrerank=", build_match_body(QUERY)
    assert logging_proxy("POST", target + "off", body).headers["X-Esrerank"] == "skipped:off"
    response = logging_proxy("POST", target + "explain", body)
    assert response.headers["X-Esrerank"] == "reranked"
    explanation = response.json()["hits"]["hits"][0]["_esrerank"]
    assert_contains(explanation, "bm25_rank bm25_score similarity")


def test_answer_keys(logging_proxy, sample):
    question = "How can I delete my account?"  # a one-word substitution is only a suggestion
    body = {"q": question, "index": sample, "size": 1, "threshold": 0, "filter": {"match_all": {}}}
    document = logging_proxy("POST", "/_esrerank/answer", body).json()
    assert_contains(document, "answer confidence runners_up scanned")
    assert_contains(document["answer"], "id similarity source")
    assert_contains(document["runners_up"][0], "id similarity source")


@pytest.mark.parametrize("path", ["/_esrerank/rerank", "/v1/rerank", "/v2/rerank"])
def test_rerank_keys(logging_proxy, path):
    body = {"query": QUERY, "documents": [{"title": "Delete"}, "Order"], "rank_fields": ["title"]}
    document = logging_proxy("POST", path, body | {"top_n": 1, "return_documents": True}).json()
    (result,) = document["results"]
    assert_contains(result, "index relevance_score document")
    assert_contains(logging_proxy("POST", path, {"query": QUERY}).json(), "message")


def test_metrics_health_and_log_keys(logging_proxy, sample, capsys):
    logging_proxy.search(sample, build_match_body(QUERY))
    click_body = {"query": QUERY, "id": "account-delete", "index": sample, "session": "1"}
    assert logging_proxy("POST", "/_esrerank/click", click_body).status == 204
    search_line, click_line, _ = map(json.loads, capsys.readouterr().err.splitlines()[-3:])
    assert_contains(search_line, "time level message pid method endpoint index model status")
    assert_contains(search_line, "outcomes ms searches")
    assert_contains(search_line["ms"], "encode nominate engine rank total")
    assert_contains(search_line["searches"][0], "index text ids total from confidence reranked")
    assert_contains(click_line, "time message index query id session")

    logging_proxy.search(sample, build_match_body("qzxv"), "?esrerank=off")
    logging_proxy.search(sample, build_match_body(QUERY) | {"post_filter": {"match_none": {}}})
    logging_proxy.search(sample, build_match_body("is the weather in my town nice"))
    metrics = logging_proxy("GET", "/_esrerank/metrics").data.decode()
    assert_contains([line.split()[0] for line in metrics.splitlines()], " ".join(METRIC_SERIES))
    assert_contains(logging_proxy("GET", "/_esrerank/health").json(), "status model window")
    assert logging_proxy("GET", "/_esrerank/").status == 200


def test_index_summary_and_stored_names(engine, name, run_json, tmp_path):
    duplicates = write_csv(tmp_path / "d.csv", "question,id", [("money back please", "refund")])
    run_json("index", SAMPLE, "--index", name)
    summary = run_json("index", SAMPLE, "--index", name, "--duplicates", duplicates)
    assert_contains(summary, "index outcome entries answers duplicates private_duplicates folded")
    assert_contains(summary, "skipped_links outvoted seconds notices first_entries")
    assert engine("HEAD", f"/{name}-esrerank-previous").status == 200

    ((index_name, definition),) = engine("GET", f"/{name}/_mapping").json().items()
    assert index_name.startswith(f"{name}-esrerank-")
    metadata = definition["mappings"]["_meta"]["esrerank"]
    assert_contains(metadata, "format model alias index started built digest counts options writes")
    assert_contains(
        definition["mappings"]["properties"],
        "question answer esrerank_encoding esrerank_id esrerank_duplicates esrerank_copied "
        "esrerank_wording_keys esrerank_private_keys",
    )


def test_status_search_and_duplicates_keys(sample, run_json):
    status = run_json("status", "--index", sample)
    assert_contains(status, "ok findings")
    assert_contains(status["findings"][0], "subject fact problem")
    subjects = {finding["subject"] for finding in status["findings"]}
    assert subjects >= {"model", "device", "engine", "index", "encodings", "last build"}

    search = run_json("search", QUERY, "--index", sample)
    assert_contains(search, "outcome bm25 reranked")
    assert_contains(search["reranked"][0], "id text score bm25_rank similarity")

    groups = run_json("duplicates", "--index", sample, "--top", 1)["groups"]
    assert_contains(groups[0][0], "id question duplicate_of original similarity")


def test_evaluate_keys_and_files(sample, run_json, tmp_path):
    questions = write_csv(tmp_path / "test.csv", "question,id", [(QUERY, "account-delete")])
    report = run_json("evaluate", questions, "--index", sample, "--trec", tmp_path / "trec")
    assert_contains(report, "model queries left_out outcomes window recall_at_window bm25 reranked")
    assert_contains(report, "change verdict sweep enough_window answer")
    assert_contains(report["reranked"], "p@1 mrr@10 ndcg@10 median_ms p95_ms")
    assert_contains(report["change"], "gain low high wins losses")
    file_names = [path.name for path in (tmp_path / "trec").iterdir()]
    assert_contains(file_names, "qrels.txt bm25.run reranked.run")


def test_learn_file_columns(sample, run_json, tmp_path):
    rows = [("can I get my money back", "refund", 1), ("are you hiring", "", 2)]
    clicks = write_csv(tmp_path / "clicks.csv", "query,id,session", rows)
    report = run_json("learn", clicks, "--index", sample, "--out", tmp_path / "learnt.csv")
    assert_contains(
        report, "index out outcome verdict searches clicks unmatched_clicks gone_clicks"
    )
    assert_contains(
        report, "clicks_without_session ungrouped_wordings rows new_rows gone_rows held_out gaps"
    )
    header = (tmp_path / "learnt.csv").read_text("utf-8-sig").splitlines()[0]
    assert_contains(header.split(","), "question id sessions")


def test_model_directory_names():
    directory = Path(esrerank.__file__).parent / "bundled"
    file_names = [path.name for path in directory.iterdir()]
    assert_contains(file_names, "encoder.onnx tokenizer.json manifest.json translation.npy")
    manifest = json.loads((directory / "manifest.json").read_text())
    assert_contains(manifest, "format fingerprint dimensions max_tokens scale ranker provenance")
    ranker = json.loads((directory / "default-ranker.json").read_text())
    assert_contains(ranker, "correction confidence near far far_in_pieces")


def test_python_names(engine, sample):
    assert_contains(esrerank.__all__, "Columns EsrerankError Reranker create_app read_rows")
    assert_contains(get_parameter_names(esrerank.Reranker), "model device")
    reranker = esrerank.Reranker()
    assert get_parameter_names(reranker.encode)[:1] == ["texts"]
    assert get_parameter_names(reranker.similarity)[:2] == ["text", "other"]
    (result,) = reranker.rerank(query=QUERY, texts=["Delete"])
    assert_contains(dir(result), "position text similarity")
    assert_contains(get_parameter_names(reranker.rerank_reply), "query reply field elsewhere")

    columns = esrerank.Columns(question="question", answer="answer", id="id")
    rows = list(esrerank.read_rows(SAMPLE, columns, split="never"))
    assert_contains(dir(rows[0]), "where question answer id")
    assert_contains(
        get_parameter_names(esrerank.indexer.index_rows),
        "rows index duplicates url mapping language model no_duplicates no_mapping ca_cert force "
        "dry_run wait",
    )
    summary = esrerank.indexer.index_rows(rows, sample, url=engine.url, dry_run=True)
    assert_contains(dir(summary), "outcome entries duplicates")


def test_create_app_accepts_the_options_of_serve(engine, sample):
    app = esrerank.create_app(
        index=sample,
        url=engine.url,
        ca_cert=None,
        field="question",
        model="bundled",
        window=20,
        candidates="bm25",
        device="cpu",
        threshold=0.5,
        timeout=10,
        passthrough=False,
        rerank_boosted=False,
        rerank_api=False,
        log_queries=False,
    )
    response = app.test_client().get(f"/{sample}/_search?q=refund")
    assert response.headers["X-Esrerank"] == "reranked"
