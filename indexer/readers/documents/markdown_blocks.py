"""Parse Markdown into a `Document`. Plain text is Markdown in which indentation is not code."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from html import unescape
from itertools import accumulate, pairwise
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

from esrerank.errors import InputError
from esrerank.model.markup import CODE, strip_html

from ..hidden_html import HIDDEN_HINT, Range, find_hidden_ranges
from ..question_patterns import ANSWER_LABEL, has_question_mark
from ..row import Columns
from ..source import Source
from ..structured.nested import find_role_keys
from ..suffixes import MARKDOWN_SUFFIXES
from .front_matter import TEMPLATE_COMMENT
from .model import Block, Container, Document, Kind
from .paragraphs import split_segments
from .trimming import FILLER

MAX_DEPTH = 100
MAX_INLINE_CHARACTERS = 1000  # longer text is not a question, and is slow to parse
INLINE_PARSER = MarkdownIt("commonmark", {"maxNesting": MAX_DEPTH})
BLOCK_PARSER = MarkdownIt("commonmark", {"maxNesting": MAX_DEPTH}).disable("inline")

COMMENT_HINT = re.compile(r"\{[ {-]*/\*|\{#|\{::|comment|%%|\]:\s*(?:#|<>)")
MARKDOWN_COMMENT = re.compile(
    rf"(?P<code>{CODE}|\{{%-? ?raw ?-?%\}}.{{,5000}}?endraw)|{TEMPLATE_COMMENT}"
    r"""|^[ ]{,3}\[[^\]\n]*\]:[ \t]*(?:\#|<>)(?:[ \t]+[("'][^\n]*)?$"""  # an unused link definition
    r"|(?P<obsidian>(?<!\S)%%[^\n%]+%%(?!\w)|^%%(?:(?!%%).)*%%$)",
    re.DOTALL | re.MULTILINE,
)
# Below these lines, indented text is the content of a panel, a tab or an element, and not code.
CONTAINER_START = ("???", "!!!", "===", "<")
# CommonMark has no heading where the space is a no-break one, or missing as GitHub once allowed.
LOOSE_HEADING = re.compile(r"^(#{1,6})(?:\xa0|(?<=##)(?=[A-Z\d]))", re.MULTILINE)
TILDE_UNDERLINE = re.compile(r"^[~^]{4,}$", re.MULTILINE)
HEADING_ID = re.compile(r"\{#([^{}]*)\}$")
HTML_ID = re.compile(r"""<\w+\s[^<>]*?\b(?:id|name)=["']?([^\s"'<>]+)""")
EMPTY_ANCHOR = re.compile(r"<a [^<>]*>\s*(?:</a>)?\s*")
INLINE_MARKUP = re.compile(r"[*_`\[\\<&\n]")
# The title of a collapsible panel, in HTML or in a site generator's extension, or the first cell
# of a row that has two.
PANEL_TITLE = re.compile(
    r"""^[ \t>]*(?:[-*+][ ]|\d+\.[ ])?(?:<(?:details|div|dl|li)\b[^<>]*>[ \t]*)*(?:
        <(?P<tag>summary|dt|h[1-6])\b[^<>]*>(?P<html>(?s:.{,1000}?))</(?P=tag)>
        | (?:\?\?\?\+?[ ]\w+ | !!![ ](?:question|faq)
            | \{\{[<%][ ]?(?:details|expand|collaps|accordion|faq|question)[\w-]*
            | <(?:Accordion|Collaps|Details|Expand|FAQ|Faq|Question)\w* )
            \s(?:[^<>]{,200}?\b(?:title|summary|question|header|label)=)?"(?P<quoted>.+?)"(?!\w)[^>}\n]*[>}]*
        | (?::::+[ ]?(?:details|\{dropdown\}) | \{%[ ]details
            | (?::::+[ ]?\w+ | \[!\w+\][+-]?)(?=[ ].*\?$) )[ ](?P<unquoted>.+?)(?:[ ]%\})?$
        | \|(?:[ \d.]+\|)?(?P<cell>[^|\n]+)\|(?=[^|\n]+\|?[ ]*$)
    )""",
    re.MULTILINE | re.VERBOSE,
)
TABLE = re.compile(r"^(\|.*)\n\|[-:| ]+$((?:\n\|.*)+)", re.MULTILINE)
CELL = re.compile(r"\|((?:\\.|[^|\n])+)")


