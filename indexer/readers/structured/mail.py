"""Mail in an mbox, in .eml files or in a Maildir.

Each thread is an entry: its subject is the question, its first message is the question's body,
and its replies are the answer.
"""

import email.policy
import re
from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from email.message import EmailMessage
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path

from esrerank.errors import InputError

from ...groups import find_root, merge_groups
from ..directories import MAILDIR_SUBDIRECTORIES
from ..ids import compute_text_digest
from ..row import Columns, Row
from ..source import ReadContext, SkipReason, Source, open_source
from .mail_text import extract_opening_text, extract_reply_text

# Not every writer escapes a body line that starts with "From ", so the time is required.
MBOX_SEPARATOR = re.compile(rb"From \S+ .*\d\d:\d\d")
ESCAPED_FROM = re.compile(rb"(?m)^>(>*From )")
REPLY_PREFIX = r"(?:re|aw|sv|antw)(?:\[\d+\])? ?:"
SUBJECT_PREFIXES = re.compile(
    rf"(?:(?:{REPLY_PREFIX}|(?:fwd?|wg) ?:|\[[^\]]*\]) ?)*", re.IGNORECASE
)
EXCLUDED_MAILBOX = r"(?i:drafts?|templates|outbox|trash|deleted(?: \w+)?|junk(?: .*)?|spam)"
# The header values by which mail clients mark a message as unsent, private, deleted or spam.
EXCLUDED_HEADERS = {
    "x-unsent": "1",  # Outlook
    "x-mozilla-draft-info": ".*",
    "x-mozilla-status": "[0-9a-fA-F]{3}[89a-fA-F]",  # bit 0x8: deleted, but not yet compacted
    "x-uniform-type-identifier": r"com\.apple\.mail-draft",
    "x-gmail-labels": f"(?:.*,)? *{EXCLUDED_MAILBOX}(?:,.*)?",
    "sensitivity": "(?i:private|personal)",
    "x-spam-flag": "(?i:yes)",
    "x-status": ".*[DT].*",  # an mbox's flags: deleted, draft
    "x-imap": ".*",  # the pseudo-message in which an IMAP server stores an mbox's state
}
EXCLUDED_MAILDIR_FLAGS = re.compile(r"[:;!]2,[A-Z]*[DT][A-Za-z]*$")  # draft, trashed
EXCLUDED_MESSAGE = SkipReason(
    "draft, private, deleted or spam message",
    "draft, private, deleted or spam messages",
    is_draft=True,
)
UNTITLED_THREAD = SkipReason("thread with no subject", "threads with no subject")
# The parser has no exception of its own for an unknown charset or a malformed header.
PARSER_ERRORS = (LookupError, ValueError, AttributeError, TypeError, OverflowError, RecursionError)


@dataclass(frozen=True)
class Message:
    location: str
    id: str
    ancestor_ids: list[str]  # oldest first
    subject: str
    is_reply: bool
    text: str
    timestamp: int


def read(source: Source, columns: Columns) -> Iterator[Row]:
    """Return a row for each thread in `source`, an mbox or a message. `columns` is not used."""
    return _build_rows(_parse_messages(source), source.context)


def read_files(paths: Iterable[Path], context: ReadContext) -> Iterator[Row]:
    """Return a row for each thread among the messages at `paths`, with the options `context`."""
    messages: list[Message] = []
    for path in paths:
        if _is_excluded_path(path, context):
            context.skipped_counts[EXCLUDED_MESSAGE] += 1
            continue
        with open_source(path, context) as source:
            messages += _parse_messages(source)
    # Unlike an mbox, a directory has no order of its own.
    return _build_rows(sorted(messages, key=lambda message: message.timestamp), context)


def _is_excluded_path(path: Path, context: ReadContext) -> bool:
    if path.parent.name in MAILDIR_SUBDIRECTORIES and EXCLUDED_MAILDIR_FLAGS.search(path.name):
        return True
    directory_names = path.relative_to(context.directory or path.parent).parts[:-1]
    # A Maildir joins the names of nested mailboxes with dots, as in ".INBOX.Drafts".
    mailboxes = (mailbox for name in directory_names for mailbox in name.split("."))
    return any(re.fullmatch(EXCLUDED_MAILBOX, mailbox) for mailbox in mailboxes)


def _build_rows(messages: Iterable[Message], context: ReadContext) -> Iterator[Row]:
    # A message that was sent to two lists is archived twice.
    unique_messages = list({message.id: message for message in messages}.values())
    for thread in _group_threads(unique_messages):
        first = min(thread, key=lambda message: (message.is_reply, len(message.ancestor_ids)))
        if not first.subject:
            context.skipped_counts[UNTITLED_THREAD] += 1
            continue
        texts = [message for message in thread if message.text]
        yield Row(
            first.location,
            first.subject,
            "\n\n".join(message.text for message in texts if message.is_reply),
            # The id is hashed because a Message-ID often contains the sender's address.
            compute_text_digest(first.ancestor_ids[0] if first.ancestor_ids else first.id),
            question_body="\n\n".join(message.text for message in texts if not message.is_reply),
        )


