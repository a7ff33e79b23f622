"""Generic XML, and the exports of WordPress and MediaWiki."""

import pytest

from esrerank.indexer.readers.structured import xml_stream

from .helpers import get_pairs

FAQ = [("How do I pay?", "By card."), ("Is it far?", "No.")]


def build_post(id_, title, content, status="publish", post_type="post", password=""):
    return (
        f"<item><title>{title}</title><content:encoded><![CDATA[{content}]]></content:encoded>"
        f"<wp:post_id>{id_}</wp:post_id><wp:status>{status}</wp:status>"
        f"<wp:post_type>{post_type}</wp:post_type><wp:post_password>{password}</wp:post_password>"
        "<wp:comment><wp:comment_content>secret</wp:comment_content></wp:comment></item>"
    )


def build_wiki_page(title, *texts, namespace=0, marker=""):
    revisions = "".join(f"<revision><text>{text}</text></revision>" for text in texts)
    return f"<page><title>{title}</title><ns>{namespace}</ns>{marker}{revisions}</page>"


@pytest.mark.parametrize(
    "item",
    [
        "<question><q>{}</q><a>{}</a></question>",
        '<entry question="{}" answer="{}"/>',
        "<question>{}</question><answer>{}</answer>",
        "<qandaentry><question><para>{}</para></question>"
        "<answer><para>{}</para><remark>secret</remark></answer></qandaentry>",
    ],
)
def test_elements_with_a_question_and_an_answer_are_entries(read, item):
    items = "".join(item.format(*pair) for pair in FAQ)
    assert get_pairs(read("faq.xml", f"<faq><!-- a --><group>{items}</group></faq>")) == FAQ


def test_other_xml_is_refused_with_a_remedy_that_works(read, read_error):
    text = "<kb><article><title>Paying</title><body>By card.</body></article></kb>"
    assert "--question title --answer body" in read_error("kb.xml", text)
    rows = read("kb.xml", text, question="title", answer="body")
    assert get_pairs(rows) == [("Paying", "By card.")]


def test_a_wordpress_export_gives_only_its_published_posts(read, warnings):
    posts = [
        build_post(1, "Paying", '[note color="red"]By card.[/note]\n\n<!-- wp:a -->Or cash [sic].'),
        build_post(2, "FAQ", "".join(f"<h2>{q}</h2>{a}" for q, a in FAQ), post_type="page"),
        build_post(3, "logo.png", "A logo.", "inherit", "attachment"),
        build_post(4, "Secret", "Yes.", password="a"),
        *(build_post(5, "Secret", "Yes.", status) for status in ("draft", "private", "future")),
    ]
    namespace = 'xmlns:wp="http://wordpress.org/export/1.2/"'
    text = f"<rss {namespace}><channel>{''.join(posts)}</channel></rss>"
    rows = read("site.xml", text)
    assert get_pairs(rows) == [("Paying", "By card.\n\nOr cash [sic]."), *FAQ]
    assert [row.id for row in rows] == ["1", "2#how-do-i-pay", "2#is-it-far"]
    assert "skipped 4 drafts" in warnings[0]


def test_a_mediawiki_export_gives_the_latest_text_of_its_content_pages(read):
    pages = [
        build_wiki_page("Paying fees", "Secret.", "By ''card''."),
        build_wiki_page("Fees", "#REDIRECT [[Paying fees]]", marker="<redirect/>"),
        build_wiki_page("Talk:Paying fees", "Secret.", namespace=1),
        build_wiki_page("Draft:Prices", "Secret.", namespace=118),
    ]
    (row,) = read("wiki.xml", f"<mediawiki>{''.join(pages)}</mediawiki>")
    assert (row.id, row.question, row.answer) == ("Paying_fees", "Paying fees", "By card.")


def test_an_element_over_the_size_limit_is_refused(read_error, monkeypatch):
    monkeypatch.setattr(xml_stream, "MAX_RECORD_BYTES", 1_000_000)
    text = f"<faq>{'<a/>' * 300_000}</faq>"
    assert "a <faq> element must be at most 1 MB" in read_error("faq.xml", text)


def test_entities_neither_read_files_nor_expand_without_limit(read, read_error, write):
    entity = f'<!ENTITY file SYSTEM "{write("other.txt", "secret").as_uri()}">'
    rows = read("faq.xml", f"<!DOCTYPE faq [{entity}]><faq><q>Why?</q><a>So.&file;</a></faq>")
    assert get_pairs(rows) == [("Why?", "So.")]
    entities = "".join(f'<!ENTITY e{n + 1} "' + f"&e{n};" * 10 + '">' for n in range(9))
    text = f'<!DOCTYPE faq [<!ENTITY e0 "a">{entities}]><faq>&e9;</faq>'
    assert "damaged XML" in read_error("faq.xml", text)
