"""Plan searches against a fixed schema, with no engine."""

from esrerank.dsl.batch import Search
from esrerank.dsl.plan import plan_search
from esrerank.dsl.schema import FieldCaps, Schema
from esrerank.settings import Settings

TEXT_FIELDS = "question title title.analyzed post.title answer notes all_text".split()
KEYWORD_FIELDS = "question.keyword category tenant".split()
SCHEMA = Schema(
    ["question", "title", "post.title"],
    ["answer"],
    {"all_text": ["title", "answer"]},
    FieldCaps(
        dict.fromkeys(TEXT_FIELDS, frozenset(["text"]))
        | dict.fromkeys(KEYWORD_FIELDS, frozenset(["keyword"]))
    ),
)


def plan_body(body, params=None, *, schema=SCHEMA, **settings):
    search = Search("faq", body, params or {})
    return plan_search(search, Settings(("faq",), **settings), lambda _: schema)
