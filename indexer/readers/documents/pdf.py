"""PDF files, whose lines, fonts and bookmarks PDFium extracts.

Bookmarks give the headings; without them, text in a larger font than the body does. Annotations,
such as comments, are not part of a page's text.
"""

import ctypes
import re
import unicodedata
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import pypdfium2 as pdfium
import pypdfium2.raw as pdfium_c

from esrerank.errors import InputError

from ..question_patterns import has_question_mark
from ..row import Columns, Row
from ..source import SkipReason, Source
from .entries import build_rows
from .model import MAX_QUESTION_CHARACTERS, Block, Document, Kind
from .paragraphs import MAX_QUESTION_LINES, RUN_IN, split_segments

MAX_LINE_SPACING = 1.25  # times the usual distance between lines, within one paragraph
MAX_USUAL_SPACING = 1.6  # times the font size
MIN_HEADING_SCALE = 1.1  # times the font size of the body
MAX_HEADING_LEVEL = 6
BOLD_FONT = re.compile(r"(?i)bold|black|heavy|demi|-medi|(?:cm|sf)bx")
CONTENTS_LINE = re.compile(r"(?:\. ?){4}\s*(?:[\d, ]+|[ivx]+)$")  # a dot leader and a page number
PAGE_NUMBER = re.compile(r"(?i)\W*(?:page )?(?:\d{1,3}|[ivx]+)(?: ?(?:/|of) ?\d+)?\W*")
RUNNING_KEY_CHARACTERS = 20
BREAK_HYPHEN = "\ufffe"  # PDFium joins a line that ends in a hyphen to the next, with this mark
BROKEN_WORD = re.compile(rf"\b(\w+){BREAK_HYPHEN}(\w+)")
CONTROL_CHARACTER = re.compile(r"[\0-\x08\x0b-\x1f\xad\uffff]")
LIGATURE = re.compile("[\ufb00-\ufb06]")
SYMBOL_BULLET = re.compile("^[\ue000-\uf8ff]")  # symbol fonts use the private use area
WRAPPED_LINE_END = re.compile(r"(?<=[\w,])\n(?=[a-z])")
NAME_BUFFER_BYTES = 256
TEXTLESS_PAGE = SkipReason("page with images but no text", "pages with images but no text")


class Font(NamedTuple):
    size: float
    is_bold: bool


@dataclass(eq=False)
class Line:
    text: str
    page_number: int
    top: float  # the baselines of its first and last characters, which differ if it is hyphenated
    bottom: float
    font: Font
    level: int = 0  # of its bookmark
    continues_heading: bool = False


def read(source: Source, columns: Columns) -> Iterator[Row]:
    """Yield the rows of the document in `source`. `columns` is not used."""
    try:
        with closing(pdfium.PdfDocument(source.get_stream().read())) as pdf:
            pages = [_extract_lines(source, pdf, page_index) for page_index in range(len(pdf))]
            pages = _remove_running_lines(pages)
            _resolve_hyphens([line for page in pages for line in page])
            _mark_bookmarks(pdf, pages)
            metadata_title = pdf.get_metadata_value("Title")
    except (pdfium.PdfiumError, UnicodeError) as error:
        raise InputError(
            f"{source.name}: not a readable PDF ({str(error)!r}): if it has a password, "
            "save a copy without one"
        ) from error
    lines = [line for page in pages for line in page]
    if not lines:
        problem = f"{source.name}: this PDF has no text: if it is a scan, add text with OCRmyPDF"
        if not source.in_directory:
            raise InputError(problem)
        source.on_warning(problem)
        return
    yield from build_rows(source, _build_document(source, lines, metadata_title))


