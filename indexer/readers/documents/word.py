"""Word documents, which mammoth converts to HTML.

mammoth omits comments and tracked deletions, but ignores most formatting that styles supply.
Hidden text, heading levels and bold are therefore resolved in the XML first.
"""

import io
import re
import zlib
from collections.abc import Iterator
from functools import cache
from typing import TypeAlias
from zipfile import BadZipFile, ZipFile

import mammoth
from lxml import etree

from esrerank.errors import InputError

from ..row import Columns, Row
from ..source import MEGABYTE, Source
from .entries import build_rows
from .html import parse_fragment

MAX_XML_BYTES = 30 * MEGABYTE  # mammoth needs about 35 times as much memory
NAMESPACE = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
STRICT_NAMESPACE = "http://purl.oclc.org/ooxml/wordprocessingml/main"
W = f"{{{NAMESPACE}}}"
TEXT_PART = re.compile(r"word/(?:document\d*|footnotes|endnotes)\.xml")
STYLES_PART = "word/styles.xml"
HEADING_NAME = re.compile(r"(?i)heading ?([1-9])")
CONTENTS_NAME = re.compile(r"(?i)(?:toc|contents) ?(?:\d|heading)")
CODE_NAME = re.compile(r"(?i).*(?:code|preformatted).*")
MAX_HEADING_LEVEL = 6
BODY_TEXT_OUTLINE_LEVEL = 9
STYLE_MAP = "p.Preformatted => pre:separator('\\n')"
# mammoth raises built-in exceptions for XML that lacks a required part, element or attribute.
READ_ERRORS = (
    *(BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, etree.XMLSyntaxError),
    *(OSError, LookupError, ValueError, AttributeError, TypeError),
)

Element: TypeAlias = etree._Element


def read(source: Source, columns: Columns) -> Iterator[Row]:
    """Return the rows of the document in `source`. `columns` is not used."""
    try:
        package, title = _normalize_package(source)
        result = mammoth.convert_to_html(
            package,
            style_map=STYLE_MAP,
            include_embedded_style_map=False,
            convert_image=lambda image: [],
        )
    except READ_ERRORS as error:
        raise InputError(
            f"{source.name}: not a readable Word document ({str(error)!r}): if it is in an older "
            "format or has a password, save it as .docx without one"
        ) from error
    # Each footnote ends in a link back to its reference.
    markup = re.sub(r'<a href="#(?:foot|end)note-ref-\d+">↑</a>', "", result.value)
    document = parse_fragment(source, markup, title)
    document.trims_headings = True
    if not title and markup.count("<h1>") > 1:  # the first is a section like the others
        document.set_title(re.sub(r"[-_]+", " ", source.stem), source.stem)
    for block in document.blocks:  # Word renumbers its bookmarks, so ids do not use them
        block.generated_anchor, block.anchor = block.anchor, ""
        block.container = block.container if not block.level else None
    if not document.text.strip():
        source.on_warning(f"{source.name}: skipped, because it has no text")
    return build_rows(source, document)


def _normalize_package(source: Source) -> tuple[io.BytesIO, str]:
    """Return a copy of the package with only its XML parts, normalized, and the title."""
    package, title = io.BytesIO(), ""
    with ZipFile(source.get_stream()) as archive, ZipFile(package, "w") as copy:
        parts = {
            member.filename: member
            for member in archive.infolist()
            if member.filename.endswith((".xml", ".rels"))
        }
        xml_bytes = sum(member.file_size for member in parts.values())
        source.check_size("the unpacked XML of a Word document", xml_bytes, MAX_XML_BYTES)
        styles = _Styles(_parse_part(archive.read(STYLES_PART)) if STYLES_PART in parts else None)
        for name, member in parts.items():
            content = archive.read(member)
            if TEXT_PART.fullmatch(name):
                root = _parse_part(content)
                _normalize_runs(root, styles)
                title = _normalize_paragraphs(root, styles) or title
                content = etree.tostring(root)
            copy.writestr(name, content)
    return package, title


