import pytest

from esrerank.indexer.readers.documents import word

from .helpers import build_docx, build_paragraph, build_run, get_pairs

FAQ = [("How do I pay?", "By card."), ("Lock stuck", "Shake it."), ("Is it far?", "No.")]
STYLES = """
    <w:style w:type="paragraph" w:styleId="berschrift2"><w:name w:val="heading 2"/>
        <w:pPr><w:outlineLvl w:val="1"/></w:pPr></w:style>
    <w:style w:type="paragraph" w:styleId="Derived"><w:basedOn w:val="berschrift2"/></w:style>
    <w:style w:type="paragraph" w:styleId="Bold"><w:rPr><w:b/></w:rPr></w:style>
    <w:style w:type="paragraph" w:styleId="Note"><w:rPr><w:vanish/></w:rPr></w:style>
    <w:style w:type="character" w:styleId="Hidden"><w:rPr><w:vanish/></w:rPr></w:style>
"""


@pytest.mark.parametrize("style", ["Heading1", "berschrift2", "Derived", "Bold"])
def test_styles_mark_the_questions(read, style):
    blocks = [build_paragraph("Bikes", "Title"), build_paragraph("Is it far? 2", "TOC1")]
    for number, (question, answer) in enumerate(FAQ, 1):
        blocks += build_paragraph(f"{number}. {question}", style), build_paragraph(answer)
    rows = read("faq.docx", build_docx(*blocks, styles=STYLES))
    assert get_pairs(rows) == FAQ
    assert rows[0].id == "faq#how-do-i-pay"


def test_a_table_may_name_its_question_and_answer_columns(read):
    rows = [("No.", "Question", "Answer"), *((n, *pair) for n, pair in enumerate(FAQ, 1))]
    cells = ("".join(f"<w:tc>{build_paragraph(text)}</w:tc>" for text in row) for row in rows)
    table = "".join(f"<w:tr>{row}</w:tr>" for row in cells)
    assert get_pairs(read("faq.docx", build_docx(f"<w:tbl>{table}</w:tbl>"))) == FAQ


def test_comments_hidden_text_and_deletions_are_omitted(read):
    runs = [
        build_run("secret", "<w:vanish/>"),
        build_run("secret", '<w:rStyle w:val="Hidden"/>'),
        "<w:del><w:r><w:delText>secret</w:delText></w:r></w:del>",
        f"<w:moveFrom>{build_run('secret')}</w:moveFrom>",
        '<w:r><w:commentReference w:id="1"/></w:r>',
        f"<w:ins>{build_run(' card')}</w:ins>",
        build_run(".", '<w:rStyle w:val="Hidden"/><w:vanish w:val="0"/>'),
    ]
    content = build_docx(
        build_paragraph("Paying", "Title", build_run("secret", "<w:vanish/>")),
        build_paragraph("By", more_runs="".join(runs)),
        build_paragraph("secret", "Note"),
        styles=STYLES,
        comments=f'<w:comment w:id="1">{build_paragraph("secret")}</w:comment>',
    )
    assert get_pairs(read("pay.docx", content)) == [("Paying", "By card.")]


def test_a_document_over_the_size_limit_is_refused(read_error):
    content = build_docx(" " * word.MAX_XML_BYTES)
    assert "unpacked XML of a Word document must be at most" in read_error("a.docx", content)
