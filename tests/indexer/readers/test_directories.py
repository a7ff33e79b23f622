import pytest

from esrerank.errors import InputError
from esrerank.indexer.readers import read_rows

from .helpers import build_docx, build_eml, build_paragraph, build_pdf, get_pairs

PAGES = {
    "billing/pay.md": "---\ntitle: Paying: cards\n---\n{% tip %}\nBy card.\n\n## Visa\n\nYes.",
    "billing/_index.md": '+++\ntitle = "Billing"\n+++\n{{< children >}}',
    "billing/refunds.mdx": "import A from './a';\n\n# Refunds\n\nUse `{{ id }}`. <!-- todo -->",
    "Opening-hours.md": "Nine to five.",
    "q.md": "---\nquestion: Why?\n---\nSo.",
    "faq/index.md": "## Rentals\n\n### Is it far? {#far}\n\nNo.\n\n### Is it steep?\n\nYes.",
    "listed.md": "---\ntitle: Help\nfaq:\n  - q: When?\n    a: Now.\n---\n",
    "helmets.html": "---\ntitle: Helmets\n---\n<p>{{ site.name }} Three sizes.</p>",
}
ENTRIES = {
    "billing/pay": ("Paying: cards", "By card.\n\n## Visa\n\nYes."),
    "billing/refunds": ("Refunds", "Use `{{ id }}`."),
    "Opening-hours": ("Opening hours", "Nine to five."),
    "q": ("Why?", "So."),
    "faq/index#far": ("Is it far?", "No."),
    "faq/index#is-it-steep": ("Is it steep?", "Yes."),
    "listed#when": ("When?", "Now."),
    "helmets": ("Helmets", "Three sizes."),
}


def test_each_article_is_an_entry_and_each_faq_gives_its_questions(read_directory, warnings):
    assert read_directory(PAGES) == ENTRIES
    assert not warnings


def test_ids_do_not_depend_on_other_pages_or_questions(read_directory):
    faq = "### Is it new?\n\nYes.\n\n" + PAGES["faq/index.md"]
    assert (
        read_directory(PAGES | {"a.md": "# Why?\nSo.", "faq/index.md": faq}).items()
        > ENTRIES.items()
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("soon.md", "---\ndraft: true\n---\nSecret."),
        ("soon.html", "---\ntitle: Soon\npublished: false\n---\nSecret."),
        ("_layouts/page.html", "<title>Layout</title>Menu"),
        ("node_modules/a/README.md", "# A\nText."),
        ("SUMMARY.md", "# Summary\n- [Pay](pay.md)"),
        ("helmets.md", "# Helmets\nThe source of the HTML page."),
    ],
)
def test_what_a_site_does_not_publish_is_skipped(read_directory, name, text):
    assert read_directory(PAGES | {name: text}) == ENTRIES


@pytest.mark.parametrize("name", ["_data/faq.yml", "manual.pdf", "part.html"])
def test_content_that_is_not_read_is_reported(read_directory, warnings, name):
    assert read_directory(PAGES | {name: "Text"}) == ENTRIES
    assert name in warnings[0]


def test_a_template_tag_that_is_marked_as_raw_is_text(read_directory):
    page = "# Mails\nWrite {% raw %}{{ name }}{% endraw %} there."
    assert read_directory({"a.md": page}) == {"a": ("Mails", "Write {{ name }} there.")}


def test_a_question_whose_answer_is_only_a_template_tag_is_reported(read_directory, warnings):
    assert read_directory(PAGES | {"a.md": "# Is it free?\n{% include prices.md %}"}) == ENTRIES
    assert "a.md: 'Is it free?' has no text" in warnings[0]


def test_a_page_that_only_leads_to_the_answers_is_not_split(read_directory):
    teaser = '<h2><a href="{0}.html">Why {0}?</a></h2><p>Read on.</p>'
    assert list(
        read_directory({"faq.html": "<title>FAQ</title>" + "".join(map(teaser.format, "abc"))})
    ) == ["faq"]


