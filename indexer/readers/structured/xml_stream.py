"""Parse XML incrementally, within a size limit for each record."""

from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from esrerank.errors import InputError

from ..source import BLOCK_BYTES, MEGABYTE, Source

MAX_RECORD_BYTES = 50 * MEGABYTE


class XmlRecord(NamedTuple):
    line_number: int
    element: Element


def read_root_tag(source: Source) -> str:
    """Return the name of the root element of `source`."""
    parser, tags = expat.ParserCreate(), list[str]()
    parser.StartElementHandler = lambda tag, _: tags.append(tag)
    for _ in _parse_blocks(source, parser):
        if tags:
            break
    return tags[0]


def iter_records(source: Source, record_tag: str) -> Iterator[XmlRecord]:
    """Yield each outermost element of `source` named `record_tag`, holding only one in memory.

    Names keep their namespace prefixes, as in "wp:status".
    """
    parser = expat.ParserCreate()
    parser.buffer_text = True
    records: list[XmlRecord] = []
    builder, depth, line_number = TreeBuilder(), 0, 0

    def on_start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal builder, depth, line_number
        if not depth and tag == record_tag:
            builder, line_number = TreeBuilder(), parser.CurrentLineNumber
        if depth or tag == record_tag:
            depth += 1
            builder.start(tag, attributes)

    def on_end(tag: str) -> None:
        nonlocal depth
        if depth:
            depth -= 1
            element = builder.end(tag)
            if not depth:
                records.append(XmlRecord(line_number, element))

    def on_text(text: str) -> None:
        if depth:
            builder.data(text)

    parser.StartElementHandler, parser.EndElementHandler = on_start, on_end
    parser.CharacterDataHandler = on_text
    pending_bytes = 0
    for byte_count in _parse_blocks(source, parser):
        pending_bytes = 0 if records else pending_bytes + byte_count
        source.check_size(f"a <{record_tag}> element", pending_bytes, MAX_RECORD_BYTES)
        yield from records
        records.clear()


def _parse_blocks(source: Source, parser: expat.XMLParserType) -> Iterator[int]:
    """Feed `source` to `parser`, and yield the size of each block after it is parsed.

    expat never fetches external entities, and limits the expansion of internal ones.
    """
    stream = source.get_stream()
    try:
        while block := stream.read(BLOCK_BYTES):
            parser.Parse(block)
            yield len(block)
        parser.Parse(b"", True)
        yield 0
    except expat.ExpatError as error:
        raise InputError(
            f"{source.name}, line {error.lineno}: damaged XML: {expat.ErrorString(error.code)}"
        ) from error
    except (LookupError, ValueError) as error:  # an encoding that expat does not support
        raise InputError(f"{source.name}, line 1: {error}: save it as UTF-8") from error
