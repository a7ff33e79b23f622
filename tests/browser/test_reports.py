"""The pages that `evaluate --html` and `learn --html` write."""

import re
from datetime import date

from playwright.sync_api import expect

from esrerank.settings import Settings

from ..support.files import write_csv
from ..support.running import run_command

MARKUP = f"are you <b>hiring</b><script>alert(1)</script> {'long' * 60}"


def test_evaluation_report_names_its_sources_and_lists_every_regression(
    page, fits_viewport, engine, proxy, sample, tmp_path
):
    # Label as relevant whatever re-ranking moved down from BM25's top, to get many losses.
    rows, losses = [("capital of Peru", "")], {}
    for hit in engine.search(sample, {"size": 40})["hits"]["hits"]:
        text = f"about my order or account: {hit['_source']['question']}"
        query = {"multi_match": {"query": text, "fields": ["question^2", "answer"]}}
        bm25, reranked = (
            http.ids(sample, {"query": query, "size": Settings.window}) for http in (engine, proxy)
        )
        reciprocal_ranks = {entry: 1 / rank for rank, entry in enumerate(reranked, 1)}
        loss, entry = max((1 / n - reciprocal_ranks.get(e, 0), e) for n, e in enumerate(bm25, 1))
        rows.append((text, entry))
        losses[text] = loss
    file, html = write_csv(tmp_path / "test.csv", "question,id", rows), tmp_path / "report.html"
    options = ["--index", sample, "--url", engine.url, "--json", "--html", html]
    report = run_command("evaluate", file, *options).json()
    page.goto(html.as_uri())

    for expected in (
        f"{file}, searched in the index {sample}",
        f"Written on {date.today().year}-",
        f"AUC of {report['answer']['auc']:.3f}",
        "No threshold gives answers of which 90% are right.",
    ):
        expect(page.locator("body")).to_contain_text(expected)
    worse = report["change"]["losses"]
    expect(page.locator(".worse h3")).to_have_text(f"Got worse: {worse}, the worst first")
    page.get_by_text(f"Show the other {worse - 10}").click()
    expect(page.locator(".worse h4:visible")).to_have_count(worse)
    shown = [losses[text] for text in page.locator(".worse h4").all_inner_texts()]
    assert shown == sorted((loss for loss in losses.values() if loss > 0), reverse=True)
    assert fits_viewport()


def test_learning_report_lists_gaps_and_all_rows_as_text(
    page, fits_viewport, engine, sample, tmp_path
):
    rows = [(MARKUP, "", "a"), *(("<i>my</i> bill", "invoice", s) for s in "abcde")]
    file, html = write_csv(tmp_path / "c.csv", "query,id,session", rows), tmp_path / "report.html"
    options = ["--index", sample, "--url", engine.url, "--out", tmp_path / "o.csv", "--html", html]
    assert run_command("learn", file, *options, "--threshold", 1).status == 0
    page.goto(html.as_uri())
    expect(page.locator(".verdict")).to_contain_text("Wrote 1 paraphrase")
    expect(page.locator(".gap h4")).to_have_text(re.compile("are you <b>hiring</b><script>"))
    expect(page.locator("#new .paraphrase p")).to_have_text(
        [rows[1][0], "Where can I download an invoice?"]
    )
    expect(page.locator("script, b, i, [src], [href]")).to_have_count(0)
    assert fits_viewport()

    assert run_command("learn", file, *options).status == 0
    page.reload()
    expect(page.locator("#new")).to_have_count(0)
    expect(page.locator("#retained .paraphrase p").first).to_have_text(rows[1][0])
