"""A file or standard input as a decompressed, seekable stream."""

import gzip
import io
import logging
import re
import shutil
import sys
import tempfile
import zlib
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple, TextIO, cast

from esrerank.errors import InputError
from esrerank.plurals import format_count

from .suffixes import PAGE_SUFFIXES

LOGGER = logging.getLogger("esrerank")
STDIN = Path("-")
GZIP_SIGNATURE = b"\x1f\x8b"
BLOCK_BYTES = 1 << 16
MEGABYTE = 1_000_000
# Windows-1252 would also decode damaged UTF-8 and other alphabets, to the wrong characters.
NOT_WINDOWS_1252 = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80[\x80-\xbf]|[^\0-\x7f\x85\xa0]{5}")

Split = Literal["auto", "never", "headings"]  # how a document is divided into entries
WarningCallback = Callable[[str], None]
SkipCallback = Callable[[str, int], object]  # receives "drafts" or "files", and a count


class SkipReason(NamedTuple):
    """A kind of input that is skipped and counted."""

    singular: str
    plural: str
    is_draft: bool = False


DRAFT = SkipReason("draft or unpublished entry", "drafts or unpublished entries", is_draft=True)
INCLUDE_DIRECTIVE = SkipReason("include directive", "include directives")


@dataclass(frozen=True)
class ReadContext:
    """What all the files of one `read_rows` call share."""

    directory: Path | None = None  # the directory that the user named, if any
    split: Split = "auto"
    on_warning: WarningCallback = LOGGER.warning
    on_skip: SkipCallback | None = None
    skipped_counts: Counter[SkipReason] = field(default_factory=Counter)

    def report_skipped(self, name: str) -> None:
        """Emit one warning about the input `name` for each kind of item that was skipped."""
        for reason, count in self.skipped_counts.items():
            self.on_warning(
                f"{name}: skipped {format_count(count, reason.singular, reason.plural)}"
            )
            if reason.is_draft and self.on_skip:
                self.on_skip("drafts", count)


