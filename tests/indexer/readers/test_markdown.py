import pytest

from .helpers import get_pairs

FAQ = """\
---
title: FAQ
---
# Any questions?

Welcome.

## Billing

### How do I *pay*? {#pay}

By [card](card.html).

```sh
# not a heading
```

### How do I install `pay`?

#### On Linux

Unpack it.

Opening hours
-------------

Nine to five.

## Is it free?
"""


def test_headings_are_questions_and_their_text_is_the_answer(read):
    assert get_pairs(read("faq.md", FAQ)) == [
        ("How do I pay?", "By [card](card.html).\n\n```sh\n# not a heading\n```"),
        ("How do I install pay?", "#### On Linux\n\nUnpack it."),
        ("Opening hours", "Nine to five."),
        ("Is it free?", ""),
    ]


def test_a_question_knows_its_section_and_its_line(read):
    rows = read("faq.md", FAQ)
    assert [row.extra.get("section") for row in rows] == ["Billing", "Billing", None, None]
    assert rows[0].where.endswith("faq.md, line 10")


def test_a_heading_keeps_its_label_and_gives_its_anchor(read):
    (row,) = read("faq.md", '## <a name="why"></a>Q1: Why?\n\nA: So.\n\n---\n')
    assert (row.question, row.answer, row.extra) == ("Q1: Why?", "A: So.\n\n---", {"anchor": "why"})


@pytest.mark.parametrize("top", ["# How do I pay?", "---\nquestion: How do I pay?\n---"])
def test_a_file_that_answers_one_question_is_one_entry(read, top):
    answer = "By card.\n\n## Visa\n\nYes."
    assert get_pairs(read("pay.md", f"{top}\n\n{answer}")) == [("How do I pay?", answer)]


@pytest.mark.parametrize("contents", ["[TOC]", "* TOC\n{:toc}", "- [Why?](#why)\n- [See](#see)"])
def test_a_table_of_contents_is_no_entry_but_an_answer_of_links_is(read, contents):
    links = "- [Paying](#pay)\n- [Riding](#ride)"
    text = f"## On this page\n{contents}\n## Why?\nSo.\n## See\n{links}\n## Index\n{contents}"
    assert get_pairs(read("faq.md", text)) == [("Why?", "So."), ("See", links)]


def test_a_title_may_be_only_a_picture(read):
    assert get_pairs(read("faq.md", "# ![](logo.png)\nHello.\n## Why?\nSo.")) == [("Why?", "So.")]


def test_a_no_break_space_does_not_hide_a_heading(read):
    assert get_pairs(read("faq.md", "# Why?\nSo.\n#\xa0How?\nThus.")) == [
        ("Why?", "So."),
        ("How?", "Thus."),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("## Why?\n```\ncode\n## How?\nThus.\n", "line 2: the code fence is not closed"),
        ("## Why?\nSo.\n##\nThus.\n", "line 3: the heading is empty"),
        ("## Why?\n" + "- " * 200 + "x\n\n## How?\n", "line 2: lists or quotes nest too deeply"),
    ],
)
def test_markdown_that_would_lose_questions_is_refused(read_error, text, cause):
    assert cause in read_error("faq.md", text)
