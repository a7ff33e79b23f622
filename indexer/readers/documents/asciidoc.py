"""AsciiDoc files. Their block structure is rewritten as Markdown; inline markup stays."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..drafts import is_draft
from ..question_patterns import has_question_mark
from ..row import Columns, Row
from ..source import DRAFT, INCLUDE_DIRECTIVE, Source
from .entries import build_rows
from .markdown_blocks import parse_markdown

# Lines that identify AsciiDoc in a file with another suffix.
SIGNATURE = re.compile(r"^(?:\[\[[\w-]+\]\]|\[source.*\]|={1,6} \w.*[^=\s])$", re.MULTILINE)
HEADING = re.compile(r"(={1,6}) +(\S.*?)(?: +=+)?")
UNDERLINE_LEVELS = {"=": 1, "-": 2, "~": 3, "^": 4, "+": 5}
MAX_UNDERLINE_DIFFERENCE = 2  # characters, from the length of its title
VERBATIM_DELIMITER = re.compile(r"-{4,}|\.{4,}|\+{4,}|```\w*")
COMMENT_DELIMITER = re.compile(r"/{4,}")
# Example, sidebar, quote and open blocks, tables, list continuations, rules and page breaks.
OTHER_DELIMITER = re.compile(r"={4,}|\*{4,}|_{4,}|--|[|,:!]={3,}|\+|'{3,}|<{3,}")
ATTRIBUTE_ENTRY = re.compile(r":(!?)(\w[\w-]*)(!?):(?:\s+(.*))?")
BLOCK_ATTRIBUTES = re.compile(
    r"\[(?:\[(?P<id>[\w:.-]+).*\]|#(?P<short_id>[\w:-]+).*|[\w.%\"][^]]*)\]"
)
CONDITIONAL = re.compile(r"(ifn?def|ifeval|endif)::([^\[]*)\[(.*)\]")
BLOCK_MACRO = re.compile(r"(include|image|toc|video)::\S*\[.*\]")
LINK_MACRO = re.compile(r"(?:link:|xref:|(?=https?://))([^\s\[\]]{1,500})\[([^\[\]]+)\]")
QUESTION_TERM = re.compile(r"(\w.*[.?])::(?:\s+(.*))?")


class Conversion(NamedTuple):
    markdown: str
    line_numbers: list[int]  # the source line of each Markdown line
    attributes: dict[str, str]


def read(source: Source, columns: Columns) -> Iterator[Row]:
    """Yield the rows of the document in `source`. `columns` is not used."""
    markdown, line_numbers, attributes = convert_to_markdown(source, source.read_text())
    if is_draft({name: value or "true" for name, value in attributes.items()}):
        source.count_skipped(DRAFT)
        return
    document = parse_markdown(source, markdown, line_numbers)
    document.set_title("", source.stem)
    prefix, separator = attributes.get("idprefix", "_"), attributes.get("idseparator", "_")

    def build_anchor(title: str) -> str:
        words = re.sub(r"[^\w .-]", "", title.lower())
        return prefix + separator.join(re.findall(r"[^ .-]+", words))

    document.generate_anchors(build_anchor, separator, 2)
    yield from build_rows(source, document)


def convert_to_markdown(source: Source, text: str) -> Conversion:
    """Rewrite `text`, the AsciiDoc in `source`, without comments and excluded conditionals."""
    converter = _Converter(source, text)
    numbered_lines = list(converter.iter_lines()) or [(1, "")]
    markdown = "\n".join(line for _, line in numbered_lines)
    return Conversion(markdown, [number for number, _ in numbered_lines], converter.attributes)


class _Converter:
    def __init__(self, source: Source, text: str) -> None:
        self.source = source
        self.lines = [line.rstrip() for line in text.split("\n")]
        self.last_indices = {line: index for index, line in enumerate(self.lines)}
        self.attributes: dict[str, str] = {}
        self.conditions: list[bool] = []
        self.index = 0  # of the next line to read
        self.anchor = ""  # for the next heading

    def iter_lines(self) -> Iterator[tuple[int, str]]:
        """Yield each Markdown line with its source line number."""
        starts_block = True
        while self.index < len(self.lines):
            line = self._evaluate_conditional(self.lines[self.index])
            self.index += 1
            line_number = self.index
            if line is None or self._skip_metadata(line):
                continue
            if heading := self._read_heading(line, starts_block):
                yield line_number, heading
            elif (
                VERBATIM_DELIMITER.fullmatch(line) and (code := self._read_block(line)) is not None
            ):
                backtick_runs = re.findall("`+", "\n".join(code))
                fence = "`" * max([3, *(len(run) + 1 for run in backtick_runs)])
                yield from enumerate([fence, *code, fence], line_number)
            else:
                yield line_number, self._convert_text(line)
            starts_block = not line or bool(heading)
            self.anchor = self.anchor if not line else ""

    def _evaluate_conditional(self, line: str) -> str | None:
        """Return `line`, or None if it is a conditional directive or is excluded by one."""
        if not (match := CONDITIONAL.fullmatch(line)):
            return line if all(self.conditions) else None
        directive, names, content = match.groups()
        if directive == "endif":
            del self.conditions[-1:]
            return None
        defined = [name in self.attributes for name in re.split("[,+]", names)]
        is_defined = all(defined) if "+" in names else any(defined)
        is_true = directive == "ifeval" or is_defined == (directive == "ifdef")
        if content and directive != "ifeval":
            return content if is_true and all(self.conditions) else None
        self.conditions.append(is_true)
        return None

    def _skip_metadata(self, line: str) -> bool:
        """Consume `line` if it starts a comment or sets attributes, and return whether it did."""
        if COMMENT_DELIMITER.fullmatch(line):
            if self._read_block(line) is None:
                self.index = len(self.lines)
        elif line == "[comment]":
            is_open_block = self.lines[self.index : self.index + 1] == ["--"]
            self.index += is_open_block
            if self._read_block("--" if is_open_block else "") is None:
                self.index = len(self.lines)
        elif entry := ATTRIBUTE_ENTRY.fullmatch(line):
            if entry[1] or entry[3]:
                self.attributes.pop(entry[2], None)
            else:
                self.attributes[entry[2]] = entry[4] or ""
        elif block_attributes := BLOCK_ATTRIBUTES.fullmatch(line):
            self.anchor = block_attributes["id"] or block_attributes["short_id"] or self.anchor
        elif macro := BLOCK_MACRO.fullmatch(line):
            if macro[1] == "include":
                self.source.count_skipped(INCLUDE_DIRECTIVE)
        else:
            return line.startswith("//") and not line.startswith("///")
        return True

    def _read_block(self, delimiter: str) -> list[str] | None:
        """Consume and return the lines up to the closing `delimiter`; None if there is none."""
        delimiter = "```" if delimiter.startswith("```") else delimiter
        if self.last_indices.get(delimiter, -1) < self.index:
            return None
        start, end = self.index, self.lines.index(delimiter, self.index)
        self.index = end + 1
        return self.lines[start:end]

    def _read_heading(self, line: str, starts_block: bool) -> str:
        """Return `line` as a Markdown heading, consuming its underline, or return ""."""
        underline = self.lines[self.index] if self.index < len(self.lines) else ""
        has_underline = (
            starts_block
            and re.fullmatch(r"([=~^+-])\1+", underline)
            and re.match(r"(?!\.).*\w", line)
            and (
                abs(len(underline) - len(line)) <= MAX_UNDERLINE_DIFFERENCE
                or (has_question_mark(line) and len(underline) > len("----"))
            )
        )
        if match := HEADING.fullmatch(line):
            level, title = len(match[1]), match[2]
        elif has_underline and not line.endswith(":"):
            level, title = UNDERLINE_LEVELS[underline[0]], line
            self.index += 1
        else:
            return ""
        suffix = f" {{#{self.anchor}}}" if self.anchor else ""
        return f"{'#' * level} {self._convert_inline(title)}{suffix}"

    def _convert_text(self, line: str) -> str:
        if OTHER_DELIMITER.fullmatch(line) or VERBATIM_DELIMITER.fullmatch(line):
            return ""
        line = self._convert_inline(line)
        if term := QUESTION_TERM.fullmatch(line):
            return f"**{term[1]}** {term[2] or ''}".rstrip()
        return line

    def _convert_inline(self, text: str) -> str:
        text = re.sub(r"\{([\w-]+)\}", lambda name: self.attributes.get(name[1], name[0]), text)
        return LINK_MACRO.sub(r"[\2](\1)", text)
