"""WordPress exports (WXR): each published post or page is a document."""

import re
from collections.abc import Iterator

from ..documents.entries import build_rows
from ..documents.html import parse_fragment
from ..row import Columns, Row
from ..source import DRAFT, Source
from .xml_stream import iter_records

# WordPress and its plugins also store media, menus, templates, forms and orders as posts.
INTERNAL_POST_TYPE = re.compile(
    r"attachment|nav_menu_item|revision|custom_css|customize_changeset|oembed_cache|user_request"
    r"|feedback|(?:wp|acf|wpcf7|wpforms|flamingo|shop|elementor)(?:[_-].*)?"
)
# A shortcode that encloses text, such as [caption]...[/caption], or one that has attributes.
SHORTCODE_WITH_ATTRIBUTES = re.compile(r"""\[[a-z][\w-]*(?: +[\w-]+=(?:"[^"]*"|[^\s\]]+))+ */?\]""")
SHORTCODE_END = re.compile(r"\[/([a-z][\w-]*)\]")
PRE_OR_EMPTY_LINE = re.compile(r"(<pre\b.*?(?:</pre>|\Z))|\n\s*\n", re.DOTALL)


def read(source: Source, columns: Columns) -> Iterator[Row]:
    """Yield the rows of the published posts in `source`. `columns` is not used."""
    for line_number, item in iter_records(source, "item"):
        if INTERNAL_POST_TYPE.fullmatch(item.findtext("wp:post_type", "")):
            continue
        if item.findtext("wp:status", "publish") != "publish" or item.findtext("wp:post_password"):
            source.count_skipped(DRAFT)
            continue
        markup = _convert_to_html(item.findtext("content:encoded", ""))
        document = parse_fragment(source, markup, item.findtext("title", ""))
        document.location = f"{source.name}, line {line_number}"
        document.id = item.findtext("wp:post_id", "")
        document.trims_headings = True
        url = item.findtext("link")
        for row in build_rows(source, document):
            row.extra = row.extra | ({"url": url} if url else {})
            yield row


def _convert_to_html(content: str) -> str:
    """Remove shortcodes, and start a paragraph at each empty line, as WordPress does."""
    names = set(SHORTCODE_END.findall(content))
    content = SHORTCODE_WITH_ATTRIBUTES.sub("", content)
    content = re.sub(r"\[/?([a-z][\w-]*)\]", lambda tag: "" if tag[1] in names else tag[0], content)
    return PRE_OR_EMPTY_LINE.sub(lambda match: match[1] or "<p>", content)
