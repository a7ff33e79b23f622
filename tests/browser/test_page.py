"""The page at /_esrerank/."""

import re
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from esrerank.commands.demo import SAMPLE_QUERIES
from esrerank.model.markup import strip_html

from ..support.http import make_error_response
from ..support.running import run_app_server, run_command

TEXT = "How many days until my order is delivered?"
EXPECTED_STATUS = re.compile(r"^(Best answer|Suggestion): How long does delivery take\?")


@pytest.fixture
def http(engine, sample):
    with run_app_server(engine.url, sample) as http:
        yield http


def submit_query(page, text):
    """Enter cancels the search that typing has scheduled, so no later one redraws the page."""
    page.get_by_label("Question").fill(text)
    page.keyboard.press("Enter")
    wait_for_results(page, text)


def wait_for_results(page, text):
    expect(page).to_have_title(f"{text} - esrerank")
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")


def test_keyboard_search_shows_both_rankings_and_loads_no_external_resource(
    page, engine, http, sample
):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(f"{http.url}/_esrerank")
    # Chromium applies autofocus after the load event, and keys that come earlier are lost.
    expect(page.get_by_label("Question")).to_be_focused()
    page.keyboard.insert_text(TEXT)
    page.keyboard.press("Enter")
    wait_for_results(page, TEXT)
    expect(page.get_by_role("status")).to_contain_text(EXPECTED_STATUS)
    expect(page.locator("#verdict > .answer")).to_contain_text("Two to four working days")
    query = {"multi_match": {"query": TEXT, "fields": ["question^2", "answer"]}}
    for order, source in (("bm25", engine), ("reranked", http)):
        hits = source.search(sample, {"query": query, "size": 8})["hits"]["hits"]
        questions = [hit["_source"]["question"] for hit in hits]
        expect(page.locator(f"#{order} .question")).to_have_text(questions)
        expect(page.locator(f"#{order} h2")).to_contain_text(re.compile(r"\d+ ms"))
    details = page.locator("#reranked .hit-details").first
    expect(details).to_have_text(re.compile(r"up \d+ similarity 0\.\d\d"))
    second = page.locator("#reranked .answer").nth(1)
    expect(second).to_be_hidden()
    for key in ("Tab", "Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(second).to_be_visible()
    assert {url[: len(http.url)] for url in requested} == {http.url}


def test_empty_page_offers_examples_that_find_their_entries(page, http):
    page.goto(f"{http.url}/_esrerank/")
    expect(page.get_by_text("Compare two searches")).to_be_visible()
    for example, entry in {
        "billed": "Why was I charged twice?",
        "broken": "My parcel arrived damaged",
        "close": "How can I delete my account?",
    }.items():
        page.get_by_role("button", name=example).click()
        expect(page.locator("#reranked .question").first).to_contain_text(entry)
        page.go_back()


def test_other_index_offers_its_own_questions(page, proxy, faq):
    page.goto(f"{proxy.url}/_esrerank/?index={faq}")
    expect(page.locator("#examples button")).to_contain_text(["password"] * 3)


@pytest.mark.parametrize("enter", [True, False], ids=["submitted", "only typed"])
def test_history_has_one_entry_for_each_typed_question(page, http, enter):
    page.clock.set_fixed_time("2026-01-01")  # so that a slow machine is not a user who pauses
    page.goto(f"{http.url}/_esrerank/")
    for text in (TEXT, "where is my invoice"):
        for typed in (text[:8], text[:15].strip(), text):
            page.get_by_label("Question").fill(typed)
            wait_for_results(page, typed)
        if enter:
            page.keyboard.press("Enter")
    page.go_back()
    expect(page.get_by_label("Question")).to_have_value(TEXT)
    expect(page.get_by_role("status")).to_contain_text(EXPECTED_STATUS)
    page.go_back()
    expect(page.locator("#examples")).to_be_visible()


def test_url_restores_the_question_and_the_index(page, proxy, sample):
    page.goto(f"{proxy.url}/_esrerank?q={TEXT}&index={sample}")
    expect(page.get_by_role("status")).to_contain_text(EXPECTED_STATUS)
    page.goto(f"{proxy.url}/_esrerank/?index={sample}")
    expect(page.locator("#examples")).to_be_visible()
    expect(page.get_by_label("Index")).to_have_value(sample)
    assert page.url.endswith(f"?index={sample}")


def test_unconfigured_index_in_the_url_is_an_error(page, http, sample):
    page.goto(f"{http.url}/_esrerank/?q={TEXT}&index=covid")
    expect(page.get_by_role("status")).to_contain_text("reading [covid] is not allowed")
    expect(page.locator("li")).to_have_count(0)
    page.get_by_label("Index").select_option(sample)
    expect(page.get_by_role("status")).to_contain_text(EXPECTED_STATUS)


def test_unknown_words_are_explained(page, engine, load):
    with run_app_server(engine.url, load([{"question": "Why the 🦄?"}])) as http:
        page.goto(f"{http.url}/_esrerank/?q=🦄")
        expect(page.locator("#reranked")).to_contain_text("knows none of these words")
        submit_query(page, "🙂")
        expect(page.get_by_role("status")).to_have_text("No good answer.")
        expect(page.locator("#rankings section > p")).to_have_text(["No hits."] * 2)


def test_dense_only_hit_is_marked(page, http):
    page.goto(f"{http.url}/_esrerank/")
    submit_query(page, "the package came broken")
    first = page.locator("#reranked li").first
    expect(first).to_contain_text(re.compile(r"My parcel arrived damaged.*BM25 missed this", re.S))
    bm25_questions = page.locator("#bm25 .question").all_inner_texts()
    for hit in page.locator("#reranked li").all():
        missed = hit.locator(".question").inner_text() not in bm25_questions
        expect(hit.locator(".dense-only")).to_have_count(int(missed))


def test_opened_hit_is_logged_as_a_click_and_learned(page, engine, sample, capfd, tmp_path):
    with run_app_server(engine.url, sample, log_queries=True) as http:
        for _ in range(3):  # the first hit of a search with no answer needs three sessions
            page.goto(f"{http.url}/_esrerank/")
            page.evaluate("sessionStorage.clear()")
            submit_query(page, TEXT)
            expect(page.get_by_text("This proxy logs searches")).to_be_visible()
            with page.expect_response("**/click") as click:
                page.locator("#reranked summary").first.click()
            assert click.value.status == 204
    log, output_file = tmp_path / "proxy.log", tmp_path / "learnt.csv"
    log.write_text(capfd.readouterr().err)
    summary = run_command(
        "learn", log, "--index", sample, "--out", output_file, "--url", engine.url, "--json"
    ).json()
    assert (summary["clicks"], summary["clicks_without_session"]) == (3, 0)
    assert f"{TEXT},ship-time,3" in output_file.read_text("utf-8")


def test_no_click_is_sent_without_logging(page, http):
    page.goto(f"{http.url}/_esrerank/")
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    submit_query(page, TEXT)
    page.locator("#reranked summary").first.click()
    submit_query(page, "where is my invoice")
    assert requested and not any(url.endswith("/click") for url in requested)


def test_results_are_dimmed_during_a_slow_search(page, http):
    page.goto(f"{http.url}/_esrerank/?q={TEXT}")
    wait_for_results(page, TEXT)
    expect(page.get_by_text("Searching…")).to_be_hidden()
    pending_routes = []
    page.route("**/answer*", lambda route: pending_routes.append(route))
    page.get_by_label("Question").fill("where is my invoice")
    expect(page.get_by_text("Searching…")).to_be_visible()
    expect(page.locator("#results")).to_have_css("opacity", "0.35")
    pending_routes.pop().continue_()
    expect(page.get_by_role("status")).to_contain_text("invoice")
    expect(page.locator("#results")).to_have_css("opacity", "1")
    expect(page.get_by_text("Searching…")).to_be_hidden()


def test_long_answer_is_clamped_and_tab_order_runs_downwards_on_a_phone(
    page, fits_viewport, engine, load
):
    answer = "\n".join(f"Step {n}: open the next menu." for n in range(40))
    entries = [{"question": f"How do I reset the {it}?", "answer": answer} for it in ("PIN", "hub")]
    with run_app_server(engine.url, load(entries)) as http:
        page.goto(f"{http.url}/_esrerank/")
        submit_query(page, "How do I reset the PIN?")
    is_unclamped = "element => element.scrollHeight <= element.clientHeight"
    assert not page.locator("#verdict > .answer").evaluate(is_unclamped)
    heights = []
    for _ in range(7):  # Search, the whole answer, the checkbox, and two hits in each ranking
        page.keyboard.press("Tab")
        heights.append(page.evaluate("document.activeElement.getBoundingClientRect().y + scrollY"))
    assert heights == sorted(set(heights))
    page.get_by_role("button", name="Show the whole answer").click()
    page.locator("#bm25 summary").first.click()
    assert [each.evaluate(is_unclamped) for each in page.locator(".answer:visible").all()] == [
        True
    ] * 2
    assert fits_viewport()


def test_markup_is_escaped_and_fits_a_phone_in_dark_mode(page, fits_viewport, engine, load):
    markup = f"card <img src=x onerror=alert(1)> {'long' * 60}"
    name = load([{"title": markup, "answer": {"html": "<script>alert(2)</script>"}}])
    page.emulate_media(color_scheme="dark")
    with run_app_server(engine.url, name, field=("title",)) as http:
        page.goto(f"{http.url}/_esrerank/")
        expect(page.locator("#examples")).to_contain_text("<img")
        assert fits_viewport()
        submit_query(page, markup)
    expect(page.locator("#reranked .question")).to_have_text(markup)
    expect(page.locator("#reranked .answer")).to_have_text("<script>alert(2)</script>")
    expect(page.locator("main img, main script")).to_have_count(0)
    expect(page.locator("body")).to_have_css("background-color", "rgb(17, 21, 27)")
    assert fits_viewport()


def test_engine_rejection_is_shown_without_hits(page, recording_proxy, sample):
    recording_proxy.handle = lambda c: (
        c.forward() if "authorization" in c.headers else make_error_response(403, "no way")
    )
    with run_app_server(recording_proxy.url.replace("//", "//own:secret@"), sample) as http:
        page.goto(f"{http.url}/_esrerank/?q=password")
        expect(page.get_by_role("status")).to_have_text("This search is not allowed: no way")
    expect(page.locator("li")).to_have_count(0)


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (None, "The proxy cannot be reached. Check that it is running, and search again."),
        ({"status": 504, "body": "<h1>Timeout</h1>"}, "The search engine did not answer in time."),
        (
            {"status": 500, "json": {"error": {"reason": {"why": "no disk"}}}},
            "The search failed, with status 500: no disk",
        ),
    ],
)
def test_failure_is_explained(page, http, response, message):
    page.route("**/answer*", lambda route: route.fulfill(**response) if response else route.abort())
    page.goto(f"{http.url}/_esrerank/?q=password")
    expect(page.get_by_role("status")).to_have_text(message)


