"""`esrerank serve`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from ..errors import InputError
from ..settings import Settings
from ..threads import get_cpu_count
from .options import command, engine_options, ranking_options


@command
@click.option(
    "--index",
    multiple=True,
    help="An index, alias or pattern. Repeatable. With none, only /rerank is served.",
)
@engine_options
@click.option("--bind", default="127.0.0.1:8000", metavar="HOST:PORT")
@click.option(
    "--workers",
    type=click.IntRange(1),
    help="Processes.  [default: one for each usable CPU, up to 8]",
)
@ranking_options
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=Settings.timeout,
    help="Seconds to wait for the engine to answer a search.",
)
@click.option(
    "--threshold",
    type=click.FloatRange(0, 1),
    default=Settings.threshold,
    help="The minimum confidence at which /_esrerank/answer gives an answer.",
)
@click.option("--passthrough", is_flag=True, help="Relay everything: writes and other indices too.")
@click.option(
    "--rerank-boosted",
    is_flag=True,
    help="Also re-rank queries that add to the score or replace it. Boosts then count for little.",
)
@click.option("--rerank-api", is_flag=True, help="Serve /rerank beside the indices, to anyone.")
@click.option("--log-queries", is_flag=True, help="Log users' search texts, and accept clicks.")
@click.option("--no-check", is_flag=True, help="Start even if the engine or an index is missing.")
def serve(
    url: str, ca_cert: Path | None, bind: str, workers: int | None, no_check: bool, **options: Any
) -> None:
    """Run the proxy that search UIs are pointed at."""
    from ..local.processes import create_listener, require_unix

    require_unix("serve")
    from ..engine.client import Upstream
    from ..engine.connection import Connection
    from ..proxy import server
    from ..proxy.health import check_engine

    host, _, port = bind.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise InputError(f"--bind must be HOST:PORT, such as 127.0.0.1:8000, got {bind!r}")
    settings = Settings(**options)
    create_connection = partial(Connection.from_url, url, ca_cert)
    with create_listener(host.strip("[]") or "127.0.0.1", int(port)) as listener:
        if not no_check:
            connection = create_connection()
            check_engine(Upstream(connection, settings.timeout), connection, settings)
        if not settings.index:
            click.echo("With no --index, only /rerank is served.", err=True)
        server.run_server(create_connection, settings, listener, workers or get_cpu_count())
