"""Drafts, comments and hidden text are not indexed, in any format."""

import io
import json

import pytest
import xlsxwriter

from esrerank.indexer.readers import Columns, as_rows, read_paraphrases, read_rows

from .helpers import build_eml, build_message, build_workbook, build_xml, get_pairs

PUBLISHED = {"question": "How do I pay?", "answer": "By card."}
SECRET = {"question": "Is it secret?", "answer": "Yes."}
EXPECTED = [("How do I pay?", "By card.")]


@pytest.mark.parametrize(
    "marker",
    [
        {"draft": True},
        {"isDraft": "TRUE"},
        {"published": False},
        {"state": "draft"},
        {"status": "notpublished"},
        {"PublishStatus": "Archived"},
        {"workflow_state": "review"},
        {"status": "future", "guid": "a"},
        {"status": 1, "folder_id": 7, "thumbs_up": 0},
        {"publishedAt": None},
        {"public": False},
        {"is_private": True},
        {"Internal only": "yes"},
        {"visibility": "internal"},
        {"Visibility": "Agents only"},
    ],
)
def test_a_draft_record_is_skipped_and_counted(write, warnings, marker):
    path, skips = write("faq.json", json.dumps([PUBLISHED, SECRET | marker])), []
    rows = read_rows(path, on_warning=warnings.append, on_skip=lambda *skip: skips.append(skip))
    assert get_pairs(rows) == EXPECTED
    assert skips == [("drafts", 1)]
    assert warnings == [f"{path}: skipped 1 draft or unpublished entry"]


@pytest.mark.parametrize(
    "fields",
    [
        {"draft": False},
        {"status": "pending"},
        {"state": "Ohio"},
        {"published": "2024-01-01"},
        {"public": True},
        {"private": False},
        {"visibility": "public"},
    ],
)
def test_other_values_do_not_mark_a_draft(read, fields):
    assert get_pairs(read("faq.json", json.dumps([PUBLISHED | fields]))) == EXPECTED


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "faq.csv",
            "id,question,answer,Status\n1,How do I pay?,By card.,\n2,Why?,,Draft\n2,How?,,",
        ),
        (
            "faq.xlsx",
            build_workbook(FAQ=[[*PUBLISHED, "Draft"], PUBLISHED.values(), ["", "a", True]]),
        ),
        ("faq.yml", "- {q: 'How do I pay?', a: By card.}\n- {q: 'Why?', a: So., draft: yes}\n"),
        ("faq.jsonl", f"{json.dumps(PUBLISHED)}\n{json.dumps(SECRET | {'draft': 1})}"),
        ("faq.json", json.dumps([{"items": [PUBLISHED]}, {"draft": True, "items": [SECRET]}])),
        (
            "faq.xml",
            '<faq><i q="How do I pay?" a="By card."/>'
            '<s status="draft"><i q="Why?" a="So."/></s></faq>',
        ),
        (
            "Posts.xml",
            build_xml(
                "posts",
                'Id="1" PostTypeId="1" Title="How do I pay?"',
                'Id="2" PostTypeId="2" ParentId="1" Body="By card."',
                'Id="3" PostTypeId="1" Title="Why?" DeletionDate="2024-01-01"',
            ),
        ),
    ],
    ids=range(7),
)
def test_drafts_are_skipped_in_every_record_format(read, warnings, name, content):
    assert get_pairs(read(name, content)) == EXPECTED
    assert "skipped 1 draft" in warnings[0]


def test_a_draft_among_the_dicts_of_a_program_is_skipped():
    assert get_pairs(as_rows("rows", [PUBLISHED, SECRET | {"draft": True}], Columns())) == EXPECTED


def test_a_draft_translation_is_removed_from_the_other_fields(read):
    translations = {"de": {"state": "draft", "body": "Geheim"}, "fr": {"body": "Oui<!-- a -->"}}
    (row,) = read("faq.json", json.dumps([PUBLISHED | {"translations": translations}]))
    assert row.extra == {"translations": {"fr": {"body": "Oui"}}}


def test_the_status_of_a_ticket_does_not_skip_its_paraphrase(write):
    path = write("tickets.csv", "question,id,status\nCard?,pay,archived\n")
    assert [row.question for row in read_paraphrases([path], Columns())] == ["Card?"]


@pytest.mark.parametrize(
    ("condition", "expected_answer"),
    [
        ("staff and html", "So."),
        ("not html", "So."),
        ("latex or html", "So.\n\nMore."),
        ("html and not staff", "So.\n\nMore."),
    ],
)
def test_a_sphinx_condition_has_only_the_html_tag(read, condition, expected_answer):
    text = f"How?\n====\n\nSo.\n\n.. only:: {condition}\n\n   More.\n"
    assert get_pairs(read("faq.rst", text)) == [("How?", expected_answer)]


def test_a_hidden_container_that_is_the_whole_answer_stays(read):
    text = "How?\n====\n\n.. container:: hidden\n\n   So.\n"
    assert get_pairs(read("faq.rst", text)) == [("How?", "So.")]


