"""`esrerank duplicates`."""

from json import dumps
from pathlib import Path
from typing import Any

import click

from ..settings import JOB_TIMEOUT, Settings
from .options import command, encoding_options, engine_options, index_option, json_option

DEFAULT_MIN_SIMILARITY = 0.6


@command
@index_option
@click.option(
    "--min-similarity",
    type=click.FloatRange(0, 1),
    help="1 is the same text, and unrelated ones are near 0.25.  "
    f"[default: {DEFAULT_MIN_SIMILARITY}, or 0 with --top]",
)
@click.option("--top", type=click.IntRange(1), help="List only this many of the closest pairs.")
@click.option("--csv", is_flag=True, help="Print CSV that index --duplicates reads.")
@json_option
@engine_options
@encoding_options
def duplicates(
    index: str,
    min_similarity: float | None,
    top: int | None,
    csv: bool,
    json: bool,
    url: str,
    ca_cert: Path | None,
    **settings: Any,
) -> None:
    """List groups of entries that say the same thing, best first."""
    from esrerank.indexer.duplicates import find_duplicate_groups

    from ..engine.connection import Connection
    from ..engine.searcher import Searcher
    from ..proxy.service import Proxy
    from ..vector_index.fields import get_title_candidates
    from .duplicate_tables import format_csv, format_table

    if csv and json:
        raise click.UsageError("choose one of --csv and --json")
    proxy = Proxy(
        Connection.from_url(url, ca_cert), Settings((index,), timeout=JOB_TIMEOUT, **settings)
    )
    proxy.check()
    searcher = Searcher(proxy.engine, index, proxy.connection.credentials)
    if min_similarity is None:
        min_similarity = 0 if top else DEFAULT_MIN_SIMILARITY
    groups = find_duplicate_groups(
        searcher, proxy.ranker, get_title_candidates(proxy.settings), min_similarity, top
    )
    if json:
        click.echo(dumps({"groups": [[pair._asdict() for pair in pairs] for pairs in groups]}))
    elif csv:
        click.echo(format_csv(groups).encode("utf-8-sig"), nl=False)  # Excel needs the BOM
    else:
        click.echo(format_table(groups))
