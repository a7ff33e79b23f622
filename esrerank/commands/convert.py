"""`esrerank convert`."""

from json import dumps
from pathlib import Path

import click

from .options import PATH, command, json_option


@command
@click.argument("name")
@click.option("--out", type=PATH, required=True, help="The model directory to write.")
@click.option("--query-prefix", help="Put before each search.  [default: the model's own]")
@click.option("--document-prefix", help="Put before each indexed text.  [default: the model's own]")
@json_option
def convert(
    name: str, out: Path, query_prefix: str | None, document_prefix: str | None, json: bool
) -> None:
    """Make a model directory from a sentence-transformers model, given by its NAME or directory."""
    from esrerank.training.libraries import TEACHER_LIBRARIES, prepare_training

    with prepare_training(out, ["onnx", *TEACHER_LIBRARIES]):
        from esrerank.training.convert import convert_model

        report = convert_model(name, out, query_prefix, document_prefix)
    click.echo(dumps(report.to_json()) if json else report)
