"""`esrerank evaluate`."""

import json
import shutil
from statistics import mean

import pytest
import pytrec_eval
from bs4 import BeautifulSoup

from esrerank.model import codec
from esrerank.training.data.training_texts import (
    record_training_texts,
)
from esrerank.vector_index.reader import OPAQUE_ID

from .. import format_1
from ..support.files import SAMPLE, SHARED, needs_shared, write_csv
from ..support.http import build_match_body, make_error_response
from ..support.running import make_other_model, run_app_server, run_command

MARKUP = "Do you <b>deliver</b> to other countries?<script></script>"
QUESTIONS = [
    ("Can I get my money back for an order?", "refund"),
    (MARKUP, "ship-abroad"),
    ("Do you deliver to other countries?", "ship-abroad"),
    ("I want to close my account for good", "account-delete"),
    ("my card was refused at checkout", "pay-declined"),
    ("how many days until my order is delivered", "ship-time"),
    ("I need a receipt for my order", "invoice"),
    ("zebra", "contact"),
]


@pytest.fixture
def run_evaluate(engine):
    return lambda *arguments: run_command("evaluate", "--url", engine.url, *arguments)


@pytest.fixture
def write_questions(tmp_path):
    return lambda rows=QUESTIONS: write_csv(tmp_path / "test.csv", "question,id", rows)


def build_default_body(text):
    return {"query": {"multi_match": {"query": text, "fields": ["question^2", "answer"]}}}


def list_temporary_indices(engine):
    return engine("GET", "/*-scratch-*/_alias").json()


def test_p_at_1_equals_that_of_a_plain_replay(engine, proxy, sample, run_evaluate, write_questions):
    report = run_evaluate(write_questions(), "--index", sample, "--json").json()
    assert report["queries"] == len(QUESTIONS)
    for name, http in (("bm25", engine), ("reranked", proxy)):
        replayed = mean(
            http.ids(sample, build_default_body(text))[:1] == [entry] for text, entry in QUESTIONS
        )
        assert report[name]["p@1"] == replayed
    assert report["bm25"]["p@1"] < report["reranked"]["p@1"] <= report["recall_at_window"] < 1
    running = run_evaluate(
        write_questions(), "--index", sample, "--proxy", proxy.url, "--json"
    ).json()
    assert running["change"] == report["change"]


def test_metrics_equal_those_of_trec_eval(sample, run_evaluate, write_questions, tmp_path):
    report = run_evaluate(write_questions(), "--index", sample, "--json", "--trec", tmp_path).json()
    qrels = pytrec_eval.parse_qrel((tmp_path / "qrels.txt").read_text().splitlines())
    names = {"p@1": "P_1", "mrr@10": "recip_rank", "ndcg@10": "ndcg_cut_10"}
    evaluator = pytrec_eval.RelevanceEvaluator(qrels, {"P.1", "recip_rank", "ndcg_cut.10"})
    for name in ("bm25", "reranked"):
        trec_metrics = evaluator.evaluate(
            pytrec_eval.parse_run((tmp_path / f"{name}.run").read_text().splitlines())
        )
        for key, trec_key in names.items():
            total = sum(query[trec_key] for query in trec_metrics.values())
            assert report[name][key] == pytest.approx(total / len(qrels))


def test_indexed_questions_are_excluded(index, name, run_evaluate, write_questions, tmp_path):
    index(SAMPLE, "--duplicates", write_csv(tmp_path / "d.csv", "question,id", QUESTIONS[:2]))
    rows = [*QUESTIONS, ("where is  my ORDER", "order-track")]
    report = run_evaluate(write_questions(rows), "--index", name, "--json").json()
    assert (report["queries"], report["left_out"]) == (len(QUESTIONS) - 2, 3)
    assert run_evaluate(write_questions(QUESTIONS[:2]), "--index", name).assert_failure(
        3, "already indexed"
    )


def test_indexed_questions_are_excluded_through_a_running_proxy(
    engine, recording_proxy, index, name, write_questions
):
    def evaluate_through_proxy(url):
        options = ["--index", name, "--proxy", proxy.url, "--url", url, "--json"]
        return run_command("evaluate", write_questions(), *options)

    index(SAMPLE, "--duplicates", write_questions(QUESTIONS[:2]))
    recording_proxy.handle = lambda call: make_error_response(403)
    with run_app_server(engine.url, name) as proxy:
        assert evaluate_through_proxy(engine.url).json()["left_out"] == 2
        denied = evaluate_through_proxy(recording_proxy.url)
    assert (denied.status, "right to read the index's settings" in denied.err) == (4, True)


def make_tuned_model(directory, **provenance):
    manifest = shutil.copytree(format_1.MODEL, directory) / "manifest.json"
    content = json.loads(manifest.read_text())
    manifest.write_text(json.dumps(content | {"provenance": {"recipe": "tune", **provenance}}))
    return directory