def test_index_that_matches_a_configured_pattern_is_searched(page, engine, sample):
    with run_app_server(engine.url, f"{sample[:-1]}*") as http:
        page.goto(f"{http.url}/_esrerank/?q=refund&index={sample}")
        expect(page.locator("#reranked .question").first).to_have_text("How do I get a refund?")
        expect(page.get_by_label("Index")).to_have_value(sample)


def test_history_has_one_entry_for_an_edit_in_the_middle(page, http):
    page.goto(f"{http.url}/_esrerank/")
    submit_query(page, "where is my invoice")
    for second, word in enumerate(["m", "", "t", "th", "the"]):
        page.clock.set_fixed_time(10 * second)  # a slow typist
        text = f"where is {word} invoice"
        page.get_by_label("Question").fill(text)
        wait_for_results(page, " ".join(text.split()))
    page.go_back()
    expect(page.get_by_label("Question")).to_have_value("where is my invoice")


def test_typed_question_counts_once_and_offers_no_closest_entry(
    page, engine, sample, capfd, tmp_path
):
    with run_app_server(engine.url, sample, log_queries=True) as http:
        page.goto(f"{http.url}/_esrerank/")
        for text in ("are you", "are you hiring"):
            page.get_by_label("Question").fill(text)
            wait_for_results(page, text)
        page.keyboard.press("Enter")
        expect(page.locator("#verdict")).to_have_text("No good answer.", use_inner_text=True)
        page.get_by_label("Explain the order").check()
        submit_query(page, "How do I get a refund?")
    log = tmp_path / "proxy.log"
    log.write_text(capfd.readouterr().err)
    options = ["--index", sample, "--out", tmp_path / "out.csv", "--url", engine.url, "--json"]
    summary = run_command("learn", log, *options).json()
    assert (summary["questions"], summary["clicks"]) == (2, 0)
    assert [gap["question"] for gap in summary["gaps"]] == ["are you hiring"]


