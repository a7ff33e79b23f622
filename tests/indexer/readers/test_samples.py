"""The files of ../shared, which are in the shapes of real ones or are real."""

import pytest

from esrerank.errors import InputError
from esrerank.indexer.corpus import build_corpus
from esrerank.indexer.readers import read_rows

from ...support.files import SHARED, needs_shared
from .helpers import get_pairs

pytestmark = needs_shared

EXPORTS, SAMPLES = SHARED / "exports", SHARED / "samples"
EXPECTED_ROW_COUNTS = {
    "Mental_Health_FAQ.csv": 74,
    "QnA Maker Sample FAQ.xlsx": 9,
    "SampleQnAs.tsv": 11,
    "basic-kb.tsv": 16,
    "confluence": 8,
    "stackexchange-cardano": 1042,
}
AGE = ("How old must I be to rent a bike?", "Sixteen.")
HELMET = ("Is a helmet included?", "Yes, in three sizes.")
CASH = ("Do you take cash?", "Only at the harbour shop.")
SECTION_SAMPLES = (
    "md-bold-questions.md md-details-summary.md md-headings-in-list.md "
    "txt-plain-questions-under-sections.txt"
).split()
THREE_ENTRY_SAMPLES = (
    "html-headings.html html-dl.html html-accordion.html html-jsonld.html md-html-headings.md "
    "csv-headerless.csv xlsx-same-rows-on-two-sheets.xlsx md-folder-front-matter txt-q-a.txt "
    "yaml-list.yml tsv-utf-16.txt csv-prefixed-header.csv"
).split()
EXPECTED_ENTRIES = {name: [AGE, HELMET, CASH] for name in SECTION_SAMPLES + THREE_ENTRY_SAMPLES} | {
    "md-questions-before-first-heading.md": [
        AGE,
        HELMET,
        CASH,
        ("Contact", "Visit the harbour shop."),
    ],
    "csv-windows-1252.csv": [AGE, HELMET, CASH, ("What\u2019s the café deposit?", "£20.")],
    "mbox-other-quote-marks.mbox": [(HELMET[0], f"{HELMET[1]}\n\nAsk for the small one early.")],
    "json-squad.json": [(AGE[0], "sixteen"), ("What comes with the bike?", "A helmet")],
    "json-nested-list.json": [(HELMET[0], ""), (CASH[0], "")],
    "csv-german-header.csv": [
        ("Wie alt muss ich sein?", "Wenn Sie sechzehn sind, dann geht es."),
        ("Gibt es Helme?", "Ja, in drei Größen."),
        ("Kann ich bar zahlen?", "Ja, aber nur am Hafen."),
    ],
}


def test_every_export_has_the_right_number_of_rows():
    assert {
        path.name: len(list(read_rows(path))) for path in EXPORTS.iterdir()
    } == EXPECTED_ROW_COUNTS


@pytest.mark.parametrize("name", EXPECTED_ENTRIES)
def test_a_sample_gives_its_entries(name):
    with build_corpus(read_rows(SAMPLES / name)) as corpus:
        assert get_pairs(corpus) == EXPECTED_ENTRIES[name]


@pytest.mark.parametrize("name", SECTION_SAMPLES)
def test_a_sample_keeps_its_section(name):
    assert [row.extra for row in read_rows(SAMPLES / name)] == [{"section": "Rentals"}] * 3


@pytest.mark.parametrize(
    ("name", "age", "helmet"),
    [
        ("json-intents.json", ["Is there an age limit?"], []),
        (
            "csv-numbered-question-columns.csv",
            ["Is there a minimum for teenagers?"],
            ["Do I get head protection?"],
        ),
    ],
)
def test_a_sample_gives_its_paraphrases(name, age, helmet):
    with build_corpus(read_rows(SAMPLES / name)) as corpus:
        entries = [(entry.id, entry.question, entry.answer, entry.paraphrases) for entry in corpus]
    assert entries == [("age", *AGE, age), ("helmet", *HELMET, helmet)]


@pytest.mark.parametrize(
    ("name", "entry_count"),
    {
        "adoc-fence-inside-listing.adoc": 3,
        "adoc-listing-block.adoc": 3,
        "csv-bilingual-header.csv": 2,
        "json-help-desk-drafts-state.json": 1,
        "json-help-desk-drafts.json": 1,
        "json-numbered-keys-question-answer.json": 3,
        "json-numbered-keys-title-text.json": 3,
        "mail-single-message.eml": 1,
        "mbox-opening-message.mbox": 2,
        "md-folder-guide-pages": 8,
        "md-folder-unpublished": 1,
        "rst-folder": 4,
        "rst-hash-underlines.rst": 7,
        "wiki-heading-starts-with-bracket.mediawiki": 4,
        "wiki-subheadings-of-a-problem.mediawiki": 4,
        "word-faq.docx": 2,
        "xml-mediawiki-export.xml": 2,
        "xml-plain-faq.xml": 2,
        "xml-wordpress-export.xml": 2,
    }.items(),
)
def test_a_sample_has_the_expected_entry_count(name, entry_count):
    with build_corpus(read_rows(SAMPLES / name)) as corpus:
        assert corpus.counts.entries == entry_count


@pytest.mark.parametrize("name", ["md-comment.md", "html-hidden-text.html"])
def test_a_sample_loses_its_internal_notes(name):
    answers = [row.answer for row in read_rows(SAMPLES / name)]
    assert answers == ["By card.", "Yes.", "Yes, in three sizes."]


def test_unquoted_commas_are_refused_with_their_row():
    with pytest.raises(InputError, match="row 3: more cells"):
        list(read_rows(SAMPLES / "csv-unquoted-commas.csv"))
