"""`esrerank learn` loses no row, and never moves a paraphrase to another answer."""

import os
import stat
from datetime import UTC, datetime, timedelta

import pytest

from esrerank.indexer.entry_keys import EntryResolver

from ..support.files import SAMPLE, write_csv
from ..support.http import build_match_body
from ..support.running import run_app_server

PARAPHRASE = "purple elephant"
ANSWERS = {
    "Windows": "Run the installer from our download page.",
    "Android": "Get it from Google Play.",
    "iPhone": "Get it from the App Store.",
}
QUESTION = "How do I install the app?"


@pytest.fixture(params=["page", "numbered table", "table without ids"])
def layout(request):
    return request.param


@pytest.fixture
def index_platforms(engine, index, name, log, tmp_path, layout):
    """Index QUESTION once for each of `platforms`, and return the entry id of each platform."""
    log.index = name
    directory = tmp_path / "site"
    directory.mkdir()

    def index_platforms(platforms, *arguments):
        rows = [(QUESTION, ANSWERS[platform]) for platform in platforms]
        if layout == "page":
            sections = [
                f"## {platform}\n\n### {QUESTION}\n\n{ANSWERS[platform]}\n\n"
                f"### Is {platform} supported offline?\n\nYes, on {platform}.\n"
                for platform in platforms
            ]
            source = directory
            (directory / "faq.md").write_text("# FAQ\n\n" + "\n".join(sections))
        elif layout == "numbered table":
            numbered_rows = [(number, *row) for number, row in enumerate(rows, 1)]
            source = write_csv(tmp_path / "faq.csv", "id,question,answer", numbered_rows)
        else:
            source = write_csv(tmp_path / "faq.csv", "question,answer", rows)
        result = index(source, *arguments, "--force")
        assert result.status == 0, result.err
        hits = engine("GET", f"/{name}/_search").json()["hits"]["hits"]
        ids_by_answer = {hit["_source"]["answer"]: hit["_id"] for hit in hits}
        return {platform: ids_by_answer[ANSWERS[platform]] for platform in platforms}

    return index_platforms


def fetch_similar_answers(engine, index):
    """Return the answers of the entries that have PARAPHRASE as a known duplicate."""
    with run_app_server(engine.url, index) as http:
        response = http("POST", f"/{index}/_search?esrerank=explain", build_match_body(PARAPHRASE))
    hits = response.json()["hits"]["hits"]
    return [hit["_source"]["answer"] for hit in hits if hit["_esrerank"]["similarity"] > 0.45]


def test_paraphrase_stays_with_its_answer_when_an_entry_is_inserted_above(
    engine, name, index_platforms, log, learn_paraphrases, output_file
):
    ids = index_platforms(["Android", "iPhone"])
    log.add_sessions(PARAPHRASE, ids["Android"], *"abcde")
    assert learn_paraphrases() == {PARAPHRASE: ids["Android"]}

    log.add_sessions(PARAPHRASE, ids["Android"], *"fgh")
    ids = index_platforms(["Windows", "Android", "iPhone"], "--duplicates", output_file)
    assert fetch_similar_answers(engine, name) == [ANSWERS["Android"]]
    for _ in range(2):  # the log still has clicks on an id that Windows may now have
        assert learn_paraphrases() == {PARAPHRASE: ids["Android"]}


@pytest.mark.parametrize("layout", ["page"])
def test_row_of_a_deleted_answer_is_not_applied_until_the_answer_returns(
    engine, name, index_platforms, log, run_learn, learn_paraphrases, output_file
):
    ids = index_platforms(["Android"])
    log.add_sessions(PARAPHRASE, ids["Android"], *"abcde")
    learn_paraphrases()

    assert index_platforms(["iPhone"], "--duplicates", output_file) == {"iPhone": ids["Android"]}
    assert fetch_similar_answers(engine, name) == []
    assert "not applied, because their entry is missing or ambiguous: 1" in run_learn("--force").out
    assert learn_paraphrases() == {}

    ids = index_platforms(["iPhone", "Android"], "--duplicates", output_file)
    assert learn_paraphrases() == {PARAPHRASE: ids["Android"]}


@pytest.mark.parametrize("layout", ["table without ids"])
def test_clicks_on_a_positional_id_from_before_the_build_are_skipped(
    index_platforms, log, run_learn
):
    ids = index_platforms(["Windows", "Android"])
    log.time = datetime.now(UTC) - timedelta(days=1)
    log.add_sessions(PARAPHRASE, ids["Windows"], *"abcde")
    summary = run_learn("--json").json()
    assert (summary["ambiguous_clicks"], summary["rows"]) == (5, 0)


