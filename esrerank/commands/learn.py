"""`esrerank learn`."""

from json import dumps
from pathlib import Path

import click

from ..errors import INTERRUPTED, InputError
from ..settings import JOB_TIMEOUT, Settings, check_index_name
from .options import (
    PATH,
    answer_field_option,
    command,
    engine_options,
    field_option,
    index_option,
    json_option,
    model_option,
)
from .terminal import format_cell

MAX_PRINTED_GAPS = 15


@command
@click.argument("files", metavar="FILE...", type=PATH, nargs=-1, required=True)
@index_option
@click.option(
    "--out", type=PATH, required=True, help="The CSV file to write. Its earlier rows are kept."
)
@click.option(
    "--duplicates",
    type=PATH,
    multiple=True,
    help="The index's other known duplicates, so that the gain is judged beside them.",
)
@click.option(
    "--threshold",
    type=click.FloatRange(0, 1),
    default=Settings.threshold,
    help="A search with less confidence than this gets at most a suggestion.",
)
@engine_options
@model_option
@field_option
@answer_field_option
@json_option
@click.option("--html", type=PATH, help="Write a page with the gaps and the paraphrases.")
@click.option("--force", is_flag=True, help="Go on even if most earlier rows match no entry.")
def learn(
    files: tuple[Path, ...],
    index: str,
    out: Path,
    duplicates: tuple[Path, ...],
    threshold: float,
    url: str,
    ca_cert: Path | None,
    model: Path | None,
    field: tuple[str, ...],
    answer_field: tuple[str, ...],
    json: bool,
    html: Path | None,
    force: bool,
) -> None:
    """Learn known duplicates from clicks, and list the questions that the FAQ lacks.

    FILE is a log of `serve --log-queries`, or a CSV file with the columns query, id and session.
    """
    from esrerank.indexer.readers import Columns, read_paraphrases
    from esrerank.training.learning import output, run
    from esrerank.training.learning.faq import InMemoryFaq, fetch_index_content

    from ..engine.client import Upstream
    from ..engine.connection import Connection
    from ..engine.searcher import Searcher
    from ..local.processes import exit_on_signals
    from ..model.encoder import Model
    from ..proxy.default_query import fetch_index_fields

    exit_on_signals(INTERRUPTED)
    check_index_name(index)
    if out.resolve() in [path.resolve() for path in (*files, *duplicates, html) if path]:
        raise InputError(f"{out} is named twice: give it to --out alone")
    connection = Connection.from_url(url, ca_cert)
    searcher = Searcher(Upstream(connection, JOB_TIMEOUT), index, connection.credentials)
    settings = Settings((index,), field, answer_field=answer_field)
    content = fetch_index_content(searcher, fetch_index_fields(searcher, settings))
    faq = InMemoryFaq(content.entries, list(read_paraphrases(duplicates, Columns())), Model(model))
    result = run.learn_from_logs(files, content, faq, out, threshold=threshold, force=force)
    if json:
        click.echo(dumps(output.build_summary(result)))
    else:
        click.echo("\n".join([output.format_verdict(result), *output.format_notes(result)]))
        if result.gaps:
            click.echo(f"\nsearches  {'with no good answer':50}  nearest entry")
        for gap in result.gaps[:MAX_PRINTED_GAPS]:
            nearest = format_cell(gap.nearest_question or "", 45).rstrip()
            click.echo(f"{gap.searches:8,}  {format_cell(gap.question, 50)}  {nearest}")
    if html:
        output.write_html_report(html, result, content)
