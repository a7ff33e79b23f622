"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from ..settings import CANDIDATE_SOURCES, DEFAULT_URL, DEVICES, MAX_WINDOW, Settings

Function = TypeVar("Function", bound=Callable[..., Any])

PATH = click.Path(path_type=Path, readable=False)  # the code that opens it reports errors


def command(function: Callable[..., None]) -> click.Command:
    """Make `function` a command whose options can also be set by ESRERANK_* variables."""
    return click.command(context_settings={"auto_envvar_prefix": "ESRERANK"})(function)


def combine_options(*options: Callable[[Any], Any]) -> Callable[[Function], Function]:
    """Return one decorator that adds all of `options`, in this order."""

    def apply_options(function: Function) -> Function:
        for option in reversed(options):
            function = option(function)
        return function

    return apply_options


ca_cert_option = click.option(
    "--ca-cert", type=PATH, help="A PEM file of the CAs to trust for an https URL."
)
engine_options = combine_options(
    click.option("--url", default=DEFAULT_URL, help="Elasticsearch or OpenSearch."),
    ca_cert_option,
)
model_option = click.option(
    "--model", type=PATH, help="A model directory, or bundled.  [default: bundled]"
)
json_option = click.option("--json", is_flag=True, help="Print JSON, for scripts.")
index_option = click.option("--index", required=True, help="The name that searches use.")
device_option = click.option(
    "--device",
    type=click.Choice(DEVICES),
    default=Settings.device,
    help="Where L1 is computed. auto uses the GPU for large jobs only.",
)
field_option = click.option(
    "--field",
    multiple=True,
    help="The title of a document. If repeated, the first that a document has.  "
    "[default: question, or else title]",
)
answer_field_option = click.option(
    "--answer-field",
    multiple=True,
    help="The body of a document, or '' for none. Repeatable.  "
    "[default: the first text field among answer, body, content, text and description]",
)
partition_field_option = click.option(
    "--partition-field",
    help="A keyword field, such as a tenant. A query that filters on it gets its neighbors from "
    "those documents alone.",
)
cache_directory_option = click.option(
    "--cache-directory",
    type=PATH,
    help="Keeps the vector index across restarts.  [default: a temporary directory]",
)
vector_index_options = combine_options(
    answer_field_option, partition_field_option, cache_directory_option
)
window_option = click.option(
    "--window",
    type=click.IntRange(1, MAX_WINDOW),
    default=Settings.window,
    help="How many of BM25's best hits to re-rank.",
)
candidates_option = click.option(
    "--candidates",
    type=click.Choice(CANDIDATE_SOURCES),
    default=Settings.candidates,
    help="hybrid also finds the entries nearest in meaning, which the query may miss.",
)
encoding_options = combine_options(model_option, field_option, device_option)
ranking_options = combine_options(
    window_option, candidates_option, encoding_options, vector_index_options
)
column_options = combine_options(
    click.option("--question", metavar="COLUMN", help="The column that holds the questions."),
    click.option("--answer", metavar="COLUMN", help="The column that holds the answers."),
    click.option("--id", metavar="COLUMN", help="The column that holds the ids."),
)
faq_options = combine_options(
    click.option(
        "--duplicates",
        type=PATH,
        multiple=True,
        help="Paraphrases, each with its entry's id. They help searches, and are never shown.",
    ),
    click.option("--mapping", type=PATH, help="JSON settings and mappings to merge over ours."),
    column_options,
)
