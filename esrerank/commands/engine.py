"""`esrerank engine`."""

from pathlib import Path

import click

from .options import PATH, command


@command
@click.option("--port", type=click.IntRange(1, 65535), default=9200)
@click.option(
    "--data", type=PATH, help="The directory for the indices.  [default: one for each port]"
)
def engine(port: int, data: Path | None) -> None:
    """Run a local OpenSearch on loopback, until Ctrl-C."""
    from ..local.engine import get_default_data_directory, run_local_engine
    from ..local.processes import exit_on_signals, require_unix

    require_unix("the local engine")
    exit_on_signals()
    data = data or get_default_data_directory(port)
    with run_local_engine(port, data) as local_engine:
        click.echo(f"OpenSearch is ready at {local_engine.url}, with its data in {data}")
        local_engine.process.wait()
        raise local_engine.make_exit_error()
