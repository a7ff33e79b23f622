"""`esrerank index`, `esrerank rollback` and `esrerank status`."""

import sys
from collections import Counter
from contextlib import suppress
from dataclasses import asdict
from json import dumps
from pathlib import Path
from typing import Any

import click

from ..errors import INTERRUPTED
from ..plurals import format_count
from ..settings import LOCK_TIMEOUT, Settings
from .options import (
    PATH,
    answer_field_option,
    command,
    encoding_options,
    engine_options,
    faq_options,
    index_option,
    json_option,
    model_option,
    partition_field_option,
)
from .terminal import format_cell

language_option = click.option(
    "--language", help="The FAQ's language, such as german, for BM25.  [default: english]"
)
MAX_READ_ATTEMPTS = 3  # a run must end even if its files never stop changing


class _FilesChangedError(Exception):
    """The input files changed while this run was waiting for the lock or building."""


def _validate_formats(
    context: click.Context, parameter: click.Parameter, formats: tuple[str, ...]
) -> tuple[str, ...]:
    """Check `formats` as `click.Choice` would, without importing the readers for `--help`."""
    from esrerank.indexer.readers import OPTIONAL_FORMATS

    choice = click.Choice(list(OPTIONAL_FORMATS), case_sensitive=False)
    return tuple(choice.convert(name, parameter, context) for name in formats)


@command
@click.argument("files", metavar="FILE...", type=PATH, nargs=-1, required=True)
@click.option(
    "--index",
    default="",
    show_default=False,
    help="The name that searches use. A dry run needs none.",
)
@faq_options
@click.option(
    "--split",
    type=click.Choice(["auto", "never", "headings"]),
    default="auto",
    help="auto: an entry for each question of an FAQ page. never: one for each page. "
    "headings: also one for each section of an article.",
)
@click.option(
    "--include",
    metavar="FORMAT",
    multiple=True,
    callback=_validate_formats,
    help="Also read this format, such as pdf or docx, in a directory of Markdown or HTML pages.",
)
@click.option("--no-duplicates", is_flag=True, help="Drop the duplicates that the last run had.")
@click.option("--no-mapping", is_flag=True, help="Drop the mapping that the last run had.")
@language_option
@engine_options
@model_option
@click.option("--force", is_flag=True, help="Go on even if a file is empty or has shrunk sharply.")
@click.option("--dry-run", is_flag=True, help="Show the first entries, and change nothing.")
@click.option(
    "--wait",
    type=click.FloatRange(0),
    default=LOCK_TIMEOUT,
    help="Seconds to wait for another run.",
)
@json_option
def index(
    files: tuple[Path, ...],
    question: str | None,
    answer: str | None,
    id: str | None,
    duplicates: tuple[Path, ...],
    mapping: Path | None,
    split: str,
    include: tuple[str, ...],
    json: bool,
    **options: Any,
) -> None:
    """Make an index match the files. A FILE of - is standard input."""
    from esrerank.indexer.files import get_file_stamp, iter_paraphrases, iter_rows
    from esrerank.indexer.mapping import read_mapping
    from esrerank.indexer.readers import Columns
    from esrerank.indexer.run import index_rows

    from ..local.processes import exit_on_signals

    if not (options["index"] or options["dry_run"]):
        raise click.UsageError("Missing option '--index'.")
    exit_on_signals(INTERRUPTED)
    columns = Columns(question, answer, id)
    paths = [*files, *duplicates, *([mapping] if mapping else [])]

    def check_files() -> None:
        current_stamps = [get_file_stamp(path, include) for path in paths]
        if attempt < MAX_READ_ATTEMPTS and all(current_stamps) and current_stamps != stamps:
            raise _FilesChangedError

    for attempt in range(1, MAX_READ_ATTEMPTS + 1):  # noqa: B007
        stamps = [get_file_stamp(path, include) for path in paths]
        notices: list[str] = []
        skipped_counts = Counter[str]()
        with suppress(_FilesChangedError):
            summary = index_rows(
                iter_rows(
                    files,
                    columns,
                    may_be_empty=options["force"],
                    skipped_counts=skipped_counts,
                    split=split,
                    include_formats=include,
                    on_warning=notices.append,
                ),
                duplicates=iter_paraphrases(duplicates, columns) if duplicates else None,
                mapping=read_mapping(mapping) if mapping else None,
                check=check_files,
                skipped_counts=skipped_counts,
                **options,
            )
            break
    summary.notices[:0] = notices
    for notice in summary.notices:
        click.echo(f"esrerank: {notice}", err=True)
    previews = map(_format_preview, summary.first_entries)
    click.echo(dumps(asdict(summary)) if json else "\n\n".join([*previews, str(summary)]))


def _format_preview(entry: dict[str, Any]) -> str:
    fields = [(name, entry[name]) for name in ("id", "question", "answer", "duplicates")]
    return "\n".join(
        f"{format_cell(name, 11)} {format_cell(str(value), 88)}".rstrip()
        for name, value in [*fields, *entry["columns"].items()]
        if value or name == "answer"
    )


@command
@index_option
@engine_options
@json_option
def rollback(index: str, url: str, ca_cert: Path | None, json: bool) -> None:
    """Undo the last index run. Doing it again redoes that run."""
    from esrerank.indexer.client import open_client
    from esrerank.indexer.generations import Generations

    from ..engine.connection import Connection

    with open_client(Connection.from_url(url, ca_cert)) as client:
        live = Generations(client, index).rollback()
    counts = live.meta["counts"]
    summary = f"{index}: back to {live.name}, {format_count(counts['entries'], 'entry', 'entries')}"
    click.echo(dumps({"index": index, "live": live.name, **counts}) if json else summary)


@command
@index_option
@engine_options
@encoding_options
@answer_field_option
@partition_field_option
@click.option("--proxy", metavar="URL", help="A running proxy, to check that it is up to date.")
@json_option
def status(
    index: str, url: str, ca_cert: Path | None, proxy: str | None, json: bool, **settings: Any
) -> None:
    """Check the model, the engine and the index, and say how to fix each problem."""
    from esrerank.indexer.status import run_checks

    from ..engine.connection import Connection

    connection = Connection.from_url(url, ca_cert)
    proxy_connection = Connection.from_url(proxy, ca_cert) if proxy else None
    findings = list(run_checks(connection, Settings((index,), **settings), proxy_connection))
    is_ok = not any(finding.problem for finding in findings)
    if json:
        click.echo(dumps({"ok": is_ok, "findings": [finding._asdict() for finding in findings]}))
    else:
        for subject, fact, problem in findings:
            click.echo(f"{'PROBLEM' if problem else 'ok':9}{subject:12}{fact}")
    sys.exit(0 if is_ok else 1)