def test_a_hidden_sheet_is_skipped_and_counted(write, warnings):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as workbook:
        for record in (PUBLISHED, SECRET):
            sheet = workbook.add_worksheet()
            sheet.write_row(0, 0, record)
            sheet.write_row(1, 0, record.values())
        sheet.hide()
    path, skips = write("faq.xlsx", file.getvalue()), []
    rows = read_rows(path, on_warning=warnings.append, on_skip=lambda *skip: skips.append(skip))
    assert get_pairs(rows) == EXPECTED
    assert skips == [("drafts", 1)]
    assert "sheet 'Sheet2': skipped, because it is hidden: unhide it" in warnings[0]


DRAFT_DOCUMENTS = {
    "a.md": "---\ndraft: yes\n---\n# Why?\nSo.",
    "b.md": '{\n"title": "Why?",\n"draft": true\n}\n\nSo.',
    "c.md": "+++\ndraft = true\n+++\n# Why?\nSo.",
    "d.md": "---\ntitle: Why: so\ndraft: true # for now\n---\nSo.",
    "e.md": "---\npublishDate: 2999-01-01\n---\n# Why?\nSo.",
    "f.md": "Title: Why?\nStatus: draft\n\nSo.",
    "g.html": '<title>Why?</title><meta name="status" content="draft">So.',
    "h.rst": "Why?\n====\n\n:status: draft\n\nSo.",
    "i.adoc": "= Why?\n:draft:\n\nSo.",
    "j.eml": build_eml("Why?", "So.", X_Unsent="1"),
}


@pytest.mark.parametrize("name", DRAFT_DOCUMENTS)
def test_a_draft_document_is_skipped_even_if_it_is_named(read, warnings, name):
    assert read(name, DRAFT_DOCUMENTS[name]) == []
    assert "skipped 1 draft" in warnings[0]


def test_the_drafts_of_a_directory_are_counted_together(read_directory, warnings):
    files = {"pay.md": "# How do I pay?\nBy card.", "_drafts/a.md": "# Why?\nSo."}
    assert read_directory(files | {"a.md": DRAFT_DOCUMENTS["a.md"]}) == {"pay": EXPECTED[0]}
    assert "skipped 2 drafts" in warnings[0]


@pytest.mark.parametrize(
    "header",
    [
        {"X_Mozilla_Draft_Info": "internal/draft; vcard=0"},
        {"X_Mozilla_Status": "0009"},
        {"X_Gmail_Labels": "Opened,Drafts"},
        {"X_Status": "AD"},
        {"X_Spam_Flag": "YES"},
        {"Sensitivity": "Private"},
    ],
)
def test_an_unsent_or_deleted_reply_is_not_in_the_answer(read, header):
    messages = [
        build_message("How do I pay?"),
        build_message("Re: How do I pay?", "By card.", X_Mozilla_Status="0011"),
        build_message("Re: How do I pay?", "Secret.", **header),
    ]
    assert get_pairs(read("list.mbox", "".join(messages))) == EXPECTED


HIDDEN_HTML = [
    "<!-- secret -->",
    "<span hidden>secret <span>too</span></span>",
    "<span style='color: red; DISPLAY : none'>secret</span>",
    '<b class="note d-none">secret</b>',
    "<div hidden><p>secret</div>",
]


@pytest.mark.parametrize(
    "comment",
    [
        *HIDDEN_HTML,
        "<!--\n\n## Is it secret?\n\n```\nyes\n```\n-->",
        "<div hidden>\n\n## Is it secret?\n\nYes.\n\n</div>",
        "{/* secret */}",
        "{% comment %}\n## Is it secret?\n{% endcomment %}",
        "\n[//]: # (secret)",
        "%%secret%%",
    ],
)
def test_markdown_loses_its_comments_and_hidden_text(read, comment):
    text = f"## How do I pay?\n\nBy card.\n{comment}\n\n## Why?\n\nSo.\n"
    rows = read("faq.md", text)
    assert get_pairs(rows) == [*EXPECTED, ("Why?", "So.")]
    assert rows[1].where.endswith(f"line {text.splitlines().index('## Why?') + 1}")


def test_a_comment_within_an_indented_panel_is_removed(read):
    text = '??? question "How do I pay?"\n\n    By card.<!-- secret -->\n\n'
    text += '??? question "Why?"\n\n    So.\n'
    assert get_pairs(read("faq.md", text)) == [*EXPECTED, ("Why?", "So.")]


def test_an_unclosed_comment_hides_the_rest_of_the_page(read, warnings):
    assert (
        get_pairs(read("faq.md", "## How do I pay?\nBy card.\n\n<!-- a\n## Why?\nSo.")) == EXPECTED
    )
    assert "a comment is not closed" in warnings[0]