def _extract_lines(source: Source, pdf: pdfium.PdfDocument, page_index: int) -> list[Line]:
    lines = []
    with closing(pdf[page_index]) as page, closing(page.get_textpage()) as text_page:
        left, bottom, right, top = page.get_bbox()
        for offset, raw_text in _iter_text_runs(text_page):
            text = _clean_text(raw_text)
            # A bullet or a number often has a font of its own, so the first letter counts.
            letter = re.search(r"[^\W\d]", raw_text)
            first, last = (
                _get_char_index(text_page, offset, raw_text[:index])
                for index in (letter.start() if letter else 0, len(raw_text.rstrip()) - 1)
            )
            if not text or CONTENTS_LINE.search(text) or _is_artifact(text_page, first):
                continue
            x, y = _get_origin(text_page, first)
            last_x, last_y = _get_origin(text_page, last)
            if bottom <= y <= top and last_x >= left and x <= right:  # else it is cropped away
                font = min(_get_font(text_page, first), _get_font(text_page, last))
                lines.append(Line(text, page_index + 1, y, last_y, font))
        if not lines and next(page.get_objects([pdfium_c.FPDF_PAGEOBJ_IMAGE]), None):
            source.count_skipped(TEXTLESS_PAGE)
    return lines


def _iter_text_runs(text_page: pdfium.PdfTextPage) -> Iterator[tuple[int, str]]:
    """Yield each line with its offset, and separately an answer that follows a bold question."""
    offset = 0
    for line in text_page.get_text_range(errors="replace").split("\r\n"):
        question = line[: mark.end()] if (mark := RUN_IN.search(line)) else line
        question_font, last_font = (
            _get_font(text_page, _get_char_index(text_page, offset, text.rstrip()[:-1]))
            for text in (question, line)
        )
        if question_font.is_bold and not last_font.is_bold:
            yield offset, question
            yield offset + _count_code_units(question), line[len(question) :]
        else:
            yield offset, line
        offset += _count_code_units(f"{line}\r\n")


def _count_code_units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def _get_char_index(text_page: pdfium.PdfTextPage, offset: int, prefix: str) -> int:
    """Return PDFium's index of the character after `prefix`, which is at the UTF-16 `offset`."""
    text_index = offset + _count_code_units(prefix)
    return pdfium_c.FPDFText_GetCharIndexFromTextIndex(text_page, text_index)


def _remove_running_lines(pages: list[list[Line]]) -> list[list[Line]]:
    """Remove the headers, footers and page numbers of an untagged PDF.

    They are a page's outermost lines, at a height where most such lines repeat or are numbered.
    """
    lines_by_height = defaultdict[int, list[Line]](list)
    for lines in filter(None, pages):
        heights = [round(line.top) for line in lines]
        outermost_heights = max(heights), min(heights)
        for line, height in zip(lines, heights, strict=True):
            if height in outermost_heights:
                lines_by_height[height].append(line)
    running_lines = set()
    for lines in lines_by_height.values():
        keys = [_normalize_title(line.text)[:RUNNING_KEY_CHARACTERS] for line in lines]
        key_counts = Counter(keys)
        running_count = sum(
            (key_counts[key] > 1 and not has_question_mark(line.text))
            or bool(PAGE_NUMBER.fullmatch(line.text))
            for line, key in zip(lines, keys, strict=True)
        )
        if running_count > len(lines) / 2:
            running_lines.update(lines)
    return [[line for line in lines if line not in running_lines] for lines in pages]


def _resolve_hyphens(lines: list[Line]) -> None:
    """Keep or remove each hyphen at a line break, as the document spells that word elsewhere."""
    text = "\n".join(line.text for line in lines).lower()
    words = set(re.findall(r"[\w-]+", BROKEN_WORD.sub("", text)))
    breaks = BROKEN_WORD.findall(text)
    joined_count = sum(start + end in words for start, end in breaks)
    is_hyphenated = joined_count > len(breaks) / 2  # otherwise lines break only at real hyphens

    def join_word(match: re.Match[str]) -> str:
        joined, compound = "".join(match.groups()), "-".join(match.groups())
        is_one_word = joined.lower() in words or (is_hyphenated and compound.lower() not in words)
        return joined if is_one_word else compound

    for line in lines:
        line.text = BROKEN_WORD.sub(join_word, line.text).replace(BREAK_HYPHEN, "-")


def _clean_text(text: str) -> str:
    text = LIGATURE.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
    return SYMBOL_BULLET.sub("•", CONTROL_CHARACTER.sub("", text).strip())