def test_a_page_with_an_unclosed_fence_does_not_stop_the_directory(read_directory, warnings):
    assert read_directory({"a.md": "# Pay\n```\npay"}) == {"a": ("Pay", "```\npay")}
    assert "a.md, line 2: the code fence is not closed" in warnings[0]


def test_a_table_among_the_pages_is_not_skipped_silently(read_directory):
    with pytest.raises(InputError, match=r"it has faq\.csv"):
        read_directory(PAGES | {"faq.csv": "question,answer\nR,B\n"})


GUIDE = "---\ntitle: Tandem\n---\nPhone the depot first.\n" + "".join(
    f"\n## {question}\n\nThe staff at the depot will tell you.\n"
    for question in ("How do I unlock it?", "Where do I return it?", "What does it cost?")
)
OTHER_FORMATS = {
    "a.adoc": "= Paying\n\nBy card.\n",
    "a.docx": build_docx(build_paragraph("Paying", "Title"), build_paragraph("By card.")),
    "a.pdf": build_pdf([[("Paying", "title"), ("By card.", "body")]]),
    "a.rst": "Paying\n======\n\nBy card.\n",
    "Paying.mediawiki": "By card.\n",
}


def test_a_guide_keeps_its_opening_and_its_questions_carry_its_title(read_directory):
    entries = read_directory({"tandem.mdx": GUIDE, "_snippets/note.mdx": "Wear a helmet."})
    assert len(entries) == 4
    assert entries["tandem"] == ("Tandem", "Phone the depot first.")
    assert entries["tandem#what-does-it-cost"][0] == "Tandem: What does it cost?"


def test_a_page_of_an_faq_directory_is_not_a_guide(read_directory):
    entries = read_directory({"faq/tandem.md": GUIDE})
    assert entries["faq/tandem#what-does-it-cost"][0] == "What does it cost?"


def test_a_guide_that_is_named_alone_keeps_ids_that_derive_from_its_questions(read):
    rows = read("README.md", GUIDE)
    assert get_pairs(rows)[0] == ("Tandem", "Phone the depot first.")
    assert [(row.id, row.question) for row in rows[:2]] == [
        ("", "Tandem"),
        ("", "How do I unlock it?"),
    ]


def test_a_directory_without_pages_reads_every_other_format(read_directory, warnings):
    entries = read_directory(OTHER_FORMATS | {"~$a.docx": "lock"})
    assert entries == dict.fromkeys(OTHER_FORMATS, ("Paying", "By card."))
    assert warnings == []


def test_beside_pages_other_formats_are_counted_and_read_only_on_request(read_directory, warnings):
    files = OTHER_FORMATS | {"b.pdf": "", "a.eml": build_eml("Why?"), "q.md": PAGES["q.md"]}
    skips = []
    entries = read_directory(
        files, include_formats=["rst"], on_skip=lambda kind, count: skips.append((kind, count))
    )
    assert list(entries) == ["a.rst", "q"]
    assert sorted(skips) == [("files", 1)] * 4 + [("files", 2)]
    assert "skipped 2 files" in warnings[-1] and "pass --include pdf" in warnings[-1]


def test_an_unknown_format_name_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"include_formats must be among .* got 'word'"):
        list(read_rows(tmp_path, include_formats=["word"]))


def test_a_repeated_question_keeps_its_id_when_a_section_is_added_above(read_directory):
    def build_faq(*systems):
        return "".join(f"## {name}\n\n### How do I start?\n\nTap {name}.\n\n" for name in systems)

    before = read_directory({"faq.md": build_faq("Android", "iPhone")})
    after = read_directory({"faq.md": build_faq("Windows", "Android", "iPhone")})
    assert before["faq#android/how-do-i-start"] == ("How do I start?", "Tap Android.")
    assert after.items() > before.items()