def parse_markdown(
    source: Source, text: str, line_numbers: Sequence[int] | None = None
) -> Document:
    """Return the Markdown `text` of `source` as a document with no title, and with no comments.

    For converted text, `line_numbers` gives the line of `source` that each line came from.
    """
    line_numbers = line_numbers or range(1, text.count("\n") + 2)
    if HIDDEN_HINT.search(text) or COMMENT_HINT.search(text):
        text, line_numbers = _remove_ranges(text, line_numbers, _find_comments(source, text))
    blocks = _Scanner(source, text, line_numbers).scan_blocks()
    return Document(text, blocks, source.name, id=source.page_id, is_text_markup=True)


def _parse_blocks(source: Source, text: str, references: dict[str, Any]) -> list[Token]:
    text = LOOSE_HEADING.sub(r"\1 ", text)
    if source.suffix not in MARKDOWN_SUFFIXES:  # there, tildes underline a title, and open no code
        text = TILDE_UNDERLINE.sub("---", text)
    return BLOCK_PARSER.parse(text.rstrip() + "\n", references)


def _find_comments(source: Source, text: str) -> list[Range]:
    """Return the ranges of the comments and hidden elements that are outside code."""
    lines = text.split("\n")
    tokens = _parse_blocks(source, text, {})
    for token in tokens:
        if token.type == "fence" or (token.type == "code_block" and source.suffix != ".mdx"):
            start, end = token.map or (0, 0)
            if token.type == "fence" or not _is_in_container(lines, start):
                lines[start:end] = (re.sub(r"\S", "x", line) for line in lines[start:end])
    masked_text = "\n".join(lines)
    ranges = list(find_hidden_ranges(masked_text))
    for match in MARKDOWN_COMMENT.finditer(masked_text):
        if not match["code"] and (source.suffix in MARKDOWN_SUFFIXES or not match["obsidian"]):
            ranges.append(match.span())
    last_html = tokens[-1].content.strip() if tokens and tokens[-1].type == "html_block" else ""
    if last_html.startswith("<!--") and "-->" not in last_html:
        source.on_warning(f"{source.name}: a comment is not closed, so the rest is skipped")
        ranges.append((text.rfind(last_html.partition("\n")[0]), len(text)))
    return ranges


def _is_in_container(lines: list[str], line_index: int) -> bool:
    previous_lines = (lines[index] for index in reversed(range(line_index)))
    parent_line = next((line for line in previous_lines if line[:4].strip()), "")
    is_closed = re.match(r"\s*(?:</|<!--)", parent_line)
    return parent_line.lstrip().startswith(CONTAINER_START) and not is_closed


def _remove_ranges(
    text: str, line_numbers: Sequence[int], ranges: list[Range]
) -> tuple[str, list[int]]:
    """Return `text` without `ranges`, and the source line number of each remaining line."""
    parts: list[str] = []
    kept_numbers = [line_numbers[0]]
    position = line_index = 0
    for start, end in [*sorted(ranges), (len(text), len(text))]:
        start, end = max(start, position), max(end, position)
        # Remove a comment's own line too. An empty line in its place would end a list or table.
        if text[start - 1 : start] in ("", "\n") and text[end : end + 1] == "\n":
            is_own_paragraph = text[start - 2 : start] == text[end : end + 2] == "\n\n"
            end += 2 if is_own_paragraph else 1
        parts.append(text[position:start])
        newline_count = parts[-1].count("\n")
        kept_numbers += line_numbers[line_index + 1 : line_index + 1 + newline_count]
        line_index += newline_count + text.count("\n", start, end)
        if parts[-1][-1:] in ("", "\n"):
            kept_numbers[-1] = line_numbers[line_index]
        position = end
    return "".join(parts), kept_numbers