def _parse_messages(source: Source) -> Iterator[Message]:
    for location, content in _split_messages(source):
        try:
            message = email.message_from_bytes(content, policy=email.policy.default)
            if not message.keys():
                problem = f"{location}: a message with no headers"
                if not source.in_directory:
                    raise InputError(problem)
                source.on_warning(f"{problem}, so it is skipped")
            elif _is_excluded_message(message):
                source.count_skipped(EXCLUDED_MESSAGE)
            else:
                yield _convert_message(source, location, message, content)
        except PARSER_ERRORS as error:
            raise InputError(f"{location}: the message cannot be read: {str(error)!r}") from error


def _split_messages(source: Source) -> Iterator[tuple[str, bytes]]:
    """Yield each message's location and bytes. The `mailbox` module cannot read a stream."""
    start_line = 0
    lines: list[bytes] = []
    stream = source.get_stream()
    for line_number, line in enumerate(stream, 1):
        unmarked_line = line.removeprefix(BOM_UTF8)
        if MBOX_SEPARATOR.match(unmarked_line):
            if b"\r" in line.rstrip():
                raise InputError(f"{source.name}: its lines must end in LF or CRLF, got CR alone")
            if start_line:
                yield f"{source.name}, line {start_line}", b"".join(lines)
            start_line, lines = line_number, []
        elif start_line:
            lines.append(ESCAPED_FROM.sub(rb"\1", line))
        elif unmarked_line.strip():
            if source.suffix == ".mbox":
                raise InputError(
                    f"{source.name}, line {line_number}: an mbox starts with a 'From ' line"
                )
            yield source.name, unmarked_line + stream.read()
    if start_line:
        yield f"{source.name}, line {start_line}", b"".join(lines)


def _is_excluded_message(message: EmailMessage) -> bool:
    return any(
        re.fullmatch(EXCLUDED_HEADERS[name.lower()], " ".join(value.split()))
        for name, value in message.raw_items()
        if name.lower() in EXCLUDED_HEADERS
    )


def _convert_message(
    source: Source, location: str, message: EmailMessage, content: bytes
) -> Message:
    full_subject = " ".join(message.get("Subject", "").split())
    subject = SUBJECT_PREFIXES.sub("", full_subject, count=1)
    subject.encode()  # some charsets, such as UTF-7, can encode lone surrogates
    prefixes = full_subject.removesuffix(subject)
    ancestor_ids = _parse_ids(message, "references") + _parse_ids(message, "in-reply-to")[:1]
    is_reply = bool(ancestor_ids or re.search(rf"\b{REPLY_PREFIX}", prefixes, re.IGNORECASE))
    try:
        text = (extract_reply_text if is_reply else extract_opening_text)(location, message)
        text.encode()
    except PARSER_ERRORS as error:
        # An entry is usable without its opening text, and one message does not stop a directory.
        if is_reply and not source.in_directory:
            raise
        source.on_warning(f"{location}: the message's text is skipped: {str(error)!r}")
        text = ""
    own_ids = _parse_ids(message, "message-id")
    id_ = own_ids[0] if own_ids else compute_text_digest(content.decode(errors="replace"))
    date = parsedate_tz(_get_raw_header(message, "date"))
    timestamp = mktime_tz(date) if date and 1970 < date[0] < 9999 else 0
    return Message(location, id_, ancestor_ids, subject, is_reply, text, timestamp)


def _get_raw_header(message: EmailMessage, header: str) -> str:
    return "".join(value for name, value in message.raw_items() if name.lower() == header)


def _parse_ids(message: EmailMessage, header: str) -> list[str]:
    return re.findall(r"<[^<>]+>", "".join(_get_raw_header(message, header).split()))


def _group_threads(messages: list[Message]) -> list[list[Message]]:
    """Group the messages that are connected, also through one that is missing from the input."""
    parents: dict[str, str] = {}
    latest_id_by_subject: dict[str, str] = {}
    for message in messages:
        related_ids = message.ancestor_ids
        # Some clients send no references, so only the subject links a reply to its thread.
        if message.is_reply and not related_ids and message.subject in latest_id_by_subject:
            related_ids = [latest_id_by_subject[message.subject]]
        for related_id in related_ids:
            merge_groups(parents, message.id, related_id)
        latest_id_by_subject[message.subject] = message.id
    threads = defaultdict(list)
    for message in messages:
        threads[find_root(parents, message.id)].append(message)
    return list(threads.values())