def test_below_the_threshold_the_entry_is_a_suggestion(page, engine, sample):
    with run_app_server(engine.url, sample, threshold=1.0) as http:
        page.goto(f"{http.url}/_esrerank/?q=how can I reset my password")
        expect(page.get_by_role("status")).to_have_text("Suggestion: How do I reset my password?")
        expect(page.locator("#verdict > .answer")).to_contain_text("Forgot password")


@pytest.mark.parametrize(
    ("text", "question", "answer"),
    [
        (SAMPLE_QUERIES[0], "How long does delivery take?", "Two to four working days"),
        ("the package came broken", "My parcel arrived damaged", "Send us a photo"),
    ],
    ids=["demo link", "example"],
)
def test_demo_question_is_offered_with_its_text(page, http, text, question, answer):
    page.goto(f"{http.url}/_esrerank/?{urlencode({'q': text})}")
    wait_for_results(page, text)
    status = page.get_by_role("status").inner_text()
    assert status.startswith((f"Suggestion: {question}", f"Best answer: {question}"))
    expect(page.locator("#verdict").get_by_text(answer)).to_be_visible()


def test_explanation_totals_follow_the_order_and_fit_a_phone(page, fits_viewport, http):
    page.goto(f"{http.url}/_esrerank/?q={TEXT}")
    wait_for_results(page, TEXT)
    explanation = page.locator("#reranked .explanation").first
    expect(explanation).to_be_hidden()
    page.get_by_label("Explain the order").check()
    expect(explanation).to_be_visible()
    expect(explanation).to_contain_text("Meaning of the question")
    expect(explanation).to_contain_text("Best passage: Two to four working days")
    cells = page.locator(".explanation tr:last-child .value").all_inner_texts()
    totals = [float(cell.replace("\N{MINUS SIGN}", "-")) for cell in cells]
    assert len(totals) == page.locator("#reranked li").count()
    assert totals == sorted(totals, reverse=True)
    assert totals[0] > totals[-1]
    assert fits_viewport()