@dataclass(frozen=True)
class Source:
    """An open input file. Every method reads it from the start."""

    name: str  # for messages
    path: Path | None  # without ".gz"; None for standard input
    context: ReadContext
    _stream: BinaryIO

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower() if self.path else ""

    @property
    def stem(self) -> str:
        """The page's name, which for "faq/index.html" is the name of its subdirectory."""
        path = self.path or Path()
        is_index = path.stem.lower() in ("index", "_index", "readme")
        is_nested = self.in_directory and path.parent != self.context.directory
        return _escape_surrogates(path.parent.name if is_index and is_nested else path.stem)

    @property
    def in_directory(self) -> bool:
        return self.context.directory is not None

    @property
    def page_id(self) -> str:
        """The path relative to the directory, without the suffix of a Markdown or HTML page.

        Other formats keep their suffix there, since "faq.pdf" often lies beside "faq.docx".
        """
        if not self.path:
            return ""
        path = self.path.relative_to(self.context.directory or self.path.parent)
        if self.suffix in PAGE_SUFFIXES or not self.in_directory:
            path = path.with_suffix("")
        return _escape_surrogates(path.as_posix())

    @property
    def is_utf_16(self) -> bool:
        return self.get_stream().read(2) in (BOM_UTF16_LE, BOM_UTF16_BE)

    @cached_property
    def encoding(self) -> str:
        """Detected from the first non-ASCII block, since a large file is never loaded whole."""
        if self.is_utf_16:
            return "utf-16"
        stream = self.get_stream()
        blocks = iter(lambda: stream.read(BLOCK_BYTES) + stream.readline(), b"")
        if not (sample := next((block for block in blocks if not block.isascii()), None)):
            return "utf-8"
        from bs4 import UnicodeDammit

        detected = UnicodeDammit(sample, user_encodings=["utf-8", "cp1252"]).original_encoding
        if detected == "cp1252" and not NOT_WINDOWS_1252.search(sample):
            self.on_warning(f"{self.name}: not UTF-8, so it is read as Windows-1252")
            return "cp1252"
        return "utf-8-sig"

    def get_directory_names(self) -> tuple[str, ...]:
        """Return the names of the directory that the user named and of those down to this file."""
        directory = self.context.directory
        if not (directory and self.path):
            return ()
        return directory.absolute().name, *self.path.relative_to(directory).parts[:-1]

    def on_warning(self, message: str) -> None:
        """Report `message`, about a problem that does not stop the reading, to the user."""
        self.context.on_warning(message)

    def count_skipped(self, reason: SkipReason) -> None:
        """Count one item that is skipped for `reason`."""
        self.context.skipped_counts[reason] += 1

    def get_stream(self) -> BinaryIO:
        """Return the binary stream, positioned at the start."""
        self._stream.seek(0)
        return self._stream

    @contextmanager
    def open_text(self) -> Iterator[TextIO]:
        """Yield the decoded text stream, with universal newlines."""
        encoding = self.encoding  # detection moves the stream, so it comes before the rewind
        text = io.TextIOWrapper(self.get_stream(), encoding)
        try:
            yield text
        except UnicodeError as error:
            line_number = self._find_undecodable_line()
            raise InputError(
                f"{self.name}, line {line_number}: not UTF-8 text: save it as UTF-8"
            ) from error
        finally:
            if not text.closed:
                text.detach()  # otherwise the wrapper would close the stream

    def read_text(self) -> str:
        """Return the whole decoded text."""
        with self.open_text() as text:
            return text.read()

    def check_size(self, description: str, byte_count: int, max_bytes: int) -> None:
        """Raise `InputError` if `byte_count`, the size of `description`, exceeds `max_bytes`."""
        if byte_count > max_bytes:
            raise InputError(
                f"{self.name}: {description} must be at most {max_bytes // MEGABYTE:,} MB, "
                f"got {byte_count:,} bytes or more: divide it into smaller ones"
            )

    def _find_undecodable_line(self) -> int:
        # The decoder works a block ahead of the reader, so its error does not give the line.
        for line_number, line in enumerate(self.get_stream(), 1):
            if line.decode(errors="ignore").encode() != line:
                return line_number
        return 1


@contextmanager
def open_source(path: Path, context: ReadContext | None = None) -> Iterator[Source]:
    """Open the file at `path`, or standard input for "-", with the options in `context`.

    I/O and gzip errors, including those raised in the `with` block, become `InputError`.
    """
    name = "standard input" if path == STDIN else str(path)
    name = name if name.isprintable() else repr(name)
    try:
        with ExitStack() as stack:
            stream = sys.stdin.buffer if path == STDIN else stack.enter_context(path.open("rb"))
            if path == STDIN or not stream.seekable():
                pipe, stream = stream, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, stream)
                stream.seek(0)
            if stream.read(len(GZIP_SIGNATURE)) == GZIP_SIGNATURE:
                stream.seek(0)
                stream = cast(BinaryIO, stack.enter_context(gzip.open(stream)))
            plain_path = path.with_suffix("") if path.suffix.lower() == ".gz" else path
            yield Source(
                name, None if path == STDIN else plain_path, context or ReadContext(), stream
            )
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(f"{name}: damaged gzip: {error}") from error
    except OSError as error:
        raise InputError(f"{name}: {error.strerror or error}") from error


def find_file(directory: Path, name: str) -> Path | None:
    """Return the file `name` in `directory`, gzipped or not and in any letter case, or None."""
    names = (name.lower(), f"{name.lower()}.gz")
    return min((path for path in directory.iterdir() if path.name.lower() in names), default=None)


def _escape_surrogates(name: str) -> str:
    """A file name need not be valid Unicode, but an id must be."""
    return name.encode(errors="backslashreplace").decode()
