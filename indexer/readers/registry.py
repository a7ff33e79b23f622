"""Select the reader for each file, by its signature, its suffix or its first lines."""

import re
import zipfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from esrerank.errors import InputError

from .directories import get_optional_format, list_input_files
from .question_patterns import QUESTION_LABEL, has_question_mark
from .row import Columns, Row
from .source import (
    DRAFT,
    LOGGER,
    STDIN,
    ReadContext,
    SkipCallback,
    Source,
    Split,
    WarningCallback,
    open_source,
)
from .suffixes import (
    HTML_SUFFIXES,
    JSON_SUFFIXES,
    MARKDOWN_SUFFIXES,
    OPTIONAL_FORMATS,
    TABLE_SUFFIXES,
    UNSUPPORTED_MESSAGES,
    WORKBOOK_SUFFIXES,
    YAML_SUFFIXES,
)
from .tabular import delimited

# Each reader is a module with a function `read(source, columns)`. It is imported only when a file
# needs it, so that reading a CSV file does not load the libraries of the other formats.
SUFFIXES_BY_READER = {
    "tabular.delimited": TABLE_SUFFIXES,
    "tabular.workbook": WORKBOOK_SUFFIXES,
    "structured.json_file": JSON_SUFFIXES,
    "structured.yaml_file": YAML_SUFFIXES,
    "structured.xml_file": {".xml", ".wxr"},
    "structured.mail": {".mbox", *OPTIONAL_FORMATS["eml"]},
    "documents.html": HTML_SUFFIXES,
    "documents.markdown": MARKDOWN_SUFFIXES,
    "documents.asciidoc": OPTIONAL_FORMATS["adoc"],
    "documents.mediawiki": OPTIONAL_FORMATS["mediawiki"],
    "documents.rst": OPTIONAL_FORMATS["rst"],
    "documents.word": OPTIONAL_FORMATS["docx"],
    "documents.pdf": OPTIONAL_FORMATS["pdf"],
}
READER_BY_SUFFIX = {
    suffix: reader for reader, suffixes in SUFFIXES_BY_READER.items() for suffix in suffixes
}
TEXT_READER = "documents.markdown"
# The readers whose input declares its own encoding, or is binary.
BINARY_READERS = {
    "tabular.workbook",
    "structured.xml_file",
    "structured.mail",
    "documents.html",
    "documents.word",
    "documents.pdf",
}
# For a file whose suffix is unknown, the first pattern that matches its start selects the reader.
START_PATTERNS = {
    "structured.json_file": r'\s*(\{\s*["}]|\[\s*([]{"]|\[(?![A-Za-z])))',
    "structured.xml_file": (
        r"\s*(<[?!][^>]*>\s*)*<(posts|rss|mediawiki)\b|\s*<\?xml(?![\s\S]*<(?i:html)\b)"
    ),
    "documents.html": r"\s*<(?!details)",
    "structured.mail": (
        r"\s*From \S+ .*\d\d:\d\d"
        r"|([!-9;-~]+:.*\n([ \t].*\n)*)*?(?i:Message-ID|MIME-Version|Received|Return-Path):"
    ),
    "structured.yaml_file": (
        r"(\s*(#.*|---|[a-z_]+:.*)\n)*+\s*- +(question|q|intent|title|category|id): "
    ),
}
ZIP_SIGNATURE = b"PK\x03\x04"
OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"  # Office 97-2003, Outlook, and encrypted Office files
SUFFIX_BY_SIGNATURE = {
    b"%PDF": ".pdf",
    b"{\\rtf": ".rtf",
    b"7z\xbc\xaf": ".7z",
    b"\xfd7zXZ": ".xz",
    b"!BDN": ".pst",
    b"SQLite format 3": ".sqlite",
    b"\x89PNG": ".png",
    b"\xff\xd8\xff": ".jpg",
}
SUFFIX_BY_ZIP_MEMBER = {
    "word/": ".docx",
    "xl/": ".xlsx",
    "ppt/": ".pptx",
    "META-INF/container.xml": ".epub",
    "content.xml": ".ods",
}
TEXT_HEADING = re.compile(r"(?m)^([#=]{1,6} |(===+|---+)\s*$)")
SAMPLE_BYTES = 8192
# Shares of the lines that are questions: in a bare list of questions, and in an FAQ with answers.
MIN_QUESTION_LIST_RATIO = 0.8
MIN_FAQ_RATIO, MAX_FAQ_RATIO = 0.1, 0.6