def test_training_texts_are_excluded(run_evaluate, write_questions, tmp_path):
    model = make_tuned_model(
        tmp_path / "m", **record_training_texts({}, [text.upper() for text, _ in QUESTIONS[:3]])
    )
    held_out = [SAMPLE, "--duplicates", write_questions(), "--holdout", 1, "--json"]
    report = run_evaluate(*held_out, "--model", "bundled", "--model", model).json()
    for summary in (report, report["second"]):
        assert (summary["queries"], summary["left_out"]) == (5, 3)


def test_tuned_model_without_a_record_is_tested_on_its_validation_set(
    run_evaluate, write_questions, tmp_path
):
    file = write_questions([(f"a refund for order {n}", "refund") for n in range(200)])
    model = make_tuned_model(tmp_path / "m")
    report = run_evaluate(
        SAMPLE, "--duplicates", file, "--holdout", 1, "--model", model, "--json"
    ).json()
    assert report["queries"] + report["left_out"] == 200
    assert 10 < report["queries"] < 30


def test_indexed_questions_are_excluded_on_an_external_index(load, run_evaluate, write_questions):
    name = load([{"title": "Lost my card?"}, {"title": "New PIN"}])
    file = write_questions([("lost my card", "0"), ("my card is gone", "0")])
    report = run_evaluate(file, "--index", name, "--field", "title", "--json").json()
    assert (report["queries"], report["left_out"], report["reranked"]["p@1"]) == (1, 1, 1)


def test_bad_input_is_reported(sample, run_evaluate, write_questions, tmp_path):
    assert run_evaluate(
        write_questions([("a", "refund"), ("b", "nope")]), "--index", sample
    ).assert_failure(3, "test.csv, row 3", "no entry 'nope'")
    assert run_evaluate(write_questions([("a", "")]), "--index", sample).assert_failure(
        3, "no question has an id"
    )
    assert run_evaluate(write_questions()).assert_failure(3, "--index or --faq")
    assert run_evaluate(SAMPLE, "--holdout", 0.2).assert_failure(3, "no known duplicates")
    (tmp_path / "query.json").write_text('{"match": {"question": "fixed"}}')
    template = ["--query", tmp_path / "query.json"]
    assert run_evaluate(write_questions(), "--index", sample, *template).assert_failure(
        3, "{{query}}"
    )


def test_query_template_is_used_and_must_give_reranked_hits(
    sample, run_evaluate, write_questions, tmp_path
):
    def evaluate_with_template(field, **rest):
        (tmp_path / "query.json").write_text(
            json.dumps(build_match_body("{{query}}", field, **rest))
        )
        file = write_questions([("authenticator app", "two-factor")])
        return run_evaluate(file, "--index", sample, "--query", tmp_path / "query.json", "--json")

    assert (
        evaluate_with_template("answer", highlight={"fields": {"answer": {}}}, size=3).json()[
            "bm25"
        ]["p@1"]
        == 1
    )
    assert evaluate_with_template("answer", sort="category").assert_failure(3, "skipped:sort")
    assert evaluate_with_template("anwser").assert_failure(3, "no question got any hit")


def test_entry_is_referenced_by_duplicate_of_or_by_its_question(run_evaluate, tmp_path):
    faq = write_csv(tmp_path / "f.csv", "question,answer", [("Lost card?", "a"), ("New PIN", "b")])
    rows = [("77", "my card is gone", "Lost card?")]
    tickets = write_csv(tmp_path / "t.csv", "id,question,duplicate_of", rows)
    assert run_evaluate(tickets, "--faq", faq, "--json").json()["reranked"]["p@1"] == 1


def test_worse_model_is_reported_and_fails_the_threshold(
    engine, sample, run_evaluate, write_questions, tmp_path
):
    hits = engine.search(sample, {"size": 40})["hits"]["hits"]
    file = write_questions(
        [(f"Where is my... {hit['_source']['question']}", hit["_id"]) for hit in hits]
    )
    worse = ["--index", sample, "--model", make_other_model(tmp_path / "worse")]
    result = run_evaluate(file, *worse, "--fail-under", "bm25")
    assert (result.status, "Re-ranking is WORSE than BM25" in result.out) == (7, True)
    assert run_evaluate(file, "--index", sample, "--fail-under", 0.8).status == 0


def test_two_models_each_get_a_temporary_index(
    engine, sample, run_evaluate, write_questions, tmp_path
):
    models = ["--model", "bundled", "--model", make_other_model(tmp_path / "other")]
    report = run_evaluate(write_questions(), "--index", sample, *models, "--json").json()
    gain = report["second"]["reranked"]["p@1"] - report["reranked"]["p@1"]
    assert report["second_against_first"]["change"]["gain"] == pytest.approx(gain)
    assert gain < 0
    assert list_temporary_indices(engine) == {}