def test_long_body_of_an_external_index_opens_at_the_best_passage(page, engine, load):
    filler = " ".join(f"Section {number} lists the opening hours." for number in range(60))
    body = f"{filler} Dogs and other pets are welcome in the garden."
    index = load([{"title": "Visiting with pets", "body": body}, {"title": "Tickets", "body": "-"}])
    with run_app_server(engine.url, index) as http:
        page.goto(f"{http.url}/_esrerank/?q=are pets welcome in the garden")
        answer = page.locator("#verdict > .answer")
        expect(answer).to_have_text(re.compile(r"^(?!Section 0).*pets are welcome"))
        page.get_by_role("button", name="Show the whole answer").click()
        expect(answer).to_have_text(body)
        expect(page.locator("#bm25 .answer").first).to_have_text(body)


def test_html_answer_is_shown_as_text_and_loads_nothing(page, engine, load):
    answer = (
        '<p>Open <a href="/x">Settings</a> &amp; wait.</p><ul><li>One<li>Two &lt;b&gt;</ul>'
        '<img src="/image" onerror="window.hasRun = true"><script>window.hasRun = true</script>'
    )
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    with run_app_server(engine.url, load([{"question": TEXT, "answer": answer}])) as http:
        page.goto(f"{http.url}/_esrerank/?q={TEXT}")
        wait_for_results(page, TEXT)
    expected = "Open Settings & wait.\nOne\nTwo <b>"
    assert page.locator(".answer").all_text_contents() == [expected] * 3
    assert page.evaluate("window.hasRun") is None
    assert not any(url.endswith("/image") for url in requested)