def read_rows(
    path: str | Path,
    columns: Columns = Columns(),  # noqa: B008
    *,
    split: Split = "auto",
    include_formats: Collection[str] = (),
    on_warning: WarningCallback = LOGGER.warning,
    on_skip: SkipCallback | None = None,
) -> Iterator[Row]:
    """Yield the rows of the file or directory at `path`, or of standard input for "-".

    `columns` names the columns of a table, or the keys of records. `split` is "auto" for an entry
    per question of an FAQ, "never" for an entry per document, or "headings" to also get an entry
    per section of an article. `include_formats` lists the formats to read in a directory beside
    its Markdown and HTML pages. `on_warning` receives a message whenever input is skipped or
    guessed, and `on_skip` receives "drafts" or "files" with the number skipped. The only
    exception raised is `InputError`.
    """
    path = Path(path)
    try:
        directory = path if path != STDIN and path.is_dir() else None
        files = (
            list_input_files(path, on_warning, include_formats, on_skip) if directory else [path]
        )
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from error
    context = ReadContext(directory, split, on_warning, on_skip)
    mail_files = []
    for file in files:
        if directory and "_drafts" in file.relative_to(directory).parts:
            context.skipped_counts[DRAFT] += 1
        elif get_optional_format(file) == "eml":
            mail_files.append(file)  # a thread spans files, so they are read together
        else:
            with open_source(file, context) as source:
                if reader := _select_reader(source, columns):
                    yield from import_module(f".{reader}", __package__).read(source, columns)
    if mail_files:
        from .structured import mail

        yield from mail.read_files(mail_files, context)
    context.report_skipped("standard input" if path == STDIN else str(path))


def read_paraphrases(paths: Iterable[Path], columns: Columns) -> Iterator[Row]:
    """Yield the known duplicates or test questions in `paths`, each with the id of its entry.

    `columns` may be meant for the FAQ's files, so its names apply only to files that have them.
    """
    row, has_reference = None, False
    for path in paths:
        for row in read_rows(path, replace(columns, answer="", optional=True)):
            has_reference = has_reference or bool(row.id or row.duplicate_of)
            yield row
    if row and not has_reference:
        hint = f" (the other columns: {', '.join(map(repr, row.extra))})" if row.extra else ""
        raise InputError(
            f"{path}: no question has an id or a duplicate_of, to say which entry it is{hint}"
        )


def _select_reader(source: Source, columns: Columns) -> str | None:
    """Return the reader's module name, or None for an empty file."""
    sample = source.get_stream().read(SAMPLE_BYTES)
    suffix = _detect_binary_suffix(source, sample) or source.suffix
    if suffix in UNSUPPORTED_MESSAGES:
        raise InputError(f"{source.name}: {UNSUPPORTED_MESSAGES[suffix]}")
    text = sample.decode("utf-16" if source.is_utf_16 else "utf-8-sig", "replace")
    if not text:
        return None
    reader = READER_BY_SUFFIX.get(suffix)
    if "\0" in text and reader not in BINARY_READERS:
        raise InputError(f"{source.name}: not UTF-8 text, as it has NUL bytes: save it as UTF-8")
    matching_readers = (name for name, pattern in START_PATTERNS.items() if re.match(pattern, text))
    if reader := reader or next(matching_readers, None):
        return reader
    return "tabular.delimited" if _is_table(source, text, columns) else TEXT_READER


def _detect_binary_suffix(source: Source, sample: bytes) -> str | None:
    """Return the suffix that the file's signature implies, or None if it implies none."""
    for signature, suffix in SUFFIX_BY_SIGNATURE.items():
        if sample.startswith(signature):
            return suffix
    if source.suffix in UNSUPPORTED_MESSAGES.keys() | WORKBOOK_SUFFIXES:
        return None
    if sample.startswith(OLE_SIGNATURE):
        return None if source.suffix in OPTIONAL_FORMATS["docx"] else ".xls"
    if not sample.startswith(ZIP_SIGNATURE):
        return None
    if b"mimetypeapplication/vnd.oasis.opendocument.text" in sample:
        return ".odt"
    with suppress(zipfile.BadZipFile, NotImplementedError, ValueError):
        with zipfile.ZipFile(source.get_stream()) as archive:
            members = archive.namelist()
        for prefix, suffix in SUFFIX_BY_ZIP_MEMBER.items():
            if any(member.startswith(prefix) for member in members):
                return suffix
    return None if source.suffix in OPTIONAL_FORMATS["docx"] else ".zip"


def _is_table(source: Source, sample: str, columns: Columns) -> bool:
    """Tell a delimited table from a text document, for a file whose suffix does not."""
    role_count = delimited.count_header_roles(source, columns)
    if role_count > 1:
        return True
    lines = [line.strip() for line in sample.splitlines() if line.strip()]
    is_grid = delimited.is_grid(source)
    has_labels = any(map(QUESTION_LABEL.match, lines[1:]))
    if TEXT_HEADING.search(sample) or (has_labels and not is_grid):
        return False
    if columns.question or columns.optional or is_grid or not lines:
        return True
    question_ratio = sum(map(has_question_mark, lines)) / len(lines)
    if len(lines) > 1 and question_ratio > MIN_QUESTION_LIST_RATIO:
        return True
    # The only header cell, "Questions", may also be the title of a document.
    return role_count == 1 and not MIN_FAQ_RATIO < question_ratio < MAX_FAQ_RATIO
