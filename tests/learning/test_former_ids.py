"""A file of paraphrases without entry keys still applies after its entries' ids have changed."""

import pytest

from esrerank.indexer.corpus import build_corpus
from esrerank.indexer.readers import Row, compute_paraphrase_key

from ..support.files import write_csv
from ..support.http import build_match_body

QUESTION = "How do I install the app?"
ANSWERS = {
    "Windows": "Run the installer.",
    "Android": "Get it from Google Play.",
    "iPhone": "Get it from the App Store.",
}
RELEASED_IDS = {
    "Android": "faq#how-do-i-install-the-app",
    "iPhone": "faq#how-do-i-install-the-app-1",
}
PARAPHRASES = {"Android": "robot", "iPhone": "fruit"}
PUBLISHED_WORDS = "Questions about a robot or fruit"  # only published words are indexed


@pytest.fixture
def index_page(index, tmp_path):
    def index_page(platforms, duplicates_file):
        sections = [f"## {each}\n\n### {QUESTION}\n\n{ANSWERS[each]}\n\n" for each in platforms]
        page = tmp_path / "site" / "faq.md"
        page.parent.mkdir(exist_ok=True)
        page.write_text(f"# FAQ\n\n{''.join(sections)}## Other\n\n### Why?\n\n{PUBLISHED_WORDS}\n")
        return index(page.parent, "--duplicates", duplicates_file, "--force", "--json").json()

    return index_page


@pytest.fixture
def find_answers(engine, name):
    """A function that returns the answers to QUESTION that have the paraphrase of `platform`."""

    def find_answers(platform):
        body = build_match_body(PARAPHRASES[platform])
        hits = engine("POST", f"/{name}/_search", body).json()["hits"]["hits"]
        return [hit["_source"]["answer"] for hit in hits]

    return find_answers


@pytest.fixture
def released_page(index, tmp_path):
    """Index the entries that version 0.2 read from a page that repeats QUESTION."""
    rows = [(id_, QUESTION, ANSWERS[platform], platform) for platform, id_ in RELEASED_IDS.items()]
    assert index(write_csv(tmp_path / "old.csv", "id,question,answer,section", rows)).status == 0


def write_paraphrases(path, header):
    sessions = [5] if "sessions" in header else []
    rows = [(PARAPHRASES[platform], id_, *sessions) for platform, id_ in RELEASED_IDS.items()]
    return write_csv(path, header, rows)


@pytest.mark.usefixtures("released_page")
@pytest.mark.parametrize("header", ["question,id,sessions", "question,duplicate_of"])
def test_released_ids_follow_their_answers_in_every_later_run(
    index_page, find_answers, output_file, header
):
    write_paraphrases(output_file, header)
    for platforms in (["Android", "iPhone"], ["Windows", "Android", "iPhone"]):
        assert index_page(platforms, output_file)["notices"] == []
        assert find_answers("Android") == [ANSWERS["Android"]]
        assert find_answers("iPhone") == [ANSWERS["iPhone"]]

    (notice,) = index_page(["iPhone"], output_file)["notices"]  # iPhone has Android's former id
    assert "1 paraphrase not applied" in notice
    assert (find_answers("Android"), find_answers("iPhone")) == ([], [ANSWERS["iPhone"]])


@pytest.mark.usefixtures("released_page")
def test_learn_resolves_released_ids_after_the_upgrade(
    name, index_page, log, learn_paraphrases, output_file
):
    index_page(["Android", "iPhone"], write_paraphrases(output_file, "question,id,sessions"))
    log.index = name
    log.add_search("anything")
    assert learn_paraphrases() == {
        "robot": "faq#android/how-do-i-install-the-app",
        "fruit": "faq#iphone/how-do-i-install-the-app",
    }


def test_released_ids_are_reported_without_an_earlier_index(index_page, output_file):
    summary = index_page(["Android", "iPhone"], write_paraphrases(output_file, "question,id"))
    assert (summary["duplicates"], summary["skipped_links"]) == (0, 2)
    assert "2 paraphrases not applied" in summary["notices"][0]


def test_a_positional_id_keeps_the_answer_that_it_has_in_a_released_index(
    engine, index, name, find_answers, output_file, tmp_path
):
    def index_table(platforms, *arguments):
        rows = [*((QUESTION, ANSWERS[each]) for each in platforms), ("Why?", PUBLISHED_WORDS)]
        table = write_csv(tmp_path / "faq.csv", "question,answer", rows)
        assert index(table, *arguments).status == 0

    index_table(["Android", "iPhone"])
    (definition,) = engine("GET", f"/{name}/_mapping").json().values()
    metadata = definition["mappings"]["_meta"]["esrerank"] | {"format": 2}
    engine("PUT", f"/{name}/_mapping", {"_meta": {"esrerank": metadata}})
    write_csv(output_file, "question,id,sessions", [("robot", compute_paraphrase_key(QUESTION), 5)])
    index_table(["Windows", "Android", "iPhone"], "--duplicates", output_file)
    assert find_answers("Android") == [ANSWERS["Android"]]


def test_a_released_link_folds_a_question_that_now_has_its_guides_title():
    entries = [
        Row("a", "Tandem: Price?", "5", "tandem#price", extra={"title": "Tandem"}),
        Row("b", "What does a tandem cost?", "5", "faq#cost"),
    ]
    link = Row("c", "Price?", id="tandem#price", duplicate_of="faq#cost")
    with build_corpus(entries, [link]) as corpus:
        assert [entry.id for entry in corpus] == ["faq#cost"]