def test_page_strips_html_as_the_model_does(page, http):
    plain_texts = [
        "If a < b && c > d, ask R&D; see /?a=1&copy=2 or <help@example.com>.",
        "Use List<String>, Box<P> or `<br>`.\n\n  Then save.",
        "<config><port>80</port></config>",
    ]
    html_texts = ["A<BR/>b&nbsp;&#233;<!-- c -->", "<style>p {}</style><h1>A</h1>\n <o:p>b</o:p>"]
    page.goto(f"{http.url}/_esrerank/")
    script = "async texts => texts.map((await import('./page/markup.js')).stripHtml)"
    assert page.evaluate(script, plain_texts) == plain_texts
    assert page.evaluate(script, html_texts) == list(map(strip_html, html_texts))


def test_confirmed_suggestion_is_a_click_and_not_a_gap(page, engine, sample, capfd, tmp_path):
    confirmed, unconfirmed = "the package came broken", "How do I reset my router?"
    button = page.get_by_role("button", name="This answers my question")
    with run_app_server(engine.url, sample, log_queries=True, threshold=1.0) as http:
        page.goto(f"{http.url}/_esrerank/")
        submit_query(page, confirmed)
        with page.expect_response("**/click"):
            button.click()
        expect(button).to_be_hidden()
        expect(page.get_by_text("Thank you.")).to_be_focused()
        submit_query(page, unconfirmed)
        expect(button).to_be_visible()
        expect(page.get_by_text("Thank you.")).to_be_hidden()
        submit_query(page, "🙂")
        expect(button).to_be_hidden()
        expect(page.get_by_text("This proxy logs searches")).to_be_visible()
    log = tmp_path / "proxy.log"
    log.write_text(capfd.readouterr().err)
    assert '"id":"ship-damaged"' in log.read_text()
    options = ["--index", sample, "--out", tmp_path / "out.csv", "--url", engine.url, "--json"]
    summary = run_command("learn", log, *options).json()
    assert {gap["question"] for gap in summary["gaps"]} == {unconfirmed, "🙂"}


def test_controls_are_hidden_where_they_do_not_apply(page, http):
    page.goto(f"{http.url}/_esrerank/")
    for text, is_visible in (("🙂", False), (TEXT, True)):
        submit_query(page, text)
        expect(page.get_by_text("Explain the order")).to_be_visible(visible=is_visible)
        expect(page.get_by_text("count positions")).to_be_visible(visible=is_visible)
        expect(page.get_by_text("This answers my question")).to_be_hidden()  # no clicks are logged


def test_small_boost_has_a_label_and_a_short_bar(page, http):
    page.goto(f"{http.url}/_esrerank/")
    label, width = page.evaluate(
        """async () => {
          const { createExplanationElements } = await import("./page/explanation.js");
          const [root] = createExplanationElements([{ contributions: { boost: 0.01 } }]);
          return [root.querySelector("th").textContent, root.querySelector(".up").style.width];
        }"""
    )
    assert (label, width) == ("The site's boost", "2%")


def test_input_fills_its_row_on_a_phone_with_an_index_selector(page, http):
    page.set_viewport_size({"width": 360, "height": 600})
    page.goto(f"{http.url}/_esrerank/?index=faq")
    expect(page.get_by_label("Index")).to_be_visible()
    form_width = page.locator("form").bounding_box()["width"]
    assert page.get_by_label("Question").bounding_box()["width"] == form_width
