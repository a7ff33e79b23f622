"""Where one entry of a page ends and the next begins."""

import pytest

from .helpers import get_pairs

QUESTIONS = ["How do I pay?", "Is it safe?", "Do you deliver?", "Who are you?", "Why bikes?"]
STYLES = ["{q}\n{a}\n\n", "{q}\n\n{a}\n\n", "{n}. {q}\n{a}\n\n", "**{q}**\n\n{a}\n\n"]


def format_faq(style, faq):
    return "".join(style.format(q=q, a=a, n=n) for n, (q, a) in enumerate(faq, 1))


def build_faq(question=QUESTIONS[2], answer="Yes, we do."):
    faq = [(q, f"That is answer {n}.") for n, q in enumerate(QUESTIONS)]
    return [*faq[:2], (question, answer), *faq[3:]]


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(
    "answer",
    [
        "Yes.\n\nOn Sundays we come only in the morning.",
        "Yes.\n\nThe towns are:\n- Leith",
        "Yes.\n\n1. Choose a day\n2. Press Order",
        "Yes.\n\n**Never leave the bike unlocked!**",
        "Yes.\n\n*Updated in May*",
        "Write to us.\n\nHarbour Bikes\nQuay Street 4",
    ],
)
def test_the_last_lines_of_an_answer_stay_in_it(read, style, answer):
    faq = build_faq(answer=answer)
    rows = read("faq.txt", format_faq(style, faq))
    assert get_pairs(rows) == faq
    assert not any(row.extra for row in rows)


def test_an_answer_in_bold_is_not_a_section(read):
    faq = build_faq(answer="**Yes, every day.**")
    assert get_pairs(read("faq.md", format_faq(STYLES[3], faq))) == faq


@pytest.mark.parametrize(
    ("style", "question"),
    [
        (STYLES[0], "The lock is stuck"),
        (STYLES[0], "I lost my key."),
        (STYLES[1], "How do I cancel"),
    ],
)
def test_a_plain_question_needs_no_question_mark(read, style, question):
    faq = build_faq(question, "Call the desk.")
    assert get_pairs(read("faq.txt", format_faq(style, faq))) == faq


@pytest.mark.parametrize(
    "style",
    [
        "### Question\n{q}\n\n### Answer\n{a}\n\n",
        "## Q{n}\n\n**Question:** {q}\n\n**Answer:** {a}\n\n",
        '!!! question "{q}"\n\n    {a}\n\n',
        "> [!faq]- {q}\n> {a}\n\n",
        ":::tip {q}\n{a}\n:::\n\n",
        "Q1.{n} {q}\n{a}\n\n",
        "{q}: {a}\n",
        "{q} => {a}\n",
        "[[part-{n}]]\n{q}::\n\t{a}\n\n",
        ".. _part-{n}:\n\n{q}\n~~~~~~~~~~~~~~~\n\n{a}\n\n",
    ],
)
def test_markup_is_in_neither_question_nor_answer(read, style):
    assert get_pairs(read("faq.txt", format_faq(style, build_faq()))) == build_faq()


def test_questions_in_a_row_are_paraphrases_of_the_answer_below_them(read):
    rows = read("faq.txt", "Q: Price?\nQ: What is the cost?\nA: Ten.\n\nQ: Open?\nA: Daily.\n")
    assert get_pairs(rows) == [
        ("Price?", "Ten."),
        ("What is the cost?", "Ten."),
        ("Open?", "Daily."),
    ]
    assert rows[0].id == rows[1].id != rows[2].id


def test_questions_with_no_answer_are_not_merged(read):
    rows = read("faq.txt", "Q: Price?\nQ: Open?\n")
    assert [(row.question, row.id) for row in rows] == [("Price?", ""), ("Open?", "")]


def test_a_labelled_question_may_have_several_lines(read):
    text = "Q: The light is red\n   and it blinks.\n   Why?\n\nA: It charges.\n\nQ: Open?\nA: Yes."
    assert read("faq.txt", text)[0].question == "The light is red and it blinks. Why?"


def test_asciidoc_code_has_no_headings(read):
    text = "= FAQ\n\n== Use\n\n=== How?\n\nSo:\n\n----\n# Start\nrun\n----\n\n=== Why?\n\nFun.\n"
    rows = read("faq.txt", text)
    assert get_pairs(rows) == [("How?", "So:\n\n```\n# Start\nrun\n```"), ("Why?", "Fun.")]
    assert rows[1].extra == {"section": "Use"}


def test_a_wordpress_readme_counts_its_levels_backwards(read):
    text = "=== Bikes ===\n\n== FAQ ==\n\n= How? =\n\nSo.\n\n== Credits ==\n\nUs.\n"
    assert get_pairs(read("readme.txt", text)) == [("How?", "So."), ("Credits", "Us.")]


def test_a_django_template_loses_its_tags(read):
    body = format_faq('<h3>{{% trans "{q}" %}}</h3><p>{a}</p>', build_faq())
    assert get_pairs(read("faq.html", '{% extends "base.html" %}' + body)) == build_faq()


def test_links_that_a_heading_hides_from_readers_are_not_in_the_question(read):
    body = format_faq(
        '<h3>{q} <a href="#toc" aria-hidden="true">TOC</a></h3><p>{a}</p>', build_faq()
    )
    assert get_pairs(read("faq.html", body)) == build_faq()


def test_an_faq_that_stays_one_entry_is_reported(read, warnings):
    body = "<ol><li><em>Linking fails</em><p>Add it.<li><em>Quotes vanish</em><p>Double them.</ol>"
    assert len(read("page.html", f"<title>FAQ</title>{body}")) == 1
    assert "read as one article" in warnings.pop()
    read("page.html", f"<title>Troubles</title>{body}")
    assert not warnings