@pytest.mark.parametrize("layout", ["table without ids"])
def test_released_row_with_a_positional_id_needs_confirmation(
    engine, name, index_platforms, log, learn_paraphrases, output_file
):
    old_id = index_platforms(["Android", "iPhone"])["Android"]
    write_csv(output_file, "question,id,sessions", [(PARAPHRASE, old_id, 5)])
    new_id = index_platforms(["Windows", "Android"], "--duplicates", output_file)["Android"]
    assert fetch_similar_answers(engine, name) == []

    log.add_search("anything")
    assert learn_paraphrases("--force") == {}
    content = output_file.read_text("utf-8")
    output_file.write_text(content.replace(f"{old_id},5,ambiguous", f"{new_id},5,"), "utf-8")
    assert learn_paraphrases() == {PARAPHRASE: new_id}


@pytest.mark.parametrize("layout", ["page"])
def test_released_row_follows_its_entry_to_the_new_page_ids(
    index, index_platforms, log, learn_paraphrases, output_file, tmp_path
):
    released_id = "faq#how-do-i-install-the-app"
    entries = [
        (released_id, QUESTION, ANSWERS["Android"], "Android"),
        (f"{released_id}-1", QUESTION, ANSWERS["iPhone"], "iPhone"),
    ]
    index(write_csv(tmp_path / "released.csv", "id,question,answer,section", entries))
    write_csv(output_file, "question,id,sessions", [(PARAPHRASE, released_id, 5)])
    log.add_search("anything")
    assert learn_paraphrases() == {PARAPHRASE: released_id}
    ids = index_platforms(["Windows", "Android", "iPhone"], "--duplicates", output_file)
    assert learn_paraphrases() == {PARAPHRASE: ids["Android"]}


@pytest.mark.parametrize(
    ("entries", "expected_id"),
    [
        ([("1", "Lost card?", "Call us."), ("2", "New PIN?", "Yes.")], "1"),
        ([("1", "Fees?", "None."), ("2", "Lost card?", "Call us.")], "2"),
        ([("1", "Lost card?", "Use the app.")], "1"),
        ([("3", "Card missing?", "Call us.")], "3"),
        ([("1", "New PIN?", "Yes.")], None),
        ([("2", "Lost card?", "Use the app.")], None),
        ([("1", "Lost card?", "Use the app."), ("2", "Stolen card?", "Call us.")], None),
    ],
    ids=["unchanged", "renumbered", "new answer", "new question", "deleted", "other", "split"],
)
def test_entry_key_follows_edits(entries, expected_id):
    entry_key = EntryResolver([("1", "Lost card?", "Call us.", "")]).compute_entry_key("1")
    resolver = EntryResolver((*entry, "") for entry in entries)
    assert resolver.resolve_id("1", entry_key) == expected_id


def test_shared_answer_does_not_identify_an_entry():
    entries = [("1", "Is it free?", "Yes.", ""), ("2", "Is it safe?", "Yes.", "")]
    entry_key = EntryResolver(entries).compute_entry_key("1")
    assert EntryResolver([("1", "Is it safe?", "Yes.", "")]).resolve_id("1", entry_key) is None


@pytest.mark.parametrize("other_id", ["other", "invoice"], ids=["other ids", "same ids"])
def test_wrong_index_is_refused(index, name, log, run_learn, output_file, tmp_path, other_id):
    log.add_sessions(PARAPHRASE, "invoice", *"abcde")
    assert run_learn().status == 0
    content = output_file.read_bytes()
    index(
        write_csv(tmp_path / "other.csv", "id,question,answer", [(other_id, "Parking?", "Free.")])
    )
    log.index = name
    assert run_learn().assert_failure(5, "only 0 of the 1 rows", "--force")
    assert output_file.read_bytes() == content


def test_rows_of_missing_entries_are_retained_and_their_clicks_skipped(log, run_learn, output_file):
    rows = [("old words", "deleted", 3), ("can I get my money back", "refund", 1)]
    write_csv(output_file, "question,id,sessions", rows)
    log.add_sessions(PARAPHRASE, "deleted", *"abcde")
    summary = run_learn("--json").json()
    assert (summary["gone_clicks"], summary["gone_rows"], summary["rows"]) == (5, 1, 1)
    assert "old words,deleted,3" in output_file.read_text("utf-8")


def test_file_that_learn_did_not_write_is_not_replaced(log, run_learn, output_file):
    log.add_sessions(PARAPHRASE, "refund", "a")
    output_file.write_bytes(SAMPLE.read_bytes())
    assert run_learn().assert_failure(5, "learn did not write")
    assert output_file.read_bytes() == SAMPLE.read_bytes()


def test_new_files_are_private_and_replaced_files_keep_their_mode(
    log, run_learn, output_file, tmp_path
):
    paths = [output_file, tmp_path / "report.html"]
    log.add_search("are you hiring")
    previous_umask = os.umask(0)
    try:
        for expected_mode in (0o600, 0o640):
            assert run_learn("--html", paths[1]).status == 0
            assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [expected_mode] * 2
            for path in paths:
                path.chmod(0o640)
    finally:
        os.umask(previous_umask)
