"""`esrerank fit`."""

from json import dumps
from pathlib import Path

import click

from .options import PATH, command, engine_options, json_option


@command
@click.argument("tasks", nargs=-1, required=True, type=PATH, metavar="TASK...")
@click.option(
    "--model", type=PATH, required=True, help="The model directory whose manifest is rewritten."
)
@click.option(
    "--leave-out",
    type=PATH,
    multiple=True,
    metavar="TASK",
    help="A task to measure, but not to fit on. It may be one of the TASKs.",
)
@json_option
@engine_options
def fit(
    tasks: tuple[Path, ...],
    model: Path,
    leave_out: tuple[Path, ...],
    json: bool,
    url: str,
    ca_cert: Path | None,
) -> None:
    """Fit a model's ranker and confidence to labelled searches.

    A TASK is a directory with faq.csv (id, question, answer) and test.csv (question, id). The
    encodings do not change, so no index needs to be built again.
    """
    from esrerank.training.ranker import run

    from ..engine.connection import Connection

    left_out = {path.resolve() for path in leave_out}
    if not (fitted := [path for path in tasks if path.resolve() not in left_out]):
        raise click.UsageError("every task is left out")
    results = run.fit_ranker(Connection.from_url(url, ca_cert), model, fitted, sorted(left_out))
    if json:
        click.echo(dumps({"tasks": [result._asdict() for result in results]}))
        return
    click.echo(f"{'P@1':20}searches  engine  before   after")
    for task, is_left_out, search_count, *figures in results:
        row = "".join(f"{figure:8.3f}" for figure in figures)
        click.echo(f"{task:20}{search_count:8,}{row}{'  left out' * is_left_out}")