def _parse_part(content: bytes) -> Element:
    content = content.replace(STRICT_NAMESPACE.encode(), NAMESPACE.encode())
    return etree.fromstring(content, etree.XMLParser(resolve_entities=False))


class _Styles:
    """Looks up formatting through a style and the styles that it is based on."""

    def __init__(self, root: Element | None) -> None:
        styles = root.iter(f"{W}style") if root is not None else ()
        self._styles = {style.get(f"{W}styleId", ""): style for style in styles}
        self.get_value = cache(self._get_value)

    def get_name(self, style_id: str) -> str:
        style = self._styles.get(style_id)
        return (style is not None and _get_value(style, "name")) or style_id

    def _get_value(self, style_id: str, path: str) -> str | None:
        visited = set()
        while style_id in self._styles and style_id not in visited:
            visited.add(style_id)
            if (value := _get_value(self._styles[style_id], path)) is not None:
                return value
            style_id = _get_value(self._styles[style_id], "basedOn") or ""
        return None


def _get_value(element: Element, path: str) -> str | None:
    """Return the value of the property at `path`: "true" if it has none, and None if absent."""
    child = element.find(W + path.replace("/", f"/{W}"))
    return None if child is None else child.get(f"{W}val", "true")


def _set_property(element: Element, group: str, name: str, value: str) -> None:
    properties = element.find(W + group)
    if properties is None:
        element.insert(0, properties := etree.Element(W + group))
    for child in properties.findall(W + name):
        properties.remove(child)
    etree.SubElement(properties, W + name).set(f"{W}val", value)


def _normalize_runs(root: Element, styles: _Styles) -> None:
    """Empty the hidden runs, and mark the runs that a style makes bold or italic."""
    for run in list(root.iter(f"{W}r")):
        paragraph = next(run.iterancestors(f"{W}p"), None)
        if paragraph is None:
            continue
        style_ids = _get_value(run, "rPr/rStyle") or "", _get_value(paragraph, "pPr/pStyle") or ""
        for name in ("vanish", "b", "i"):
            path = f"rPr/{name}"
            values = (_get_value(run, path), *(styles.get_value(id_, path) for id_ in style_ids))
            if next(filter(None, values), "false") in ("false", "0", "off"):
                continue
            if name == "vanish":
                # Field delimiters stay, since mammoth requires each to have its counterpart.
                run[:] = run.findall(f"{W}fldChar")
                break
            _set_property(run, "rPr", name, "true")


def _normalize_paragraphs(root: Element, styles: _Styles) -> str:
    """Give headings and code the style ids that mammoth maps, and extract the title."""
    title_parts: list[str] = []
    for paragraph in list(root.iter(f"{W}p")):
        style_id = _get_value(paragraph, "pPr/pStyle") or ""
        style_name = styles.get_name(style_id)
        if style_name.lower() == "title" and not title_parts:
            texts = paragraph.xpath(
                ".//w:t[not(ancestor::w:moveFrom)]/text()", namespaces={"w": NAMESPACE}
            )
            title_parts += texts
            paragraph.clear()
        elif CONTENTS_NAME.fullmatch(style_name):
            paragraph[:] = [
                run for run in paragraph.iter(f"{W}r") if run.find(f"{W}fldChar") is not None
            ]
        elif level := _get_heading_level(paragraph, style_id, styles):
            _set_property(paragraph, "pPr", "pStyle", f"Heading{level}")
        elif CODE_NAME.fullmatch(style_name):
            _set_property(paragraph, "pPr", "pStyle", "Preformatted")
    return "".join(title_parts)


def _get_heading_level(paragraph: Element, style_id: str, styles: _Styles) -> int:
    if match := HEADING_NAME.fullmatch(styles.get_name(style_id)):
        return min(int(match[1]), MAX_HEADING_LEVEL)
    path = "pPr/outlineLvl"
    outline_level = _get_value(paragraph, path) or styles.get_value(style_id, path) or ""
    if not outline_level.isdecimal() or int(outline_level) >= BODY_TEXT_OUTLINE_LEVEL:
        return 0
    return min(int(outline_level) + 1, MAX_HEADING_LEVEL)
