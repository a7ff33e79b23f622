"""`esrerank search`."""

from contextlib import closing
from json import dumps
from pathlib import Path
from typing import Any

import click

from ..settings import JOB_TIMEOUT, Settings
from .options import command, engine_options, index_option, json_option, ranking_options


@command
@click.argument("words", metavar="TEXT", nargs=-1, required=True)
@index_option
@click.option("--size", type=click.IntRange(1, 10_000), default=5, help="How many hits to show.")
@engine_options
@ranking_options
@json_option
def search(
    words: tuple[str, ...],
    index: str,
    size: int,
    url: str,
    ca_cert: Path | None,
    json: bool,
    **options: Any,
) -> None:
    """Show BM25's order and the re-ranked order side by side."""
    from ..engine.connection import Connection
    from ..engine.searcher import Searcher
    from ..proxy.default_query import fetch_index_fields
    from ..proxy.service import Proxy
    from .side_by_side import compare_orders, format_table

    connection, settings = Connection.from_url(url, ca_cert), Settings((index,), **options)
    text = " ".join(words).encode(errors="replace").decode()
    with closing(Proxy(connection, settings, load_timeout=JOB_TIMEOUT)) as proxy:
        proxy.check()
        searcher = Searcher(proxy, index, connection.credentials)
        comparison = compare_orders(searcher, text, fetch_index_fields(searcher, settings), size)
    if json:
        bm25, reranked = ([hit._asdict() for hit in hits] for hits in comparison[1:])
        click.echo(dumps({"outcome": comparison.outcome, "bm25": bm25, "reranked": reranked}))
    else:
        click.echo(format_table(comparison))