def _is_artifact(text_page: pdfium.PdfTextPage, char_index: int) -> bool:
    """A tagged PDF marks its running headers, footers and watermarks as artifacts."""
    text_object = pdfium_c.FPDFText_GetTextObject(text_page, char_index)
    buffer, length = ctypes.create_string_buffer(NAME_BUFFER_BYTES), ctypes.c_ulong()
    wide_buffer = ctypes.cast(buffer, ctypes.POINTER(pdfium_c.FPDF_WCHAR))
    for mark_index in range(pdfium_c.FPDFPageObj_CountMarks(text_object)):
        mark = pdfium_c.FPDFPageObj_GetMark(text_object, mark_index)
        pdfium_c.FPDFPageObjMark_GetName(mark, wide_buffer, len(buffer), length)
        if buffer.raw[: length.value] == "Artifact\0".encode("utf-16-le"):
            return True
    return False


def _get_origin(text_page: pdfium.PdfTextPage, char_index: int) -> tuple[float, float]:
    x, y = ctypes.c_double(), ctypes.c_double()
    pdfium_c.FPDFText_GetCharOrigin(text_page, char_index, x, y)
    return x.value, y.value


def _get_font(text_page: pdfium.PdfTextPage, char_index: int) -> Font:
    name, matrix = ctypes.create_string_buffer(NAME_BUFFER_BYTES), pdfium_c.FS_MATRIX()
    pdfium_c.FPDFText_GetFontInfo(text_page, char_index, name, len(name), None)
    pdfium_c.FPDFText_GetMatrix(text_page, char_index, matrix)
    size = pdfium_c.FPDFText_GetFontSize(text_page, char_index) * abs(complex(matrix.c, matrix.d))
    return Font(round(size, 1), bool(BOLD_FONT.search(name.value.decode(errors="replace"))))


def _normalize_title(text: str) -> str:
    """Return only the letters of `text`: a bookmark often lacks its heading's number."""
    return re.sub(r"[\W\d_]+", "", unicodedata.normalize("NFKD", text)).casefold()


def _mark_bookmarks(pdf: pdfium.PdfDocument, pages: list[list[Line]]) -> None:
    """Set the level of the lines whose text is that of a bookmark to their page."""
    levels_by_page = defaultdict[int | None, dict[str, int]](dict)
    for bookmark in pdf.get_toc():
        if destination := bookmark.get_dest():
            key = _normalize_title(bookmark.get_title())
            level = min(bookmark.level + 1, MAX_HEADING_LEVEL)
            levels_by_page[destination.get_index()][key] = level
    for page_index, lines in enumerate(pages):
        levels = levels_by_page[page_index]
        keys = [_normalize_title(line.text) for line in lines]
        # Larger fonts come first, because a running header repeats the heading's words.
        for start in sorted(range(len(lines)), key=lambda index: lines[index].font, reverse=True):
            for end in range(start + 1, min(start + MAX_QUESTION_LINES, len(lines)) + 1):
                if keys[start] and (level := levels.pop("".join(keys[start:end]), 0)):
                    for line in lines[start:end]:
                        line.level, line.continues_heading = level, line is not lines[start]
                    break


def _group_paragraphs(lines: list[Line], body_font: Font) -> list[list[Line]]:
    spacings = Counter(
        round(previous.bottom - line.top)
        for previous, line in pairwise(lines)
        if previous.font == line.font == body_font and previous.bottom > line.top
    )
    usual_spacing = max(spacings, key=spacings.__getitem__, default=0) / (body_font.size or 1)
    max_spacing = MAX_LINE_SPACING * min(usual_spacing or MAX_USUAL_SPACING, MAX_USUAL_SPACING)
    paragraphs = [[lines[0]]]
    for previous, line in pairwise(lines):
        spacing = previous.bottom - line.top
        if line.page_number != previous.page_number or spacing < 0:  # a new page or column
            is_adjacent = line.text[:1].islower()
        else:
            is_adjacent = spacing <= max_spacing * line.font.size
        has_same_style = _is_prominent(previous.font, body_font) == _is_prominent(
            line.font, body_font
        ) and (previous.font == line.font or not _is_prominent(line.font, body_font))
        ends_title = _is_prominent(line.font, body_font) and has_question_mark(previous.text)
        is_body = not (line.level or previous.level)
        if line.continues_heading or (
            is_body and is_adjacent and has_same_style and not ends_title
        ):
            paragraphs[-1].append(line)
        else:
            paragraphs.append([line])
    return paragraphs