def test_index_is_not_partially_copied(index, name, run_evaluate, write_questions, tmp_path):
    def compare_models():
        return run_evaluate(
            write_questions(), "--index", name, "--model", "bundled", "--model", "bundled"
        )

    index(SAMPLE, "--duplicates", write_questions(QUESTIONS[:1]))
    assert compare_models().assert_failure(3, "--faq and --duplicates")
    (tmp_path / "mapping.json").write_text('{"settings": {"number_of_replicas": 0}}')
    index(SAMPLE, "--mapping", tmp_path / "mapping.json", "--no-duplicates")
    assert compare_models().assert_failure(3, "--mapping")


def test_share_of_known_duplicates_is_held_out(engine, run_evaluate, write_questions):
    report = run_evaluate(
        SAMPLE, "--duplicates", write_questions(), "--holdout", 0.5, "--json"
    ).json()
    assert (report["queries"], report["left_out"]) == (4, 0)
    assert list_temporary_indices(engine) == {}


def test_labeled_pairs_are_evaluated(engine, run_evaluate, tmp_path):
    rows = [
        (0, "How do I learn Python?", "Best way to learn Python?", 1),
        (1, "How can I start to learn Python?", "Best way to learn Python?", 1),
        (2, "How do I learn Python?", "How long is a python snake?", 0),
    ]
    file = write_csv(tmp_path / "pairs.csv", "id,question1,question2,is_duplicate", rows)
    report = run_evaluate(file, "--json").json()
    assert (report["queries"], report["reranked"]["p@1"]) == (2, 1)
    assert list_temporary_indices(engine) == {}


@needs_shared
def test_stack_exchange_dump_is_evaluated(run_evaluate):
    assert run_evaluate(SHARED / "exports/stackexchange-cardano", "--json").json()["queries"] == 5


def test_temporary_index_is_deleted_after_a_failure(engine, run_evaluate, write_questions):
    assert run_evaluate(write_questions([("a", "nope")]), "--faq", SAMPLE).assert_failure(
        3, "no entry 'nope'"
    )
    assert list_temporary_indices(engine) == {}


def test_unanswerable_rows_give_a_threshold(sample, run_evaluate, write_questions):
    file = write_questions([*QUESTIONS[2:6], ("capital of Peru", ""), ("how do I bake bread", "")])
    report = run_evaluate(file, "--index", sample, "--json").json()
    assert (report["queries"], report["answer"]["unanswerable"], report["answer"]["auc"]) == (
        4,
        2,
        1,
    )
    verdicts = report["answer"]["verdicts"]
    assert verdicts["none"]["unanswerable"] == 2
    assert sum(counts["questions"] for counts in verdicts.values()) == 6
    assert "Recommended: --threshold" in run_evaluate(file, "--index", sample).out


def test_reports_give_both_question_counts_and_the_proxy_threshold(
    engine, sample, run_evaluate, write_questions, tmp_path
):
    file = write_questions([*QUESTIONS[2:6], ("capital of Peru", "")])
    html_file = tmp_path / "report.html"
    with run_app_server(engine.url, sample, threshold=0.625) as proxy:
        result = run_evaluate(file, "--index", sample, "--proxy", proxy.url, "--html", html_file)
    for text in (result.out, BeautifulSoup(html_file.read_text(), "lxml").text):
        assert "4 answerable questions and 1 unanswerable, model" in text
        assert "At the proxy's threshold of 0.625, the 5 questions get" in text


def test_html_report_is_self_contained_and_escapes_markup(
    sample, run_evaluate, write_questions, tmp_path
):
    file = write_questions([*QUESTIONS, ("capital of Peru", "")])
    assert run_evaluate(file, "--index", sample, "--html", tmp_path / "report.html").status == 0
    page = BeautifulSoup((tmp_path / "report.html").read_text(), "lxml")
    assert MARKUP in [heading.text for heading in page.select("h4")]
    assert not page.select("script, [src], [href]")
    assert len(page.select("svg")) == 3


def test_index_is_read_once_for_all_windows(recording_proxy, sample, write_questions):
    report = run_command(
        "evaluate", write_questions(), "--index", sample, "--url", recording_proxy.url, "--json"
    ).json()
    assert len(report["sweep"]) > 1
    reads = [
        call
        for call in recording_proxy.calls
        if call.headers.get("x-opaque-id") == OPAQUE_ID
        and codec.FIELD.encode() in (call.body or b"")
    ]
    assert len(reads) == 1


def test_default_query_searches_the_answer_and_is_named(
    sample, run_evaluate, write_questions, tmp_path
):
    arguments = [write_questions([("authenticator app", "two-factor")]), "--index", sample]
    report = run_evaluate(*arguments, "--json", "--html", tmp_path / "report.html").json()
    assert report["bm25"]["p@1"] == 1
    assert report["query"]["multi_match"]["fields"] == ["question^2", "answer"]
    html = BeautifulSoup((tmp_path / "report.html").read_text(), "lxml")
    assert json.loads(html.code.text) == report["query"]
    assert f"Query: {html.code.text}" in run_evaluate(*arguments).out
