import gzip

import pytest

from esrerank.indexer.readers import read_rows

from .helpers import build_xml, get_pairs

POSTS = build_xml(
    "posts",
    'Id="4" PostTypeId="2" ParentId="20" Score="10" Body="&lt;p&gt;Best &amp;amp; first"',
    'Id="10" PostTypeId="1" Title="Why?" AcceptedAnswerId="12" Tags="&lt;a&gt;&lt;b&gt;"',
    'Id="11" PostTypeId="2" ParentId="10" Score="9" Body="Popular"',
    'Id="12" PostTypeId="2" ParentId="10" Score="-1" Body="Accepted"',
    'Id="20" PostTypeId="1" Title="How?" AcceptedAnswerId="99" Tags="|c|"',
    'Id="21" PostTypeId="2" ParentId="20" Score="9" Body="Second"',
    'Id="30" PostTypeId="1" Title="When?" Body="&lt;p&gt;It prints&lt;/p&gt;&lt;pre&gt;LOCK 12"',
    'Id="40" PostTypeId="5" Body="A tag wiki"',
)
LINKS = build_xml(
    "postlinks",
    'PostId="10" RelatedPostId="20" LinkTypeId="1"',
    'PostId="20" RelatedPostId="7" LinkTypeId="3"',
    'PostId="30" RelatedPostId="7" LinkTypeId="3"',
    'PostId="30" RelatedPostId="10" LinkTypeId="3"',
)


def test_a_question_gets_its_accepted_or_else_its_best_answer(read):
    rows = read("Posts.xml", POSTS)
    assert get_pairs(rows) == [("Why?", "Accepted"), ("How?", "Best & first"), ("When?", "")]
    assert [row.id for row in rows] == ["10", "20", "30"]
    assert [row.extra for row in rows] == [{"tags": ["a", "b"]}, {"tags": ["c"]}, {}]


def test_a_question_keeps_its_body_apart_from_its_answer(read):
    row = read("Posts.xml", POSTS)[2]
    assert (row.question_body, row.answer) == ("It prints\n\nLOCK 12", "")


def test_a_duplicate_link_prefers_a_question_that_exists(write):
    write("PostLinks.xml.gz", gzip.compress(LINKS.encode()))
    posts = write("Posts.xml", POSTS)
    for path in (posts, posts.parent):
        assert [row.duplicate_of for row in read_rows(path)] == ["", "7", "10"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (POSTS[:150], "line 4: damaged XML"),
        (LINKS, "found <postlinks>"),
        (build_xml("posts", 'Id="1" PostTypeId="1"'), "line 3: a question with no Title"),
        (build_xml("posts", 'Title="Why?"'), "line 3: a row with no Id"),
        (POSTS.replace("utf-8", "unheard-of"), "save it as UTF-8"),
    ],
)
def test_a_damaged_dump_is_reported_with_its_line(read_error, text, cause):
    assert cause in read_error("Posts.xml", text)