def _is_larger(font: Font, body_font: Font) -> bool:
    return font.size >= MIN_HEADING_SCALE * body_font.size


def _is_prominent(font: Font, body_font: Font) -> bool:
    return _is_larger(font, body_font) or font.is_bold > body_font.is_bold


def _build_document(source: Source, lines: list[Line], metadata_title: str) -> Document:
    character_counts: Counter[Font] = Counter()
    for line in lines:
        character_counts[line.font] += len(line.text)
    body_font = max(character_counts, key=lambda font: (not font.is_bold, character_counts[font]))
    paragraphs = _group_paragraphs(lines, body_font)
    fonts = (paragraph[0].font for paragraph in paragraphs)
    size_counts = Counter(font.size for font in fonts if _is_larger(font, body_font))
    # A size that is used once is that of a title or of a cover page.
    heading_sizes = sorted((size for size, count in size_counts.items() if count > 1), reverse=True)
    has_bookmarks = any(line.level for line in lines)
    blocks: list[Block] = []
    texts, body_texts, offset = [], [], 0
    page_starts: dict[int, int] = {}
    for paragraph in paragraphs:
        first = paragraph[0]
        text = "\n".join(line.text for line in paragraph)
        level = first.level
        is_title = _is_prominent(first.font, body_font) and len(text) <= MAX_QUESTION_CHARACTERS
        if is_title and not has_bookmarks and first.font.size in heading_sizes:
            level = min(heading_sizes.index(first.font.size) + 1, MAX_HEADING_LEVEL)
        if level or is_title:
            kind, style = (Kind.HEADING, f"h{level}") if level else (Kind.EMPHASIS, str(first.font))
            words = " ".join(text.split())
            blocks.append(
                Block(words, offset, offset + len(text), first.page_number, kind, style, level)
            )
        texts.append(text)
        body_texts.append("\n" * len(text) if level or is_title else text)
        page_starts.setdefault(first.page_number, offset)
        offset += len(text) + len("\n\n")
    blocks += _build_body_blocks("\n\n".join(body_texts), page_starts)
    blocks.sort(key=lambda block: block.start)
    for block in blocks:
        block.generated_anchor = f"page={block.position}"
    # A space replaces a newline, so the offsets stay valid.
    text = WRAPPED_LINE_END.sub(" ", "\n\n".join(texts))
    document = Document(text, blocks, source.name, "page", source.page_id, trims_headings=True)
    document.set_title(_select_title(lines, body_font, metadata_title, source.stem), source.stem)
    if blocks and blocks[0].text == document.title:
        document.article_text = text[blocks[0].end :].strip()
    return document


def _build_body_blocks(text: str, page_starts: dict[int, int]) -> Iterator[Block]:
    page_numbers, starts = list(page_starts), list(page_starts.values())
    for start, end, content, kind, style in split_segments(text):
        page_number = page_numbers[bisect_right(starts, start) - 1]
        if words := " ".join(content.split()):
            yield Block(words, start, end, page_number, kind, style)


def _select_title(lines: list[Line], body_font: Font, metadata_title: str, stem: str) -> str:
    """The metadata often names a template or a file, so it counts only if it is displayed."""
    first_page = [line for line in lines if line.page_number == lines[0].page_number]
    page_key = _normalize_title("".join(line.text for line in first_page))
    if (title_key := _normalize_title(metadata_title)) and title_key in page_key:
        return metadata_title
    largest_font = max(line.font for line in first_page)
    largest_lines = [line for line in lines if line.font == largest_font]
    is_unique = largest_lines[-1] in first_page and len(largest_lines) <= MAX_QUESTION_LINES
    if is_unique and _is_prominent(largest_font, body_font):
        title_lines = _group_paragraphs(largest_lines, body_font)[0]
        return " ".join(line.text for line in title_lines)
    return re.sub(r"[-_]+", " ", stem)
