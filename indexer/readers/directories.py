"""Select the files of a directory to read."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from esrerank.errors import InputError
from esrerank.plurals import format_count

from .question_patterns import FAQ_NAME
from .source import SkipCallback, WarningCallback, find_file
from .suffixes import (
    HTML_SUFFIXES,
    MARKDOWN_SUFFIXES,
    OPTIONAL_FORMATS,
    PAGE_SUFFIXES,
    TABLE_SUFFIXES,
    UNSUPPORTED_MESSAGES,
    WORKBOOK_SUFFIXES,
    YAML_SUFFIXES,
    get_suffix,
)

# Confluence's attached files, site generators' page fragments, and third-party packages.
SKIPPED_DIRECTORIES = set(
    "attachments node_modules _includes _layouts _partials _snippets _static _templates".split()
)
NAVIGATION_FILES = {"SUMMARY.md", "_sidebar.md", "_navbar.md", "_Sidebar.md", "_Footer.md"}
# Hidden files, Word's lock files, and Docusaurus's partials.
SKIPPED_FILE = re.compile(r"\.|~\$|_(?!index\.).*\.mdx$")
DATA_SUFFIXES = {".json", ".txt", ".xml", *YAML_SUFFIXES, *TABLE_SUFFIXES, *WORKBOOK_SUFFIXES}
STANDALONE_SUFFIXES = {".mbox", *TABLE_SUFFIXES, *WORKBOOK_SUFFIXES}
UNSUPPORTED_DOCUMENT_SUFFIXES = UNSUPPORTED_MESSAGES.keys() & set(
    ".doc .odt .rtf .pages .ppt .pptx .odp .epub .tex .org .textile .ipynb .msg .emlx".split()
)
FORMAT_BY_SUFFIX = {
    suffix: name for name, suffixes in OPTIONAL_FORMATS.items() for suffix in suffixes
}
MAILDIR_SUBDIRECTORIES = ("cur", "new")
MAILDIR_FILE = re.compile(r"\d{9,}[._].*|.*[:;!]2,[A-Za-z]*")


def list_input_files(
    directory: Path,
    on_warning: WarningCallback,
    include_formats: Collection[str] = (),
    on_skip: SkipCallback | None = None,
) -> list[Path]:
    """Return the files to read in `directory`: a Stack Exchange dump, Rasa data, or documents.

    If it has Markdown or HTML pages, only the other formats in `include_formats` are read.
    `on_warning` receives a message about the skipped documents, and `on_skip` their number.
    """
    if unknown_formats := set(include_formats) - OPTIONAL_FORMATS.keys():
        raise InputError(
            f"include_formats must be among {', '.join(OPTIONAL_FORMATS)}, "
            f"got {min(unknown_formats)!r}"
        )
    if posts_file := find_file(directory, "Posts.xml"):
        return [posts_file]
    files = sorted(_walk_files(directory))
    if nlu_files := _select_rasa_files(directory, files):
        return nlu_files
    for file in files:
        if file.parent == directory and get_suffix(file) in STANDALONE_SUFFIXES:
            raise InputError(
                f"{directory}: a directory is read as documents, but it has {file.name}: "
                "name the files to read"
            )
    selected_files, skipped_by_remedy = _select_documents(files, include_formats)
    for remedy, skipped_files in skipped_by_remedy.items():
        count = format_count(len(skipped_files), "file")
        message = f"{directory}: skipped {count}, such as {skipped_files[0]}: {remedy}"
        if not selected_files:
            raise InputError(message)
        on_warning(message)
        if on_skip:
            on_skip("files", len(skipped_files))
    if not selected_files:
        raise InputError(
            f"{directory}: no Markdown or HTML pages in it, and no "
            f"{', '.join(OPTIONAL_FORMATS)} files: name the files to read"
        )
    return selected_files


def get_optional_format(file: Path) -> str | None:
    """Return the key in `OPTIONAL_FORMATS` for `file`, or None. A Maildir's messages are "eml"."""
    if file.parent.name in MAILDIR_SUBDIRECTORIES and get_suffix(file) not in PAGE_SUFFIXES:
        has_both = all((file.parent.parent / name).is_dir() for name in MAILDIR_SUBDIRECTORIES)
        if has_both or MAILDIR_FILE.fullmatch(file.name):
            return "eml"
    return FORMAT_BY_SUFFIX.get(get_suffix(file))


def _select_rasa_files(directory: Path, files: list[Path]) -> list[Path]:
    nlu_files = [
        file
        for file in files
        if get_suffix(file) in YAML_SUFFIXES and "nlu" in file.relative_to(directory).as_posix()
    ]
    is_assistant = nlu_files and (
        directory.name == "data"
        or find_file(directory, "domain.yml")
        or nlu_files[0].parent == directory
    )
    return nlu_files if is_assistant else []


def _select_documents(
    files: list[Path], include_formats: Collection[str]
) -> tuple[list[Path], dict[str, list[Path]]]:
    """Return the files to read, and the skipped documents by the way to have them read."""
    has_pages = any(get_suffix(file) in PAGE_SUFFIXES for file in files)
    built_pages = {file.with_suffix("") for file in files if get_suffix(file) in HTML_SUFFIXES}
    selected_files = []
    skipped_by_remedy = defaultdict[str, list[Path]](list)
    for file in files:
        suffix = get_suffix(file)
        if suffix in PAGE_SUFFIXES:
            if suffix not in MARKDOWN_SUFFIXES or file.with_suffix("") not in built_pages:
                selected_files.append(file)
        elif format_name := get_optional_format(file):
            if format_name in include_formats or not has_pages:
                selected_files.append(file)
            else:
                skipped_by_remedy[f"pass --include {format_name} to read this format"].append(file)
        elif suffix in UNSUPPORTED_DOCUMENT_SUFFIXES:
            skipped_by_remedy[UNSUPPORTED_MESSAGES[suffix]].append(file)
        elif suffix == ".mbox" or (suffix in DATA_SUFFIXES and FAQ_NAME.search(file.name)):
            skipped_by_remedy["name such files to read them"].append(file)
    return selected_files, skipped_by_remedy


def _walk_files(directory: Path) -> Iterator[Path]:
    def raise_error(error: OSError) -> None:
        raise error

    for parent, subdirectories, names in os.walk(directory, onerror=raise_error):
        # A Maildir keeps its other mailboxes, such as ".Sent", in hidden directories.
        is_maildir = set(MAILDIR_SUBDIRECTORIES) <= set(subdirectories)
        subdirectories[:] = [
            name
            for name in subdirectories
            if name not in SKIPPED_DIRECTORIES
            and not (is_maildir and name == "tmp")
            and (not name.startswith(".") or Path(parent, name, "cur").is_dir())
        ]
        for name in names:
            if not SKIPPED_FILE.match(name) and name not in NAVIGATION_FILES:
                yield Path(parent, name)
