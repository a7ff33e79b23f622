"""XML files: the export of a known system, or any elements with a question and an answer."""

from collections.abc import Iterator
from importlib import import_module
from xml.etree.ElementTree import Element, tostring

from esrerank.errors import InputError

from ..drafts import is_draft
from ..html_tree import parse_visible_html, render_text
from ..row import Columns, Row
from ..source import DRAFT, Source
from .nested import find_role_keys, is_title_key
from .records import MAX_DEPTH, Item, Record, read_records
from .xml_stream import iter_records, read_root_tag

READER_BY_ROOT_TAG = {
    "posts": ".stack_exchange",
    "mediawiki": ".mediawiki_export",
    "html": "..documents.html",
}
WORDPRESS_NAMESPACE = b"wordpress.org/export/"
BLOGGER_ID = b"<id>tag:blogger.com"
SAMPLE_BYTES = 8192
# The other files of a Stack Exchange dump, and of a Confluence backup.
REMEDY_BY_ROOT_TAG = dict.fromkeys(
    ("postlinks", "posthistory", "comments", "users", "badges", "votes"),
    "this is part of a Stack Exchange dump: name its Posts.xml",
) | {"hibernate-generic": "this is a Confluence XML backup: export the space as HTML"}
# DocBook's and Confluence's names for the HTML elements that break lines.
HTML_TAGS = {
    "para": "p",
    "simpara": "p",
    "listitem": "li",
    "programlisting": "pre",
    "screen": "pre",
}
COMMENT_TAGS = ("remark", "draft-comment")  # DocBook's and DITA's notes between authors


def read(source: Source, columns: Columns) -> Iterator[Row]:
    """Return the rows of `source`. `columns` names the elements or attributes of generic XML."""
    root_tag = read_root_tag(source)
    reader = READER_BY_ROOT_TAG.get(root_tag)
    sample = source.get_stream().read(SAMPLE_BYTES)
    if root_tag == "feed" and BLOGGER_ID in sample:  # it stores settings and comments as entries
        raise InputError(
            f"{source.name}: this is a Blogger export, which is not a supported format: "
            "name a directory of the blog's pages, saved as HTML"
        )
    if root_tag == "rss" and WORDPRESS_NAMESPACE in sample:
        reader = ".wordpress"
    if reader:
        return import_module(reader, __package__).read(source, columns)
    if root_tag in REMEDY_BY_ROOT_TAG:
        raise InputError(f"{source.name}: found <{root_tag}>: {REMEDY_BY_ROOT_TAG[root_tag]}")
    (root,) = (record.element for record in iter_records(source, root_tag))
    try:
        items = _select_items(source, root, columns)
    except RecursionError as error:
        raise InputError(f"{source.name}: XML is nested too deeply") from error
    return read_records(source, lambda: items, columns)


def _select_items(source: Source, root: Element, columns: Columns) -> list[Item]:
    entries = list(_iter_entries(root, columns, "", False, MAX_DEPTH))
    if not entries:
        raise InputError(
            f"{source.name}: this is XML with the root <{root.tag}>, and no element in it has both "
            "a question and an answer: name their tags, as in --question title --answer body, or "
            "convert a DocBook file with `pandoc -f docbook FILE -t gfm -o page.md`"
        )
    has_sections = len({section for _, section, _ in entries}) > 1
    items = []
    for item_number, (record, section, in_draft) in enumerate(entries, 1):
        if in_draft and columns.skips_drafts:
            source.count_skipped(DRAFT)
        else:
            items.append(Item(f"{source.name}, item {item_number}", record, section * has_sections))
    return items


def _iter_entries(
    element: Element, columns: Columns, section: str, in_draft: bool, remaining_depth: int
) -> Iterator[tuple[Record, str, bool]]:
    """Yield each entry's record, its section, and whether it or its category is a draft."""
    names = tuple(dict.fromkeys([*element.attrib, *(child.tag for child in element)]))
    question_key, answer_key = find_role_keys(names, columns)
    in_draft = in_draft or is_draft(element.attrib)
    # Categories, feeds and settings have titles too, so a title counts only if the user names it.
    if question_key and answer_key and (columns.question or not is_title_key(question_key)):
        in_draft = in_draft or any(flag.text == "yes" for flag in element.iter("app:draft"))  # Atom
        for record in _convert_element(element, question_key, answer_key):
            yield record, section, in_draft
    elif remaining_depth:
        title = element.get("name") or element.get("title") or element.findtext("title", "")
        section = " ".join(title.split()) or section
        for child in element:
            yield from _iter_entries(child, columns, section, in_draft, remaining_depth - 1)


def _convert_element(element: Element, question_key: str, answer_key: str) -> Iterator[Record]:
    """Yield the element's record, or several if questions and answers alternate within it."""
    attributes = {name: value for name, value in element.attrib.items() if "xmlns" not in name}
    texts_by_tag: dict[str, list[str]] = {}
    groups = [texts_by_tag]
    for child in element:
        if (
            child.tag == question_key
            and question_key in texts_by_tag
            and answer_key in texts_by_tag
        ):
            texts_by_tag = {}
            groups.append(texts_by_tag)
        text = _render_element(child)
        if child.tag not in COMMENT_TAGS and (text or child.tag in (question_key, answer_key)):
            text = " ".join(text.split()) if child.tag == question_key else text
            texts_by_tag.setdefault(child.tag, []).append(text)
    for group in groups:
        fields = {tag: texts[0] if len(texts) == 1 else texts for tag, texts in group.items()}
        yield attributes | fields if len(groups) == 1 else fields


def _render_element(element: Element) -> str:
    if not len(element):
        return (element.text or "").strip()
    for descendant in element.iter():
        if descendant is not element:
            is_comment = descendant.tag in COMMENT_TAGS
            descendant.tag = (
                "template" if is_comment else HTML_TAGS.get(descendant.tag, descendant.tag)
            )
    element.tail = None
    markup = tostring(element, "unicode", short_empty_elements=False)
    return render_text(parse_visible_html(f"<{element.tag}>", markup))
