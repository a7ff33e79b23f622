"""MediaWiki XML exports: the latest revision of each content page is a document."""

from collections.abc import Iterator

from ..documents.entries import build_rows
from ..documents.mediawiki import parse_wikitext
from ..row import Columns, Row
from ..source import DRAFT, SkipReason, Source
from .xml_stream import iter_records

# Articles, project pages and help pages. Even numbers from 100 are a site's own namespaces.
CONTENT_NAMESPACES = {0, 4, 12}
FIRST_CUSTOM_NAMESPACE = 100
NON_CONTENT_PAGE = SkipReason("talk, user or template page", "talk, user or template pages")


def read(source: Source, columns: Columns) -> Iterator[Row]:
    """Yield the rows of the content pages in `source`. `columns` is not used."""
    for line_number, page in iter_records(source, "page"):
        title, revisions = page.findtext("title", ""), page.findall("revision")
        if not revisions or page.find("redirect") is not None:
            continue
        revision = max(reversed(revisions), key=lambda item: item.findtext("timestamp", ""))
        if title.startswith("Draft:"):
            source.count_skipped(DRAFT)
        elif (
            not _is_content_namespace(page.findtext("ns", "0"))
            or revision.findtext("model", "wikitext") != "wikitext"
        ):
            source.count_skipped(NON_CONTENT_PAGE)
        else:
            document = parse_wikitext(source, revision.findtext("text", ""), title)
            document.location = f"{source.name}, line {line_number}"
            document.id = title.replace(" ", "_")
            yield from build_rows(source, document)


def _is_content_namespace(namespace: str) -> bool:
    if not namespace.isdecimal():
        return False
    number = int(namespace)
    return number in CONTENT_NAMESPACES or (number >= FIRST_CUSTOM_NAMESPACE and number % 2 == 0)
