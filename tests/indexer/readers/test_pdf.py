import pytest

from .helpers import build_pdf, get_pairs

FAQ = [("How do I pay?", "By card."), ("Lock stuck again", "Shake it."), ("Is it far?", "No.")]


@pytest.mark.parametrize(
    ("template", "style"), [("{}", "title"), ("1.1 {}", "bold"), ("Q: {}", "body")]
)
def test_questions_are_found_without_footers_and_annotations(read, template, style):
    pages = [
        [(template.format(question), style), (answer, "body"), (f"Bikes, page {number}", "footer")]
        for number, (question, answer) in enumerate(FAQ, 1)
    ]
    rows = read("faq.pdf", build_pdf(pages, annotation="secret"))
    assert get_pairs(rows) == FAQ
    assert rows[2].where.endswith("faq.pdf, page 3")


def test_an_article_is_one_entry_with_its_lines_joined(read):
    lines = [("Paying", "title"), ("Use the two-", "body"), ("step check and", "wrapped")]
    lines += [("then pay.", "wrapped"), ("Ride.", "body")]
    expected = ("Paying", "Use the two-step check and then pay.\n\nRide.")
    assert get_pairs(read("a.pdf", build_pdf([lines]))) == [expected]


def test_bookmarks_are_the_headings_and_pages_are_the_anchors(read):
    pages = [
        [("Bikes", "title"), ("1. Paying", "body"), ("By card.", "body")],
        [("2. Riding", "body"), ("Keep left.", "body")],
    ]
    rows = read("a.pdf", build_pdf(pages, [("Paying", 0), ("Riding", 1)]), "headings")
    assert get_pairs(rows) == [("Bikes: Paying", "By card."), ("Bikes: Riding", "Keep left.")]
    assert [row.extra["anchor"] for row in rows] == ["page=1", "page=2"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(build_pdf([[]]), "has no text"), (b"%PDF-1.4", "not a readable PDF")],
    ids=range(2),
)
def test_a_pdf_without_readable_text_is_refused(read_error, content, cause):
    assert cause in read_error("a.pdf", content)
