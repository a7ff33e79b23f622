"""reStructuredText, AsciiDoc and MediaWiki, and splitting any format at its headings."""

import pytest

from .helpers import build_docx, build_paragraph, get_pairs


@pytest.mark.parametrize("name", ["faq.rst", "faq.txt"])
def test_a_title_may_be_underlined_with_hashes(read, name):
    text = "Errors\n------\n\nLock stuck\n##########\n\nShake it.\n\nWhy?\n####\n\nSo.\n"
    rows = read(name, f"Bikes\n=====\n\n{text}")
    assert get_pairs(rows) == [("Lock stuck", "Shake it."), ("Why?", "So.")]
    assert rows[0].extra == {"section": "Errors"}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("See :ref:`the map <map>` and :func:`~pay`.", "See the map and pay."),
        (".. code-block:: sh\n   :caption: Run\n\n   # Why?\n   pay", "# Why?\npay"),
        (".. versionadded:: 2.0\n\n   By *card*.", "2.0\n\nBy card."),
        ("By |way|.\n\n.. |way| replace:: card", "By card."),
        ("Yes.\n\n.. toctree::\n\n   other", "Yes."),
    ],
)
def test_sphinx_markup_gives_its_text(read, source, expected):
    assert get_pairs(read("faq.rst", f"How?\n====\n\n{source}\n")) == [("How?", expected)]


def test_rst_includes_no_other_file(read, write, warnings):
    text = f"How?\n====\n\nSo.\n\n.. include:: {write('other.txt', 'secret')}\n"
    assert get_pairs(read("faq.rst", text)) == [("How?", "So.")]
    assert "skipped 1 include directive" in warnings[0]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("The warning\n----\nLOCK 12\n----\nis so.", "The warning\n```\nLOCK 12\n```\nis so."),
        ("[source]\n----\n```\n// code\n== No?\n----", "````\n```\n// code\n== No?\n````"),
        (":way: card\nNote this:\n====\nBy {way}.\n====", "Note this:\n\nBy card."),
    ],
)
def test_asciidoc_blocks_are_not_headings(read, source, expected):
    rows = read("faq.adoc", f"= FAQ\n\n== How?\n\n{source}\n\n== Why?\n\nSo.\n")
    assert get_pairs(rows) == [("How?", expected), ("Why?", "So.")]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("# Open the [[App|app]].\n# Tap '''Pay'''.", "1. Open the app.\n1. Tap Pay."),
        ("{{Note|By [https://example.org card].}}[[Category:Help]]", "By card."),
        ("<pre>\n== No? ==\n</pre>", "````\n== No? ==\n````"),
        ("{|\n|-\n| Day || 5\n|-\n| Week || 20\n|}", "Day | 5\nWeek | 20"),
    ],
)
def test_wiki_markup_gives_its_text(read, source, expected):
    rows = read("faq.mediawiki", f"==(How) so?==\n{source}\n== Why? ==\nSo.\n")
    assert get_pairs(rows) == [("(How) so?", expected), ("Why?", "So.")]


def test_wiki_terms_may_be_the_questions(read):
    rows = read("faq.mediawiki", "; How?\n: Thus.\n; Why? : So.\n")
    assert get_pairs(rows) == [("How?", "Thus."), ("Why?", "So.")]


@pytest.mark.parametrize("name", ["faq.mediawiki", "faq.txt"])
def test_the_subheadings_of_a_problem_are_part_of_its_answer(read, name):
    text = (
        "== How? ==\nThus.\n\n== The app will not start ==\nIt depends.\n\n"
        "=== Android ===\nClear it.\n\n== Why? ==\nSo.\n"
    )
    problem = ("The app will not start", "It depends.\n\n### Android\nClear it.")
    assert get_pairs(read(name, text)) == [("How?", "Thus."), problem, ("Why?", "So.")]


@pytest.mark.parametrize(
    ("name", "mark"),
    [
        *(("faq.rst", mark) for mark in ("*a ", "``a ", "|a ")),
        *(("faq.mediawiki", mark) for mark in ("{{a|", "[http://a ", "<a ", "<b>a ", "{|\n")),
    ],
)
def test_too_many_unclosed_marks_are_refused(read_error, name, mark):
    assert "at most 1,000 inline marks" in read_error(name, mark * 1001)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("faq.rst", "How?\n====\n\n" + "*a* " * 1001),
        ("faq.mediawiki", "== How? ==\n" + "[[a]] {{b|c}} <b>d</b><br><ref name=e />" * 1001),
    ],
    ids=["rst", "mediawiki"],
)
def test_closed_marks_have_no_limit(read, name, text):
    assert [row.question for row in read(name, text)] == ["How?"]


def build_article(title, heading, subheading, paragraph="{}\n\n"):
    return [
        title.format("Tandem"),
        paragraph.format("Phone first."),
        heading.format("Using the lock"),
        paragraph.format("Scan it."),
        subheading.format("At night"),
        paragraph.format("Use the light."),
    ]


HTML_PARTS = "<h1>{}</h1>", '<h2 id="lock">{}</h2>', '<section id="night"><h3>{}</h3>', "<p>{}</p>"
WORD_PARTS = (build_paragraph("{}", style) for style in ("Title", "Heading1", "Heading2", "Normal"))
RULE = "{{}}\n{}\n\n"


@pytest.mark.parametrize(
    ("name", "parts", "anchors"),
    [
        ("a.md", ["# {}\n", "## {}\n", "### {}\n"], ["using-the-lock", "at-night"]),
        (
            "a.adoc",
            ["= {}\n\n", "== {}\n\n", "[[night]]\n=== {}\n\n"],
            ["_using_the_lock", "night"],
        ),
        ("Tandem.mediawiki", ["", "== {} ==\n", "=== {} ===\n"], ["Using_the_lock", "At_night"]),
        ("a.rst", [RULE.format(mark * 20) for mark in "=-~"], ["using-the-lock", "at-night"]),
        ("a.html", HTML_PARTS, ["lock", "night"]),
        ("a.docx", list(WORD_PARTS), [None, None]),
    ],
)
def test_split_headings_gives_an_entry_for_each_section(read, name, parts, anchors):
    blocks = build_article(*parts)
    rows = read(name, build_docx(*blocks) if name == "a.docx" else "".join(blocks), "headings")
    assert get_pairs(rows) == [
        ("Tandem", "Phone first."),
        ("Tandem: Using the lock", "Scan it."),
        ("Tandem: Using the lock: At night", "Use the light."),
    ]
    assert [row.extra.get("anchor") for row in rows] == [None, *anchors]
    assert rows[2].extra.items() >= {"title": "Tandem", "section": "Using the lock"}.items()
    assert len({row.id for row in rows}) == 3


def test_split_headings_leaves_an_faq_split_at_its_questions(read):
    text = "# FAQ\n\n## Rentals\n\n**How?**\n\nThus.\n\n**Why?**\n\nSo.\n"
    assert get_pairs(read("a.md", text, "headings")) == [("How?", "Thus."), ("Why?", "So.")]