class _Scanner:
    def __init__(self, source: Source, text: str, line_numbers: Sequence[int]) -> None:
        self.source, self.text, self.line_numbers = source, text, line_numbers
        self.is_plain_text = source.suffix not in MARKDOWN_SUFFIXES
        self.lines = text.split("\n")
        self.line_starts = [0, *accumulate(len(line) + 1 for line in self.lines)]
        self.references: dict[str, Any] = {}

    def scan_blocks(self) -> list[Block]:
        """Each step overwrites what it has read with whitespace, so that offsets stay valid."""
        tokens = _parse_blocks(self.source, self.text, self.references)
        self._check_tokens(tokens)
        headings = list(self._iter_headings(tokens))
        blocks = [self._build_heading(token, markdown) for token, markdown in headings]
        for token in [*filter(self._is_code, tokens), *(token for token, _ in headings)]:
            start, end = token.map or (0, 0)
            self.lines[start:end] = (" " * len(line) for line in self.lines[start:end])
        text = TABLE.sub(lambda table: self._extract_table(table, blocks), "\n".join(self.lines))
        blocks += self._iter_panel_titles(text)
        text = PANEL_TITLE.sub(lambda title: "\n" * len(title[0]), text)
        for segment in split_segments(text):
            if not FILLER.fullmatch(segment.markdown):
                blocks.append(self._build_block(*segment))
        blocks.sort(key=lambda block: block.start)
        return [block for block in blocks if block.text or block.level]

    def _check_tokens(self, tokens: list[Token]) -> None:
        for token in tokens:
            if token.level >= MAX_DEPTH - 1 and token.map:  # the parser skips all that follows
                self._report_problem(token.map[0], "lists or quotes nest too deeply")
                break
        # A fence that is never closed extends to the end of the file, over every later question.
        if tokens and (fence := tokens[-1]).type == "fence" and fence.map:
            start, end = fence.map
            if fence.content.count("\n") == end - start - 1:
                self._report_problem(start, "the code fence is not closed")

    def _report_problem(self, line_index: int, problem: str) -> None:
        """One such page does not stop a directory or an export: its text is kept, but not split."""
        message = f"{self.source.name}, line {self.line_numbers[line_index]}: {problem}"
        is_single_page = not self.source.in_directory and self.source.suffix != ".xml"
        if is_single_page and self.source.context.split != "never":
            raise InputError(message)
        self.source.on_warning(f"{message}, so no questions are found after it")

    def _is_code(self, token: Token) -> bool:
        if token.type == "code_block":  # indented, as nested HTML often is too
            return not (self.is_plain_text or PANEL_TITLE.search(token.content))
        return token.type == "fence"

    def _iter_headings(self, tokens: list[Token]) -> Iterator[tuple[Token, str]]:
        headings = [
            (token, inline.content)
            for token, inline in pairwise(tokens)
            if token.type == "heading_open"
        ]
        has_underlined_questions = any(
            token.markup == "-" and "\n" not in text and has_question_mark(text)
            for token, text in headings
        )
        for token, text in headings:
            line_index = token.map[0] if token.map else 0
            if token.markup.startswith("#"):
                # In a text file, "# make install" within a paragraph is a command.
                is_in_paragraph = line_index and self.lines[line_index - 1].strip()
                is_heading = not (self.is_plain_text and is_in_paragraph and text[:1].islower())
            elif token.markup == "=" and "\n" not in text and "A:" not in text:
                is_heading = True
            else:  # a rule directly below an answer would make a heading of its last paragraph
                is_sentence = text.endswith((".", "!")) and not has_underlined_questions
                is_prose = "\n" in text or is_sentence
                is_answer = ANSWER_LABEL.match(text.lstrip("*_"))
                is_heading = (has_question_mark(text) or not is_prose) and not is_answer
            if is_heading:
                yield token, text

    def _build_heading(self, token: Token, markdown: str) -> Block:
        start, end = token.map or (0, 0)
        text = self._render_inline(markdown, ("text", "code_inline"))
        anchor_lines = filter(EMPTY_ANCHOR.fullmatch, self.lines[max(start - 2, 0) : start])
        heading_id = HEADING_ID.search(text)
        level = int(token.tag[1]) + self.lines[end - 1].startswith(("~~~~", "^^^^"))
        is_nested = token.level > 0  # within a list or a quote, it is not part of the outline
        return Block(
            HEADING_ID.sub("", text).strip(),
            self.line_starts[start],
            self.line_starts[end] - 1,
            self.line_numbers[start],
            Kind.EMPHASIS if is_nested else Kind.HEADING,
            f"{token.tag} {token.level}",
            0 if is_nested else level,
            heading_id[1].strip()
            if heading_id
            else _find_html_id(markdown + "".join(anchor_lines)),
        )

    def _extract_table(self, table: re.Match[str], blocks: list[Block]) -> str:
        """Add to `blocks` the questions of a table whose header names them, and blank it."""
        names = [name.strip() for name in CELL.findall(table[1])]
        question_name, answer_name = find_role_keys(tuple(names), Columns())
        if not (question_name and answer_name):
            return table[0]
        question_index = names.index(question_name)
        if question_index >= names.index(answer_name):
            return table[0]
        for row in re.compile(".+").finditer(table.string, *table.span(2)):
            cells = list(CELL.finditer(table.string, *row.span()))
            if len(cells) > question_index + 1:
                for cell in cells[:question_index]:  # the question's number or its section
                    blocks.append(self._build_block(*cell.span(), cell[1], Kind.PLAIN, "before"))
                question_cell, answer_cell = cells[question_index : question_index + 2]
                start, end = question_cell.start(), answer_cell.start(1)
                blocks.append(self._build_block(start, end, question_cell[1], Kind.TERM, "row"))
                blocks[-1].container = Container(start, cells[-1].end())
        return "\n" * len(table[0])

    def _iter_panel_titles(self, text: str) -> Iterator[Block]:
        containers = _find_details_elements(text)
        for match in PANEL_TITLE.finditer(text):
            title = match["html"] or match["quoted"] or match["unquoted"] or match["cell"] or ""
            style = match["tag"] or ("cell" if match["cell"] else "panel")
            kind = Kind.TERM if style in ("summary", "dt", "panel") else Kind.EMPHASIS
            block = self._build_block(*match.span(), " ".join(title.split()), kind, style)
            if style == "summary":
                details_start = text.rfind("<details", max(match.start() - 200, 0), match.end())
                block.container = containers.get(details_start)
            if re.search(r"\w", block.text):
                yield block

    def _build_block(self, start: int, end: int, markdown: str, kind: Kind, style: str) -> Block:
        text = " ".join(strip_html(markdown).split())
        if len(text) < MAX_INLINE_CHARACTERS:
            text = self._render_inline(text, ("text", "code_inline", "html_inline")).strip()
        line_number = self.line_numbers[bisect_right(self.line_starts, start) - 1]
        anchor = _find_html_id(self.text[start:end])
        return Block(text, start, end, line_number, kind, style, anchor=anchor)

    def _render_inline(self, markdown: str, token_types: tuple[str, ...]) -> str:
        if not INLINE_MARKUP.search(markdown):
            return markdown
        tokens = INLINE_PARSER.parseInline(markdown, self.references)[0].children or []
        return "".join(
            " " if token.type == "softbreak" else token.content
            for token in tokens
            if token.type in (*token_types, "softbreak")
        )


def _find_html_id(markup: str) -> str:
    return unescape(match[1]) if (match := HTML_ID.search(markup)) else ""


def _find_details_elements(text: str) -> dict[int, Container]:
    """Return each <details> element that is closed, by its start offset."""
    containers, start_tags = {}, []
    for tag in re.finditer(r"<(/?)details\b[^<>]*>", text):
        if not tag[1]:
            start_tags.append(tag)
        elif start_tags:
            start_tag = start_tags.pop()
            start, anchor = start_tag.start(), _find_html_id(start_tag[0])
            containers[start] = Container(start, tag.start(), anchor=anchor)
    return containers
