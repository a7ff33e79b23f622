"""One index run: the only way in which esrerank writes documents."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import msgspec
from elasticsearch import ConnectionError

from esrerank.dsl.values import Json
from esrerank.engine.client import Upstream
from esrerank.engine.connection import Connection
from esrerank.engine.searcher import Searcher
from esrerank.errors import InputError, RefusedError
from esrerank.model.encoder import Model
from esrerank.plurals import format_count
from esrerank.settings import DEFAULT_URL, JOB_TIMEOUT, LOCK_TIMEOUT

from .analysis import resolve_analyzer_name
from .client import open_client
from .corpus import QUESTION_BODY_FIELD, Corpus, Entry, build_corpus
from .entry_keys import FormerKeys
from .files import add_skipped
from .former_ids import fetch_former_keys
from .language import find_language_problem
from .mapping import build_index_body, has_english_analyzer, validate_mapping
from .readers import Columns, Records, as_rows, strip_html
from .sync import Options, Outcome, sync_index

PREVIEW_SIZE, LANGUAGE_SAMPLE_SIZE = 5, 300  # entries


@dataclass(frozen=True)
class Summary:
    """The result of a run. The field names are the keys of `index --json`."""

    index: str
    outcome: Outcome
    entries: int
    answers: int
    duplicates: int
    private_duplicates: int  # the duplicates that came only from `--duplicates`
    folded: int
    skipped_links: int
    outvoted: int
    skipped_drafts: int
    skipped_files: int  # of a directory
    seconds: float
    notices: list[str]  # warnings that did not stop the run
    first_entries: list[Json]  # a dry run's preview

    def __str__(self) -> str:
        if self.outcome == "superseded":
            return f"{self.index}: superseded by a run that read its files later, {self.seconds} s"
        unanswered = self.entries - self.answers
        links = format_count(self.skipped_links, "link")
        outvoted = format_count(self.outvoted, "duplicate")
        details = [
            (unanswered, f"{unanswered:,} unanswered"),
            (self.duplicates, format_count(self.duplicates, "known duplicate")),
            (self.folded, f"{self.folded:,} folded into other entries"),
            (self.skipped_links, f"{links} to missing questions skipped"),
            (self.outvoted, f"{outvoted} dropped as more rows name another entry"),
            (self.skipped_drafts, f"{format_count(self.skipped_drafts, 'draft')} skipped"),
            (self.skipped_files, f"{format_count(self.skipped_files, 'file')} skipped"),
        ]
        parts = [self.outcome, format_count(self.entries, "entry", "entries")]
        parts += [text for count, text in details if count]
        line = ", ".join([*parts, f"{self.seconds} s"])
        return f"{self.index}: {line}" if self.index else line


def index_rows(
    rows: Records,
    index: str,
    *,
    duplicates: Records | None = None,
    no_duplicates: bool = False,
    mapping: Json | None = None,
    no_mapping: bool = False,
    language: str | None = None,
    url: str = DEFAULT_URL,
    ca_cert: str | Path | None = None,
    model: str | Path | None = None,
    force: bool = False,
    dry_run: bool = False,
    wait: float = LOCK_TIMEOUT,
    check: Callable[[], object] = lambda: None,
    skipped_counts: Counter[str] | None = None,
) -> Summary:
    """Make `index` match `rows`, which are dicts or come from `read_rows`.

    `check` can abort the run by raising. It is called after any wait for another run, and just
    before a new index goes live. `skipped_counts` has the "drafts" and "files" that the reader of
    `rows` skips, for the summary. The other parameters are the options of `esrerank index`.
    """
    values = {"duplicates": duplicates, "mapping": mapping, "language": language, "model": model}
    unset_options = {name for name, value in values.items() if value is None}
    reset_flags = {"duplicates": no_duplicates, "mapping": no_mapping}
    reset_options = {name for name, is_reset in reset_flags.items() if is_reset}
    if conflicts := reset_options - unset_options:
        name = min(conflicts)
        raise InputError(f"--{name} and --no-{name} cannot both be given")
    guarded_counts = ["entries", "answers"]
    if duplicates is not None:
        guarded_counts += ["duplicates", "private_duplicates"]
    options = Options(
        mapping=validate_mapping(mapping or {}, "mapping"),
        language=resolve_analyzer_name(language) if language else None,
        omitted_options=unset_options - reset_options,
        guarded_counts=[] if force else guarded_counts,
        dry_run=dry_run,
        lock_timeout=wait,
        check_inputs=check,
    )
    connection = Connection.from_url(url, ca_cert)
    encoder = Model(model)
    duplicate_records = () if duplicates is None else duplicates
    duplicate_rows = as_rows("duplicates", duplicate_records, Columns(answer=""))
    skipped = Counter[str]() if skipped_counts is None else skipped_counts
    faq_rows = as_rows("rows", rows, Columns(), partial(add_skipped, skipped))
    fetch_keys = partial(_fetch_former_keys, connection, index, dry_run)
    with _mention_drafts(skipped), build_corpus(faq_rows, duplicate_rows, fetch_keys) as corpus:
        if not (corpus.counts.entries or force):
            raise RefusedError("there are no entries: use --force if that is intended")
        notices = _collect_notices(corpus, encoder, index, options)
        outcome: Outcome = "not compared"
        with open_client(connection) as client:
            try:
                if index or not dry_run:
                    outcome = sync_index(client, index, corpus, encoder, options)
            except ConnectionError as error:
                if not dry_run:
                    raise
                notices.append(connection.describe_error(error))
        preview_entries = islice(corpus, PREVIEW_SIZE if dry_run else 0)
        return Summary(
            index,
            outcome,
            **msgspec.structs.asdict(corpus.counts),
            folded=corpus.folded_count,
            skipped_links=corpus.skipped_links,
            outvoted=corpus.outvoted_count,
            skipped_drafts=skipped["drafts"],
            skipped_files=skipped["files"],
            seconds=round(time.time() - options.started_at, 1),
            notices=notices,
            first_entries=[_build_preview(entry) for entry in preview_entries],
        )


def _fetch_former_keys(
    connection: Connection, index: str, dry_run: bool, entry_ids: Collection[str]
) -> FormerKeys:
    """A dry run needs neither an `index` nor an engine, and then finds no keys."""
    if not index:
        return {}
    searcher = Searcher(Upstream(connection, JOB_TIMEOUT), index, connection.credentials)
    with open_client(connection) as client:
        try:
            return fetch_former_keys(client, searcher, entry_ids)
        except ConnectionError:
            if not dry_run:
                raise
            return {}


@contextmanager
def _mention_drafts(skipped_counts: Counter[str]) -> Iterator[None]:
    """Add the count of skipped drafts to a refusal, since they may be why entries are missing."""
    try:
        yield
    except RefusedError as error:
        if not skipped_counts["drafts"]:
            raise
        drafts = format_count(skipped_counts["drafts"], "draft")
        raise RefusedError(f"{error} ({drafts} skipped)") from error


def _collect_notices(corpus: Corpus, model: Model, index: str, options: Options) -> list[str]:
    notices = []
    if locations := corpus.unresolved_locations:
        notices.append(
            f"{format_count(len(locations), 'paraphrase')} not applied, as the entry is "
            f"gone or ambiguous: see {locations[0]}"
        )
    entries = islice(corpus, LANGUAGE_SAMPLE_SIZE)
    texts = (text for entry in entries for text in (entry.question, strip_html(entry.answer)))
    mappings = build_index_body(corpus, options.mapping, options.language)["mappings"]
    if problem := find_language_problem(
        texts, model, index or "NAME", has_english_analyzer=has_english_analyzer(mappings)
    ):
        notices.append(problem)
    return notices


def _build_preview(entry: Entry) -> Json:
    columns = {QUESTION_BODY_FIELD: entry.question_body} if entry.question_body else {}
    return {
        "id": entry.id,
        "question": entry.question,
        "answer": entry.answer,
        "duplicates": len(entry.paraphrases),
        "columns": columns | msgspec.json.decode(entry.extra),
    }
