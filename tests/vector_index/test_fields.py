"""Resolving the title, the body and the partition from a mapping."""

import pytest

from esrerank.model import codec
from esrerank.model.documents import Document
from esrerank.settings import Settings
from esrerank.vector_index.fields import IndexFields, merge_fields, resolve_fields

TEXT, KEYWORD = {"type": "text"}, {"type": "keyword"}
CATCH_ALL = {
    "title": TEXT | {"copy_to": ["_all_text", "_boosted"]},
    "app_page__intro": TEXT | {"copy_to": "_all_text"},
    "app_page__story": TEXT | {"copy_to": "_all_text"},
    "slug": KEYWORD | {"copy_to": "_all_text"},
    "_all_text": TEXT,
    "_boosted": TEXT,
}


def resolve(properties, **settings):
    return resolve_fields({"properties": properties}, Settings(("app",), ("title",), **settings))


@pytest.mark.parametrize(
    ("properties", "answer_field", "expected"),
    [
        ({"description": TEXT, "body": TEXT}, (), ("body",)),
        ({"answer": KEYWORD, "content": TEXT}, (), ("content",)),
        ({"summary": TEXT}, (), ()),
        ({"body": TEXT}, ("",), ()),
        ({"body": TEXT, "a": {"properties": {"b": TEXT}}}, ("a.b", "body", "x"), ("a.b", "body")),
        ({"text": TEXT, "title": TEXT | {"copy_to": "text"}}, (), ()),
        ({"answer": TEXT, "notes": TEXT, codec.FIELD: {}}, ("notes",), ("answer", "notes")),
        (CATCH_ALL, (), ("app_page__intro", "app_page__story")),
        (CATCH_ALL, ("_all_text",), ("app_page__intro", "app_page__story")),
        (CATCH_ALL, ("app_page__story",), ("app_page__story",)),
    ],
)
def test_body_fields(properties, answer_field, expected):
    assert resolve({"title": TEXT} | properties, answer_field=answer_field).body == expected


def test_copy_to_names_the_sources_of_each_target():
    assert resolve(CATCH_ALL).copy_to == {
        "_all_text": ("title", "app_page__intro", "app_page__story"),
        "_boosted": ("title",),
    }


@pytest.mark.parametrize(
    ("name", "expected"), [("tenant.keyword", "tenant.keyword"), ("tenant", None), ("other", None)]
)
def test_partition_field_must_have_exact_values(name, expected):
    properties = {"title": TEXT, "tenant": TEXT | {"fields": {"keyword": KEYWORD}}}
    assert resolve(properties, partition_field=name).partition == expected


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["title"], ("title",)),
        (["title", "question"], ("question", "title")),
        (["title", "question", codec.FIELD], ("question",)),
    ],
)
def test_default_title_is_question_or_else_title(names, expected):
    mapping = {"properties": dict.fromkeys(names, TEXT)}
    assert resolve_fields(mapping, Settings(("app",))).title == expected


def test_mapping_without_a_title_field_has_no_fields():
    assert resolve({"body": TEXT}) == IndexFields(())


def test_merged_fields_are_the_union():
    first = IndexFields(("title",), ("body",), None, {"all": ("title",)})
    second = IndexFields(("title", "question"), ("answer",), "tenant", {"all": ("question",)})
    expected = IndexFields(
        ("title", "question"), ("body", "answer"), "tenant", {"all": ("title", "question")}
    )
    assert merge_fields([first, second]) == expected


def test_document_has_every_value_of_its_body_fields():
    paragraphs = [f"Paragraph {number}." for number in range(12)]
    hit_fields = {"title": ["One", "Two"], "blocks": [{"text": [each]} for each in paragraphs]}
    fields = IndexFields(("question", "title"), ("blocks.text",))
    assert fields.read_document(hit_fields) == Document("One", tuple(paragraphs), ("Two",))
    assert fields.read_document(hit_fields, include_body=False) == Document("One", None, ("Two",))