@pytest.mark.parametrize(
    "answer",
    [
        "Write `<!-- note -->` or `<p hidden>`.",
        "So:\n\n```html\n<!-- note -->\n<p hidden>a</p>\n```",
        "So:\n\n    <!-- note -->",
        "Print 5%% and 6%% as they are.",
        "<div hidden>It is in a panel.</div>",
    ],
)
def test_code_and_collapsed_panels_stay_in_markdown(read, answer):
    assert get_pairs(read("faq.md", f"## How?\n\n{answer}\n")) == [("How?", answer)]


@pytest.mark.parametrize("hidden", HIDDEN_HTML)
def test_an_html_answer_in_a_record_loses_its_hidden_text(read, hidden):
    answer = f"<p>By <B>card</B>.</p>{hidden}"
    quoted = answer.replace('"', '""')
    (json_row,) = read("faq.json", json.dumps([{"question": "How?", "answer": answer}]))
    (csv_row,) = read("faq.csv", f'question,answer\nHow?,"{quoted}"\n')
    assert json_row.answer == csv_row.answer == "<p>By <B>card</B>.</p>"


@pytest.mark.parametrize("split", ["auto", "never"])
@pytest.mark.parametrize(
    "hidden",
    [
        *HIDDEN_HTML,
        '<p class="internal">secret</p>',
        "<div hidden><h2>Is it secret?</h2>Yes.</div>",
    ],
)
@pytest.mark.parametrize("answer", ["<p>By card.</p>{}", "{}<p>By card.</p>"])
def test_a_web_page_loses_its_hidden_text(read, answer, hidden, split):
    page = (
        "<title>FAQ</title><style>.internal { display: none }</style>"
        f"<h2>How do I pay?</h2>{answer.format(hidden)}<h2>Why?</h2><p>So.</p>"
    )
    text = " ".join(f"{row.question} {row.answer}" for row in read("faq.html", page, split))
    assert " ".join(text.split()).endswith("How do I pay? By card. Why? So.")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.html", "<h1>A</h1><div hidden>secret</div><h2>Why?</h2>So."),
        ("a.html", "<h1>A</h1>So.<h2>Why?</h2><p>Is it on?</p><div hidden>secret</div>"),
        ("a.html", "<h1>A</h1><p>So. Is it on?<span hidden>secret</span></p>"),
        ("a.md", "# A\n\n<div hidden>secret</div>\n\n## Why?\n\nSo."),
    ],
)
def test_hidden_text_below_a_title_or_a_question_mark_is_not_always_an_answer(read, name, text):
    (row,) = read(name, text, "never")
    assert "So." in row.answer and "secret" not in row.answer


@pytest.mark.parametrize(
    "item",
    [
        "<h2>{q}</h2><div hidden>{a}</div>",
        "<p>{q}</p><div hidden>{a}</div>",
        '<div class="question">{q}</div><div style="display: none">{a}</div>',
        '<p><a onclick="show(this)">{q}</a></p><span style="display:none">{a}</span>',
        '<button aria-controls="{id}">{q}</button><div id="{id}" hidden>{a}</div>',
        '<div role="tabpanel" hidden><h2>{q}</h2><p>{a}</p></div>',
        '<h2>{q}</h2><p class="hidden md:block">{a}</p>',
    ],
)
def test_a_collapsed_panel_that_is_the_answer_stays(read, item):
    faq = [*EXPECTED, ("Why?", "So."), ("When?", "Now.")]
    body = "".join(item.format(q=q, a=a, id=f"p{index}") for index, (q, a) in enumerate(faq))
    assert get_pairs(read("faq.html", f"<title>FAQ</title><div>{body}</div>")) == faq


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("faq.rst", "How do I pay?\n=============\n\nBy card.\n\n.. secret\n\n   too\n"),
        ("faq.rst", "How do I pay?\n=============\n\nBy card.\n\n.. todo:: secret\n"),
        ("faq.rst", "How do I pay?\n=============\n\nBy card.\n\n.. only:: staff\n\n   secret\n"),
        ("faq.rst", "How do I pay?\n=============\n\nBy card.\n\n.. container:: hidden\n\n   a\n"),
        ("faq.rst", "How do I pay?\n=============\n\nBy card.\n\n.. rst-class:: hidden\n\na\n"),
        ("faq.adoc", "== How do I pay?\n\nBy card.\n// secret\n\n////\n== Secret?\n////\n"),
        ("faq.adoc", "== How do I pay?\n\nBy card.\n\nifdef::staff[]\nsecret\nendif::[]\n"),
        ("faq.adoc", "== How do I pay?\n\nBy card.\n\n[comment]\nsecret\n"),
        ("faq.mediawiki", "== How do I pay? ==\nBy card.<!-- a --><span hidden>secret</span>\n"),
        (
            "faq.eml",
            build_eml("Re: How do I pay?", "By card.<i hidden>a</i>", Content_Type="text/html"),
        ),
    ],
    ids=range(10),
)
def test_other_formats_lose_their_comments(read, name, text):
    assert get_pairs(read(name, text)) == EXPECTED
